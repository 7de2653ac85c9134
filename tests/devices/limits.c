/* VACATE_LIMIT is 2 GiB, and the process sees two GPUs. */
#include "../contract/two_devices.h"

#define LIMIT (2 * GIB)
#define BLOCK (256 * MIB)

/* All but the first are asked for while the other GPU is current. */
static CUresult plain(int device)
{
    use(device);
    return cuMemAlloc(&(CUdeviceptr){0}, BLOCK);
}

static CUresult pooled(int device)
{
    use(device);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    use(!device);
    return cuMemAllocAsync(&(CUdeviceptr){0}, BLOCK, stream);
}

static CUresult from_its_pool(int device)
{
    use(!device);
    return cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, BLOCK, default_pool(device), NULL);
}

static CUresult mapped(int device)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    use(!device);
    return cuMemCreate(&(CUmemGenericAllocationHandle){0}, BLOCK, &properties, 0);
}

static size_t free_on(int device)
{
    size_t free_bytes, total;
    use(device);
    CHECK(cuMemGetInfo(&free_bytes, &total));
    EXPECT_EQ(total, LIMIT);
    return free_bytes;
}

static void fill_each(CUresult (*allocate)(int device))
{
    const size_t promised[] = {free_on(NEAR), free_on(FAR)};
    for (int device = FAR; device >= NEAR; device--) {
        EXPECT_EQ(free_on(device), promised[device]);
        EXPECT_GE(promised[device], GIB);
        for (size_t i = 0; i < promised[device] / BLOCK; i++)
            CHECK(allocate(device));
        EXPECT_RESULT(allocate(device), CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_EQ(free_on(device), promised[device] % BLOCK);
    }
}

#define FILLS(allocate)                                                                                      \
    static void allocate##_blocks(void)                                                                      \
    {                                                                                                        \
        fill_each(allocate);                                                                                 \
    }
FILLS(plain)
FILLS(pooled)
FILLS(from_its_pool)
FILLS(mapped)

int main(int argc, char **argv)
{
    const struct test_case cases[] = {TEST_CASE(plain_blocks), TEST_CASE(pooled_blocks),
                                      TEST_CASE(from_its_pool_blocks), TEST_CASE(mapped_blocks)};
    open_two_devices();
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
