/* What the runtime does to contexts. */
#include "common.h"
#include "runtime_abi.h"

#include <dlfcn.h>

static void *load_runtime(void)
{
    void *runtime = dlopen("libcudart.so.13", RTLD_NOW);
    if (!runtime && !(runtime = dlopen("libcudart.so.12", RTLD_NOW)))
        skip_because("no libcudart is installed");
    return runtime;
}

#define RUNTIME(name) ((__typeof__(&(name)))dlsym(load_runtime(), #name))

static int primary_is_active(void)
{
    unsigned flags;
    int active;
    CHECK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active;
}

static void free_by_runtime(void *block)
{
    EXPECT_EQ(RUNTIME(cudaFree)(block), 0);
}

static void a_free_on_a_bare_thread_creates_the_primary_context(void)
{
    use_new_context(0);
    const CUdeviceptr block = plain_block(MIB);
    const size_t one_context = device_bytes_used();
    EXPECT(!primary_is_active());
    run_on_bare_thread(free_by_runtime, (void *)block);
    EXPECT(primary_is_active());
    EXPECT_NEAR(device_bytes_used(), 2 * one_context, 2 * SLACK);
    EXPECT_RESULT(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
}

static void free_async_by_runtime(void *block)
{
    CUcontext current;
    EXPECT_EQ(RUNTIME(cudaFreeAsync)(block, NULL), 0);
    CHECK(cuCtxGetCurrent(&current));
    EXPECT(current);
}

static void an_async_free_on_a_bare_thread_binds_the_primary_context(void)
{
    use_primary_context(0);
    run_on_bare_thread(free_async_by_runtime, (void *)pool_block(MIB, NULL));
}

static void a_reset_frees_plain_blocks_only(void)
{
    CUcontext before, after;
    CUmemGenericAllocationHandle handle;
    EXPECT_EQ(RUNTIME(cudaSetDevice)(0), 0);
    CHECK(cuCtxGetCurrent(&before));
    const size_t empty = device_bytes_used();
    plain_block(GIB);
    const CUdeviceptr pooled = pool_block(512 * MIB, NULL);
    mapped_block(256 * MIB, &handle);
    CHECK(cuCtxSynchronize());

    EXPECT_EQ(RUNTIME(cudaDeviceReset)(), 0);
    EXPECT_EQ(RUNTIME(cudaSetDevice)(0), 0);
    CHECK(cuCtxGetCurrent(&after));
    EXPECT_EQ(after, before);
    EXPECT_NEAR(device_bytes_used() - empty, 768 * MIB, SLACK);
    CHECK(cuMemFreeAsync(pooled, NULL));
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(a_free_on_a_bare_thread_creates_the_primary_context),
        TEST_CASE(an_async_free_on_a_bare_thread_binds_the_primary_context),
        TEST_CASE(a_reset_frees_plain_blocks_only),
    };
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
