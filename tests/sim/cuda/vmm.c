/* Virtual memory management. Physical memory is a shared mapping, and mremap makes further views of it. */
#include "memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct physical {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties;
    int device;
    void *pages;
    size_t size;
    unsigned references, mappings;
    int file;        /* 0 until it is exported */
    bool is_foreign; /* imported, or a multicast group */
    bool is_group;
};

static unsigned foreign_count;

static bool is_whole_pages(CUdeviceptr start, size_t size)
{
    return size > 0 && start % PAGE_BYTES == 0 && size % PAGE_BYTES == 0;
}

static struct physical *find_physical(CUmemGenericAllocationHandle handle)
{
    struct physical *physical = handle_object(PHYSICAL, (void *)handle);
    return physical && physical->references ? physical : NULL;
}

bool is_allocation_handle(CUmemGenericAllocationHandle handle)
{
    return find_physical(handle) != NULL;
}

static void free_if_unused(struct physical *physical)
{
    if (physical->references || physical->mappings)
        return;
    munmap(physical->pages, physical->size);
    card_return(physical->device, physical->is_foreign ? 0 : physical->size);
    foreign_count -= physical->is_foreign;
    if (physical->file)
        close(physical->file);
    handle_drop(PHYSICAL, (void *)physical->handle);
    free(physical);
}

static struct block *mapping_around(CUdeviceptr address)
{
    struct block *block = block_around(address);
    return block && block->kind == MAPPED_BLOCK ? block : NULL;
}

static bool is_whole_mappings(CUdeviceptr start, size_t size)
{
    CUdeviceptr at = start;
    for (const struct block *block; at < start + size; at += block->range.size)
        if (!(block = mapping_around(at)) || block->range.start != at)
            return false;
    return size > 0 && at == start + size;
}

CUmemAllocationHandleType mapping_handle_types(const struct block *block)
{
    return block->mapping.physical->properties.requestedHandleTypes;
}

API(cuMemGetAllocationGranularity, size_t *granularity, const CUmemAllocationProp *properties,
    CUmemAllocationGranularity_flags option)
{
    ENTER(0);
    REQUIRE(properties && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, INVALID_VALUE);
    *granularity = PAGE_BYTES;
    return CUDA_SUCCESS;
}

API(cuMemAddressReserve, CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
    unsigned long long flags)
{
    ENTER(0);
    REQUIRE(is_whole_pages(hint, size) && (alignment & (alignment - 1)) == 0 && flags == 0, INVALID_VALUE);
    *start = reserve_addresses(size, alignment);
    REQUIRE(*start, OUT_OF_MEMORY);
    struct range *reservation = NEW(range);
    *reservation = (struct range){*start, size};
    range_insert(&sim->reservations, reservation);
    return CUDA_SUCCESS;
}

API(cuMemAddressFree, CUdeviceptr start, size_t size)
{
    ENTER(0);
    struct range *reservation = range_find(&sim->reservations, start, 1);
    REQUIRE(reservation && reservation->start == start && reservation->size == size, INVALID_VALUE);
    REQUIRE(!range_find(&sim->blocks, start, size), INVALID_VALUE);
    munmap((void *)start, size);
    range_remove(&sim->reservations, reservation);
    free(reservation);
    return CUDA_SUCCESS;
}

