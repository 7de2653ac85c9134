// Finds out what can leave the GPU, and which of its pages are zeros or equal to their copies.
#pragma once

#include "mover/extents.h"

// Scans each movable extent of the device that has not been in this `sleep`, a number that is new whenever
// the server may have run. Without the digest, every page counts as changed. Needs the workspace.
void scan_extents(struct mover_device *device, uint64_t sleep);
