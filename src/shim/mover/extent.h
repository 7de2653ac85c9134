// An extent is one VMM allocation as the mover sees it: the unit that leaves the GPU and comes back. For the
// mover's own files, on the worker.
#pragma once

#include "ledger/vmm.h"
#include "mover/page_hash.h"

struct page {
    struct page_hash hash;      // of the plain page
    struct page_hash file_hash; // of what was written to the file
    size_t offset, slot_bytes;  // in the home; 0 bytes if it has no slot
    bool is_stored;             // the slot holds what has that hash
    bool is_packed;             // in the slot, or once it has been copied
    bool begins_slice;          // of those that were pinned together; a transfer may not cross into another
    bool is_zero;               // on the GPU, so it is cleared and not copied
    bool must_copy;
    bool is_packed_on_gpu; // the gate can't open on that
};

struct extent {
    struct vmm_allocation *allocation; // may dangle until the next extents_update
    struct mover_device *device;
    struct extent *next; // on that device
    size_t size;
    bool is_live;

    // See mover/home.h.
    char *host;
    uint64_t file_offset, file_size; // 0 bytes if it is not in the file
    size_t slots_end;                // in host memory, of the last huge page that they reach into
    size_t pinned_bytes;             // from the start
    bool has_outgrown_slot;          // since when it gets only whole pages as slots

    // These hold from a scan until the gate opens.
    uint64_t scanned_in;
    CUdeviceptr address;
    bool has_hashes;
    size_t pages_to_copy;
    bool is_absent;   // some or all of it has left the GPU, or could not be unpacked
    bool is_arriving; // no longer absent, but its copy may still be running, and pages may be packed

    size_t pages_in_transit; // through the copier's buffers
    struct page pages[];
};

static inline size_t extent_page_count(const struct extent *extent)
{
    return extent->size / VMM_PAGE;
}

#define FOR_EACH_PAGE(extent, page)                                                                          \
    for (__typeof__ (&(extent)->pages[0])(page) = (extent)->pages;                                           \
         (page) < (extent)->pages + extent_page_count(extent); (page)++)

static inline CUdeviceptr page_address(const struct extent *extent, const struct page *page)
{
    return extent->address + (size_t)(page - extent->pages) * VMM_PAGE;
}

// A sleep failed after packing it and before copying it, and then unpacking failed too. It counts as absent,
// but the GPU has its only copy.
static inline bool extent_is_stranded(const struct extent *extent)
{
    return extent->is_absent && extent->pages_to_copy;
}
