// Packs pages on the GPU before they are copied out, and unpacks them after they are back. Only copy engines
// cross the link, and the kernels run briefly and in few launches, since a neighbour that computes takes
// turns with them. The functions need the workspace.
#pragma once

#include "mover/extents.h"

bool packing_is_due(const struct extent *extent);

// Waits until the device's chosen extent of that index is packed. Later ones are packed on the stream
// meanwhile. Call it in their order, with a `progress` that starts as zeros.
struct packing_progress {
    size_t started, done;
};
CUresult packing_await(struct mover_device *device, size_t index, struct packing_progress *progress,
                       CUstream stream);

// Unpacks what is packed in the device's arriving extents, and waits for that. No copy may be running. It
// needs no memory, and can be repeated after an error.
CUresult packing_unpack_arrivals(struct mover_device *device);
