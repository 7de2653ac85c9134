#include "mover/home.h"

#include "base/process.h"
#include "driver/driver.h"
#include "mover/host_pages.h"
#include "mover/sleep_file.h"

#define PIN_SLICE (128 * MIB)

static PER_PROCESS uint64_t host_bytes;

uint64_t homes_host_bytes(void)
{
    return host_bytes;
}

// Host memory is filled a huge page at a time.
static uint64_t in_huge_pages(uint64_t bytes)
{
    return (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

static size_t slot_bytes_for(const struct extent *extent, const struct page *page)
{
    return extent->has_outgrown_slot ? VMM_PAGE : page_stored_bytes(page);
}

static bool lacks_slot(const struct page *page)
{
    return page->must_copy && !page->slot_bytes;
}

// Host memory is pinned in whole huge pages, which the GPU can map as such, and a transfer may not cross from
// one slice into the next. So new slots begin a huge page, and none lies across the end of a slice. No slot
// is larger than a huge page, so they still fit in the extent's size.
static uint64_t start_in_host(uint64_t end_so_far, size_t bytes)
{
    return end_so_far % PIN_SLICE + bytes > PIN_SLICE ? in_huge_pages(end_so_far) : end_so_far;
}

uint64_t home_host_growth(const struct extent *extent)
{
    uint64_t end = extent->slots_end;
    FOR_EACH_PAGE (extent, page)
        if (lacks_slot(page))
            end = start_in_host(end, slot_bytes_for(extent, page)) + slot_bytes_for(extent, page);
    return in_huge_pages(end) - extent->slots_end;
}

uint64_t home_file_size(const struct extent *extent)
{
    uint64_t bytes = 0;
    FOR_EACH_PAGE (extent, page)
        bytes += page->is_zero ? VMM_PAGE : slot_bytes_for(extent, page);
    return bytes;
}

void home_give_slots(struct extent *extent)
{
    uint64_t end = extent->slots_end;
    FOR_EACH_PAGE (extent, page) {
        if (lacks_slot(page)) {
            page->slot_bytes = slot_bytes_for(extent, page);
            page->offset = extent->host ? start_in_host(end, page->slot_bytes) : end;
            end = page->offset + page->slot_bytes;
        }
    }
    if (extent->host) {
        end = in_huge_pages(end);
        host_bytes += end - extent->slots_end;
    }
    extent->slots_end = end;
}

bool home_drop_if_unsuitable(struct extent *extent)
{
    bool is_outgrown = false;
    uint64_t wasted = 0;
    FOR_EACH_PAGE (extent, page) {
        is_outgrown |= page->must_copy && page->slot_bytes && page->slot_bytes < page_stored_bytes(page);
        wasted += page->is_zero ? page->slot_bytes : 0;
    }
    if (is_outgrown && home_unpin(extent))
        return false;
    extent->has_outgrown_slot |= is_outgrown;
    if (is_outgrown || (extent->host && !extent->pinned_bytes && wasted > extent->slots_end / 4))
        home_drop(extent);
    return true;
}

void home_drop(struct extent *extent)
{
    if (extent->file_size)
        sleep_file_release(extent->file_offset, extent->file_size);
    host_pages_unmap(extent->host, extent->size);
    host_bytes -= extent->host ? extent->slots_end : 0;
    extent->host = NULL;
    extent->file_size = extent->slots_end = extent->pages_to_copy = 0;
    FOR_EACH_PAGE (extent, page) {
        page->slot_bytes = 0;
        page->is_stored = false;
        page->must_copy = !page->is_zero;
        extent->pages_to_copy += page->must_copy;
    }
}

CUresult home_pin_slice(struct extent *extent)
{
    size_t start = extent->pinned_bytes,
           end = smaller(extent->slots_end, (start / PIN_SLICE + 1) * PIN_SLICE);
    CUresult result = driver.host_register(extent->host + start, end - start, 0);
    if (result)
        return result;
    FOR_EACH_PAGE (extent, page)
        page->begins_slice |= page->slot_bytes && page->offset == start;
    extent->pinned_bytes = end;
    return result;
}

CUresult home_unpin(struct extent *extent)
{
    while (extent->pinned_bytes) {
        struct page *last = extent->pages;
        FOR_EACH_PAGE (extent, page)
            if (page->begins_slice && (!last->begins_slice || page->offset > last->offset))
                last = page;
        CUresult result = driver.host_unregister(extent->host + last->offset);
        if (result)
            return result;
        last->begins_slice = false;
        extent->pinned_bytes = last->offset;
    }
    return CUDA_SUCCESS;
}

void home_forget_pinning(struct extent *extent)
{
    extent->pinned_bytes = 0;
    FOR_EACH_PAGE (extent, page)
        page->begins_slice = false;
}
