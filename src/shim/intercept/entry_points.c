#include "intercept/entry_points.h"

#include "driver/library.h"
#include "gate/gate.h"
#include "hooks/copies.h"
#include "hooks/hooks.h"
#include "hooks/launch.h"
#include "hooks/memory_info.h"
#include "hooks/objects.h"
#include "hooks/runtime.h"
#include "intercept/lookup.h"
#include "intercept/memory_takers.h"
#include "sleep/answers.h"
#include "sleep/events.h"
#include "sleep/late_events.h"
#include "sleep/put_off.h"

#include <string.h>

// By exported name, which fixes the signature; the _ptsz and _ptds forms share the entry. A name that ends in
// '*' is a prefix. Any other driver function has no hook and wakes a sleeping process; it is work unless its
// name says that it only reads.
static const struct entry_point {
    const char *name;
    enum call_class class;
    void *hook;
    asleep_handler *asleep;
} entry_points[] = {
    {"cuInit", CALL_QUERY, hook_init, asleep_succeed},
    {"cuGetProcAddress", CALL_QUERY, hook_get_address, gate_try_sleeping_driver},
    {"cuGetProcAddress_v2", CALL_QUERY, hook_get_address, gate_try_sleeping_driver},
    {"cudaFree", CALL_LOCAL, hook_runtime_free, NULL},
    {"cudaFreeAsync", CALL_LOCAL, hook_runtime_free_async, NULL},

    {"cuCtxCreate_v2", CALL_WORK, hook_create_context_v2, NULL},
    {"cuCtxCreate_v3", CALL_WORK, hook_create_context_v3, NULL},
    {"cuCtxCreate_v4", CALL_WORK, hook_create_context_v4, NULL},
    {"cuCtxAttach", CALL_WORK, hook_attach_context, NULL},
    {"cuCtxDetach", CALL_WORK, hook_detach_context, NULL},
    {"cuCtxDestroy", CALL_WORK, hook_destroy_context, NULL},
    {"cuCtxDestroy_v2", CALL_WORK, hook_destroy_context, asleep_destroy_context},
    {"cuGreenCtxCreate", CALL_WORK, hook_create_green_context, NULL},
    {"cuGreenCtxDestroy", CALL_WORK, hook_destroy_green_context, NULL},
    {"cuCtxSetLimit", CALL_WORK, hook_set_limit, NULL},
    {"cuDevicePrimaryCtxRetain", CALL_QUERY, hook_retain_primary, asleep_retain_primary},
    {"cuDevicePrimaryCtxRelease", CALL_QUERY, hook_release_primary, asleep_release_primary},
    {"cuDevicePrimaryCtxRelease_v2", CALL_QUERY, hook_release_primary, asleep_release_primary},
    {"cuDevicePrimaryCtxReset", CALL_WORK, hook_reset_primary, asleep_reset_primary},
    {"cuDevicePrimaryCtxReset_v2", CALL_WORK, hook_reset_primary, asleep_reset_primary},

    {"cuMemAlloc_v2", CALL_WORK, hook_allocate, NULL},
    {"cuMemAllocPitch_v2", CALL_WORK, hook_allocate_pitched, NULL},
    {"cuMemAllocManaged", CALL_WORK, hook_allocate_managed, NULL},
    {"cuMemAllocHost_v2", CALL_WORK, hook_allocate_host, NULL},
    {"cuMemHostAlloc", CALL_WORK, hook_allocate_host, NULL},
    {"cuMemHostRegister", CALL_WORK, hook_register_host, NULL},
    {"cuMemHostRegister_v2", CALL_WORK, hook_register_host, NULL},
    {"cuMemFree_v2", CALL_WORK, hook_free, asleep_free},
    {"cuMemFreeHost", CALL_WORK, hook_free_host, asleep_free_host},
    // Not put off: the server may unmap the memory next, and the driver would keep its pages.
    {"cuMemHostUnregister", CALL_WORK, hook_free_host, NULL},

    {"cuArrayCreate_v2", CALL_WORK, hook_create_array, NULL},
    {"cuArray3DCreate_v2", CALL_WORK, hook_create_array_3d, NULL},
    {"cuMipmappedArrayCreate", CALL_WORK, hook_create_mipmap, NULL},
    {"cuArrayDestroy", CALL_WORK, hook_destroy_array, asleep_destroy_array},
    {"cuMipmappedArrayDestroy", CALL_WORK, hook_destroy_array, asleep_destroy_array},

    {"cuMemAllocAsync", CALL_WORK, hook_allocate_async, NULL},
    {"cuMemAllocFromPoolAsync", CALL_WORK, hook_allocate_from_pool, NULL},
    {"cuMemFreeAsync", CALL_WORK, hook_free_async, asleep_free_async},
    {"cuMemPoolCreate", CALL_WORK, hook_create_pool, NULL},
    {"cuMemPoolDestroy", CALL_WORK, hook_destroy_pool, asleep_destroy_pool},
    {"cuMemPoolTrimTo", CALL_WORK, hook_trim_pool, asleep_put_off},
    {"cuMemPoolSetAttribute", CALL_WORK, hook_set_pool_attribute, NULL},
    {"cuMemPoolSetAccess", CALL_WORK, hook_set_pool_access, NULL},
    {"cuDeviceGetDefaultMemPool", CALL_QUERY, hook_get_default_pool, asleep_default_pool},
    {"cuDeviceGetMemPool", CALL_QUERY, hook_get_default_pool, asleep_current_pool},
    {"cuMemGetDefaultMemPool", CALL_QUERY, hook_get_pool_at, asleep_default_pool_at},
    {"cuMemGetMemPool", CALL_QUERY, hook_get_pool_at, asleep_current_pool_at},
    {"cuDeviceSetMemPool", CALL_WORK, hook_set_pool, NULL},
    {"cuMemSetMemPool", CALL_WORK, hook_set_pool, NULL},

    {"cuMemCreate", CALL_WORK, hook_vmm_create, NULL},
    {"cuMemRetainAllocationHandle", CALL_WORK, hook_vmm_retain, NULL},
    {"cuMemRelease", CALL_WORK, hook_vmm_release, asleep_vmm_release},
    {"cuMemMap", CALL_WORK, hook_vmm_map, NULL},
    {"cuMemUnmap", CALL_WORK, hook_vmm_unmap, asleep_vmm_unmap},
    {"cuMemAddressFree", CALL_WORK, NULL, asleep_put_off},
    {"cuMemMapArrayAsync", CALL_WORK, hook_vmm_map_array, NULL},
    {"cuMemSetAccess", CALL_WORK, hook_vmm_set_access, NULL},
    {"cuMemGetAllocationPropertiesFromHandle", CALL_QUERY, hook_vmm_get_properties, NULL},
    {"cuMemGetAddressRange_v2", CALL_QUERY, hook_get_address_range, NULL},
    {"cuPointerGetAttribute", CALL_QUERY, hook_get_pointer_attribute, NULL},
    {"cuPointerGetAttributes", CALL_QUERY, hook_get_pointer_attributes, NULL},

    {"cuCtxEnablePeerAccess", CALL_WORK, hook_enable_peer, NULL},
    {"cuCtxDisablePeerAccess", CALL_WORK, hook_disable_peer, NULL},
    {"cuMemcpy", CALL_WORK, hook_copy, NULL},
    {"cuMemcpyAsync", CALL_WORK, hook_copy, NULL},
    {"cuMemcpyDtoD_v2", CALL_WORK, hook_copy, NULL},
    {"cuMemcpyDtoDAsync_v2", CALL_WORK, hook_copy, NULL},
    {"cuMemcpyHtoD_v2", CALL_WORK, hook_copy_to_device, NULL},
    {"cuMemcpyHtoDAsync_v2", CALL_WORK, hook_copy_to_device, NULL},
    {"cuMemcpyDtoH_v2", CALL_WORK, hook_copy_to_host, NULL},
    {"cuMemcpyDtoHAsync_v2", CALL_WORK, hook_copy_to_host, NULL},
    {"cuMemcpyDtoA_v2", CALL_WORK, hook_copy_to_array, NULL},
    {"cuMemcpyAtoD_v2", CALL_WORK, hook_copy_from_array, NULL},
    {"cuMemcpy2D_v2", CALL_WORK, hook_copy_2d, NULL},
    {"cuMemcpy2DUnaligned_v2", CALL_WORK, hook_copy_2d, NULL},
    {"cuMemcpy2DAsync_v2", CALL_WORK, hook_copy_2d, NULL},
    {"cuMemcpy3D_v2", CALL_WORK, hook_copy_3d, NULL},
    {"cuMemcpy3DAsync_v2", CALL_WORK, hook_copy_3d, NULL},
    {"cuMemcpyWithAttributesAsync", CALL_WORK, hook_copy_with_attributes, NULL},
    {"cuMemcpyBatchAsync", CALL_WORK, hook_copy_batch, NULL},
    {"cuMemcpyBatchAsync_v2", CALL_WORK, hook_copy_batch_v2, NULL},
    {"cuMemcpy3DWithAttributesAsync", CALL_WORK, hook_copy_box, NULL},
    {"cuMemcpy3DBatchAsync", CALL_WORK, hook_copy_boxes, NULL},
    {"cuMemcpy3DBatchAsync_v2", CALL_WORK, hook_copy_boxes_v2, NULL},
    {"cuGraphAddMemcpyNode", CALL_WORK, hook_add_copy_node, NULL},
    {"cuGraphMemcpyNodeSetParams", CALL_WORK, hook_set_copy_node, NULL},
    {"cuGraphExecMemcpyNodeSetParams", CALL_WORK, hook_set_copy_in_instance, NULL},
    {"cuGraphAddNode", CALL_WORK, hook_add_node, NULL},
    {"cuGraphAddNode_v2", CALL_WORK, hook_add_node_v2, NULL},
    {"cuGraphAddNode_v3", CALL_WORK, hook_add_node_v2, NULL},
    {"cuGraphNodeSetParams", CALL_WORK, hook_set_node, NULL},
    {"cuGraphNodeSetParams_v2", CALL_WORK, hook_set_node, NULL},
    {"cuGraphExecNodeSetParams", CALL_WORK, hook_set_node_in_instance, NULL},

    {"cuStreamBeginCapture*", CALL_WORK, hook_begin_capture, NULL},
    {"cuStreamBeginRecaptureToGraph", CALL_WORK, hook_begin_capture, NULL},
    {"cuStreamEndCapture", CALL_WORK, hook_end_capture, NULL},
    {"cuStreamEndCaptureToCig", CALL_WORK, hook_end_capture, NULL},
    {"cuStreamDestroy", CALL_WORK, hook_destroy_stream, asleep_put_off},
    {"cuStreamDestroy_v2", CALL_WORK, hook_destroy_stream, asleep_put_off},
    {"cuGraphCreate", CALL_WORK, hook_create_graph, NULL},
    {"cuGraphClone", CALL_WORK, hook_create_graph, NULL},
    {"cuGraphInstantiate", CALL_WORK, hook_instantiate_graph, NULL},
    {"cuGraphInstantiate_v2", CALL_WORK, hook_instantiate_graph, NULL},
    {"cuGraphInstantiateWithFlags", CALL_WORK, hook_instantiate_graph, NULL},
    {"cuGraphInstantiateWithParams", CALL_WORK, hook_instantiate_graph, NULL},
    {"cuGraphAddMemAllocNode", CALL_WORK, hook_add_allocation_node, NULL},
    {"cuGraphAddMemFreeNode", CALL_WORK, hook_add_free_node, NULL},
    {"cuGraphUpload", CALL_WORK, hook_upload_graph, NULL},
    {"cuGraphLaunch", CALL_WORK, hook_launch_graph, NULL},
    {"cuGraphDestroy", CALL_WORK, hook_destroy_graph, asleep_destroy_graph},
    {"cuGraphExecDestroy", CALL_WORK, hook_destroy_instance, asleep_destroy_graph},
    {"cuUserObjectCreate", CALL_WORK, hook_create_user_object, NULL},

    {"cuLaunchKernel", CALL_WORK, hook_launch, NULL},
    {"cuLaunchCooperativeKernel", CALL_WORK, hook_launch, NULL},
    {"cuLaunchKernelEx", CALL_WORK, hook_launch_configured, NULL},
    {"cuStreamCreate", CALL_WORK, hook_create_stream, NULL},
    {"cuStreamCreateWithPriority", CALL_WORK, hook_create_stream, NULL},
    {"cuModuleLoad", CALL_WORK, hook_load_module, NULL},
    {"cuModuleLoadData", CALL_WORK, hook_load_module, NULL},
    {"cuModuleLoadDataEx", CALL_WORK, hook_load_module, NULL},
    {"cuModuleLoadFatBinary", CALL_WORK, hook_load_module, NULL},
    {"cuLibraryLoadData", CALL_WORK, hook_load_library, NULL},
    {"cuLibraryLoadFromFile", CALL_WORK, hook_load_library, NULL},

    // Events only order work, so after a drain these leave nothing running. One that is shared with another
    // process can, and its hook counts it as work.
    {"cuEventCreate", CALL_QUERY, hook_create_event, asleep_create_event},
    {"cuEventRecord", CALL_QUERY, hook_record_event, asleep_record_event},
    {"cuEventRecordWithFlags", CALL_QUERY, hook_record_event, asleep_record_event_with_flags},
    {"cuStreamWaitEvent", CALL_QUERY, hook_wait_for_event, asleep_wait_for_event},
    {"cuEventElapsedTime", CALL_QUERY, hook_elapsed_time, asleep_elapsed_time},
    {"cuEventElapsedTime_v2", CALL_QUERY, hook_elapsed_time, asleep_elapsed_time},
    {"cuEventDestroy", CALL_QUERY, hook_destroy_event, asleep_destroy_event},
    {"cuEventDestroy_v2", CALL_QUERY, hook_destroy_event, asleep_destroy_event},

    {"cuModuleUnload", CALL_WORK, hook_destroy_object, asleep_put_off},
    {"cuLibraryUnload", CALL_WORK, hook_destroy_object, asleep_unload_library},
    {"cuTexObjectDestroy", CALL_WORK, NULL, asleep_put_off},
    {"cuSurfObjectDestroy", CALL_WORK, NULL, asleep_put_off},
    // What they wait for is activity, not the waiting.
    {"cuCtxSynchronize", CALL_QUERY, hook_synchronize, asleep_context_is_idle},
    {"cuCtxSynchronize_v2", CALL_QUERY, hook_synchronize, asleep_named_context_is_idle},
    {"cuStreamSynchronize", CALL_QUERY, hook_synchronize, asleep_stream_is_idle},
    {"cuEventSynchronize", CALL_QUERY, hook_synchronize_event, asleep_event_is_done},

    {"cuEventQuery", CALL_QUERY, NULL, asleep_event_is_done},
    {"cuStreamQuery", CALL_QUERY, NULL, asleep_stream_is_idle},
    {"cuStreamIsCapturing", CALL_QUERY, NULL, asleep_not_capturing},
    {"cuStreamGetCaptureInfo*", CALL_QUERY, NULL, asleep_not_capturing},
    {"cuMemGetInfo_v2", CALL_QUERY, hook_memory_info, asleep_memory_info},
    {"cuCtxGetDevice", CALL_QUERY, NULL, asleep_context_device},
    {"cuCtxGetDevice_v2", CALL_QUERY, NULL, asleep_context_device_v2},
    {"cuDevicePrimaryCtxGetState", CALL_QUERY, NULL, asleep_primary_state},
    {"cuMemPoolGetAttribute", CALL_QUERY, hook_get_pool_attribute, asleep_pool_attribute},

    {"cuCtxGetCurrent", CALL_LOCAL, NULL, NULL},
    {"cuCtxSetCurrent", CALL_LOCAL, NULL, NULL},
    {"cuCtxPushCurrent_v2", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuCtxPopCurrent_v2", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuThreadExchangeStreamCaptureMode", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceGet", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceGetAttribute", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceGetName", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceGetPCIBusId", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceGetUuid_v2", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceTotalMem_v2", CALL_QUERY, hook_total_memory, gate_try_sleeping_driver},
    {"cuCtxGetApiVersion", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDeviceGetCount", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuDriverGetVersion", CALL_QUERY, NULL, gate_try_sleeping_driver},
    {"cuGetErrorName", CALL_LOCAL, NULL, NULL},
    {"cuGetErrorString", CALL_LOCAL, NULL, NULL},
    {"nvmlDeviceGetMemoryInfo", CALL_NVML, hook_nvml_memory, asleep_nvml_memory},
    {"nvmlDeviceGetMemoryInfo_v2", CALL_NVML, hook_nvml_memory, asleep_nvml_memory},
    {"nvmlErrorString", CALL_LOCAL, NULL, NULL},

    {"cuIpcGetMemHandle", CALL_WORK, hook_get_ipc_handle, NULL},
    {"cuIpcOpenMemHandle", CALL_WORK, hook_open_ipc_handle, NULL},
    {"cuIpcOpenMemHandle_v2", CALL_WORK, hook_open_ipc_handle, NULL},
    {"cuIpcCloseMemHandle", CALL_WORK, hook_close_ipc_handle, NULL},
    {"cuIpcGetEventHandle", CALL_WORK, hook_get_ipc_event, NULL},
    {"cuIpcOpenEventHandle", CALL_WORK, hook_open_ipc_event, NULL},
    {"cuMemExportToShareableHandle", CALL_WORK, hook_vmm_export, NULL},
    {"cuMemImportFromShareableHandle", CALL_WORK, hook_vmm_import, NULL},
    {"cuMemPoolExportToShareableHandle", CALL_WORK, hook_export_pool, NULL},
    {"cuMemPoolImportFromShareableHandle", CALL_WORK, hook_import_pool, NULL},
    {"cuMemPoolExportPointer", CALL_WORK, hook_export_pool_block, NULL},
    {"cuMemPoolImportPointer", CALL_WORK, hook_import_pool_block, NULL},
    {"cuMemGetHandleForAddressRange", CALL_WORK, hook_get_range_handle, NULL},
    {"cuPointerSetAttribute", CALL_WORK, hook_set_pointer_attribute, NULL},
    {"cuMulticastCreate", CALL_WORK, hook_vmm_create_group, NULL},
    {"cuMulticastAddDevice", CALL_WORK, hook_multicast_add_device, NULL},
    {"cuMulticastBindMem", CALL_WORK, hook_multicast_bind_memory, NULL},
    {"cuMulticastBindMem_v2", CALL_WORK, hook_multicast_bind_memory_v2, NULL},
    {"cuMulticastBindAddr", CALL_WORK, hook_multicast_bind_addresses, NULL},
    {"cuMulticastBindAddr_v2", CALL_WORK, hook_multicast_bind_addresses_v2, NULL},
    {"cuMulticastUnbind", CALL_WORK, hook_multicast_unbind, NULL},

    {"cuIpc*", CALL_FORBIDS_SLEEP, NULL, NULL},
    {"cuLogicalEndpointBindMem", CALL_FORBIDS_SLEEP, hook_endpoint_bind_memory, NULL},
    {"cuLogicalEndpointBindAddr", CALL_FORBIDS_SLEEP, NULL, NULL},
    {"cuLogicalEndpointExport", CALL_FORBIDS_SLEEP, NULL, NULL},
    {"cuLogicalEndpointImport", CALL_FORBIDS_SLEEP, NULL, NULL},
    {"cuImportExternal*", CALL_FORBIDS_SLEEP, NULL, NULL},
    {"cuGraphics*", CALL_FORBIDS_SLEEP, NULL, NULL},
    {"cuEGL*", CALL_FORBIDS_SLEEP, NULL, NULL},
};

