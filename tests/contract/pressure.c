/* A device with little room left. */
#include "common.h"

static void idle_on_most_of_the_device(size_t room)
{
    CHECK(cuMemFreeAsync(pool_block(room / 5 * 4, NULL), NULL));
    CHECK(cuCtxSynchronize());
    EXPECT_LE(free_device_bytes(), room / 4);
}

static void the_driver_trims_its_own_pools_on_demand(void)
{
    const size_t room = free_device_bytes(), half = room / 2 / GIB * GIB;
    default_pool(0);
    idle_on_most_of_the_device(room);
    CHECK(cuMemFree(plain_block(half)));
    idle_on_most_of_the_device(room);
    CHECK(cuMemRelease(physical_memory(half)));
}

static void idle_on_all_but_a_gibibyte(CUstream stream)
{
    default_pool(0);
    CHECK(cuMemFreeAsync(pool_block(free_device_bytes() - GIB, stream), stream));
    CHECK(cuStreamSynchronize(stream));
}

static void local_memory_gets_an_idle_pool(void)
{
    const struct kernels kernels = load_kernels();
    const CUdeviceptr word = plain_block(MIB);
    idle_on_all_but_a_gibibyte(NULL);
    CHECK(launch_fill_with_large_frame(&kernels, NULL, word, 1, 7));
    EXPECT_FILLED(word, 1, 7);
}

static void a_refused_stack_limit_drops_all_local_memory_until_one_is_set(void)
{
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB / 4));
    plain_block((free_device_bytes() - 64 * MIB) / (2 * MIB) * (2 * MIB));
    const size_t before = free_device_bytes();
    EXPECT_RESULT(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4 * KIB), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_LE(before + 16 * MIB, free_device_bytes());
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB / 4));
    EXPECT_NEAR(free_device_bytes(), before, SLACK);
}

static void graph_memory_does_not_and_its_launch_can_be_repeated(void)
{
    const struct kernels kernels = load_kernels();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    const CUdeviceptr word = plain_block(MIB);
    CHECK(cuMemsetD32Async(word, 0, 1, stream));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_add(&kernels, stream, word, 1, 1));
    CHECK(cuMemFreeAsync(pool_block(4 * GIB, stream), stream));
    CUgraphExec graph = finish_capture(stream);
    idle_on_all_but_a_gibibyte(stream);
    EXPECT_RESULT(cuGraphLaunch(graph, stream), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuMemPoolTrimTo(default_pool(0), 0));
    CHECK(cuGraphLaunch(graph, stream));
    CHECK(cuStreamSynchronize(stream));
    EXPECT_FILLED(word, 1, 1);
}

static void a_plain_block_cannot_have_a_pools_free_before_a_synchronize(void)
{
    const size_t most = free_device_bytes() / 3 * 2;
    CUdeviceptr block;
    CHECK(cuMemFreeAsync(pool_block(most, NULL), NULL));
    AWAIT(cuStreamQuery(NULL) == CUDA_SUCCESS, 10);
    EXPECT_RESULT(cuMemAlloc(&block, most), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuStreamSynchronize(NULL));
    CHECK(cuMemAlloc(&block, most));
}

static void a_full_pool_makes_a_stream_wait_for_the_free_of_another(void)
{
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING), second = new_stream(CU_STREAM_NON_BLOCKING);
    uint32_t *flag = new_flag();
    const size_t most = free_device_bytes() / 3 * 2;
    hold_stream(first, flag);
    const CUdeviceptr block = pool_block(most, first);
    CHECK(cuMemFreeAsync(block, first));
    EXPECT_EQ(pool_block(most, second), block);
    EXPECT_RESULT(cuStreamQuery(second), CUDA_ERROR_NOT_READY);
    raise_flag(flag);
    CHECK(cuStreamSynchronize(second));
}

/* For tests with two processes: on a line of input, takes all but 128 MiB until the input ends. */
static void fill_device(void)
{
    say("ready");
    EXPECT(hear());
    plain_block(free_device_bytes() - 128 * MIB);
    say("full");
    EXPECT(!hear());
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(the_driver_trims_its_own_pools_on_demand),
        TEST_CASE(local_memory_gets_an_idle_pool),
        TEST_CASE(a_refused_stack_limit_drops_all_local_memory_until_one_is_set),
        TEST_CASE(graph_memory_does_not_and_its_launch_can_be_repeated),
        TEST_CASE(a_plain_block_cannot_have_a_pools_free_before_a_synchronize),
        TEST_CASE(a_full_pool_makes_a_stream_wait_for_the_free_of_another),
        {"fill_device", fill_device},
    };
    use_primary_context(0);
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
