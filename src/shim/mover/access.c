#include "mover/access.h"

#include "driver/driver.h"

enum {
    BITS = 2
};

_Static_assert(CU_MEM_ACCESS_FLAGS_PROT_READWRITE < 1 << BITS && RECORD_MAX_DEVICES * BITS <= 64,
               "see vmm_mapping");

static CUmemLocation location_of(CUdevice device)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

static CUmemAccess_flags flags_for(const struct vmm_mapping *mapping, CUdevice device)
{
    return (CUmemAccess_flags)(mapping->access >> device * BITS & ((1 << BITS) - 1));
}

static bool note_mapping(struct vmm_mapping *mapping)
{
    const struct vmm_allocation *allocation = mapping->allocation;
    mapping->access = 0;
    for (CUdevice device = 0; device < driver.visible_devices; device++) {
        CUmemLocation location = location_of(device);
        unsigned long long flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        bool is_known = allocation->is_ours && device == allocation->properties.location.id;
        CUresult error = is_known ? CUDA_SUCCESS : driver.vmm_get_access(&flags, &location, mapping->address);
        if (!error && !flags)
            continue;
        if (error || device >= RECORD_MAX_DEVICES)
            return false;
        mapping->access |= (uint64_t)flags << device * BITS;
    }
    return true;
}

CUdeviceptr access_note(struct vmm_allocation *allocation)
{
    CUdeviceptr whole = 0;
    for (struct vmm_mapping *mapping = allocation->mappings; mapping; mapping = mapping->next) {
        if (!note_mapping(mapping))
            return 0;
        if (mapping->size == allocation->size &&
            flags_for(mapping, allocation->properties.location.id) == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            whole = mapping->address;
    }
    return whole;
}

CUresult access_restore(const struct vmm_mapping *mapping)
{
    CUmemAccessDesc accesses[RECORD_MAX_DEVICES];
    size_t count = 0;
    for (CUdevice device = 0; device < RECORD_MAX_DEVICES; device++)
        if (flags_for(mapping, device))
            accesses[count++] = (CUmemAccessDesc){location_of(device), flags_for(mapping, device)};
    return count ? driver.vmm_set_access(mapping->address, mapping->size, accesses, count) : CUDA_SUCCESS;
}
