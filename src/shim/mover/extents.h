// An extent is one VMM allocation as the mover sees it: the unit that leaves the GPU and comes back. Its home
// is where its copy lives, in host memory or in the file. For the mover's own files, on the worker.
#pragma once

#include "ledger/vmm.h"
#include "mover/page_hash.h"

struct page {
    struct page_hash hash;
    bool is_stored; // the home holds what has that hash
    bool is_filled; // it takes room in the home
    bool is_pinned;
    bool begins_slice; // of those that were pinned together; a transfer may not cross into another
    bool is_zero;      // on the GPU, so it is cleared and not copied
    bool must_copy;
};

struct extent {
    struct vmm_allocation *allocation; // may dangle until the next extents_update
    struct mover_device *device;
    struct extent *next; // on that device
    size_t size;
    bool is_live;

    char *host;
    size_t filled_bytes, pinned_bytes; // of that
    bool is_in_file;
    uint64_t file_offset;

    // These hold from a scan until the gate opens.
    uint64_t scanned_in;
    CUdeviceptr address;
    bool has_hashes;
    size_t pages_to_copy;
    bool is_absent;   // some or all of it has left the GPU
    bool is_arriving; // no longer absent, but its copy may still be running

    size_t pages_in_transit; // through the copier's buffers
    struct page pages[];
};

static inline size_t extent_page_count(const struct extent *extent)
{
    return extent->size / VMM_PAGE;
}

// Walks the extents of all devices. Start with NULL.
struct extent *extents_next(const struct extent *previous);
#define FOR_EACH_EXTENT(extent)                                                                              \
    for (struct extent * (extent) = extents_next(NULL); extent; (extent) = extents_next(extent))
#define FOR_EACH_EXTENT_ON(device, extent)                                                                   \
    for (struct extent * (extent) = (device)->extents; extent; (extent) = (extent)->next)
// A `break` does not leave this one.
#define FOR_EACH_CHOSEN_EXTENT(extent)                                                                       \
    FOR_EACH_MOVER_DEVICE (owner)                                                                            \
        for (struct extent **place = owner->chosen, *(extent);                                               \
             owner->chosen_count && place < owner->chosen + owner->chosen_count && ((extent) = *place);      \
             place++)

// NULL if there is no memory.
struct extent *extent_of(struct vmm_allocation *allocation);

// Finds out which have been freed, and lets go of those whose copies are not pinned.
void extents_update(void);

// The sizes of those that are absent, for any thread, and of the filled pages in host memory.
uint64_t extents_absent_bytes(void);
uint64_t extents_host_bytes(void);

// These are for one whose home is in host memory. The first counts the pages that must be copied as filled.
// The second gives back what it can of those that have turned to zeros.
void extent_fill_home(struct extent *extent);
void extent_empty_zero_pages(struct extent *extent);
// It must not be pinned.
void extent_drop_home(struct extent *extent);
// Shows the sizes in the record.
void extents_publish(void);

// These need the device's workspace. The first pins one more slice of filled pages.
CUresult extent_pin_slice(struct extent *extent);
CUresult extent_unpin(struct extent *extent);
// After the end of the context.
void extent_forget_pinning(struct extent *extent);

// Takes whatever is left of it off the GPU. Different extents may be evicted on different threads at once.
CUresult extent_evict(struct extent *extent);
// Gives it memory again, mapped as it was and for every device that had access. It counts as absent until its
// contents are back.
CUresult extent_recreate(struct extent *extent);
void extent_set_absent(struct extent *extent, bool is_absent);
