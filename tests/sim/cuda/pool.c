/* Memory pools and stream-ordered allocation. */
#include "memory.h"

#include <fcntl.h>
#include <sys/eventfd.h>

static struct pool *pool_new(int device)
{
    struct pool *pool = NEW(pool);
    pool->handle = handle_new(POOL, pool);
    pool->arena = arena_new(device, POOL_CHUNK_BYTES);
    LIST_INSERT_HEAD(&sim->pools, pool, link);
    return pool;
}

static struct pool *default_pool(int device)
{
    struct pool **pool = device == ON_HOST ? &sim->default_host_pool : &sim->devices[device].default_pool;
    if (!*pool)
        *pool = pool_new(device);
    return *pool;
}

static struct pool *current_pool(int device)
{
    return sim->devices[device].current_pool ? sim->devices[device].current_pool : default_pool(device);
}

void shrink_pools_to_thresholds(void)
{
    for (struct pool *pool = LIST_FIRST(&sim->pools), *next; pool; pool = next) {
        next = LIST_NEXT(pool, link);
        if (pool->handle) {
            arena_trim(pool->arena, pool->threshold, SYNCHRONIZED_FREES);
            continue;
        }
        arena_trim(pool->arena, 0, FINISHED_FREES);
        if (pool->arena->reserved == 0) {
            LIST_REMOVE(pool, link);
            arena_destroy(pool->arena);
            free(pool);
        }
    }
}

API(cuDeviceGetDefaultMemPool, CUmemoryPool *handle, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    *handle = default_pool(device)->handle;
    return CUDA_SUCCESS;
}

API(cuMemGetDefaultMemPool, CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type)
{
    ENTER(0);
    int device;
    REQUIRE(type == CU_MEM_ALLOCATION_TYPE_PINNED, NOT_SUPPORTED);
    TRY(find_location(location, &device));
    *handle = default_pool(device)->handle;
    return CUDA_SUCCESS;
}

API(cuDeviceGetMemPool, CUmemoryPool *handle, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    *handle = current_pool(device)->handle;
    return CUDA_SUCCESS;
}

API(cuDeviceSetMemPool, CUdevice device, CUmemoryPool handle)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool && pool->arena->device == device, INVALID_VALUE);
    sim->devices[device].current_pool = pool;
    return CUDA_SUCCESS;
}

API(cuMemPoolCreate, CUmemoryPool *handle, const CUmemPoolProps *properties)
{
    ENTER(0);
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    int device;
    TRY(find_location(&properties->location, &device));
    struct pool *pool = pool_new(device);
    pool->exportable = properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE;
    *handle = pool->handle;
    return CUDA_SUCCESS;
}

API(cuMemPoolDestroy, CUmemoryPool handle)
{
    ENTER(0);
    struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool, INVALID_VALUE);
    const int device = pool->arena->device;
    REQUIRE(pool != (device == ON_HOST ? sim->default_host_pool : sim->devices[device].default_pool),
            INVALID_VALUE);
    if (device != ON_HOST && sim->devices[device].current_pool == pool)
        sim->devices[device].current_pool = NULL;
    handle_drop(POOL, handle);
    pool->handle = NULL;
    shrink_pools_to_thresholds();
    return CUDA_SUCCESS;
}

API(cuMemPoolTrimTo, CUmemoryPool handle, size_t keep)
{
    ENTER(UNSAFE_IN_CAPTURE);
    struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool, INVALID_VALUE);
    arena_trim(pool->arena, keep, SYNCHRONIZED_FREES);
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAttribute, CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    ENTER(UNSAFE_IN_CAPTURE);
    const struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool && attribute > 0 && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH, INVALID_VALUE);
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
        *(int *)value = 1; /* the three rules of reuse are on */
        return CUDA_SUCCESS;
    }
    const cuuint64_t values[] = {
        [CU_MEMPOOL_ATTR_RELEASE_THRESHOLD] = pool->threshold,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = pool->arena->reserved,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] = pool->arena->reserved_peak,
        [CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = pool->arena->used,
        [CU_MEMPOOL_ATTR_USED_MEM_HIGH] = pool->arena->used_peak,
    };
    *(cuuint64_t *)value = values[attribute];
    return CUDA_SUCCESS;
}

