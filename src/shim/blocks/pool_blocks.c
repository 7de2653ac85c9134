#include "blocks/pool_blocks.h"

#include "base/atomic.h"
#include "base/process.h"
#include "blocks/arena.h"
#include "blocks/backing.h"
#include "blocks/pending_frees.h"
#include "blocks/stream_order.h"
#include "driver/driver.h"

enum {
    // Each takes a large range of addresses. Further pools stay with the driver.
    MAX_CREATED_POOLS = 7
};

struct pool {
    CUmemoryPool handle; // NULL for a free place, or for a destroyed pool whose memory is still in use
    CUdevice device;
    bool is_default;
    bool has_settings;
    bool is_left_to_driver;
    cuuint64_t threshold;
    struct arena arena;
};

// Under fences_lock.
static PER_PROCESS struct {
    unsigned count;  // no place from this one on was ever taken
    unsigned opened; // nor was any arena from this one on ever open
    bool may_be_over_threshold;
    device_set with_default_pool;
    CUmemoryPool current[RECORD_MAX_DEVICES];
    struct pool pools[MAX_CREATED_POOLS + RECORD_MAX_DEVICES];
} table;

#define FOR_EACH_POOL(pool)                                                                                  \
    for (struct pool * (pool) = table.pools; (pool) < table.pools + table.count; (pool)++)

bool pool_blocks_exist(void)
{
    return __atomic_load_n(&table.opened, __ATOMIC_ACQUIRE);
}

static struct pool *find(CUmemoryPool handle)
{
    FOR_EACH_POOL (pool)
        if (handle && pool->handle == handle)
            return pool;
    return NULL;
}

static struct pool *find_around(CUdeviceptr address)
{
    for (unsigned i = __atomic_load_n(&table.opened, __ATOMIC_ACQUIRE); i--;) {
        const struct arena *arena = &table.pools[i].arena;
        size_t size = __atomic_load_n(&arena->size, __ATOMIC_ACQUIRE);
        if (address - __atomic_load_n(&arena->address, __ATOMIC_RELAXED) < size)
            return &table.pools[i];
    }
    return NULL;
}

static bool allows(const struct pool *pool, CUmemPool_attribute reuse)
{
    int is_allowed = 0;
    return !driver.pool_attribute(pool->handle, reuse, &is_allowed) && is_allowed;
}

// A server that restricts reuse wants the driver's exact rules.
static void read_settings(struct pool *pool)
{
    pool->has_settings = true;
    pool->is_left_to_driver =
        driver.pool_attribute(pool->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &pool->threshold) ||
        !allows(pool, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES) ||
        !allows(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC) ||
        !allows(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES);
}

static CUresult read_access(struct pool *pool)
{
    device_set peers = 0;
    for (CUdevice device = 0; device < driver.visible_devices && device < RECORD_MAX_DEVICES; device++) {
        CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
        CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
        CUresult result =
            device == pool->device ? CUDA_SUCCESS : driver.pool_access(&access, pool->handle, &location);
        if (result)
            return result;
        peers |= access ? device_bit(device) : 0;
    }
    return arena_set_peers(&pool->arena, peers);
}

static bool is_free_place(const struct pool *pool)
{
    return !pool->handle && !pool->arena.size;
}

static void add(CUmemoryPool handle, CUdevice device, bool is_default)
{
    struct pool *pool = table.pools;
    while (!is_free_place(pool))
        pool++;
    table.count = (unsigned)larger(table.count, (uint64_t)(pool - table.pools) + 1);
    pool->handle = handle;
    pool->device = device;
    pool->is_default = is_default;
    pool->has_settings = false;
}

// A stream may allocate from the pool of another GPU.
static void add_default_pools(void)
{
    FOR_EACH_CONTEXT (context) {
        CUdevice device = context->device;
        CUmemoryPool handle;
        if (!(table.with_default_pool & device_bit(device)) && !driver.device_default_pool(&handle, device)) {
            table.with_default_pool |= device_bit(device);
            add(handle, device, true);
        }
    }
}

RARE static struct pool *prepare(CUmemoryPool handle, CUdevice device)
{
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    add_default_pools();
    if (!table.current[device])
        driver.device_pool(&table.current[device], device);
    struct pool *pool = find(handle ? handle : table.current[device]);
    if (pool && !pool->has_settings)
        read_settings(pool);
    if (pool && !pool->is_left_to_driver && !pool->arena.size) {
        pool->is_left_to_driver = read_access(pool) || !arena_open(&pool->arena, pool->device);
        __atomic_store_n(&table.opened, (unsigned)larger(table.opened, (uint64_t)(pool - table.pools) + 1),
                         __ATOMIC_RELEASE);
    }
    driver_restore_capture_mode(mode);
    return pool;
}

