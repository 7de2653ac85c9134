/* Entry points that some of the headers we build with lack, and one that all do. There is no other device or
 * process to share with, so the calls that share memory only check their arguments. */
#include "memory.h"
#include "sim.h"

/* As API, under another name in C: the newest headers declare these with types that the others lack. */
#define NEWER_API(name, ...)                                                                                 \
    CUresult newer_##name(__VA_ARGS__) __asm__(#name);                                                       \
    LIST_ENTRY_POINT(name##_entry, #name, newer_##name);                                                     \
    CUresult newer_##name(__VA_ARGS__)

static CUresult bind_allocation(CUdevice device, size_t offset, CUmemGenericAllocationHandle handle,
                                size_t size)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    REQUIRE(is_allocation_handle(handle) && (offset | size) % PAGE_BYTES == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUresult bind_addresses(CUdevice device, size_t offset, CUdeviceptr start, size_t size)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    const struct block *block = block_around(start);
    REQUIRE(block && (block->kind == MAPPED_BLOCK || block->kind == POOL_BLOCK), INVALID_VALUE);
    REQUIRE((offset | size) % PAGE_BYTES == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUresult require_group(CUmemGenericAllocationHandle group, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    REQUIRE(is_multicast_group(group), INVALID_VALUE);
    return CUDA_SUCCESS;
}

NEWER_API(cuMulticastCreate, CUmemGenericAllocationHandle *group,
          const struct multicast_properties *properties)
{
    ENTER(0);
    REQUIRE(properties->devices && properties->size && properties->size % PAGE_BYTES == 0, INVALID_VALUE);
    *group = new_multicast_group(properties->size);
    return CUDA_SUCCESS;
}

NEWER_API(cuMulticastAddDevice, CUmemGenericAllocationHandle group, CUdevice device)
{
    return require_group(group, device);
}

NEWER_API(cuMulticastUnbind, CUmemGenericAllocationHandle group, CUdevice device, size_t offset, size_t size)
{
    REQUIRE((offset | size) % PAGE_BYTES == 0, INVALID_VALUE);
    return require_group(group, device);
}

NEWER_API(cuMulticastBindMem_v2, CUmemGenericAllocationHandle group, CUdevice device, size_t group_offset,
          CUmemGenericAllocationHandle handle, size_t offset, size_t size, unsigned long long flags)
{
    REQUIRE(!flags, INVALID_VALUE);
    TRY(require_group(group, device));
    return bind_allocation(device, group_offset | offset, handle, size);
}

NEWER_API(cuMulticastBindAddr_v2, CUmemGenericAllocationHandle group, CUdevice device, size_t offset,
          CUdeviceptr start, size_t size, unsigned long long flags)
{
    REQUIRE(!flags, INVALID_VALUE);
    TRY(require_group(group, device));
    return bind_addresses(device, offset, start, size);
}

NEWER_API(cuMulticastBindMem, CUmemGenericAllocationHandle group, size_t group_offset,
          CUmemGenericAllocationHandle handle, size_t offset, size_t size, unsigned long long flags)
{
    return newer_cuMulticastBindMem_v2(group, 0, group_offset, handle, offset, size, flags);
}

NEWER_API(cuMulticastBindAddr, CUmemGenericAllocationHandle group, size_t offset, CUdeviceptr start,
          size_t size, unsigned long long flags)
{
    return newer_cuMulticastBindAddr_v2(group, 0, offset, start, size, flags);
}

NEWER_API(cuLogicalEndpointBindMem, uint32_t endpoint, CUdevice device, cuuint64_t endpoint_offset,
          CUmemGenericAllocationHandle handle, cuuint64_t offset, cuuint64_t size, unsigned long long flags)
{
    REQUIRE(endpoint && !flags, INVALID_VALUE);
    return bind_allocation(device, endpoint_offset | offset, handle, size);
}

NEWER_API(cuLogicalEndpointBindAddr, uint32_t endpoint, CUdevice device, cuuint64_t offset, void *start,
          cuuint64_t size, unsigned long long flags)
{
    REQUIRE(endpoint && !flags, INVALID_VALUE);
    return bind_addresses(device, offset, (CUdeviceptr)start, size);
}

NEWER_API(cuLogicalEndpointExport, void *exported, uint32_t endpoint, int type)
{
    ENTER(0);
    REQUIRE(exported && endpoint && type, INVALID_VALUE);
    return CUDA_SUCCESS;
}

NEWER_API(cuLogicalEndpointImport, uint32_t endpoint, const void *exported, int type)
{
    return newer_cuLogicalEndpointExport((void *)exported, endpoint, type);
}

/* The capture ends in a new graph, where the driver's updates the given one. */
NEWER_API(cuStreamBeginRecaptureToGraph, CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
          void *callback, void *data)
{
    REQUIRE(graph && !callback && !data, INVALID_VALUE);
    return cuStreamBeginCapture(stream, mode);
}

NEWER_API(cuStreamBeginCaptureToCig, CUstream stream, void *parameters)
{
    REQUIRE(parameters, INVALID_VALUE);
    return cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

NEWER_API(cuStreamEndCaptureToCig, CUstream stream)
{
    CUgraph graph;
    TRY(cuStreamEndCapture(stream, &graph));
    return cuGraphDestroy(graph);
}

/* Its arguments have moved, so whoever takes it for the revision that they know gets the size wrong. */
API(cuMemAlloc_v9, CUdeviceptr *pointer, unsigned flags, size_t size)
{
    REQUIRE(flags == 0, INVALID_VALUE);
    return cuMemAlloc(pointer, size);
}
