// The list of extents, and their memory on the GPU. For the mover's own files, on the worker.
#pragma once

#include "mover/devices.h"
#include "mover/extent.h"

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

// The sizes of those that are absent, for any thread.
uint64_t extents_absent_bytes(void);

// Shows the sizes in the record.
void extents_publish(void);

// Takes whatever is left of it off the GPU. Different extents may be evicted on different threads at once.
CUresult extent_evict(struct extent *extent);
// Gives it memory again, mapped as it was and for every device that had access. It counts as absent until its
// contents are back.
CUresult extent_recreate(struct extent *extent);
void extent_set_absent(struct extent *extent, bool is_absent);
