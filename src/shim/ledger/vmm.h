// Virtual memory management: physical allocations, and where they are mapped. An allocation lives until it
// has neither a handle nor a mapping. The functions need the lock, unless they say otherwise.
#pragma once

#include "base/units.h"
#include "record/format.h"

#include <cuda.h>
#include <stdbool.h>

// The mover works in pages of this size, which is the driver's granule.
#define VMM_PAGE (2 * MIB)

struct vmm_mapping {
    CUdeviceptr address;
    size_t size;
    size_t offset;
    struct vmm_allocation *allocation;
    struct vmm_mapping *next; // of the same allocation
    bool unmap_is_put_off;

    // The mover's.
    unsigned long long access; // two bits of CUmemAccess_flags for each device
    bool is_unmapped;
};

// A part of a multicast group.
struct vmm_binding {
    uint64_t group; // its serial, or 0 for none
    size_t offset, size;
};

struct vmm_allocation {
    // A sleep replaces the driver's handle, so the server's is only a name. The driver holds one reference
    // for as long as the server holds any.
    CUmemGenericAllocationHandle name;
    CUmemGenericAllocationHandle handle;
    unsigned references;
    unsigned releases_put_off;

    uint64_t serial; // its address in the ledger
    size_t size;
    CUmemAllocationProp properties;
    unsigned anchors;  // reasons why it can't leave the GPU
    bool is_counted;   // in vmm_movable_bytes
    bool is_given_up;  // by calls that are put off until the wake
    bool is_discarded; // and so it never came back: the driver has neither its handle nor its mappings
    bool is_shared;    // another process or a device may be using it, which is one of its anchors
    struct vmm_binding binding; // if that is the only reason
    uint64_t tie;               // of an import
    struct vmm_mapping *mappings;
    struct vmm_allocation *previous, *next;

    bool is_ours; // made by the shim, so the server must not see that it is VMM memory

    // The mover's.
    bool holds_handle;
    struct extent *extent;
};

void vmm_lock(void);
void vmm_unlock(void);

// A new allocation with one reference, under a name that no other has. NULL if there is no memory.
struct vmm_allocation *vmm_add(CUmemGenericAllocationHandle handle, size_t size);

// For an allocation that only its mappings keep alive: gives it a reference and a name again.
bool vmm_name_again(struct vmm_allocation *allocation, CUmemGenericAllocationHandle handle);
void vmm_release(struct vmm_allocation *allocation);

// A mapping that can't be noted makes the allocation immovable.
bool vmm_map(struct vmm_allocation *allocation, CUdeviceptr address, size_t size, size_t offset);

// Adds or takes away a reason why the allocation can't leave the GPU.
void vmm_anchor(struct vmm_allocation *allocation, int change);
bool vmm_is_movable(const struct vmm_allocation *allocation);
// The size of all that are, wherever they are now. These need no lock.
uint64_t vmm_movable_on(CUdevice device);
uint64_t vmm_movable_bytes(void);

// Anchors it until the binding ends, or without one for as long as it lives.
void vmm_share(struct vmm_allocation *allocation, const struct vmm_binding *binding);
// The same for all that is mapped in the range. Returns whether anything is.
bool vmm_share_range(CUdeviceptr address, size_t size, const struct vmm_binding *binding);
// Ends the bindings of that device's memory which lie within the part.
void vmm_unbind(struct vmm_binding part, CUdevice device);
// Needs no lock.
bool vmm_any_is_shared(void);

// Removes every mapping in the range, which may have gaps.
void vmm_unmap(CUdeviceptr address, size_t size);

// For calls that will be made after a wake. Memory that they will free no longer counts as the server's.
void vmm_put_off_release(struct vmm_allocation *allocation);
void vmm_set_unmap_put_off(CUdeviceptr address, size_t size, bool is_put_off);
// Whether the range has a mapping that is not put off already, and cuts through none.
bool vmm_can_unmap(CUdeviceptr address, size_t size);
// Whether it has mappings, all of them of discarded allocations.
bool vmm_is_all_discarded(CUdeviceptr address, size_t size);

struct vmm_allocation *vmm_find(CUmemGenericAllocationHandle name);
// The name itself if it is not in the table.
CUmemGenericAllocationHandle vmm_drivers_handle(CUmemGenericAllocationHandle name);
struct vmm_mapping *vmm_find_mapping(CUdeviceptr address);
struct vmm_allocation *vmm_first(void);
