#include "sleep/remembered.h"

#include "base/atomic.h"
#include "base/process.h"
#include "base/units.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "ledger/pools.h"
#include "sleep/events.h"

#include <stdlib.h>
#include <string.h>

enum {
    // Further pools wake the process when they are asked about.
    MAX_POOLS = 256,
    ATTRIBUTE_END = CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1
};

struct remembered_pool {
    CUmemoryPool handle;
    uint32_t id;
    uint64_t attributes[ATTRIBUTE_END];
    uint64_t freed_bytes;
};

static PER_PROCESS struct {
    struct remembered_context contexts[MAX_LIVE_CONTEXTS];
    size_t context_count;
    struct remembered_pool *pools;
    size_t pool_count;
    uint64_t freed_bytes[RECORD_MAX_DEVICES];
    bool has_expired;
} remembered;

static const struct remembered_pool *find_pool(CUmemoryPool handle)
{
    for (size_t i = 0; i < remembered.pool_count; i++)
        if (remembered.pools[i].handle == handle)
            return &remembered.pools[i];
    return NULL;
}

static void take_pool(CUmemoryPool handle)
{
    if (!handle || !remembered.pools || remembered.pool_count == MAX_POOLS || find_pool(handle))
        return;
    struct remembered_pool pool = {.handle = handle, .id = pools_find((uintptr_t)handle)};
    for (int attribute = 1; attribute < ATTRIBUTE_END; attribute++)
        if (pool_blocks_attribute(handle, (CUmemPool_attribute)attribute, &pool.attributes[attribute]))
            return;
    remembered.pools[remembered.pool_count++] = pool;
}

static CUresult take_context(const struct context *context, struct remembered_context *into)
{
    int is_active;
    *into = (struct remembered_context){.handle = context->handle,
                                        .references = context->references ? (int)context->references : 1};
    CUresult result = driver.primary_state(context->device, &into->primary_flags, &is_active);
    if (result || (result = driver.context_push(context->handle)))
        return result;
    result = driver.memory_info(&into->free_bytes, &into->total_bytes);
    if (driver.device_default_pool(&into->default_pool, context->device) ||
        driver.device_pool(&into->current_pool, context->device))
        into->default_pool = into->current_pool = NULL;
    take_pool(into->default_pool);
    take_pool(into->current_pool);
    driver_pop_context();
    return result;
}

CUresult remembered_take(void)
{
    if (!remembered.pools)
        remembered.pools = calloc(MAX_POOLS, sizeof *remembered.pools);
    remembered.context_count = remembered.pool_count = 0;
    remembered.has_expired = false;
    memset(remembered.freed_bytes, 0, sizeof remembered.freed_bytes);
    FOR_EACH_CONTEXT (context) {
        CUresult result = take_context(context, &remembered.contexts[remembered.context_count++]);
        if (result)
            return result;
    }
    for (uint32_t id = pools_next(0); id; id = pools_next(id))
        take_pool((CUmemoryPool)pools_entry(id)->handle);
    events_make_spares();
    return CUDA_SUCCESS;
}

struct remembered_context *remembered_context(const struct context *context)
{
    for (size_t i = 0; context && i < remembered.context_count; i++)
        if (remembered.contexts[i].handle == context->handle)
            return &remembered.contexts[i];
    return NULL;
}

struct remembered_context *remembered_context_on(CUdevice device)
{
    struct context *context = contexts_find_on(device);
    return context ? remembered_context(context) : NULL;
}

void remembered_count_free(const struct record_block *block)
{
    for (size_t i = 0; block->pool && i < remembered.pool_count; i++)
        if (remembered.pools[i].id == block->pool)
            ATOMIC_ADD(remembered.pools[i].freed_bytes, block->size);
    if (block->device < RECORD_MAX_DEVICES && block->kind != BLOCK_POOL && block->kind != BLOCK_GRAPH &&
        block->kind != BLOCK_MANAGED)
        RECORD_ADD(remembered.freed_bytes[block->device], block->size);
}

uint64_t remembered_freed_bytes(CUdevice device)
{
    return ATOMIC_GET(remembered.freed_bytes[device]);
}

bool remembered_pool_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    const struct remembered_pool *pool = find_pool(handle);
    if (!pool || !value || attribute < 1 || (int)attribute >= ATTRIBUTE_END || !remembered_is_current())
        return false;
    uint64_t freed = attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? RECORD_GET(pool->freed_bytes) : 0;
    uint64_t figure = subtract_or_zero(pool->attributes[attribute], freed);
    memcpy(value, &figure, attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t));
    return true;
}

void remembered_expire(void)
{
    ATOMIC_SET(remembered.has_expired, true);
}

bool remembered_is_current(void)
{
    return !ATOMIC_GET(remembered.has_expired);
}
