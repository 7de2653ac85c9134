// Virtual memory management. The lock is held across each call, so the table always agrees with the driver.
#include "ledger/vmm.h"

#include "blocks/ipc_import.h"
#include "blocks/ipc_ties.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/out_of_memory.h"
#include "hooks/tracking.h"

#include <stdlib.h>
#include <string.h>

// The driver refuses these calls on its own blocks, and frameworks try them to tell those from VMM memory.
static bool is_our_block(CUdeviceptr address)
{
    vmm_lock();
    const struct vmm_mapping *mapping = vmm_find_mapping(address);
    bool is_ours = mapping && mapping->allocation->is_ours;
    vmm_unlock();
    return is_ours || ipc_import_find(address).mapping.size;
}

// A handle that is not in the table could later be mistaken for the name of one that a sleep has replaced.
static struct vmm_allocation *add_or_release(vmm_handle *handle, size_t size)
{
    struct vmm_allocation *allocation = vmm_add(*handle, size);
    if (allocation)
        *handle = allocation->name;
    else
        driver.vmm_release(*handle);
    return allocation;
}

static CUresult create(vmm_handle *handle, size_t size, const CUmemAllocationProp *properties,
                       unsigned long long flags)
{
    // No room on the GPU helps an allocation on the host.
    bool is_on_host = location_device(&properties->location) < 0;
    CUresult result = is_on_host ? REAL(hook_vmm_create)(handle, size, properties, flags)
                                 : RETRY_WITH_ROOM(location_device(&properties->location), size,
                                                   REAL(hook_vmm_create)(handle, size, properties, flags));
    if (result && result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;
    bool is_on_device = track_device(location_device(&properties->location));
    int device = is_on_device ? location_device(&properties->location) : RECORD_NO_DEVICE;
    track_failed_allocation(result, BLOCK_VMM, size, device);
    if (result)
        return result;

    struct record_block block;
    track_describe(&block, BLOCK_VMM, 0, size, track_current_context());
    block.device = (uint8_t)device;
    vmm_lock();
    struct vmm_allocation *allocation = add_or_release(handle, size);
    if (allocation) {
        allocation->properties = *properties;
        block.address = allocation->serial;
        if (is_on_device)
            track_add(&block);
    }
    vmm_unlock();
    return allocation ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_vmm_create(vmm_handle *handle, size_t size, const CUmemAllocationProp *properties,
                         unsigned long long flags)
{
    if (!properties)
        return REAL(hook_vmm_create)(handle, size, properties, flags);
    int device = location_device(&properties->location);
    if (SELDOM(limit_is_set()) && track_device(device) &&
        !limit_admit((struct limit_demand){.device = device, .size = size})) {
        track_failed_allocation(CUDA_ERROR_OUT_OF_MEMORY, BLOCK_VMM, size, device);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUresult result = create(handle, size, properties, flags);
    limit_settle();
    return result;
}

// For handles to memory that is not ours: imports, and multicast groups.
static CUresult add_shared(vmm_handle *handle, uint64_t tie)
{
    vmm_lock();
    struct vmm_allocation *allocation = add_or_release(handle, 0);
    if (allocation) {
        vmm_share(allocation, NULL);
        allocation->tie = ties_add(AS_IMPORTER, tie);
    }
    vmm_unlock();
    return allocation ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult hook_vmm_create_group(vmm_handle *group, const void *properties)
{
    CUresult result = REAL(hook_vmm_create_group)(group, properties);
    return result ? result : add_shared(group, 0);
}

CUresult hook_vmm_import(vmm_handle *handle, void *source, CUmemAllocationHandleType type)
{
    CUresult result = REAL(hook_vmm_import)(handle, source, type);
    return result ? result : add_shared(handle, ipc_tie_of_import(source, type));
}

CUresult hook_vmm_export(void *exported, vmm_handle handle, CUmemAllocationHandleType type,
                         unsigned long long flags)
{
    vmm_lock();
    struct vmm_allocation *allocation = vmm_find(handle);
    CUresult result = REAL(hook_vmm_export)(exported, vmm_drivers_handle(handle), type, flags);
    if (!result && allocation)
        vmm_share(allocation, NULL);
    vmm_unlock();
    if (!result && !allocation)
        gate_note_sharing();
    if (!result)
        ties_add(AS_EXPORTER, ipc_tie_of_export(exported, type));
    return result;
}

CUresult hook_vmm_retain(vmm_handle *handle, void *address)
{
    if (is_our_block((CUdeviceptr)address))
        return CUDA_ERROR_INVALID_VALUE;
    vmm_lock();
    struct vmm_mapping *mapping = vmm_find_mapping((CUdeviceptr)address);
    struct vmm_allocation *allocation = mapping ? mapping->allocation : NULL;
    CUresult result = REAL(hook_vmm_retain)(handle, address);
    if (!result && allocation) {
        if (allocation->references) {
            driver.vmm_release(*handle);
            allocation->references++;
        } else if (!vmm_name_again(allocation, *handle)) {
            driver.vmm_release(*handle);
            result = CUDA_ERROR_OUT_OF_MEMORY;
        }
        *handle = allocation->name;
    }
    vmm_unlock();
    return result;
}

CUresult hook_vmm_release(vmm_handle handle)
{
    vmm_lock();
    struct vmm_allocation *allocation = vmm_find(handle);
    CUresult result = allocation && (allocation->references > 1 || allocation->is_discarded)
                          ? CUDA_SUCCESS
                          : REAL(hook_vmm_release)(vmm_drivers_handle(handle));
    if (allocation && (!result || result == CUDA_ERROR_DEINITIALIZED))
        vmm_release(allocation);
    vmm_unlock();
    return result;
}

CUresult hook_vmm_map(CUdeviceptr address, size_t size, size_t offset, vmm_handle handle,
                      unsigned long long flags)
{
    vmm_lock();
    struct vmm_allocation *allocation = vmm_find(handle);
    CUresult result = REAL(hook_vmm_map)(address, size, offset, vmm_drivers_handle(handle), flags);
    if (!result && allocation)
        vmm_map(allocation, address, size, offset);
    vmm_unlock();
    return result;
}

CUresult hook_vmm_unmap(CUdeviceptr address, size_t size)
{
    if (is_our_block(address))
        return CUDA_ERROR_INVALID_VALUE;
    vmm_lock();
    CUresult result =
        vmm_is_all_discarded(address, size) ? CUDA_SUCCESS : REAL(hook_vmm_unmap)(address, size);
    if (!result || result == CUDA_ERROR_DEINITIALIZED)
        vmm_unmap(address, size);
    else
        vmm_set_unmap_put_off(address, size, false);
    vmm_unlock();
    return result;
}

CUresult hook_vmm_map_array(CUarrayMapInfo *entries, unsigned count, CUstream stream)
{
    if (!entries || !count)
        return REAL(hook_vmm_map_array)(entries, count, stream);
    CUarrayMapInfo *copy = malloc(count * sizeof *copy);
    if (!copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(copy, entries, count * sizeof *copy);
    vmm_lock();
    for (unsigned i = 0; i < count; i++) {
        struct vmm_allocation *allocation = vmm_find(copy[i].memHandle.memHandle);
        if (allocation && copy[i].memOperationType == CU_MEM_OPERATION_TYPE_MAP) {
            vmm_anchor(allocation, !allocation->anchors);
            copy[i].memHandle.memHandle = allocation->handle;
        }
    }
    CUresult result = REAL(hook_vmm_map_array)(copy, count, stream);
    vmm_unlock();
    free(copy);
    return result;
}

CUresult hook_vmm_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
    if (is_our_block(address))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_vmm_set_access)(address, size, access, count);
}

CUresult hook_vmm_get_properties(CUmemAllocationProp *properties, vmm_handle handle)
{
    vmm_lock();
    CUresult result = REAL(hook_vmm_get_properties)(properties, vmm_drivers_handle(handle));
    vmm_unlock();
    return result;
}