#define FOR_EACH_ENTRY_POINT(entry)                                                                          \
    for (const struct entry_point *(entry) = entry_points;                                                   \
         (entry) < entry_points + sizeof entry_points / sizeof *entry_points; (entry)++)

static bool matches(const char *pattern, const char *name, size_t length)
{
    size_t fixed = strcspn(pattern, "*");
    return (pattern[fixed] ? length >= fixed : length == fixed) && memcmp(pattern, name, fixed) == 0;
}

// Whether some version of the function has a hook, or forbids sleep.
static bool has_watched_version(const char *name)
{
    size_t length = strcspn(name, "_");
    FOR_EACH_ENTRY_POINT (entry)
        if ((entry->hook || entry->class == CALL_FORBIDS_SLEEP) && strcspn(entry->name, "_") == length &&
            memcmp(entry->name, name, length) == 0)
            return true;
    return false;
}

static void describe_unlisted(struct gate_slot *slot)
{
    // What such a call does to memory or captures goes unseen, so sleep is no longer safe once it is made.
    slot->is_unknown_version = has_watched_version(slot->name);
    if (is_nvml_name(slot->name)) {
        slot->class = CALL_NVML;
        slot->asleep = asleep_nvml;
    } else if (slot->is_unknown_version) {
        slot->class = CALL_FORBIDS_SLEEP;
    } else {
        slot->class = strstr(slot->name, "Get") ? CALL_QUERY : CALL_WORK;
    }
}

