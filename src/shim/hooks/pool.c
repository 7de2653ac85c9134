// Stream-ordered allocation and its pools.
#include "base/atomic.h"
#include "blocks/backing.h"
#include "blocks/ipc_anchors.h"
#include "blocks/peers.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/out_of_memory.h"
#include "hooks/stream.h"
#include "hooks/tracking.h"
#include "ledger/graphs.h"
#include "ledger/pools.h"
#include "reclaim/caches.h"
#include "reclaim/claim.h"
#include "stacks/sites.h"

// The pool that cuMemAllocAsync uses on each device; 0 where the driver has to be asked.
static PER_PROCESS uint32_t current_pools[RECORD_MAX_DEVICES];

static void forget_current_pools(void)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        ATOMIC_SET(current_pools[device], 0);
    track_forget_handles();
}

// Created pools are known from their creation, so one that is new to us is a default pool.
RARE static uint32_t note_default_pool(CUmemoryPool pool, CUdevice device)
{
    return track_device(device) ? pools_add((uintptr_t)pool, (uint32_t)device, POOL_DEFAULT, 0) : 0;
}

static uint32_t current_pool(CUdevice device)
{
    uint32_t id = ATOMIC_GET(current_pools[device]);
    if (!id) {
        CUmemoryPool pool;
        CUstreamCaptureMode mode = driver_relax_capture_mode();
        id = driver.device_pool(&pool, device) ? 0 : note_default_pool(pool, device);
        driver_restore_capture_mode(mode);
        ATOMIC_SET(current_pools[device], id);
    }
    return id;
}

static uint32_t pool_id(CUmemoryPool pool, const struct context *context)
{
    uint32_t id = pool ? pools_find((uintptr_t)pool) : 0;
    if (id || !context)
        return id;
    return pool ? note_default_pool(pool, context->device) : current_pool(context->device);
}

// Where the thread's last block came from. Threads mostly keep to one stream and one pool, and looking them
// up for each block would be a good part of our cost.
static PER_THREAD struct origin {
    uint64_t era;
    CUstream stream;
    CUcontext current; // only for an implicit stream
    CUmemoryPool pool; // NULL for the device's current one
    struct context *context;
    uint32_t pool_id; // 0 until an allocation has shown that the pool is real
    uint8_t device;
} last;

RARE static void look_up_context(uint64_t era, CUstream stream, CUcontext current, CUmemoryPool pool)
{
    struct context *context = track_stream_context(stream);
    last = (struct origin){
        .era = context ? era : 0, .stream = stream, .current = current, .pool = pool, .context = context};
}

RARE static void look_up_pool(const struct record_block *block)
{
    last.pool_id = pool_id(last.pool, last.context);
    last.device = last.pool_id ? (uint8_t)pools_entry(last.pool_id)->device : block->device;
}

// What can be is found out before the driver's call. Threads contend for the driver's lock, and the longer
// one stays away from it in a single stretch, the more often it loses the lock and has to sleep.
static void begin_ordered(struct record_block *block, size_t size, CUmemoryPool pool, CUstream stream)
{
    uint64_t era = RECORD_GET(track_era);
    CUcontext current = stream_is_implicit(stream) ? driver_current_context() : NULL;
    if (last.era != era || last.stream != stream || last.current != current || last.pool != pool)
        look_up_context(era, stream, current, pool);
    track_describe(block, BLOCK_POOL, 0, size, last.context);
    block->stream = (uintptr_t)track_explicit_stream(stream);
}

static CUresult end_ordered(struct record_block *block, CUresult result, const CUdeviceptr *address)
{
    if (result)
        track_failed_allocation(result, BLOCK_POOL, block->size, block->device);
    if (SELDOM(result || !*address))
        return result;
    block->address = *address;
    CUgraph graph = stream_capturing_graph((CUstream)block->stream);
    if (graph) {
        graphs_note_allocation(graph, block);
        return result;
    }
    if (!last.pool_id)
        look_up_pool(block);
    block->pool = last.pool_id;
    block->device = last.device;
    track_add(block);
    return result;
}

__attribute__((noinline)) static bool allocate_large(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                                     CUstream stream)
{
    const struct context *context = last.context;
    if (!address || !context || context->flags & CONTEXT_FOREIGN || claim_capture_is_open())
        return false;
    CUdeviceptr movable = pool_blocks_allocate(pool, size, track_explicit_stream(stream), context->device);
    if (movable)
        *address = movable;
    return movable;
}

static bool allocate_movable(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
    return SELDOM(size >= SMALLEST_MOVABLE_IN_POOL) && backing_is_on() &&
           allocate_large(address, size, pool, stream);
}

// A captured allocation takes its memory at the graph's launch.
RARE static int device_of_last_pool(void)
{
    uint32_t id = pool_id(last.pool, last.context);
    return id ? (int)pools_entry(id)->device : -1;
}

RARE static bool is_within_limit(const struct record_block *block)
{
    uint32_t id = pool_id(last.pool, last.context);
    return stream_capturing_graph((CUstream)block->stream) ||
           limit_admit(
               (struct limit_demand){.device = device_of_last_pool(), .size = block->size, .pool = id});
}

#define ALLOCATE_ORDERED(pool, call)                                                                         \
    __extension__({                                                                                          \
        struct record_block block;                                                                           \
        begin_ordered(&block, size, pool, stream);                                                           \
        bool is_limited = limit_is_set();                                                                    \
        CUresult result = SELDOM(is_limited) && !is_within_limit(&block)                                     \
                              ? CUDA_ERROR_OUT_OF_MEMORY                                                     \
                              : RETRY_WITH_ROOM(device_of_last_pool(), size, call);                          \
        result = end_ordered(&block, result, address);                                                       \
        if (SELDOM(is_limited))                                                                              \
            limit_settle();                                                                                  \
        result;                                                                                              \
    })