CUdeviceptr pool_blocks_allocate(CUmemoryPool handle, size_t size, CUstream stream, CUdevice device)
{
    stream_id id;
    if (driver.stream_id(stream, &id))
        return 0;
    fences_lock();
    struct pool *pool = find(handle ? handle : table.current[device]);
    if (!pool || !pool->arena.size)
        pool = prepare(handle, device);
    bool may_serve = pool && !pool->is_left_to_driver && !fences_may_be_ending();
    CUdeviceptr address = may_serve ? arena_allocate(&pool->arena, size, stream, id) : 0;
    fences_unlock();
    return address;
}

bool pool_blocks_contain(CUdeviceptr address)
{
    return find_around(address) != NULL;
}

struct movable_block pool_blocks_find(CUdeviceptr pointer)
{
    struct movable_block found = {0};
    struct pool *pool = find_around(pointer);
    if (!pool)
        return found;
    fences_lock();
    const struct span *block = arena_find(&pool->arena, pointer);
    if (block && pointer - block->address < block->size - block->padding)
        found = (struct movable_block){.address = block->address,
                                       .size = block->size - block->padding,
                                       .id = block->id,
                                       .syncs_memory_operations = block->syncs_memory_operations,
                                       .is_pooled = true,
                                       .pool = pool->handle};
    fences_unlock();
    return found;
}

void pool_blocks_set_syncing(CUdeviceptr pointer, bool syncs)
{
    struct pool *pool = find_around(pointer);
    fences_lock();
    struct span *block = pool ? arena_find(&pool->arena, pointer) : NULL;
    if (block)
        block->syncs_memory_operations = syncs;
    fences_unlock();
}

static bool is_over_threshold(const struct pool *pool)
{
    return pool->threshold != UINT64_MAX && pool->arena.reserved > pool->arena.used;
}

static void note_idle_memory(const struct pool *pool)
{
    if (is_over_threshold(pool))
        __atomic_store_n(&table.may_be_over_threshold, true, __ATOMIC_RELAXED);
}

// The fences may be those of a context that is ending, so nothing goes meanwhile.
static uint64_t trim(struct pool *pool, uint64_t keep)
{
    if (fences_may_be_ending() || !pool->arena.size)
        return 0;
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    uint64_t released = arena_trim(&pool->arena, keep);
    if (!pool->handle && !pool->arena.reserved)
        arena_close(&pool->arena);
    driver_restore_capture_mode(mode);
    return released;
}

CUresult pool_blocks_free(CUdeviceptr address, CUstream stream)
{
    stream_id id = 0;
    struct pool *pool = find_around(address);
    CUresult result = !pool    ? CUDA_ERROR_INVALID_VALUE
                      : stream ? driver.stream_id(stream, &id)
                               : CUDA_SUCCESS;
    if (result)
        return result;
    fences_lock();
    struct span *block = arena_find(&pool->arena, address);
    struct fence *fence = NULL;
    if (!block || block->address != address)
        result = CUDA_ERROR_INVALID_VALUE;
    else if (stream && !block->is_given_up)
        result = fence_record(stream, id, &fence);
    if (fence)
        stream_order_note_fence(stream, fence);
    if (!result) {
        arena_free(&pool->arena, block, fence);
        note_idle_memory(pool);
    }
    fences_unlock();
    return result;
}

void pool_blocks_give_up(CUdeviceptr address)
{
    struct pool *pool = find_around(address);
    if (!pool)
        return;
    fences_lock();
    struct span *block = arena_find(&pool->arena, address);
    if (block) {
        block->is_given_up = true;
        backing_give_up(block->address, block->size);
    }
    fences_unlock();
}

