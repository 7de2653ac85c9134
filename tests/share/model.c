#include "model.h"

#include <string.h>
#include <unistd.h>

#define WORDS_IN_MIB (MIB / sizeof(uint32_t))

static struct gpu {
    CUcontext context;
    struct kernels kernels;
} gpus[8], *current = gpus;

struct block {
    CUdeviceptr start;
    size_t size;
    uint32_t value; /* of its first MiB */
    const struct kind *kind;
    const struct gpu *gpu;
};

struct kernels kernels;
static struct block blocks[1024];
static size_t block_count;

CUresult model_use_device(CUdevice device)
{
    struct gpu *gpu = &gpus[device];
    const bool is_new = !gpu->context;
    CUresult result = is_new ? cuDevicePrimaryCtxRetain(&gpu->context, device) : CUDA_SUCCESS;
    if (result)
        return result;
    CHECK(cuCtxSetCurrent(gpu->context));
    if (is_new)
        gpu->kernels = load_kernels();
    current = gpu;
    kernels = gpu->kernels;
    return CUDA_SUCCESS;
}

static const struct block *enter_block(size_t index)
{
    CHECK(cuCtxPushCurrent(blocks[index].gpu->context));
    return &blocks[index];
}

static void leave_block(void)
{
    CHECK(cuCtxPopCurrent(&(CUcontext){NULL}));
}

static CUresult allocate_plain(CUdeviceptr *start, size_t size)
{
    return cuMemAlloc(start, size);
}

static CUresult allocate_pitched(CUdeviceptr *start, size_t size)
{
    size_t pitch;
    return cuMemAllocPitch(start, &pitch, 4 * KIB, size / (4 * KIB), sizeof(uint32_t));
}

static CUresult allocate_from_pool(CUdeviceptr *start, size_t size)
{
    return cuMemAllocAsync(start, size, NULL);
}

static CUresult allocate_mapped(CUdeviceptr *start, size_t size)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)(current - gpus)}};
    CUresult result = cuMemCreate(&handle, size, &properties, 0);
    if (result)
        return result;
    CHECK(cuMemAddressReserve(start, size, 0, 0, 0));
    CHECK(cuMemMap(*start, size, 0, handle, 0));
    CHECK(cuMemSetAccess(*start, size,
                         &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    CHECK(cuMemRelease(handle));
    return CUDA_SUCCESS;
}

static void free_plain(const struct block *block)
{
    CHECK(cuMemFree(block->start));
}

static void free_to_pool(const struct block *block)
{
    CHECK(cuMemFreeAsync(block->start, NULL));
}

static void free_mapped(const struct block *block)
{
    CHECK(cuMemUnmap(block->start, block->size));
    CHECK(cuMemAddressFree(block->start, block->size));
}

static const struct kind {
    const char *name;
    CUresult (*allocate)(CUdeviceptr *start, size_t size);
    void (*release)(const struct block *block);
} kinds[] = {
    {"plain", allocate_plain, free_plain},
    {"pitch", allocate_pitched, free_plain},
    {"pool", allocate_from_pool, free_to_pool},
    {"vmm", allocate_mapped, free_mapped},
};

static void shrink_to(size_t count)
{
    while (block_count > count) {
        const struct block *block = enter_block(--block_count);
        block->kind->release(block);
        leave_block();
    }
}

static CUresult add_block(const struct kind *kind, size_t size)
{
    EXPECT(block_count < COUNT_OF(blocks));
    struct block block = {
        .size = size, .value = (uint32_t)getpid() << 16 | block_count << 8 | 1, .kind = kind, .gpu = current};
    CUresult result = kind->allocate(&block.start, size);
    if (!result)
        blocks[block_count++] = block;
    return result;
}

CUresult model_grow(const char *kind_name, size_t bytes, size_t block_size)
{
    const struct kind *kind = kinds;
    while (strcmp(kind->name, kind_name) != 0)
        EXPECT(++kind < kinds + COUNT_OF(kinds));

    const size_t before = block_count;
    for (size_t done = 0; done < bytes; done += block_size) {
        CUresult result = add_block(kind, block_size < bytes - done ? block_size : bytes - done);
        if (result) {
            shrink_to(before);
            return result;
        }
    }
    for (const struct block *block = blocks + before; block < blocks + block_count; block++)
        for (size_t mib = 0; mib < block->size / MIB; mib++)
            CHECK(launch_fill(&kernels, NULL, block->start + mib * MIB, WORDS_IN_MIB, block->value + mib));
    return cuCtxSynchronize();
}

void model_drop(void)
{
    shrink_to(0);
    CHECK(cuCtxSynchronize());
}

size_t model_block_count(void)
{
    return block_count;
}

void model_change_block(size_t index)
{
    const struct block *block = enter_block(index);
    CHECK(launch_add(&block->gpu->kernels, NULL, block->start, block->size / sizeof(uint32_t), 1));
    blocks[index].value++;
    leave_block();
}

void model_check_block(size_t index)
{
    const struct block *block = enter_block(index);
    for (size_t mib = 0; mib < block->size / MIB; mib++)
        EXPECT_FILLED(block->start + mib * MIB, WORDS_IN_MIB, block->value + mib);
    leave_block();
}

void model_check_end_of_block(size_t index)
{
    const struct block *block = enter_block(index);
    EXPECT_FILLED(block->start + block->size - sizeof(uint32_t), 1, block->value + block->size / MIB - 1);
    leave_block();
}
