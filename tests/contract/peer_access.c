/* When a kernel may touch the memory of another GPU. */
#include "runtime_abi.h"
#include "two_devices.h"

#include <dlfcn.h>

static const size_t sizes[] = {64 * KIB, 4 * MIB, 130 * MIB};

static bool is_described_as_in_reach(CUdeviceptr block)
{
    CUdeviceptr alias = 0;
    unsigned access = 0;
    const CUresult result = cuPointerGetAttribute(&alias, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, block);
    CHECK(cuPointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, block));
    return !result && alias == block && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
}

/* At both of its ends. */
static void expect_in_reach(CUdeviceptr far_block, size_t size)
{
    const CUdeviceptr ends[] = {far_block, far_block + size - WORDS * sizeof(uint32_t)};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        fill_on(FAR, ends[i], 1);
        rest();
        CHECK(launch_add(&kernels[NEAR], NULL, ends[i], WORDS, 2));
        expect_on(FAR, ends[i], 3);
        EXPECT(is_described_as_in_reach(ends[i]));
    }
}

/* This ends all use of the device's context. */
static void expect_fault(int device, CUdeviceptr block)
{
    rest();
    use(device);
    EXPECT(!is_described_as_in_reach(block));
    CHECK(launch_fill(&kernels[device], NULL, block, WORDS, 1));
    EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static CUdeviceptr block_from(CUmemoryPool pool, size_t size)
{
    CUdeviceptr block;
    CHECK(cuMemAllocFromPoolAsync(&block, size, pool, NULL));
    CHECK(cuCtxSynchronize());
    return block;
}

static CUdeviceptr far_pool_block(size_t size)
{
    use(FAR);
    const CUdeviceptr block = pool_block(size, NULL);
    CHECK(cuCtxSynchronize());
    use(NEAR);
    return block;
}

static void set_pool_access(CUmemoryPool pool, CUmemAccess_flags flags)
{
    const CUmemAccessDesc grant = grant_to(NEAR, flags);
    CHECK(cuMemPoolSetAccess(pool, &grant, 1));
}

static void a_kernel_faults_without_peer_access(void)
{
    expect_fault(NEAR, plain_block_on(FAR, 4 * MIB));
}

static void a_memset_is_refused_without_peer_access(void)
{
    const CUdeviceptr block = plain_block_on(FAR, 4 * MIB);
    EXPECT_RESULT(cuMemsetD32Async(block, 1, WORDS, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    CHECK(cuMemsetD32Async(block, 1, WORDS, NULL));
    expect_on(FAR, block, 1);
}

static void peer_access_covers_earlier_and_later_blocks(void)
{
    CUdeviceptr earlier[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        earlier[i] = plain_block_on(FAR, sizes[i]);
    rest();
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    EXPECT_RESULT(cuCtxEnablePeerAccess(contexts[FAR], 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        expect_in_reach(earlier[i], sizes[i]);
        expect_in_reach(plain_block_on(FAR, sizes[i]), sizes[i]);
    }
}

static void peer_access_goes_one_way(void)
{
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    expect_fault(FAR, plain_block(4 * MIB));
}

static void peer_access_can_be_disabled(void)
{
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    const CUdeviceptr block = plain_block_on(FAR, 4 * MIB);
    expect_in_reach(block, 4 * MIB);
    CHECK(cuCtxDisablePeerAccess(contexts[FAR]));
    EXPECT_RESULT(cuCtxDisablePeerAccess(contexts[FAR]), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    expect_fault(NEAR, block);
}

static void peer_access_stays_while_another_context_there_gives_it_up(void)
{
    const CUdeviceptr block = plain_block_on(FAR, 4 * MIB);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    CUcontext other = use_new_context(NEAR);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    CHECK(cuCtxDestroy(other));
    expect_in_reach(block, 4 * MIB);
}

static void peer_access_ends_with_the_context_that_has_it(void)
{
    const CUdeviceptr block = plain_block_on(FAR, 4 * MIB);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    reset(NEAR);
    expect_fault(NEAR, block);
}

static void peer_access_ends_with_the_context_that_it_is_to(void)
{
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    reset(FAR);
    expect_fault(NEAR, plain_block_on(FAR, 4 * MIB));
}

static void peer_access_can_be_enabled_again_after_a_reset(void)
{
    for (int device = NEAR; device <= FAR; device++) {
        CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
        expect_in_reach(plain_block_on(FAR, 4 * MIB), 4 * MIB);
        reset(device);
    }
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    expect_in_reach(plain_block_on(FAR, 4 * MIB), 4 * MIB);
}

static void peer_access_leaves_out_pools(void)
{
    const CUdeviceptr block = far_pool_block(4 * MIB);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    expect_fault(NEAR, block);
}

static void peer_access_leaves_out_mapped_memory(void)
{
    const CUdeviceptr opened = mapped_block_on(FAR, 4 * MIB), closed = mapped_block_on(FAR, 4 * MIB);
    const CUmemAccessDesc grant = grant_to(NEAR, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    CHECK(cuMemSetAccess(opened, 4 * MIB, &grant, 1));
    expect_in_reach(opened, 4 * MIB);
    expect_fault(NEAR, closed);
}

static void access_to_a_pool_covers_earlier_and_later_blocks_until_it_is_taken_away(void)
{
    const CUdeviceptr earlier = far_pool_block(4 * MIB);
    rest();
    set_pool_access(default_pool(FAR), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    expect_in_reach(earlier, 4 * MIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        expect_in_reach(far_pool_block(sizes[i]), sizes[i]);
    set_pool_access(default_pool(FAR), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    expect_fault(NEAR, earlier);
}

static void a_stream_allocates_from_the_pools_of_another_device(void)
{
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = FAR}};
    CUmemoryPool pools[2] = {default_pool(FAR)};
    CHECK(cuMemPoolCreate(&pools[1], &properties));
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        int device;
        set_pool_access(pools[i], CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        const CUdeviceptr block = block_from(pools[i], 4 * MIB);
        CHECK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block));
        EXPECT_EQ(device, FAR);
        EXPECT_EQ(pool_used(pools[i]), 4 * MIB);
        expect_in_reach(block, 4 * MIB);
        CHECK(cuMemFreeAsync(block, NULL));
    }
    EXPECT_EQ(pool_reserved(default_pool(NEAR)), 0);
}

static void a_pool_and_the_access_to_it_outlive_the_contexts(void)
{
    set_pool_access(default_pool(FAR), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    const CUdeviceptr block = far_pool_block(4 * MIB);
    fill_on(FAR, block, 7);
    reset(NEAR);
    CHECK(cuDevicePrimaryCtxReset(FAR));
    rest();
    expect_on(NEAR, block, 7);
    reset(FAR);
    expect_in_reach(block, 4 * MIB);
}

static bool free_waits_for_peer(size_t size)
{
    const CUdeviceptr block = plain_block_on(FAR, size);
    CHECK(launch_fill_after_delay(&kernels[NEAR], NULL, 0, 0, 0, 300));
    use(FAR);
    CHECK(cuMemFree(block));
    use(NEAR);
    const bool has_waited = cuStreamQuery(NULL) == CUDA_SUCCESS;
    CHECK(cuCtxSynchronize());
    return has_waited;
}

static void frees_of_a_byte_and_of_a_large_block_wait_alike_for_a_peer(void)
{
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    plain_block_on(FAR, 1); /* keeps the page */
    EXPECT_EQ(free_waits_for_peer(1), free_waits_for_peer(64 * MIB));
}

#define RUNTIME(name) ((__typeof__(&(name)))dlsym(runtime, #name))

static void the_runtime_enables_it_too(void)
{
    void *runtime = dlopen("libcudart.so.13", RTLD_NOW), *near = NULL, *far = NULL;
    if (!runtime && !(runtime = dlopen("libcudart.so.12", RTLD_NOW)))
        skip_because("no libcudart is installed");
    EXPECT_EQ(RUNTIME(cudaSetDevice)(FAR) || RUNTIME(cudaMalloc)(&far, 4 * MIB), 0);
    EXPECT_EQ(RUNTIME(cudaSetDevice)(NEAR) || RUNTIME(cudaMalloc)(&near, 4 * MIB), 0);
    fill_on(FAR, (CUdeviceptr)far, 1);
    EXPECT_EQ(RUNTIME(cudaMemcpyPeer)(near, NEAR, far, FAR, 4 * MIB), 0);
    expect_on(NEAR, (CUdeviceptr)near, 1);
    fill_on(FAR, (CUdeviceptr)far, 2);
    EXPECT_EQ(RUNTIME(cudaMemcpy)(near, far, 4 * MIB, 4 /* cudaMemcpyDefault */), 0);
    expect_on(NEAR, (CUdeviceptr)near, 2);
    EXPECT_EQ(RUNTIME(cudaDeviceEnablePeerAccess)(FAR, 0), 0);
    expect_in_reach((CUdeviceptr)far, 4 * MIB);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(a_kernel_faults_without_peer_access),
        TEST_CASE(a_memset_is_refused_without_peer_access),
        TEST_CASE(peer_access_covers_earlier_and_later_blocks),
        TEST_CASE(peer_access_goes_one_way),
        TEST_CASE(peer_access_can_be_disabled),
        TEST_CASE(peer_access_stays_while_another_context_there_gives_it_up),
        TEST_CASE(peer_access_ends_with_the_context_that_has_it),
        TEST_CASE(peer_access_ends_with_the_context_that_it_is_to),
        TEST_CASE(peer_access_can_be_enabled_again_after_a_reset),
        TEST_CASE(peer_access_leaves_out_pools),
        TEST_CASE(peer_access_leaves_out_mapped_memory),
        TEST_CASE(access_to_a_pool_covers_earlier_and_later_blocks_until_it_is_taken_away),
        TEST_CASE(a_stream_allocates_from_the_pools_of_another_device),
        TEST_CASE(a_pool_and_the_access_to_it_outlive_the_contexts),
        TEST_CASE(frees_of_a_byte_and_of_a_large_block_wait_alike_for_a_peer),
        TEST_CASE(the_runtime_enables_it_too),
    };
    open_two_devices();
    require_peer_access();
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
