/* Verbs for pools. p0 is the default one, and p1 that of the far GPU. */
#include "interpreter.h"

#define FIRST_CREATED 2

static CUmemoryPool pools[SLOTS];
static size_t gpus[SLOTS] = {NEAR, FAR};
static bool is_open[SLOTS];

CUmemoryPool pool_at(size_t slot)
{
    CUmemoryPool pool = pools[slot];
    if (slot == NEAR || (slot == FAR && far_context))
        CALL(cuDeviceGetDefaultMemPool(&pool, (CUdevice)slot));
    return pool;
}

static size_t figure(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value;
    CALL(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

size_t reserved_by_pools(void)
{
    size_t bytes = 0;
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (pool_at(slot))
            bytes += figure(pool_at(slot), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    return bytes;
}

VERB(pool)
{
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = access_for(given[1], true).location};
    gpus[given[0]] = given[1];
    CALL(cuMemPoolCreate(&pools[given[0]], &properties));
}

VERB(destroy_pool)
{
    CALL(cuMemPoolDestroy(pools[given[0]]));
    pools[given[0]] = NULL;
}

VERB(open_pool)
{
    const CUmemAccessDesc access = access_for(!gpus[given[0]], given[1]);
    CALL(cuMemPoolSetAccess(pool_at(given[0]), &access, 1));
    is_open[given[0]] = given[1];
}

VERB(use_pool)
{
    CALL(cuDeviceSetMemPool(0, pool_at(given[0])));
}

VERB(keep)
{
    cuuint64_t threshold = given[1];
    CALL(cuMemPoolSetAttribute(pool_at(given[0]), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
}

VERB(trim)
{
    CALL(cuMemPoolTrimTo(pool_at(given[0]), 0));
}

/* Not the bytes in use: a GPU's driver goes on counting a block that cuMemFree has freed. */
VERB(describe_pool)
{
    note("keeps %zu", figure(pool_at(given[0]), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
}

VERB(alloc_async)
{
    CUstream stream = stream_at(given[0]);
    struct block *block = &blocks[given[1]];
    *block = (struct block){
        .size = given[2], .gpu = gpu_of_stream(given[0]), .is_of_graph = stream && is_capturing(stream)};
    block->kind = block->is_of_graph ? UNUSED : POOLED;
    CALL(cuDeviceGetMemPool(&block->pool, (CUdevice)block->gpu));
    CALL(cuMemAllocAsync(&block->device, block->size, stream));
}

VERB(alloc_from)
{
    struct block *block = &blocks[given[1]];
    *block =
        (struct block){.kind = POOLED, .size = given[2], .gpu = gpus[given[3]], .pool = pool_at(given[3])};
    CALL(cuMemAllocFromPoolAsync(&block->device, block->size, block->pool, stream_at(given[0])));
}

/* Leaves the pool idle on nearly all of the GPU, if it keeps that much. */
VERB(crowd)
{
    CUstream stream = stream_at(given[0]);
    size_t free_bytes, total;
    CUdeviceptr block;
    CALL(cuCtxSynchronize());
    CALL(cuMemPoolTrimTo(pool_at(given[1]), 0));
    CALL(cuMemGetInfo(&free_bytes, &total));
    if (free_bytes < GIB)
        return;
    CALL(cuMemAllocFromPoolAsync(&block, free_bytes - 256 * MIB, pool_at(given[1]), stream));
    CALL(cuMemFreeAsync(block, stream));
    CALL(cuStreamSynchronize(stream));
}

void restore_pools(void)
{
    verb_use_pool((const size_t[]){0});
    for (size_t slot = FIRST_CREATED; slot < SLOTS; slot++)
        if (pools[slot])
            verb_destroy_pool(&slot);
    for (size_t slot = 0; slot < FIRST_CREATED && pool_at(slot); slot++) {
        const size_t pool_and_nothing[] = {slot, 0};
        if (is_open[slot])
            verb_open_pool(pool_and_nothing);
        verb_keep(pool_and_nothing);
        verb_trim(pool_and_nothing);
    }
    CALL(cuDeviceGraphMemTrim(0));
}
