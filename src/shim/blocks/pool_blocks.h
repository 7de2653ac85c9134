// Large stream-ordered blocks that the shim makes from VMM, since the driver's own can't be unmapped. To the
// server they belong to the pool that it asked. For any thread.
#pragma once

#include "blocks/movable.h"

// Smaller ones stay with the driver. To a graph, its pool memory and VMM memory are of one kind.
#define SMALLEST_MOVABLE_IN_POOL (2 * MIB)

// A NULL pool is the device's current one, and the stream is never NULL. Not during a capture. Returns 0
// where the driver should allocate the block as usual.
CUdeviceptr pool_blocks_allocate(CUmemoryPool pool, size_t size, CUstream stream, CUdevice device);

// Whether there have ever been any, and whether the address is in their range. Neither takes a lock.
bool pool_blocks_exist(void);
bool pool_blocks_contain(CUdeviceptr address);
struct movable_block pool_blocks_find(CUdeviceptr pointer);
void pool_blocks_set_syncing(CUdeviceptr pointer, bool syncs);

// With a NULL stream, no work may be using the block.
CUresult pool_blocks_free(CUdeviceptr address, CUstream stream);
// For a free that is put off until the wake.
void pool_blocks_give_up(CUdeviceptr address);

// cuMemPoolGetAttribute and cuMemPoolTrimTo, with our blocks counted in.
CUresult pool_blocks_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
CUresult pool_blocks_trim(CUmemoryPool pool, size_t keep);

// Our part of a pool.
struct pool_part {
    uint64_t reserved, used;
    uint64_t releasable; // of the reserved, what no block pins
};
struct pool_part pool_blocks_part(CUmemoryPool pool);

// After a synchronize: gives back what is over each pool's release threshold.
void pool_blocks_apply_thresholds(void);
// For a call that has run out of memory. Includes movable_release_freed. Returns whether anything went.
bool pool_blocks_release_idle(void);

// What the server has done to its pools.
void pool_blocks_note_created(CUmemoryPool pool, const CUmemPoolProps *properties);
void pool_blocks_note_destroyed(CUmemoryPool pool);
void pool_blocks_note_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);
void pool_blocks_note_current_changed(void);
// Fails if our blocks can't be given the same.
CUresult pool_blocks_note_access(CUmemoryPool pool);

// What it has done with its events, on a stream that is neither NULL nor capturing.
void pool_blocks_note_record(CUevent event, CUstream stream);
void pool_blocks_note_wait(CUevent event, CUstream stream);
void pool_blocks_forget_event(CUevent event);

// Around a call that may end a context, and our events with it. `ended` is NULL if it has not.
void pool_blocks_begin_teardown(void);
void pool_blocks_end_teardown(CUcontext ended);
