#include "mover/page_scan.h"

#include "mover/access.h"
#include "mover/devices.h"

#include <stdlib.h>

// `digests` may be NULL.
static void compare_pages(struct extent *extent, const struct page_digest *digests)
{
    extent->has_hashes = digests != NULL;
    extent->pages_to_copy = 0;
    for (size_t i = 0; i < extent_page_count(extent); i++) {
        struct page *page = &extent->pages[i];
        page->is_zero = digests && !digests[i].set_bits;
        page->must_copy = !page->is_zero &&
                          !(digests && page->is_stored && page_hashes_are_equal(page->hash, digests[i].hash));
        if (page->must_copy) {
            page->is_stored = false;
            page->hash = digests ? digests[i].hash : page->hash;
            extent->pages_to_copy++;
        }
    }
}

static bool is_due(const struct extent *extent, uint64_t sleep)
{
    return extent->address && extent->scanned_in != sleep;
}

// NULL if they can't be had.
static struct page_digest *take_digests(struct mover_device *device, uint64_t sleep, size_t count)
{
    struct page_digest *digests =
                           count && digest_is_loaded(&device->digest) ? calloc(count, sizeof *digests) : NULL,
                       *next = digests;
    if (!digests)
        return NULL;
    FOR_EACH_EXTENT_ON (device, extent)
        for (size_t offset = 0; is_due(extent, sleep) && offset < extent->size; offset += VMM_PAGE)
            next++->address = extent->address + offset;
    if (digest_pages(&device->digest, digests, count) == CUDA_SUCCESS)
        return digests;
    free(digests);
    return NULL;
}

void scan_extents(struct mover_device *device, uint64_t sleep)
{
    FOR_EACH_EXTENT_ON (device, extent)
        if (extent->scanned_in != sleep || !extent->is_live)
            extent->address = 0;
    size_t page_count = 0;
    vmm_lock();
    for (struct vmm_allocation *allocation = vmm_first(); allocation; allocation = allocation->next) {
        bool is_here = vmm_is_movable(allocation) && allocation->properties.location.id == ordinal_of(device);
        struct extent *extent = is_here && !allocation->is_discarded ? extent_of(allocation) : NULL;
        if (!extent || extent->scanned_in == sleep)
            continue;
        allocation->holds_handle = allocation->references > 0;
        extent->address = access_note(allocation);
        page_count += extent->address ? extent_page_count(extent) : 0;
    }
    vmm_unlock();

    struct page_digest *digests = take_digests(device, sleep, page_count);
    size_t first = 0;
    FOR_EACH_EXTENT_ON (device, extent) {
        if (!is_due(extent, sleep))
            continue;
        compare_pages(extent, digests ? digests + first : NULL);
        if (extent->host)
            extent_empty_zero_pages(extent);
        first += extent_page_count(extent);
        extent->scanned_in = sleep;
    }
    free(digests);
}
