#include "ledger/vmm.h"

#include "base/lock.h"
#include "base/process.h"
#include "ledger/blocks.h"
#include "ledger/ties.h"

#include <search.h>
#include <stdlib.h>

// No handle of the driver's has this shape: it is neither a small number nor an address.
#define MADE_UP_NAME (UINT64_C(0x7661) << 48)

static PER_PROCESS struct {
    pthread_mutex_t lock;
    void *by_name;
    void *by_address;
    struct vmm_allocation *first;
    uint64_t serial;
    uint64_t movable_bytes[RECORD_MAX_DEVICES];
    unsigned shared_count;
} vmm;

void vmm_lock(void)
{
    lock_take(&vmm.lock, LOCK_VMM);
}

void vmm_unlock(void)
{
    lock_release(&vmm.lock, LOCK_VMM);
}

static int compare_names(const void *left, const void *right)
{
    const struct vmm_allocation *a = left, *b = right;
    return (a->name > b->name) - (a->name < b->name);
}

// Ranges that overlap are equal.
static int compare_ranges(const void *left, const void *right)
{
    const struct vmm_mapping *a = left, *b = right;
    return (a->address >= b->address + b->size) - (a->address + a->size <= b->address);
}

struct vmm_allocation *vmm_find(CUmemGenericAllocationHandle name)
{
    void **node = tfind(&(struct vmm_allocation){.name = name}, &vmm.by_name, compare_names);
    return node ? *node : NULL;
}

CUmemGenericAllocationHandle vmm_drivers_handle(CUmemGenericAllocationHandle name)
{
    const struct vmm_allocation *allocation = vmm_find(name);
    return allocation ? allocation->handle : name;
}

static struct vmm_mapping *find_overlap(CUdeviceptr address, size_t size)
{
    void **node =
        tfind(&(struct vmm_mapping){.address = address, .size = size}, &vmm.by_address, compare_ranges);
    return node ? *node : NULL;
}

struct vmm_mapping *vmm_find_mapping(CUdeviceptr address)
{
    return find_overlap(address, 1);
}

struct vmm_allocation *vmm_first(void)
{
    return vmm.first;
}

bool vmm_name_again(struct vmm_allocation *allocation, CUmemGenericAllocationHandle handle)
{
    allocation->name = vmm_find(handle) ? MADE_UP_NAME | allocation->serial : handle;
    if (!tsearch(allocation, &vmm.by_name, compare_names))
        return false;
    allocation->handle = handle;
    allocation->references = 1;
    return true;
}

struct vmm_allocation *vmm_add(CUmemGenericAllocationHandle handle, size_t size)
{
    struct vmm_allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return NULL;
    *allocation = (struct vmm_allocation){.serial = ++vmm.serial, .size = size, .next = vmm.first};
    if (!vmm_name_again(allocation, handle)) {
        free(allocation);
        return NULL;
    }
    if (vmm.first)
        vmm.first->previous = allocation;
    return vmm.first = allocation;
}

bool vmm_is_movable(const struct vmm_allocation *allocation)
{
    // The server's own memory with a special usage may be a tile pool, whose mappings we don't see.
    return allocation->mappings && !allocation->anchors && allocation->size % VMM_PAGE == 0 &&
           allocation->properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           (unsigned)allocation->properties.location.id < RECORD_MAX_DEVICES &&
           (allocation->is_ours || !allocation->properties.allocFlags.usage);
}

static void recount(struct vmm_allocation *allocation)
{
    if (vmm_is_movable(allocation) == allocation->is_counted)
        return;
    allocation->is_counted = !allocation->is_counted;
    __atomic_fetch_add(&vmm.movable_bytes[allocation->properties.location.id],
                       allocation->is_counted ? allocation->size : -allocation->size, __ATOMIC_RELAXED);
}

uint64_t vmm_movable_on(CUdevice device)
{
    return __atomic_load_n(&vmm.movable_bytes[device], __ATOMIC_RELAXED);
}

uint64_t vmm_movable_bytes(void)
{
    uint64_t bytes = 0;
    for (CUdevice device = 0; device < RECORD_MAX_DEVICES; device++)
        bytes += vmm_movable_on(device);
    return bytes;
}

void vmm_anchor(struct vmm_allocation *allocation, int change)
{
    allocation->anchors += (unsigned)change;
    recount(allocation);
}

static void set_shared(struct vmm_allocation *allocation, bool is_shared)
{
    int change = is_shared - allocation->is_shared;
    allocation->is_shared = is_shared;
    __atomic_fetch_add(&vmm.shared_count, (unsigned)change, __ATOMIC_RELEASE);
    vmm_anchor(allocation, change);
}

void vmm_share(struct vmm_allocation *allocation, const struct vmm_binding *binding)
{
    allocation->binding = binding && !allocation->is_shared ? *binding : (struct vmm_binding){0};
    set_shared(allocation, true);
}

void vmm_unbind(struct vmm_binding part, CUdevice device)
{
    for (struct vmm_allocation *allocation = vmm.first; allocation; allocation = allocation->next) {
        const struct vmm_binding *binding = &allocation->binding;
        if (part.group && binding->group == part.group && allocation->properties.location.id == device &&
            binding->offset >= part.offset && binding->offset + binding->size <= part.offset + part.size) {
            allocation->binding = (struct vmm_binding){0};
            set_shared(allocation, false);
        }
    }
}

