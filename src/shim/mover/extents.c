#include "mover/extents.h"

#include "base/atomic.h"
#include "base/process.h"
#include "driver/driver.h"
#include "ledger/record.h"
#include "mover/access.h"
#include "mover/home.h"
#include "mover/sleep_file.h"

#include <stdlib.h>

static PER_PROCESS uint64_t absent_bytes;

struct extent *extents_next(const struct extent *previous)
{
    if (previous && previous->next)
        return previous->next;
    for (CUdevice ordinal = previous ? ordinal_of(previous->device) + 1 : 0; ordinal < RECORD_MAX_DEVICES;
         ordinal++)
        if (mover_devices[ordinal].extents)
            return mover_devices[ordinal].extents;
    return NULL;
}

struct extent *extent_of(struct vmm_allocation *allocation)
{
    if (allocation->extent)
        return allocation->extent;
    struct extent *extent = calloc(1, sizeof *extent + allocation->size / VMM_PAGE * sizeof(struct page));
    if (!extent)
        return NULL;
    extent->allocation = allocation;
    extent->size = allocation->size;
    extent->is_live = true;
    extent->device = &mover_devices[allocation->properties.location.id];
    extent->next = extent->device->extents;
    return extent->device->extents = allocation->extent = extent;
}

static void let_go_of_freed(struct mover_device *device)
{
    for (struct extent **link = &device->extents, *extent; (extent = *link);) {
        if (!extent->is_live)
            extent_set_absent(extent, false);
        if (extent->is_live || extent->pinned_bytes) {
            link = &extent->next;
        } else {
            *link = extent->next;
            home_drop(extent);
            free(extent);
        }
    }
}

void extents_update(void)
{
    if (!extents_next(NULL))
        return;
    FOR_EACH_EXTENT (extent)
        extent->is_live = false;
    vmm_lock();
    for (struct vmm_allocation *allocation = vmm_first(); allocation; allocation = allocation->next)
        if (allocation->extent)
            allocation->extent->is_live = true;
    vmm_unlock();
    FOR_EACH_MOVER_DEVICE (device)
        let_go_of_freed(device);
}

uint64_t extents_absent_bytes(void)
{
    return ATOMIC_GET(absent_bytes);
}

void extents_publish(void)
{
    RECORD_SET(record.header->sleep.moved_bytes, extents_absent_bytes());
    RECORD_SET(record.header->sleep_detail.host_copy_bytes, homes_host_bytes());
    RECORD_SET(record.header->sleep_detail.file_bytes, sleep_file_bytes());
}

void extent_set_absent(struct extent *extent, bool is_absent)
{
    if (extent->is_absent == is_absent)
        return;
    ATOMIC_ADD(extent->device->absent_bytes, is_absent ? extent->size : -extent->size);
    ATOMIC_ADD(absent_bytes, is_absent ? extent->size : -extent->size);
    extent->is_absent = is_absent;
}

CUresult extent_evict(struct extent *extent)
{
    struct vmm_allocation *allocation = extent->allocation;
    CUresult result;
    for (struct vmm_mapping *mapping = allocation->mappings; mapping; mapping = mapping->next) {
        if (!mapping->is_unmapped && (result = driver.vmm_unmap(mapping->address, mapping->size)))
            return result;
        mapping->is_unmapped = true;
        extent_set_absent(extent, true);
    }
    if (allocation->holds_handle && (result = driver.vmm_release(allocation->handle)))
        return result;
    allocation->holds_handle = false;
    return CUDA_SUCCESS;
}

CUresult extent_recreate(struct extent *extent)
{
    struct vmm_allocation *allocation = extent->allocation;
    CUresult result = extent_evict(extent);
    if (result ||
        (result = driver.vmm_create(&allocation->handle, allocation->size, &allocation->properties, 0)))
        return result;
    allocation->holds_handle = true;
    for (struct vmm_mapping *mapping = allocation->mappings; mapping; mapping = mapping->next) {
        if ((result =
                 driver.vmm_map(mapping->address, mapping->size, mapping->offset, allocation->handle, 0)))
            return result;
        mapping->is_unmapped = false;
        if ((result = access_restore(mapping)))
            return result;
    }
    if (!allocation->references && !(result = driver.vmm_release(allocation->handle)))
        allocation->holds_handle = false;
    return result;
}
