#include "resources.h"

static const CUmemLocation first_device = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    CHECK(cuStreamCreate(&stream, flags));
    return stream;
}

CUevent new_event(void)
{
    CUevent event;
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

CUdeviceptr plain_block(size_t size)
{
    CUdeviceptr block;
    CHECK(cuMemAlloc(&block, size));
    return block;
}

CUdeviceptr pool_block(size_t size, CUstream stream)
{
    CUdeviceptr block;
    CHECK(cuMemAllocAsync(&block, size, stream));
    return block;
}

CUmemoryPool default_pool(CUdevice device)
{
    CUmemoryPool pool;
    cuuint64_t threshold = UINT64_MAX;
    CHECK(cuDeviceGetDefaultMemPool(&pool, device));
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    return pool;
}

static size_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value;
    CHECK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

size_t pool_reserved(CUmemoryPool pool)
{
    return pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

size_t pool_used(CUmemoryPool pool)
{
    return pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
}

size_t free_device_bytes(void)
{
    size_t free_bytes, total;
    CHECK(cuMemGetInfo(&free_bytes, &total));
    return free_bytes;
}

CUmemGenericAllocationHandle physical_memory(size_t size)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = first_device};
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemCreate(&handle, size, &properties, 0));
    return handle;
}

void map_allocation(CUdeviceptr start, size_t size, CUmemGenericAllocationHandle handle)
{
    const CUmemAccessDesc grant = {first_device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemMap(start, size, 0, handle, 0));
    CHECK(cuMemSetAccess(start, size, &grant, 1));
}

void map_and_release(CUdeviceptr start, size_t size)
{
    const CUmemGenericAllocationHandle handle = physical_memory(size);
    map_allocation(start, size, handle);
    CHECK(cuMemRelease(handle));
}

CUdeviceptr mapped_block(size_t size, CUmemGenericAllocationHandle *handle)
{
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, size, 0, 0, 0));
    *handle = physical_memory(size);
    map_allocation(start, size, *handle);
    return start;
}

CUgraphExec finish_capture(CUstream stream)
{
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphDestroy(graph));
    return executable;
}

void require_driver(int version)
{
    int installed;
    CHECK(cuDriverGetVersion(&installed));
    if (installed < version)
        skip_because("the driver is too old for this");
}
