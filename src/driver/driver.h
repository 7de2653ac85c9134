// The real driver, for the shim's own calls. They do not pass the gate.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The arguments of the checkpoint calls, which headers before 12.8 lack. Only Lock reads the time-out.
struct checkpoint_arguments {
    unsigned timeout_ms;
    unsigned reserved;
    unsigned long long more_reserved[7];
};

// Field, exported name, parameters. They are spelled out because cuda.h's macros move between versions.
// clang-format off
#define DRIVER_FUNCTIONS(X) \
    X(array_destroy, cuArrayDestroy, (CUarray)) \
    X(checkpoint_lock, cuCheckpointProcessLock, (int, struct checkpoint_arguments *)) \
    X(checkpoint_restore, cuCheckpointProcessRestore, (int, struct checkpoint_arguments *)) \
    X(checkpoint_save, cuCheckpointProcessCheckpoint, (int, struct checkpoint_arguments *)) \
    X(checkpoint_state, cuCheckpointProcessGetState, (int, int *)) \
    X(checkpoint_unlock, cuCheckpointProcessUnlock, (int, struct checkpoint_arguments *)) \
    X(context_current, cuCtxGetCurrent, (CUcontext *)) \
    X(context_device, cuCtxGetDevice, (CUdevice *)) \
    X(context_get_flags, cuCtxGetFlags, (unsigned *)) \
    X(context_get_limit, cuCtxGetLimit, (size_t *, CUlimit)) \
    X(context_pop, cuCtxPopCurrent_v2, (CUcontext *)) \
    X(context_push, cuCtxPushCurrent_v2, (CUcontext)) \
    X(context_record_event, cuCtxRecordEvent, (CUcontext, CUevent)) \
    X(context_set_current, cuCtxSetCurrent, (CUcontext)) \
    X(context_set_flags, cuCtxSetFlags, (unsigned)) \
    X(context_set_limit, cuCtxSetLimit, (CUlimit, size_t)) \
    X(context_synchronize, cuCtxSynchronize, (void)) \
    X(context_wait_event, cuCtxWaitEvent, (CUcontext, CUevent)) \
    X(clear, cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream)) \
    X(copy_3d_peer, cuMemcpy3DPeer, (const CUDA_MEMCPY3D_PEER *)) \
    X(copy_3d_peer_async, cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *, CUstream)) \
    X(copy_3d_peer_per_thread, cuMemcpy3DPeer_ptds, (const CUDA_MEMCPY3D_PEER *)) \
    X(copy_peer, cuMemcpyPeer, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t)) \
    X(copy_peer_async, cuMemcpyPeerAsync, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream)) \
    X(copy_peer_per_thread, cuMemcpyPeer_ptds, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t)) \
    X(copy_rows, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *, CUstream)) \
    X(copy_to_device, cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void *, size_t, CUstream)) \
    X(copy_to_host, cuMemcpyDtoHAsync_v2, (void *, CUdeviceptr, size_t, CUstream)) \
    X(device_attribute, cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice)) \
    X(device_bus_id, cuDeviceGetPCIBusId, (char *, int, CUdevice)) \
    X(device_count, cuDeviceGetCount, (int *)) \
    X(device_default_pool, cuDeviceGetDefaultMemPool, (CUmemoryPool *, CUdevice)) \
    X(device_name, cuDeviceGetName, (char *, int, CUdevice)) \
    X(device_pool, cuDeviceGetMemPool, (CUmemoryPool *, CUdevice)) \
    X(device_total, cuDeviceTotalMem_v2, (size_t *, CUdevice)) \
    X(device_uuid, cuDeviceGetUuid_v2, (CUuuid *, CUdevice)) \
    X(error_name, cuGetErrorName, (CUresult, const char **)) \
    X(event_create, cuEventCreate, (CUevent *, unsigned)) \
    X(event_destroy, cuEventDestroy_v2, (CUevent)) \
    X(event_elapsed, cuEventElapsedTime, (float *, CUevent, CUevent)) \
    X(event_query, cuEventQuery, (CUevent)) \
    X(event_record, cuEventRecord, (CUevent, CUstream)) \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)) \
    X(function_name, cuFuncGetName, (const char **, CUfunction)) \
    X(graph_memory_attribute, cuDeviceGetGraphMemAttribute, (CUdevice, CUgraphMem_attribute, void *)) \
    X(graph_memory_trim, cuDeviceGraphMemTrim, (CUdevice)) \
    X(host_free, cuMemFreeHost, (void *)) \
    X(host_register, cuMemHostRegister_v2, (void *, size_t, unsigned)) \
    X(host_unregister, cuMemHostUnregister, (void *)) \
    X(kernel_name, cuKernelGetName, (const char **, void *)) \
    X(launch, cuLaunchKernel, \
      (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **, void **)) \
    X(memory_allocate, cuMemAlloc_v2, (CUdeviceptr *, size_t)) \
    X(memory_free, cuMemFree_v2, (CUdeviceptr)) \
    X(memory_free_async, cuMemFreeAsync, (CUdeviceptr, CUstream)) \
    X(memory_info, cuMemGetInfo_v2, (size_t *, size_t *)) \
    X(mipmap_destroy, cuMipmappedArrayDestroy, (CUmipmappedArray)) \
    X(module_function, cuModuleGetFunction, (CUfunction *, CUmodule, const char *)) \
    X(module_load, cuModuleLoadData, (CUmodule *, const void *)) \
    X(module_unload, cuModuleUnload, (CUmodule)) \
    X(pointer_attribute, cuPointerGetAttribute, (void *, CUpointer_attribute, CUdeviceptr)) \
    X(peer_disable, cuCtxDisablePeerAccess, (CUcontext)) \
    X(pointer_attributes, cuPointerGetAttributes, (unsigned, CUpointer_attribute *, void **, CUdeviceptr)) \
    X(pool_access, cuMemPoolGetAccess, (CUmemAccess_flags *, CUmemoryPool, CUmemLocation *)) \
    X(pool_attribute, cuMemPoolGetAttribute, (CUmemoryPool, CUmemPool_attribute, void *)) \
    X(pool_trim, cuMemPoolTrimTo, (CUmemoryPool, size_t)) \
    X(primary_state, cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *)) \
    X(stream_capture_info, cuStreamGetCaptureInfo_v2, \
      (CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *)) \
    X(stream_context, cuStreamGetCtx, (CUstream, CUcontext *)) \
    X(stream_create, cuStreamCreate, (CUstream *, unsigned)) \
    X(stream_destroy, cuStreamDestroy_v2, (CUstream)) \
    X(stream_flags, cuStreamGetFlags, (CUstream, unsigned *)) \
    X(stream_id, cuStreamGetId, (CUstream, unsigned long long *)) \
    X(stream_synchronize, cuStreamSynchronize, (CUstream)) \
    X(stream_wait_event, cuStreamWaitEvent, (CUstream, CUevent, unsigned)) \
    X(version, cuDriverGetVersion, (int *)) \
    X(vmm_create, cuMemCreate, \
      (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)) \
    X(vmm_export, cuMemExportToShareableHandle, \
      (void *, CUmemGenericAllocationHandle, CUmemAllocationHandleType, unsigned long long)) \
    X(vmm_get_access, cuMemGetAccess, (unsigned long long *, const CUmemLocation *, CUdeviceptr)) \
    X(vmm_granularity, cuMemGetAllocationGranularity, \
      (size_t *, const CUmemAllocationProp *, CUmemAllocationGranularity_flags)) \
    X(vmm_import, cuMemImportFromShareableHandle, \
      (CUmemGenericAllocationHandle *, void *, CUmemAllocationHandleType)) \
    X(vmm_map, cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)) \
    X(vmm_release, cuMemRelease, (CUmemGenericAllocationHandle)) \
    X(vmm_reserve, cuMemAddressReserve, (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)) \
    X(vmm_retain, cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *, void *)) \
    X(vmm_set_access, cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)) \
    X(vmm_unmap, cuMemUnmap, (CUdeviceptr, size_t)) \
    X(vmm_unreserve, cuMemAddressFree, (CUdeviceptr, size_t))
