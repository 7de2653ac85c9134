#include "mover/extents.h"

#include "base/atomic.h"
#include "base/process.h"
#include "driver/driver.h"
#include "ledger/record.h"
#include "mover/access.h"
#include "mover/devices.h"
#include "mover/host_pages.h"
#include "mover/sleep_file.h"

#include <stdlib.h>

#define PIN_SLICE (128 * MIB)

static PER_PROCESS struct {
    uint64_t absent_bytes, host_bytes;
} extents;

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
            extent_drop_home(extent);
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
    return ATOMIC_GET(extents.absent_bytes);
}

uint64_t extents_host_bytes(void)
{
    return extents.host_bytes;
}

void extents_publish(void)
{
    RECORD_SET(record.header->sleep.moved_bytes, extents_absent_bytes());
    RECORD_SET(record.header->sleep_detail.host_copy_bytes, extents.host_bytes);
    RECORD_SET(record.header->sleep_detail.file_bytes, sleep_file_bytes());
}

void extent_fill_home(struct extent *extent)
{
    for (struct page *page = extent->pages; page < extent->pages + extent_page_count(extent); page++) {
        if (page->must_copy && !page->is_filled) {
            page->is_filled = true;
            extent->filled_bytes += VMM_PAGE;
            extents.host_bytes += VMM_PAGE;
        }
    }
}

void extent_empty_zero_pages(struct extent *extent)
{
    for (size_t i = 0; i < extent_page_count(extent); i++) {
        struct page *page = &extent->pages[i];
        if (page->is_zero && page->is_filled && !page->is_pinned) {
            host_pages_empty(extent->host + i * VMM_PAGE, VMM_PAGE);
            page->is_filled = page->is_stored = false;
            extent->filled_bytes -= VMM_PAGE;
            extents.host_bytes -= VMM_PAGE;
        }
    }
}

void extent_drop_home(struct extent *extent)
{
    if (extent->is_in_file)
        sleep_file_release(extent->file_offset, extent->size);
    host_pages_unmap(extent->host, extent->size);
    extents.host_bytes -= extent->filled_bytes;
    extent->filled_bytes = 0;
    extent->host = NULL;
    extent->is_in_file = false;
    extent->scanned_in = 0;
    for (size_t i = 0; i < extent_page_count(extent); i++)
        extent->pages[i] = (struct page){0};
}

// Pinning would fill the others.
static bool is_to_pin(const struct page *page)
{
    return page->is_filled && !page->is_pinned;
}

CUresult extent_pin_slice(struct extent *extent)
{
    size_t first = 0, count = 1;
    while (!is_to_pin(&extent->pages[first]))
        first++;
    while (first + count < extent_page_count(extent) && count < PIN_SLICE / VMM_PAGE &&
           is_to_pin(&extent->pages[first + count]))
        count++;
    CUresult result = driver.host_register(extent->host + first * VMM_PAGE, count * VMM_PAGE, 0);
    if (result)
        return result;
    extent->pinned_bytes += count * VMM_PAGE;
    extent->pages[first].begins_slice = true;
    while (count--)
        extent->pages[first + count].is_pinned = true;
    return result;
}

static void forget_slice(struct extent *extent, size_t first)
{
    extent->pages[first].begins_slice = false;
    for (struct page *page = &extent->pages[first];
         page < extent->pages + extent_page_count(extent) && page->is_pinned && !page->begins_slice; page++) {
        page->is_pinned = false;
        extent->pinned_bytes -= VMM_PAGE;
    }
}

CUresult extent_unpin(struct extent *extent)
{
    for (size_t i = 0; extent->pinned_bytes; i++) {
        if (!extent->pages[i].begins_slice)
            continue;
        CUresult result = driver.host_unregister(extent->host + i * VMM_PAGE);
        if (result)
            return result;
        forget_slice(extent, i);
    }
    return CUDA_SUCCESS;
}

void extent_forget_pinning(struct extent *extent)
{
    for (size_t i = 0; extent->pinned_bytes; i++)
        forget_slice(extent, i);
}

void extent_set_absent(struct extent *extent, bool is_absent)
{
    if (extent->is_absent == is_absent)
        return;
    ATOMIC_ADD(extent->device->absent_bytes, is_absent ? extent->size : -extent->size);
    ATOMIC_ADD(extents.absent_bytes, is_absent ? extent->size : -extent->size);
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