API(cuMemPoolSetAttribute, CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    ENTER(0);
    struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool, INVALID_VALUE);
    REQUIRE(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NOT_SUPPORTED);
    pool->threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

API(cuMemPoolExportToShareableHandle, void *descriptor, CUmemoryPool handle, CUmemAllocationHandleType type,
    unsigned long long flags)
{
    ENTER(0);
    const struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool && pool->exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags,
            INVALID_VALUE);
    *(int *)descriptor = eventfd(0, EFD_CLOEXEC);
    return CUDA_SUCCESS;
}

API(cuMemPoolImportFromShareableHandle, CUmemoryPool *handle, void *descriptor,
    CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER(0);
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags, INVALID_VALUE);
    REQUIRE(fcntl((int)(intptr_t)descriptor, F_GETFD) >= 0, INVALID_VALUE);
    *handle = pool_new(0)->handle;
    return CUDA_SUCCESS;
}

static CUresult allocate_in_order(CUdeviceptr *pointer, size_t size, struct pool *pool, struct stream *stream)
{
    REQUIRE(pointer, INVALID_VALUE);
    if (size == 0) {
        *pointer = 0;
        return CUDA_SUCCESS;
    }
    if (stream->capture)
        return add_allocation_node(stream->capture, pool->arena->device, size, pointer);
    TRY(refuse_unsafe_call());
    struct span *span = arena_allocate(pool->arena, size, stream);
    REQUIRE(span, OUT_OF_MEMORY);
    struct block *block = block_new(POOL_BLOCK, span->range.start, size, pool->arena->device);
    block->arena = pool->arena;
    block->span = span;
    block->pool = pool->handle;
    *pointer = block->range.start;
    return CUDA_SUCCESS;
}

STREAM_API(cuMemAllocAsync, _ptsz, (pointer, size, handle), CUdeviceptr *pointer, size_t size,
           CUstream handle)
{
    ENTER(0);
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    return allocate_in_order(pointer, size, current_pool(stream->context->device), stream);
}

STREAM_API(cuMemAllocFromPoolAsync, _ptsz, (pointer, size, pool_handle, handle), CUdeviceptr *pointer,
           size_t size, CUmemoryPool pool_handle, CUstream handle)
{
    ENTER(0);
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    struct pool *pool = handle_object(POOL, pool_handle);
    REQUIRE(pool, INVALID_VALUE);
    return allocate_in_order(pointer, size, pool, stream);
}

void free_pool_block(struct block *block, struct mark when)
{
    arena_free(block->arena, block->span, when);
    block_delete(block);
}

STREAM_API(cuMemFreeAsync, _ptsz, (pointer, handle), CUdeviceptr pointer, CUstream handle)
{
    ENTER(0);
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    if (!pointer)
        return CUDA_SUCCESS;
    if (stream->capture)
        return add_free_node(stream->capture, pointer);
    TRY(refuse_unsafe_call());
    struct block *block = block_at(pointer);
    REQUIRE(block, INVALID_VALUE);
    switch (block->kind) {
    case POOL_BLOCK:
        free_pool_block(block, record_mark(stream));
        return CUDA_SUCCESS;
    case GRAPH_BLOCK:
        return free_graph_block(block, record_mark(stream));
    case PLAIN_BLOCK:
        free_plain_in_order(block, stream);
        return CUDA_SUCCESS;
    case IMPORTED_BLOCK:
        return free_plain(block);
    case MANAGED_BLOCK:
        return CUDA_ERROR_NOT_SUPPORTED;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}