static void describe_by_list(struct gate_slot *slot, enum name_kind kind)
{
    const char *suffix = strrchr(slot->name, '_');
    slot->per_thread_stream = suffix && (strcmp(suffix, "_ptsz") == 0 || strcmp(suffix, "_ptds") == 0);
    size_t length = slot->per_thread_stream ? (size_t)(suffix - slot->name) : strlen(slot->name);
    FOR_EACH_ENTRY_POINT (entry) {
        // Without the signature no hook can be used, but a call that shares memory still does.
        bool is_usable = kind != NAME_OF_FAMILY || (entry->class == CALL_FORBIDS_SLEEP && !entry->hook);
        if (is_usable && matches(entry->name, slot->name, length)) {
            bool is_runtimes = kind == NAME_FOR_RUNTIME && entry->hook == hook_free_async;
            slot->class = entry->class;
            slot->hook = is_runtimes ? hook_free_async_for_runtime : entry->hook;
            slot->asleep = is_runtimes ? asleep_free_async_for_runtime : entry->asleep;
            slot->hooks_before_start = entry->hook == hook_init || entry->hook == hook_get_address ||
                                       entry->hook == hook_nvml_memory;
            return;
        }
    }
    describe_unlisted(slot);
}

void entry_point_describe(struct gate_slot *slot, enum name_kind kind)
{
    describe_by_list(slot, kind);
    slot->is_allocation = is_allocation_name(slot->name);
    slot->is_retried = is_unsized_taker_name(slot->name);
}
