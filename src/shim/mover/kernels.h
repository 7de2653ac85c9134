// The mover's kernels on one device. They hash pages where they are, so that a sleep can tell which are zeros
// or unchanged without copying them, and they pack and unpack them. The functions that use the driver need
// the workspace.
#pragma once

#include "mover/packed_page.h"
#include "mover/page_hash.h"

#include <cuda.h>

enum kernel {
    KERNEL_DIGEST,
    KERNEL_SURVEY,
    KERNEL_PACK,
    KERNEL_UNPACK,
    KERNEL_COUNT
};

struct kernels {
    bool is_loaded, is_unusable;
    CUfunction functions[KERNEL_COUNT];
    CUdeviceptr memory; // the key, and then a table of digests or surveys
};

// Needs the key. The driver compiles them, and takes the loader's lock for that.
void kernels_load(struct kernels *kernels);
// Whether that has failed for any reason but a lack of room.
bool kernels_are_unusable(const struct kernels *kernels);
bool kernels_are_loaded(const struct kernels *kernels);
void kernels_forget_context(struct kernels *kernels);

// These fill in entries of which only the addresses are set.
CUresult kernels_digest(const struct kernels *kernels, struct page_digest *digests, size_t count);
CUresult kernels_survey(const struct kernels *kernels, struct page_survey *surveys, size_t count);

// Starts KERNEL_PACK or KERNEL_UNPACK on the first pages of the batch.
CUresult kernels_start(const struct kernels *kernels, enum kernel kernel, struct page_batch *batch,
                       size_t count, CUstream stream);
