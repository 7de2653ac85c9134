// The context in which the mover keeps a device's kernels, streams and pinned memory. It is one of the
// server's, and all of that ends with it.
#pragma once

#include "mover/devices.h"

bool workspace_is_alive(const struct mover_device *device);
// A server can hold VMM memory on a device on which it has no context.
bool workspace_can_be_had(const struct mover_device *device);

// Needs the claim. Makes it current, until driver_pop_context. CUDA_ERROR_INVALID_CONTEXT if the server has
// none on the device.
CUresult workspace_enter(struct mover_device *device);

// The same, for one step.
CUresult workspace_run(struct mover_device *device, CUresult (*step)(struct mover_device *device));