bool vmm_any_is_shared(void)
{
    return __atomic_load_n(&vmm.shared_count, __ATOMIC_ACQUIRE);
}

static void remove_if_unused(struct vmm_allocation *allocation)
{
    recount(allocation);
    if (allocation->references || allocation->mappings)
        return;
    ties_end_import(allocation->tie);
    set_shared(allocation, false);
    blocks_drop(&(struct record_block){.kind = BLOCK_VMM, .address = allocation->serial});
    *(allocation->previous ? &allocation->previous->next : &vmm.first) = allocation->next;
    if (allocation->next)
        allocation->next->previous = allocation->previous;
    free(allocation);
}

void vmm_release(struct vmm_allocation *allocation)
{
    if (allocation->releases_put_off)
        allocation->releases_put_off--;
    if (--allocation->references == 0)
        tdelete(allocation, &vmm.by_name, compare_names);
    remove_if_unused(allocation);
}

// So that a report can tell which tensors lie in it.
static void note_place_of_segment(const struct vmm_allocation *allocation, CUdeviceptr address)
{
    struct record_block block;
    if (blocks_find(SPACE_VMM, allocation->serial, &block) == BLOCK_FOUND && block.flags & BLOCK_SEGMENT) {
        block.mapped_at = address;
        blocks_add(&block);
    }
}

bool vmm_map(struct vmm_allocation *allocation, CUdeviceptr address, size_t size, size_t offset)
{
    struct vmm_mapping *mapping = find_overlap(address, size) ? NULL : malloc(sizeof *mapping);
    if (mapping) {
        *mapping = (struct vmm_mapping){.address = address,
                                        .size = size,
                                        .offset = offset,
                                        .allocation = allocation,
                                        .next = allocation->mappings};
        if (tsearch(mapping, &vmm.by_address, compare_ranges)) {
            allocation->mappings = mapping;
            note_place_of_segment(allocation, address - offset);
            recount(allocation);
            return true;
        }
    }
    free(mapping);
    vmm_anchor(allocation, 1);
    return false;
}

void vmm_unmap(CUdeviceptr address, size_t size)
{
    for (struct vmm_mapping *mapping; size && (mapping = find_overlap(address, size));) {
        tdelete(mapping, &vmm.by_address, compare_ranges);
        struct vmm_allocation *allocation = mapping->allocation;
        struct vmm_mapping **link = &allocation->mappings;
        while (*link != mapping)
            link = &(*link)->next;
        *link = mapping->next;
        free(mapping);
        remove_if_unused(allocation);
    }
}

static void queue_while_given_up(struct vmm_allocation *allocation)
{
    bool is_kept = allocation->references > allocation->releases_put_off;
    for (const struct vmm_mapping *mapping = allocation->mappings; mapping; mapping = mapping->next)
        is_kept |= !mapping->unmap_is_put_off;
    allocation->is_given_up = !is_kept;
    struct record_block block;
    if (blocks_find(SPACE_VMM, allocation->serial, &block) == (is_kept ? BLOCK_IS_QUEUED : BLOCK_FOUND)) {
        block.flags ^= BLOCK_FREE_QUEUED;
        blocks_add(&block);
    }
}

void vmm_put_off_release(struct vmm_allocation *allocation)
{
    allocation->releases_put_off++;
    queue_while_given_up(allocation);
}

static struct vmm_mapping *find_lowest(CUdeviceptr address, CUdeviceptr end)
{
    struct vmm_mapping *lowest = NULL;
    for (struct vmm_mapping *found; address < end && (found = find_overlap(address, end - address));) {
        lowest = found;
        end = found->address;
    }
    return lowest;
}

bool vmm_share_range(CUdeviceptr address, size_t size, const struct vmm_binding *binding)
{
    bool has_any = false;
    CUdeviceptr end = address + size;
    for (struct vmm_mapping *mapping; (mapping = find_lowest(address, end));
         address = mapping->address + mapping->size) {
        vmm_share(mapping->allocation, binding);
        has_any = true;
    }
    return has_any;
}

void vmm_set_unmap_put_off(CUdeviceptr address, size_t size, bool is_put_off)
{
    CUdeviceptr end = address + size;
    for (struct vmm_mapping *mapping; (mapping = find_lowest(address, end));) {
        mapping->unmap_is_put_off = is_put_off;
        queue_while_given_up(mapping->allocation);
        address = mapping->address + mapping->size;
    }
}

bool vmm_can_unmap(CUdeviceptr address, size_t size)
{
    bool has_any = false;
    CUdeviceptr end = address + size;
    for (struct vmm_mapping *mapping; (mapping = find_lowest(address, end));
         address = mapping->address + mapping->size) {
        if (mapping->address < address || mapping->address + mapping->size > end ||
            mapping->allocation->is_ours)
            return false;
        has_any |= !mapping->unmap_is_put_off;
    }
    return has_any;
}

bool vmm_is_all_discarded(CUdeviceptr address, size_t size)
{
    bool has_any = false;
    CUdeviceptr end = address + size;
    for (struct vmm_mapping *mapping; (mapping = find_lowest(address, end));
         address = mapping->address + mapping->size) {
        if (!mapping->allocation->is_discarded)
            return false;
        has_any = true;
    }
    return has_any;
}
