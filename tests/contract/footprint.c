/* What a process holds on the device, as nvidia-smi shows it. */
#include "common.h"

static void an_empty_context_takes_hundreds_of_mebibytes(void)
{
    say("FIGURE an empty context: %zu MiB", device_bytes_used() / MIB);
    EXPECT_BETWEEN(device_bytes_used(), 100 * MIB, GIB);
}

static size_t stack_limit(void)
{
    size_t limit;
    CHECK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
    return limit;
}

static size_t resident_threads(void)
{
    int multiprocessors, threads;
    CHECK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    CHECK(cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0));
    return (size_t)multiprocessors * threads;
}

static void a_large_frame_holds_local_memory_until_the_limit_is_lowered(void)
{
    const struct kernels kernels = load_kernels();
    const CUdeviceptr block = plain_block(MIB);
    const size_t before = device_bytes_used();
    EXPECT_EQ(stack_limit(), KIB);
    for (uint32_t launch = 1; launch <= 2; launch++) {
        CHECK(launch_fill_with_large_frame(&kernels, NULL, block, WORDS, launch));
        EXPECT_FILLED(block, WORDS, launch);
        EXPECT_EQ(stack_limit(), 16 * KIB);
        EXPECT_NEAR(device_bytes_used() - before, 15 * KIB * resident_threads(), SLACK);
        CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB));
        EXPECT_NEAR(device_bytes_used(), before, SLACK);
    }
}

static void a_stack_limit_of_zero_returns_the_stacks(void)
{
    const size_t before = device_bytes_used();
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 0));
    EXPECT_NEAR(before - device_bytes_used(), KIB * resident_threads(), SLACK);
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB));
    EXPECT_NEAR(device_bytes_used(), before, SLACK);
}

static void a_lower_stack_limit_returns_a_part_of_the_stacks(void)
{
    const size_t before = device_bytes_used();
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB / 4));
    EXPECT_EQ(stack_limit(), KIB / 4);
    EXPECT_NEAR(before - device_bytes_used(), 3 * KIB / 4 * resident_threads(), SLACK);
}

static void mapped_memory_lives_until_released_and_unmapped(void)
{
    const size_t piece = 256 * MIB, before = device_bytes_used();
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, 2 * piece, 0, 0, 0));
    for (size_t offset = 0; offset < 2 * piece; offset += piece)
        map_and_release(start + offset, piece);
    const CUdeviceptr across_both = start + piece - WORDS;
    CHECK(cuMemsetD32(across_both, 5, WORDS));
    EXPECT_FILLED(across_both, WORDS, 5);
    EXPECT_NEAR(device_bytes_used() - before, 2 * piece, SLACK);
    CHECK(cuMemUnmap(start, 2 * piece));
    EXPECT_NEAR(device_bytes_used(), before, SLACK);
}

static void one_unmap_goes_past_gaps(void)
{
    const size_t piece = 256 * MIB, before = device_bytes_used();
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, 5 * piece, 0, 0, 0));
    for (size_t place = 1; place < 5; place += 2)
        map_and_release(start + place * piece, piece);
    CHECK(cuMemUnmap(start, 5 * piece));
    EXPECT_NEAR(device_bytes_used(), before, SLACK);
}

static void an_unmapped_handle_keeps_its_memory_and_contents(void)
{
    const size_t size = 256 * MIB, before = device_bytes_used();
    CUmemGenericAllocationHandle handle;
    const CUdeviceptr start = mapped_block(size, &handle);
    CHECK(cuMemsetD32(start, 5, WORDS));
    CHECK(cuCtxSynchronize());
    CHECK(cuMemUnmap(start, size));
    EXPECT_NEAR(device_bytes_used() - before, size, SLACK);
    map_allocation(start, size, handle);
    EXPECT_FILLED(start, WORDS, 5);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(an_empty_context_takes_hundreds_of_mebibytes),
        TEST_CASE(a_large_frame_holds_local_memory_until_the_limit_is_lowered),
        TEST_CASE(a_stack_limit_of_zero_returns_the_stacks),
        TEST_CASE(a_lower_stack_limit_returns_a_part_of_the_stacks),
        TEST_CASE(mapped_memory_lives_until_released_and_unmapped),
        TEST_CASE(one_unmap_goes_past_gaps),
        TEST_CASE(an_unmapped_handle_keeps_its_memory_and_contents),
    };
    use_primary_context(0);
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
