// The addresses and the memory from which one pool's large blocks are made. Freed memory stays, for reuse in
// stream order: at once on the stream that freed it and on those that have waited for that one, and on any
// other when the GPU has passed the free. Neighbours join up across extents, so blocks of changing sizes need
// little more than their sum. The caller serialises all of this.
#pragma once

#include "blocks/spans.h"
#include "ledger/contexts.h"

struct arena {
    CUdeviceptr address;
    size_t size; // 0 until it is opened
    CUdevice device;
    device_set peers;
    struct spans blocks;
    struct spans vacant; // all the rest
    uint64_t reserved, used, reserved_high, used_high;
};

bool arena_open(struct arena *arena, CUdevice device);
// Only once nothing is reserved.
void arena_close(struct arena *arena);

// For the memory that it has, and all that it gets.
CUresult arena_set_peers(struct arena *arena, device_set peers);

// 0 if there is no room.
CUdeviceptr arena_allocate(struct arena *arena, size_t size, CUstream stream, stream_id id);
// The block that holds the address, until the next call, or NULL.
struct span *arena_find(const struct arena *arena, CUdeviceptr address);
// Takes the fence over. Without one, no work may be using the block.
void arena_free(struct arena *arena, struct span *block, struct fence *fence);

// Gives back extents that no work can be using, as long as `keep` bytes stay reserved. Returns how much.
uint64_t arena_trim(struct arena *arena, uint64_t keep);
// What a trim to 0 would give back once the GPU is idle, and with given-up blocks freed.
uint64_t arena_releasable(const struct arena *arena);
bool arena_has_fences(const struct arena *arena);
void arena_forget_context(struct arena *arena, CUcontext context);
