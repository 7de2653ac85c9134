#include "blocks/backing.h"

#include "base/options.h"
#include "driver/driver.h"
#include "ledger/vmm.h"

// Headers before 12.8 lack these.
enum {
    ATTRIBUTE_DECOMPRESS_ALGORITHMS = 136,
    USAGE_DECOMPRESS = 2
};

bool backing_is_on(void)
{
    return options.fast_sleep && options.mode == MODE_ON;
}

static bool device_has(int attribute, CUdevice device)
{
    int value = 0;
    return !driver.device_attribute(&value, (CUdevice_attribute)attribute, device) && value;
}

// What the driver's own blocks can do: be sent to another process, registered with a network card, and
// decompressed into.
static CUmemAllocationProp properties_on(CUdevice device)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    if (device_has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device))
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.allocFlags.gpuDirectRDMACapable =
        device_has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device);
    properties.allocFlags.usage = device_has(ATTRIBUTE_DECOMPRESS_ALGORITHMS, device) ? USAGE_DECOMPRESS : 0;
    return properties;
}

static bool note(CUmemGenericAllocationHandle handle, CUdeviceptr address, size_t size,
                 const CUmemAllocationProp *properties)
{
    vmm_lock();
    struct vmm_allocation *allocation = vmm_add(handle, size);
    bool is_noted = false;
    if (allocation) {
        allocation->properties = *properties;
        allocation->is_ours = true;
        is_noted = vmm_map(allocation, address, size, 0);
        vmm_release(allocation);
    }
    vmm_unlock();
    return is_noted;
}

static CUresult add_extent(CUdeviceptr address, size_t size, const CUmemAllocationProp *properties)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = driver.vmm_create(&handle, size, properties, 0);
    if (result)
        return result;
    if (!(result = driver.vmm_map(address, size, 0, handle, 0)) && !note(handle, address, size, properties)) {
        driver.vmm_unmap(address, size);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    driver.vmm_release(handle); // the mapping keeps the memory
    return result;
}

// A block that can't fit should fail at once, without taking all that is free from the neighbours first.
static bool is_too_large(size_t size, const CUmemAllocationProp *properties)
{
    CUmemGenericAllocationHandle handle;
    size_t free_bytes, total;
    if (size <= LARGEST_EXTENT || driver.memory_info(&free_bytes, &total) || size <= free_bytes)
        return false;
    // The driver may yet find the room in its own pools.
    return driver.vmm_create(&handle, size, properties, 0) || driver.vmm_release(handle);
}

CUresult backing_add(CUdeviceptr address, size_t size, CUdevice device, device_set peers)
{
    CUmemAllocationProp properties = properties_on(device);
    CUresult result = is_too_large(size, &properties) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
    for (size_t done = 0; !result && done < size; done += LARGEST_EXTENT)
        result = add_extent(address + done, smaller(size - done, LARGEST_EXTENT), &properties);
    if (result || (result = backing_change_peers(address, size, 0, peers | device_bit(device))))
        backing_remove(address, size);
    return result;
}

CUresult backing_change_peers(CUdeviceptr address, size_t size, device_set before, device_set now)
{
    CUmemAccessDesc changes[RECORD_MAX_DEVICES];
    size_t count = 0;
    for (CUdevice device = 0; device < RECORD_MAX_DEVICES; device++)
        if ((before ^ now) & device_bit(device))
            changes[count++] = (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                                                 now & device_bit(device) ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                                          : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    return count ? driver.vmm_set_access(address, size, changes, count) : CUDA_SUCCESS;
}

CUresult backing_change_peers_where(bool (*test)(CUdeviceptr address, const void *argument),
                                    const void *argument, device_set before, device_set now)
{
    if (before == now)
        return CUDA_SUCCESS;
    CUresult result = CUDA_SUCCESS;
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    vmm_lock();
    for (const struct vmm_allocation *each = vmm_first(); each && !result; each = each->next) {
        const struct vmm_mapping *mapping = each->is_ours ? each->mappings : NULL;
        if (mapping && !mapping->is_unmapped && test(mapping->address, argument))
            result = backing_change_peers(mapping->address, mapping->size, before, now);
    }
    vmm_unlock();
    driver_restore_capture_mode(mode);
    return result;
}

// The first mapping at or after `address` that ends by `end`, if there is no gap before it. Needs the lock.
static struct vmm_mapping *next_whole(CUdeviceptr address, CUdeviceptr end)
{
    struct vmm_mapping *mapping = address < end ? vmm_find_mapping(address) : NULL;
    if (mapping && mapping->address < address)
        mapping = vmm_find_mapping(mapping->address + mapping->size);
    return mapping && mapping->address + mapping->size <= end ? mapping : NULL;
}

#define FOR_EACH_WHOLE(mapping, start, length)                                                               \
    for (struct vmm_mapping * (mapping) = next_whole(start, (start) + (length)); mapping;                    \
         (mapping) = next_whole((mapping)->address + (mapping)->size, (start) + (length)))

CUresult backing_remove(CUdeviceptr address, size_t size)
{
    CUresult result = CUDA_SUCCESS;
    CUdeviceptr end = address + size;
    vmm_lock();
    for (struct vmm_mapping *mapping; !result && (mapping = next_whole(address, end));) {
        address = mapping->address + mapping->size;
        if (mapping->is_unmapped || !(result = driver.vmm_unmap(mapping->address, mapping->size)))
            vmm_unmap(mapping->address, mapping->size);
    }
    vmm_unlock();
    return result;
}

void backing_give_up(CUdeviceptr address, size_t size)
{
    vmm_lock();
    FOR_EACH_WHOLE (mapping, address, size)
        mapping->allocation->is_given_up = true;
    vmm_unlock();
}

void backing_anchor(CUdeviceptr address, size_t size, int change)
{
    vmm_lock();
    FOR_EACH_WHOLE (mapping, address, size)
        vmm_anchor(mapping->allocation, change);
    vmm_unlock();
}

struct address_range backing_whole_extents(CUdeviceptr address, size_t size)
{
    struct address_range whole = {0};
    vmm_lock();
    FOR_EACH_WHOLE (mapping, address, size) {
        whole.address = whole.size ? whole.address : mapping->address;
        whole.size += mapping->size;
    }
    vmm_unlock();
    return whole;
}

struct address_range backing_extent_at(CUdeviceptr address)
{
    vmm_lock();
    struct vmm_mapping *mapping = vmm_find_mapping(address);
    struct address_range extent = {mapping ? mapping->address : 0, mapping ? mapping->size : 0};
    vmm_unlock();
    return extent;
}