API(cuMemCreate, CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
    unsigned long long flags)
{
    ENTER(0);
    REQUIRE(is_whole_pages(0, size) && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && !flags,
            INVALID_VALUE);
    int device;
    TRY(find_location(&properties->location, &device));
    TRY(take_device_bytes(device, size));
    void *pages = mmap(NULL, size, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        card_return(device, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    madvise(pages, size, MADV_DONTFORK);
    struct physical *physical = NEW(physical);
    *physical = (struct physical){
        .properties = *properties, .device = device, .pages = pages, .size = size, .references = 1};
    *handle = physical->handle = (CUmemGenericAllocationHandle)handle_new(PHYSICAL, physical);
    return CUDA_SUCCESS;
}

API(cuMemRelease, CUmemGenericAllocationHandle handle)
{
    ENTER(0);
    struct physical *physical = find_physical(handle);
    REQUIRE(physical, INVALID_VALUE);
    physical->references--;
    free_if_unused(physical);
    return CUDA_SUCCESS;
}

static bool is_reserved(CUdeviceptr start, size_t size)
{
    const struct range *reservation = range_find(&sim->reservations, start, 1);
    return reservation && range_contains(reservation, start, size);
}

API(cuMemMap, CUdeviceptr start, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
    unsigned long long flags)
{
    ENTER(0);
    struct physical *physical = find_physical(handle);
    REQUIRE(physical && is_whole_pages(start, size) && flags == 0, INVALID_VALUE);
    REQUIRE(is_reserved(start, size), INVALID_VALUE);
    REQUIRE(!range_find(&sim->blocks, start, size), INVALID_VALUE);
    REQUIRE(offset == 0 && size == physical->size, NOT_SUPPORTED);
    TRY(require_address_space(size));
    if (mremap(physical->pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)start) == MAP_FAILED)
        card_abort("mremap", strerror(errno));
    block_new(MAPPED_BLOCK, start, size, physical->device)->mapping.physical = physical;
    physical->mappings++;
    return CUDA_SUCCESS;
}

static bool is_inside_a_mapping(CUdeviceptr address)
{
    const struct block *block = mapping_around(address);
    return block && block->range.start != address;
}

API(cuMemUnmap, CUdeviceptr start, size_t size)
{
    ENTER(0);
    REQUIRE(is_reserved(start, size) && size > 0, INVALID_VALUE);
    REQUIRE(range_find(&sim->blocks, start, size), INVALID_VALUE);
    REQUIRE(!is_inside_a_mapping(start) && !is_inside_a_mapping(start + size), INVALID_VALUE);
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap((void *)start, size, PROT_NONE, flags, -1, 0) == MAP_FAILED)
        card_abort("mmap", strerror(errno));
    for (struct block *block; (block = range_find(&sim->blocks, start, size));) {
        block->mapping.physical->mappings--;
        free_if_unused(block->mapping.physical);
        block_delete(block);
    }
    return CUDA_SUCCESS;
}

void protect_mapping(const struct block *block)
{
    unsigned access = block->mapping.host_access;
    for (int device = 0; device < MAX_DEVICES; device++)
        access |= block->mapping.access[device];
    const int protection = access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_READ | PROT_WRITE
                           : access                                     ? PROT_READ
                                                                        : PROT_NONE;
    if (mprotect((void *)block->range.start, block->range.size, protection) != 0)
        card_abort("mprotect", strerror(errno));
}

