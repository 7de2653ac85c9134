// Gets the mover's kernels into a context of the server's on each device. For the worker, while awake and
// without the claim.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Whether to do so now, ahead of a sleep.
bool kernel_loader_is_due(void);
// Does so if it is wanted, which can take seconds. It waits a moment for the GPU to drain, or `patience` if
// that is longer. Call it at the latest before the gate is held for a sleep.
void kernel_loader_run(uint64_t patience);