CUresult pool_blocks_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    CUresult result = driver.pool_attribute(handle, attribute, value);
    if (result || !pool_blocks_exist())
        return result;
    fences_lock();
    const struct pool *pool = find(handle);
    if (pool && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        *(cuuint64_t *)value += pool->arena.reserved;
    else if (pool && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        *(cuuint64_t *)value += pool->arena.reserved_high;
    else if (pool && attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *(cuuint64_t *)value += pool->arena.used;
    else if (pool && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(cuuint64_t *)value += pool->arena.used_high;
    fences_unlock();
    return result;
}

// What the driver holds of the pool counts towards `keep`.
static void trim_beside_driver(struct pool *pool, uint64_t keep)
{
    cuuint64_t drivers = 0;
    if (keep && pool->handle) {
        CUstreamCaptureMode mode = driver_relax_capture_mode();
        driver.pool_attribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &drivers);
        driver_restore_capture_mode(mode);
    }
    trim(pool, subtract_or_zero(keep, drivers));
}

CUresult pool_blocks_trim(CUmemoryPool handle, size_t keep)
{
    CUresult result = driver.pool_trim(handle, subtract_or_zero(keep, pool_blocks_part(handle).reserved));
    if (result || !pool_blocks_exist())
        return result;
    fences_lock();
    FOR_EACH_POOL (pool)
        if (pool->handle == handle || !pool->handle)
            trim_beside_driver(pool, pool->handle ? keep : 0);
    fences_unlock();
    return result;
}

struct pool_part pool_blocks_part(CUmemoryPool handle)
{
    struct pool_part part = {0};
    if (!pool_blocks_exist())
        return part;
    fences_lock();
    const struct pool *pool = find(handle);
    if (pool && pool->arena.size)
        part = (struct pool_part){pool->arena.reserved, pool->arena.used, arena_releasable(&pool->arena)};
    fences_unlock();
    return part;
}

void pool_blocks_apply_thresholds(void)
{
    if (!__atomic_load_n(&table.may_be_over_threshold, __ATOMIC_RELAXED))
        return;
    fences_lock();
    __atomic_store_n(&table.may_be_over_threshold, false, __ATOMIC_RELAXED);
    FOR_EACH_POOL (pool) {
        if (!is_over_threshold(pool))
            continue;
        trim_beside_driver(pool, pool->threshold);
        if (fences_may_be_ending() || arena_has_fences(&pool->arena))
            note_idle_memory(pool);
    }
    fences_unlock();
}

bool pool_blocks_release_idle(void)
{
    bool has_released = movable_release_freed();
    if (!pool_blocks_exist())
        return has_released;
    fences_lock();
    FOR_EACH_POOL (pool)
        has_released |= trim(pool, 0) > 0;
    fences_unlock();
    return has_released;
}

// Any other property, such as a handle type or a largest size, is for the driver to honour.
static bool is_ordinary(const CUmemPoolProps *properties)
{
    CUmemPoolProps ordinary;
    memset(&ordinary, 0, sizeof ordinary);
    ordinary.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    ordinary.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    ordinary.location.id = properties->location.id;
    return memcmp(properties, &ordinary, sizeof ordinary) == 0 && ordinary.location.id < RECORD_MAX_DEVICES;
}

void pool_blocks_note_created(CUmemoryPool handle, const CUmemPoolProps *properties)
{
    if (!backing_is_on() || !is_ordinary(properties))
        return;
    fences_lock();
    unsigned created = 0;
    FOR_EACH_POOL (pool)
        created += !pool->is_default && !is_free_place(pool);
    if (created < MAX_CREATED_POOLS)
        add(handle, properties->location.id, false);
    fences_unlock();
}

void pool_blocks_note_destroyed(CUmemoryPool handle)
{
    fences_lock();
    struct pool *pool = find(handle);
    if (pool) {
        pool->handle = NULL;
        pool->threshold = 0;
        trim(pool, 0);
        note_idle_memory(pool);
    }
    memset(table.current, 0, sizeof table.current);
    fences_unlock();
}

void pool_blocks_note_attribute(CUmemoryPool handle, CUmemPool_attribute attribute)
{
    fences_lock();
    struct pool *pool = find(handle);
    if (pool && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) {
        pool->arena.reserved_high = pool->arena.reserved;
    } else if (pool && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) {
        pool->arena.used_high = pool->arena.used;
    } else if (pool) {
        CUstreamCaptureMode mode = driver_relax_capture_mode();
        read_settings(pool);
        driver_restore_capture_mode(mode);
        note_idle_memory(pool);
    }
    fences_unlock();
}

CUresult pool_blocks_note_access(CUmemoryPool handle)
{
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    fences_lock();
    struct pool *pool = find(handle);
    CUresult result = pool && pool->arena.size ? read_access(pool) : CUDA_SUCCESS;
    fences_unlock();
    driver_restore_capture_mode(mode);
    return result;
}

void pool_blocks_note_current_changed(void)
{
    fences_lock();
    memset(table.current, 0, sizeof table.current);
    fences_unlock();
}

void pool_blocks_note_record(CUevent event, CUstream stream)
{
    stream_id id;
    bool has_id = !driver.stream_id(stream, &id);
    fences_lock();
    if (has_id)
        stream_order_note_record(event, stream, id);
    else
        stream_order_forget_event(event);
    fences_unlock();
}

void pool_blocks_note_wait(CUevent event, CUstream stream)
{
    stream_id id;
    if (driver.stream_id(stream, &id))
        return;
    fences_lock();
    stream_order_note_wait(stream, id, event);
    fences_unlock();
}

__attribute__((noinline)) void pool_blocks_forget_event(CUevent event)
{
    fences_lock();
    stream_order_forget_event(event);
    fences_unlock();
}

void pool_blocks_begin_teardown(void)
{
    fences_lock();
    fences_count_teardowns(1);
    fences_unlock();
}

void pool_blocks_end_teardown(CUcontext ended)
{
    fences_lock();
    fences_count_teardowns(-1);
    if (ended) {
        FOR_EACH_POOL (pool)
            if (pool->arena.size)
                arena_forget_context(&pool->arena, ended);
        pending_frees_forget_context(ended);
        stream_order_forget();
        fences_forget_context(ended);
    }
    fences_unlock();
}
