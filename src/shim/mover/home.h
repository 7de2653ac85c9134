// An extent's home is where its copy lives, in host memory or in the file. Each page gets a slot there when
// it is first copied, after those that have one, and keeps it as long as the home lasts. So zeros and what
// packing saves take no room. For the mover's own files, on the worker.
#pragma once

#include "mover/extent.h"
#include "mover/packed_page.h"

// What it comes to in its slot, and on the link.
static inline size_t page_stored_bytes(const struct page *page)
{
    return page->is_packed ? PACKED_PAGE_BYTES : VMM_PAGE;
}

static inline bool page_is_pinned(const struct extent *extent, const struct page *page)
{
    return page->slot_bytes && page->offset < extent->pinned_bytes;
}

// What all homes fill in host memory.
uint64_t homes_host_bytes(void);

// The host memory that slots for the pages which must be copied would add.
uint64_t home_host_growth(const struct extent *extent);
// The size of a new home in the file, with room for its zeros to turn into anything.
uint64_t home_file_size(const struct extent *extent);
void home_give_slots(struct extent *extent);

// After a scan, and with the workspace: drops a home that no longer suits its pages. False if it can't be
// used, nor dropped.
bool home_drop_if_unsuitable(struct extent *extent);
// It must not be pinned. All pages but zeros must be copied again.
void home_drop(struct extent *extent);

// These need the workspace. The first pins some more of the slots.
CUresult home_pin_slice(struct extent *extent);
CUresult home_unpin(struct extent *extent);
// After the end of the context.
void home_forget_pinning(struct extent *extent);
