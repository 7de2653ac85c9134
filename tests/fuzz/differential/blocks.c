/* Verbs that make, free and describe blocks of every kind. */
#include "interpreter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PITCHED_ROWS 4

struct block blocks[SLOTS];

size_t window_offset(size_t size, int window)
{
    return (size - WINDOW_BYTES) / sizeof(uint32_t) * window / (WINDOWS - 1) * sizeof(uint32_t);
}

CUdeviceptr window_of(size_t slot, int window)
{
    return blocks[slot].device + window_offset(blocks[slot].size, window);
}

void note_windows(uint32_t words[WINDOWS][WINDOW_WORDS])
{
    char text[WINDOWS][16];
    FOR_WINDOWS (window) {
        const bool is_even = memcmp(words[window], words[window] + 1, WINDOW_BYTES - sizeof(uint32_t)) == 0;
        snprintf(text[window], sizeof text[window], is_even ? "%u" : "mixed", words[window][0]);
    }
    note("%s %s %s", text[0], text[1], text[2]);
}

static void map_new_memory(struct block *block)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = access_for(block->gpu, true).location};
    const CUmemAccessDesc grant = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CALL(cuMemAddressReserve(&block->device, block->size, 0, 0, 0));
    CALL(cuMemCreate(&handle, block->size, &properties, 0));
    CALL(cuMemMap(block->device, block->size, 0, handle, 0));
    CALL(cuMemRelease(handle));
    CALL(cuMemSetAccess(block->device, block->size, &grant, 1));
}

VERB(alloc)
{
    struct block *block = &blocks[given[0]];
    *block = (struct block){.kind = (enum block_kind)given[1], .size = given[2], .gpu = given[3]};
    use_device(block->gpu);
    const size_t size = block->size;
    size_t pitch;
    switch (block->kind) {
    case PLAIN:
        CALL(cuMemAlloc(&block->device, size));
        return;
    case PITCHED:
        CALL(cuMemAllocPitch(&block->device, &pitch, size / PITCHED_ROWS, PITCHED_ROWS, sizeof(uint32_t)));
        note("pitch %zu", pitch);
        return;
    case MANAGED:
        CALL(cuMemAllocManaged(&block->device, size, CU_MEM_ATTACH_GLOBAL));
        block->host = (char *)block->device;
        return;
    case VMM:
        map_new_memory(block);
        return;
    case ARRAY:
        CALL(cuArrayCreate(&block->array, &(CUDA_ARRAY_DESCRIPTOR){size / sizeof(uint32_t), 0,
                                                                   CU_AD_FORMAT_UNSIGNED_INT32, 1}));
        return;
    case REGISTERED:
        block->host = aligned_alloc(4096, (size + 4095) / 4096 * 4096);
        CALL(cuMemHostRegister(block->host, size, CU_MEMHOSTREGISTER_DEVICEMAP));
        break;
    default:
        CALL(cuMemHostAlloc((void **)&block->host, size,
                            CU_MEMHOSTALLOC_DEVICEMAP |
                                (block->kind == COMBINED ? CU_MEMHOSTALLOC_WRITECOMBINED : 0)));
    }
    CALL(cuMemHostGetDevicePointer(&block->device, block->host, 0));
}

static void forget(struct block *block)
{
    if (block->kind == REGISTERED)
        free(block->host);
    block->kind = UNUSED;
}

VERB(free)
{
    struct block *block = &blocks[given[0]];
    switch (block->kind) {
    case PINNED:
    case COMBINED:
        CALL(cuMemFreeHost(block->host));
        break;
    case REGISTERED:
        CALL(cuMemHostUnregister(block->host));
        break;
    case VMM:
        CALL(cuMemUnmap(block->device, block->size));
        CALL(cuMemAddressFree(block->device, block->size));
        break;
    case ARRAY:
        CALL(cuArrayDestroy(block->array));
        break;
    default:
        CALL(cuMemFree(block->device));
    }
    forget(block);
}

VERB(free_async)
{
    CALL(cuMemFreeAsync(blocks[given[1]].device, stream_at(given[0])));
    forget(&blocks[given[1]]);
}

void free_all_blocks(void)
{
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (blocks[slot].kind)
            verb_free(&slot);
}

void forget_blocks_of_context(size_t gpu)
{
    for (struct block *block = blocks; block < blocks + SLOTS; block++)
        if (block->gpu == gpu && block->kind != POOLED && block->kind != VMM)
            forget(block);
}

static void note_attribute(const char *name, CUpointer_attribute attribute, CUdeviceptr address,
                           uint64_t origin)
{
    uint64_t value = 0;
    const CUresult result = cuPointerGetAttribute(&value, attribute, address);
    if (result)
        note("%s gives %d", name, result);
    else if (origin && !value)
        note("%s is null", name);
    else
        note("%s is %lld", name, (long long)(value - origin));
}

/* Addresses and handles differ from run to run, so they are given as distances from what they should be. */
VERB(attributes)
{
    const struct block *block = &blocks[given[0]];
    const CUdeviceptr address = window_of(given[0], 1);
#define ATTRIBUTE(name, origin)                                                                              \
    note_attribute(#name, CU_POINTER_ATTRIBUTE_##name, address, (uint64_t)(origin))
    ATTRIBUTE(CONTEXT, context_on(block->gpu));
    ATTRIBUTE(MEMORY_TYPE, 0);
    ATTRIBUTE(DEVICE_POINTER, block->device);
    ATTRIBUTE(HOST_POINTER, block->host);
    ATTRIBUTE(SYNC_MEMOPS, 0);
    ATTRIBUTE(IS_MANAGED, 0);
    ATTRIBUTE(DEVICE_ORDINAL, 0);
    ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, 0);
    ATTRIBUTE(RANGE_START_ADDR, block->device);
    ATTRIBUTE(RANGE_SIZE, 0);
    ATTRIBUTE(MAPPED, 0);
    ATTRIBUTE(ALLOWED_HANDLE_TYPES, 0);
    ATTRIBUTE(ACCESS_FLAGS, 0);
    if (!block->is_of_graph)
        ATTRIBUTE(MEMPOOL_HANDLE, block->pool);
    CUdeviceptr start = block->device;
    size_t size = 0;
    const CUresult result = cuMemGetAddressRange(&start, &size, address);
    note("its range gives %d: %zu bytes from %lld", result, size, (long long)(start - block->device));
}

VERB(sync_memops)
{
    const unsigned on = 1;
    note("%d", cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, blocks[given[0]].device));
}
