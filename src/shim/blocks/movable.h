// The blocks of cuMemAlloc and cuMemAllocPitch, which the shim makes from VMM so that a sleep can move them
// itself. It makes them all, because the driver lets no graph's copy be updated between its kind and ours.
// For any thread.
#pragma once

#include "blocks/backing.h"
#include "ledger/contexts.h"

// Only if backing_is_on(), and in the current context. After CUDA_SUCCESS, an address of 0 means that the
// driver should allocate the block as usual.
CUresult movable_allocate(const struct context *context, size_t size, bool is_capture_open,
                          CUdeviceptr *address);

// Waits, and fails, as cuMemFree does.
CUresult movable_free(CUdeviceptr address);

// As cuMemFreeAsync on a stream that is neither NULL nor capturing. The memory goes with the first
// movable_release_freed after the GPU has passed the free, which returns whether any block went.
CUresult movable_free_in_order(CUdeviceptr address, CUstream stream);
bool movable_release_freed(void);

// The driver leaves VMM memory alone when a context ends, but not what cuMemAlloc gave.
void movable_free_context(CUcontext context);

// After a change of the context's `peers`, which later blocks go by.
CUresult movable_change_peers(CUcontext context, device_set before, device_set now);

// For a free, or the end of a context, that is put off until the wake: the contents need not come back.
void movable_give_up(CUdeviceptr address);
void movable_give_up_context(CUcontext context);

struct movable_block {
    CUdeviceptr address; // 0 if the pointer is in none
    size_t size;
    uint64_t id; // no other block of its kind ever has it
    bool syncs_memory_operations;
    bool is_pooled;
    CUmemoryPool pool;

    // Of a block that is not pooled. The mapping is also given for a pointer that lies between its blocks.
    CUcontext context;
    struct address_range mapping;
    uint64_t mapping_id;
};
struct movable_block movable_find(CUdeviceptr pointer);
void movable_set_syncing(CUdeviceptr pointer, bool syncs);

// Keeps the mapping on the GPU, or with -1 undoes that. False if it has gone.
bool movable_anchor(CUdeviceptr mapping, uint64_t mapping_id, int change);
