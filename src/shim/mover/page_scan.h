// Finds out what can leave the GPU, and which of its pages are zeros, equal their copies, or can be packed.
#pragma once

#include "mover/extents.h"

// Scans each movable extent of the device that has not been in this `sleep`, a number that is new whenever
// the server may have run. Without the kernels, every page counts as changed and goes plain. Needs the
// workspace.
void scan_extents(struct mover_device *device, uint64_t sleep);