HOT CUresult hook_allocate_async(CUdeviceptr *address, size_t size, CUstream stream)
{
    return ALLOCATE_ORDERED(NULL, allocate_movable(address, size, NULL, stream)
                                      ? CUDA_SUCCESS
                                      : REAL(hook_allocate_async)(address, size, stream));
}

HOT CUresult hook_allocate_from_pool(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
    return ALLOCATE_ORDERED(pool, pool && allocate_movable(address, size, pool, stream)
                                      ? CUDA_SUCCESS
                                      : REAL(hook_allocate_from_pool)(address, size, pool, stream));
}

// The free of nothing tells whether a capture forbids the call.
__attribute__((noinline)) static CUresult free_movable(uint64_t address, CUstream stream)
{
    stream = track_explicit_stream(stream);
    CUresult result = claim_capture_is_open() ? driver.memory_free_async(0, stream) : CUDA_SUCCESS;
    return result ? result : pool_blocks_free(address, stream);
}

HOT CUresult hook_free_async(CUdeviceptr address, CUstream stream)
{
    CUgraph graph = stream_capturing_graph(track_explicit_stream(stream));
    if (!graph)
        return track_free(SELDOM(pool_blocks_contain(address)) ? free_movable : gate_current.slot->target,
                          SPACE_DEVICE, address, stream, FREE_ORDERED);
    CUresult result = REAL(hook_free_async)(address, stream);
    if (!result)
        graphs_note_free(graph, address);
    return result;
}

// Managed memory belongs to no device.
static uint32_t device_at(const CUmemLocation *location, CUmemAllocationType type)
{
    int device = type == CU_MEM_ALLOCATION_TYPE_PINNED ? location_device(location) : -1;
    return track_device(device) ? (uint32_t)device : RECORD_NO_DEVICE;
}

CUresult hook_create_pool(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    CUresult result = REAL(hook_create_pool)(pool, properties);
    if (result)
        return result;
    pools_add((uintptr_t)*pool, device_at(&properties->location, properties->allocType), 0,
              sites_here(gate_current.caller));
    pool_blocks_note_created(*pool, properties);
    return result;
}

CUresult hook_destroy_pool(CUmemoryPool pool)
{
    claim_exclude();
    // The lock of the list is held across the call, or a new pool with the same handle could be taken for it.
    pools_lock();
    uint32_t id = pools_find((uintptr_t)pool);
    CUresult result = REAL(hook_destroy_pool)(pool);
    if (!result && id)
        pools_remove(id);
    if (!result) {
        pool_blocks_note_destroyed(pool);
        ipc_forget_pool(pool);
    }
    forget_current_pools();
    pools_unlock();
    claim_allow();
    return result;
}

CUresult hook_get_default_pool(CUmemoryPool *pool, CUdevice device)
{
    CUresult result = REAL(hook_get_default_pool)(pool, device);
    if (!result)
        note_default_pool(*pool, device);
    return result;
}

CUresult hook_get_pool_at(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    CUresult result = REAL(hook_get_pool_at)(pool, location, type);
    if (!result)
        pools_add((uintptr_t)*pool, device_at(location, type), POOL_DEFAULT, 0);
    return result;
}

CUresult hook_set_pool(uintptr_t first, uintptr_t second, uintptr_t third)
{
    CUresult result = REAL(hook_set_pool)(first, second, third);
    pool_blocks_note_current_changed();
    forget_current_pools();
    return result;
}

CUresult hook_set_pool_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)
{
    CUresult result = REAL(hook_set_pool_access)(pool, access, count);
    if (result)
        return result;
    uint32_t id = pools_find((uintptr_t)pool), owner = id ? pools_entry(id)->device : RECORD_NO_DEVICE;
    for (size_t i = 0; owner != RECORD_NO_DEVICE && i < count; i++)
        if (access[i].flags && location_device(&access[i].location) != (int)owner)
            peers_note_open_pool();
    return pool_blocks_note_access(pool);
}

CUresult hook_get_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    return pool_blocks_exist() ? pool_blocks_attribute(pool, attribute, value)
                               : REAL(hook_get_pool_attribute)(pool, attribute, value);
}

CUresult hook_set_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    CUresult result = REAL(hook_set_pool_attribute)(pool, attribute, value);
    if (!result)
        pool_blocks_note_attribute(pool, attribute);
    return result;
}

CUresult hook_trim_pool(CUmemoryPool pool, size_t keep)
{
    return pool_blocks_exist() ? pool_blocks_trim(pool, keep) : REAL(hook_trim_pool)(pool, keep);
}

// This is when pools let go of what is over their thresholds.
static CUresult after_synchronize(CUresult result)
{
    if (!result) {
        pool_blocks_apply_thresholds();
        movable_release_freed();
    }
    return result;
}

// For a context or a stream.
CUresult hook_synchronize(void *object)
{
    return SELDOM(caches_is_own_thread) ? caches_synchronize(REAL(hook_synchronize), object)
                                        : after_synchronize(REAL(hook_synchronize)(object));
}

CUresult hook_synchronize_event(CUevent event)
{
    return SELDOM(caches_is_own_thread) ? caches_synchronize_event(event)
                                        : after_synchronize(REAL(hook_synchronize_event)(event));
}
