// Multicast groups. No lock is held across these calls, which wait for the other processes of the group.
#include "blocks/ipc_anchors.h"
#include "blocks/ipc_import.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "ledger/vmm.h"

static vmm_handle look_up(vmm_handle name)
{
    vmm_lock();
    vmm_handle handle = vmm_drivers_handle(name);
    vmm_unlock();
    return handle;
}

// Needs the lock.
static struct vmm_binding binding_to(vmm_handle group, size_t offset, size_t size)
{
    const struct vmm_allocation *found = vmm_find(group);
    return (struct vmm_binding){found ? found->serial : 0, offset, size};
}

static CUresult note_memory(CUresult result, vmm_handle group, size_t offset, vmm_handle handle, size_t size)
{
    if (result)
        return result;
    vmm_lock();
    struct vmm_binding binding = binding_to(group, offset, size);
    struct vmm_allocation *allocation = vmm_find(handle);
    if (allocation)
        vmm_share(allocation, &binding);
    else
        gate_note_sharing();
    vmm_unlock();
    return result;
}

static CUresult note_addresses(CUresult result, vmm_handle group, size_t offset, CUdeviceptr address,
                               size_t size)
{
    if (result)
        return result;
    vmm_lock();
    struct vmm_binding binding = binding_to(group, offset, size);
    bool is_vmm = vmm_share_range(address, size, &binding);
    vmm_unlock();
    if (!is_vmm && !ipc_anchor_range(address, size))
        gate_note_sharing();
    return result;
}

// The driver binds none of its own plain blocks. NCCL tries it on every buffer, and then does without.
static bool is_plain_block(CUdeviceptr address)
{
    return movable_find(address).mapping.size || ipc_import_find(address).mapping.size;
}

CUresult hook_multicast_add_device(vmm_handle group, CUdevice device)
{
    return REAL(hook_multicast_add_device)(look_up(group), device);
}

CUresult hook_multicast_bind_memory(vmm_handle group, size_t group_offset, vmm_handle handle, size_t offset,
                                    size_t size, unsigned long long flags)
{
    CUresult result =
        REAL(hook_multicast_bind_memory)(look_up(group), group_offset, look_up(handle), offset, size, flags);
    return note_memory(result, group, group_offset, handle, size);
}

CUresult hook_multicast_bind_memory_v2(vmm_handle group, CUdevice device, size_t group_offset,
                                       vmm_handle handle, size_t offset, size_t size,
                                       unsigned long long flags)
{
    CUresult result = REAL(hook_multicast_bind_memory_v2)(look_up(group), device, group_offset,
                                                          look_up(handle), offset, size, flags);
    return note_memory(result, group, group_offset, handle, size);
}

CUresult hook_multicast_bind_addresses(vmm_handle group, size_t offset, CUdeviceptr address, size_t size,
                                       unsigned long long flags)
{
    CUresult result = is_plain_block(address)
                          ? CUDA_ERROR_INVALID_VALUE
                          : REAL(hook_multicast_bind_addresses)(look_up(group), offset, address, size, flags);
    return note_addresses(result, group, offset, address, size);
}

CUresult hook_multicast_bind_addresses_v2(vmm_handle group, CUdevice device, size_t offset,
                                          CUdeviceptr address, size_t size, unsigned long long flags)
{
    CUresult result =
        is_plain_block(address)
            ? CUDA_ERROR_INVALID_VALUE
            : REAL(hook_multicast_bind_addresses_v2)(look_up(group), device, offset, address, size, flags);
    return note_addresses(result, group, offset, address, size);
}

CUresult hook_multicast_unbind(vmm_handle group, CUdevice device, size_t offset, size_t size)
{
    CUresult result = REAL(hook_multicast_unbind)(look_up(group), device, offset, size);
    if (result)
        return result;
    vmm_lock();
    vmm_unbind(binding_to(group, offset, size), device);
    vmm_unlock();
    return result;
}

CUresult hook_endpoint_bind_memory(uint32_t endpoint, CUdevice device, uint64_t endpoint_offset,
                                   vmm_handle handle, uint64_t offset, uint64_t size,
                                   unsigned long long flags)
{
    return REAL(hook_endpoint_bind_memory)(endpoint, device, endpoint_offset, look_up(handle), offset, size,
                                           flags);
}