API(cuMemSetAccess, CUdeviceptr start, size_t size, const CUmemAccessDesc *grants, size_t count)
{
    ENTER(0);
    REQUIRE(is_whole_mappings(start, size) && count > 0, INVALID_VALUE);
    for (size_t i = 0; i < count; i++) {
        int device;
        TRY(find_location(&grants[i].location, &device));
        REQUIRE(device != ON_HOST || block_at(start)->device == ON_HOST, INVALID_VALUE);
        const int owner = block_at(start)->device;
        REQUIRE(!grants[i].flags || block_at(start)->mapping.physical->is_foreign || owner == ON_HOST ||
                    owner == device || devices_are_peers(device, owner),
                INVALID_DEVICE);
    }
    for (CUdeviceptr at = start; at < start + size;) {
        struct block *block = block_at(at);
        for (size_t i = 0; i < count; i++)
            if (grants[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE)
                block->mapping.access[grants[i].location.id] = grants[i].flags;
            else
                block->mapping.host_access = grants[i].flags;
        protect_mapping(block);
        at += block->range.size;
    }
    return CUDA_SUCCESS;
}

API(cuMemGetAccess, unsigned long long *flags, const CUmemLocation *location, CUdeviceptr address)
{
    ENTER(0);
    const struct block *block = block_around(address);
    REQUIRE(block && location->type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE_DEVICE(location->id);
    if (block->kind == MAPPED_BLOCK)
        *flags = block->mapping.access[location->id];
    else
        *flags = block->device == location->id ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}

API(cuMemRetainAllocationHandle, CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER(0);
    const struct block *block = mapping_around((CUdeviceptr)address);
    REQUIRE(block, INVALID_VALUE);
    block->mapping.physical->references++;
    *handle = block->mapping.physical->handle;
    return CUDA_SUCCESS;
}

API(cuMemGetAllocationPropertiesFromHandle, CUmemAllocationProp *properties,
    CUmemGenericAllocationHandle handle)
{
    ENTER(0);
    const struct physical *physical = find_physical(handle);
    REQUIRE(physical, INVALID_VALUE);
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

static struct physical *being_shared;

static bool view_again(const struct block *block)
{
    if (block->kind != MAPPED_BLOCK || block->mapping.physical != being_shared)
        return false;
    if (mremap(being_shared->pages, 0, block->range.size, MREMAP_MAYMOVE | MREMAP_FIXED,
               (void *)block->range.start) == MAP_FAILED)
        card_abort("mremap", strerror(errno));
    protect_mapping(block);
    return true;
}

/* Only now, so that memory which is never exported takes no descriptor. No work may be writing to it. */
static void move_into_file(struct physical *physical)
{
    const int file = memfd_create("simulated memory", MFD_CLOEXEC);
    if (mprotect(physical->pages, physical->size, PROT_READ) ||
        write(file, physical->pages, physical->size) != (ssize_t)physical->size ||
        mmap(physical->pages, physical->size, PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        card_abort("export", strerror(errno));
    physical->file = file;
    being_shared = physical;
    count_blocks(view_again);
}

/* Headers before 12.3 lack it. Its 64 bytes are the path of the exporter's descriptor here. */
#define FABRIC ((CUmemAllocationHandleType)8)
#define FABRIC_BYTES 64

API(cuMemExportToShareableHandle, void *descriptor, CUmemGenericAllocationHandle handle,
    CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER(0);
    struct physical *physical = find_physical(handle);
    REQUIRE(physical && (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || type == FABRIC) && flags == 0,
            INVALID_VALUE);
    REQUIRE(physical->properties.requestedHandleTypes & type, INVALID_VALUE);
    if (!physical->file)
        move_into_file(physical);
    if (type == FABRIC)
        snprintf(memset(descriptor, 0, FABRIC_BYTES), FABRIC_BYTES, "/proc/%d/fd/%d", getpid(),
                 physical->file);
    else
        *(int *)descriptor = fcntl(physical->file, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

static CUmemGenericAllocationHandle new_foreign(void *pages, size_t size, bool is_group)
{
    struct physical *physical = NEW(physical);
    *physical = (struct physical){
        .pages = pages, .size = size, .references = 1, .is_foreign = true, .is_group = is_group};
    foreign_count++;
    return physical->handle = (CUmemGenericAllocationHandle)handle_new(PHYSICAL, physical);
}

bool has_foreign_memory(void)
{
    return foreign_count;
}

CUmemGenericAllocationHandle new_multicast_group(size_t size)
{
    return new_foreign(mmap(NULL, size, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0), size,
                       true);
}

bool is_multicast_group(CUmemGenericAllocationHandle handle)
{
    return find_physical(handle) && find_physical(handle)->is_group;
}

/* The memory goes on counting as the exporter's. */
API(cuMemImportFromShareableHandle, CUmemGenericAllocationHandle *handle, void *descriptor,
    CUmemAllocationHandleType type)
{
    ENTER(0);
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || type == FABRIC, INVALID_VALUE);
    const int file = type == FABRIC ? open(descriptor, O_RDWR | O_CLOEXEC) : (int)(intptr_t)descriptor;
    struct stat status;
    REQUIRE(!fstat(file, &status), INVALID_VALUE);
    void *pages = mmap(NULL, status.st_size, PROT_NONE, MAP_SHARED, file, 0);
    if (type == FABRIC)
        close(file);
    REQUIRE(pages != MAP_FAILED, INVALID_VALUE);
    *handle = new_foreign(pages, status.st_size, false);
    return CUDA_SUCCESS;
}

API(cuMemGetHandleForAddressRange, void *descriptor, CUdeviceptr start, size_t size,
    CUmemRangeHandleType type, unsigned long long flags)
{
    ENTER(0);
    REQUIRE(block_around(start) && block_around(start + size - 1), INVALID_VALUE);
    REQUIRE(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && !flags, INVALID_VALUE);
    *(int *)descriptor = memfd_create("simulated dma-buf", MFD_CLOEXEC);
    return CUDA_SUCCESS;
}
