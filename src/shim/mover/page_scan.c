#include "mover/page_scan.h"

#include "mover/access.h"
#include "mover/home.h"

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
            page->is_stored = page->is_packed = false;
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
    struct page_digest *digests = count && kernels_are_loaded(&device->kernels)
                                      ? calloc(count, sizeof *digests)
                                      : NULL,
                       *next = digests;
    if (!digests)
        return NULL;
    FOR_EACH_EXTENT_ON (device, extent)
        for (size_t offset = 0; is_due(extent, sleep) && offset < extent->size; offset += VMM_PAGE)
            next++->address = extent->address + offset;
    if (kernels_digest(&device->kernels, digests, count) == CUDA_SUCCESS)
        return digests;
    free(digests);
    return NULL;
}

static bool is_to_survey(const struct extent *extent, const struct page *page, uint64_t sleep)
{
    return is_due(extent, sleep) && page->must_copy;
}

// If this fails, they go plain.
static void find_packable(struct mover_device *device, uint64_t sleep, size_t count)
{
    struct page_survey *surveys = count ? calloc(count, sizeof *surveys) : NULL, *next = surveys;
    if (!surveys)
        return;
    FOR_EACH_EXTENT_ON (device, extent)
        FOR_EACH_PAGE (extent, page)
            if (is_to_survey(extent, page, sleep))
                next++->address = page_address(extent, page);
    next = surveys;
    if (kernels_survey(&device->kernels, surveys, count) == CUDA_SUCCESS)
        FOR_EACH_EXTENT_ON (device, extent)
            FOR_EACH_PAGE (extent, page)
                if (is_to_survey(extent, page, sleep))
                    page->is_packed = next++->patches_needed <= MAX_PATCHES;
    free(surveys);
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
    size_t first = 0, changed = 0;
    FOR_EACH_EXTENT_ON (device, extent) {
        if (!is_due(extent, sleep))
            continue;
        compare_pages(extent, digests ? digests + first : NULL);
        first += extent_page_count(extent);
        changed += extent->pages_to_copy;
    }
    if (digests)
        find_packable(device, sleep, changed);
    free(digests);
    FOR_EACH_EXTENT_ON (device, extent) {
        if (!is_due(extent, sleep))
            continue;
        extent->scanned_in = sleep;
        if (!home_drop_if_unsuitable(extent))
            extent->address = 0;
    }
}