// clang-format on

struct driver {
#define X(field, symbol, parameters) CUresult(*field) parameters; // NOLINT(bugprone-macro-parentheses)
    DRIVER_FUNCTIONS(X)
#undef X
    void *library;
    uintptr_t start, end; // its addresses
    int version_number;
    int visible_devices;
    bool can_record_context;
    bool can_checkpoint;
};

// A function that this driver lacks answers CUDA_ERROR_NOT_SUPPORTED.
extern struct driver driver;

// Fills the table from the driver that the server has initialised, and keeps that loaded.
bool driver_bind(void);

bool driver_contains(const void *address);

const char *driver_error_name(CUresult result);

// NULL if the thread has none.
CUcontext driver_current_context(void);

// How many threads the device can run at once, each with a stack of its own. 0 if the driver won't say.
size_t driver_resident_threads(CUdevice device);

// Undoes a successful driver.context_push.
void driver_pop_context(void);

// Lets this thread make calls that would otherwise break another thread's capture. Returns what to restore.
CUstreamCaptureMode driver_relax_capture_mode(void);
void driver_restore_capture_mode(CUstreamCaptureMode mode);

// The device that has the memory, or -1 if it is elsewhere.
static inline int location_device(const CUmemLocation *location)
{
    // Headers before 13.5 lack the locality domain. Its id has the device in the first byte.
    enum {
        LOCATION_IN_LOCALITY_DOMAIN = 6
    };
    if ((int)location->type == LOCATION_IN_LOCALITY_DOMAIN)
        return *(const unsigned char *)&location->id;
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : -1;
}

static inline bool stream_is_implicit(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}
