// The wrappers that intercept/entry_points.c puts in the place of driver functions. Each has the signature of
// the function it wraps, and reaches that through REAL before it makes any other call that could be hooked.
#pragma once

#include "gate/slot.h"

#include <cuda.h>

typedef CUmemGenericAllocationHandle vmm_handle;

// memory.c
CUresult hook_allocate(CUdeviceptr *address, size_t size);
CUresult hook_allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                               unsigned element);
CUresult hook_allocate_managed(CUdeviceptr *address, size_t size, unsigned flags);
CUresult hook_allocate_host(void **address, size_t size, unsigned flags);
CUresult hook_register_host(void *address, size_t size, unsigned flags);
CUresult hook_free(CUdeviceptr address);
CUresult hook_free_host(void *address);

// memory_info.c
CUresult hook_memory_info(size_t *free_bytes, size_t *total_bytes);
CUresult hook_total_memory(size_t *bytes, CUdevice device);

// user_object.c
CUresult hook_create_user_object(void *object, void *data, void *destroy, unsigned references,
                                 unsigned flags);

// array.c
CUresult hook_create_array(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape);
CUresult hook_create_array_3d(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape);
CUresult hook_create_mipmap(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels);
CUresult hook_destroy_array(void *array);

// pool.c
CUresult hook_allocate_async(CUdeviceptr *address, size_t size, CUstream stream);
CUresult hook_allocate_from_pool(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream);
CUresult hook_free_async(CUdeviceptr address, CUstream stream);
CUresult hook_create_pool(CUmemoryPool *pool, const CUmemPoolProps *properties);
CUresult hook_destroy_pool(CUmemoryPool pool);
CUresult hook_get_default_pool(CUmemoryPool *pool, CUdevice device);
CUresult hook_get_pool_at(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type);
CUresult hook_set_pool(uintptr_t first, uintptr_t second, uintptr_t third);
CUresult hook_set_pool_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count);
CUresult hook_get_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
CUresult hook_set_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
CUresult hook_trim_pool(CUmemoryPool pool, size_t keep);
CUresult hook_synchronize(void *object);
CUresult hook_synchronize_event(CUevent event);

// vmm.c
CUresult hook_vmm_create(vmm_handle *handle, size_t size, const CUmemAllocationProp *properties,
                         unsigned long long flags);
CUresult hook_vmm_create_group(vmm_handle *group, const void *properties);
CUresult hook_vmm_import(vmm_handle *handle, void *source, CUmemAllocationHandleType type);
CUresult hook_vmm_export(void *exported, vmm_handle handle, CUmemAllocationHandleType type,
                         unsigned long long flags);
CUresult hook_vmm_retain(vmm_handle *handle, void *address);
CUresult hook_vmm_release(vmm_handle handle);
CUresult hook_vmm_map(CUdeviceptr address, size_t size, size_t offset, vmm_handle handle,
                      unsigned long long flags);
CUresult hook_vmm_unmap(CUdeviceptr address, size_t size);
CUresult hook_vmm_map_array(CUarrayMapInfo *entries, unsigned count, CUstream stream);
CUresult hook_vmm_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count);
CUresult hook_vmm_get_properties(CUmemAllocationProp *properties, vmm_handle handle);

// multicast.c
CUresult hook_multicast_add_device(vmm_handle group, CUdevice device);
CUresult hook_multicast_bind_memory(vmm_handle group, size_t group_offset, vmm_handle handle, size_t offset,
                                    size_t size, unsigned long long flags);
CUresult hook_multicast_bind_memory_v2(vmm_handle group, CUdevice device, size_t group_offset,
                                       vmm_handle handle, size_t offset, size_t size,
                                       unsigned long long flags);
CUresult hook_multicast_bind_addresses(vmm_handle group, size_t offset, CUdeviceptr address, size_t size,
                                       unsigned long long flags);
CUresult hook_multicast_bind_addresses_v2(vmm_handle group, CUdevice device, size_t offset,
                                          CUdeviceptr address, size_t size, unsigned long long flags);
CUresult hook_multicast_unbind(vmm_handle group, CUdevice device, size_t offset, size_t size);
CUresult hook_endpoint_bind_memory(uint32_t endpoint, CUdevice device, uint64_t endpoint_offset,
                                   vmm_handle handle, uint64_t offset, uint64_t size,
                                   unsigned long long flags);

// pointer.c
CUresult hook_get_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr pointer);
CUresult hook_get_pointer_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer);
CUresult hook_get_pointer_attributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr pointer);
CUresult hook_set_pointer_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr pointer);

// ipc.c
CUresult hook_get_ipc_handle(CUipcMemHandle *handle, CUdeviceptr pointer);
CUresult hook_open_ipc_handle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult hook_close_ipc_handle(CUdeviceptr address);
CUresult hook_get_ipc_event(CUipcEventHandle *handle, CUevent event);
CUresult hook_open_ipc_event(CUevent *event, CUipcEventHandle handle);
CUresult hook_export_pool(void *exported, CUmemoryPool pool, CUmemAllocationHandleType type,
                          unsigned long long flags);
CUresult hook_import_pool(CUmemoryPool *pool, void *source, CUmemAllocationHandleType type,
                          unsigned long long flags);
CUresult hook_export_pool_block(CUmemPoolPtrExportData *data, CUdeviceptr address);
CUresult hook_import_pool_block(CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *data);
CUresult hook_get_range_handle(void *handle, CUdeviceptr address, size_t size, CUmemRangeHandleType type,
                               unsigned long long flags);

// event.c
CUresult hook_record_event(CUevent event, CUstream stream, unsigned flags);
CUresult hook_wait_for_event(CUstream stream, CUevent event, unsigned flags);
CUresult hook_destroy_event(CUevent event);

// context.c
CUresult hook_init(unsigned flags);
CUresult hook_create_context_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult hook_create_context_v3(CUcontext *context, void *affinities, int count, unsigned flags,
                                CUdevice device);
CUresult hook_create_context_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device);
CUresult hook_destroy_context(CUcontext context);
CUresult hook_detach_context(CUcontext context);
CUresult hook_attach_context(CUcontext *context, unsigned flags);
CUresult hook_retain_primary(CUcontext *context, CUdevice device);
CUresult hook_release_primary(CUdevice device);
CUresult hook_reset_primary(CUdevice device);
CUresult hook_set_limit(CUlimit limit, size_t value);
CUresult hook_create_green_context(void *context, void *resources, CUdevice device, unsigned flags);
CUresult hook_destroy_green_context(void *context);

// stream.c
CUresult hook_begin_capture(CUstream stream, uintptr_t second, uintptr_t third, uintptr_t fourth,
                            uintptr_t fifth, uintptr_t sixth);
CUresult hook_end_capture(CUstream stream, CUgraph *graph);
CUresult hook_destroy_stream(CUstream stream);

// graph.c
CUresult hook_create_graph(CUgraph *graph, uintptr_t second);
CUresult hook_instantiate_graph(CUgraphExec *instance, CUgraph graph, uintptr_t third, uintptr_t fourth,
                                uintptr_t fifth);
CUresult hook_upload_graph(CUgraphExec instance, CUstream stream);
CUresult hook_launch_graph(CUgraphExec instance, CUstream stream);
CUresult hook_destroy_graph(CUgraph graph);
CUresult hook_destroy_instance(CUgraphExec instance);
CUresult hook_add_allocation_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                  CUDA_MEM_ALLOC_NODE_PARAMS *parameters);
CUresult hook_add_free_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                            CUdeviceptr address);
