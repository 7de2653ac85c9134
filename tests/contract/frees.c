/* Frees, above all on threads that have no context. */
#include "common.h"

static CUcontext context;
static CUdeviceptr block;

static void free_on_default_streams(void *unused)
{
    (void)unused;
    EXPECT_RESULT(cuMemFreeAsync(block, NULL), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_RESULT(cuMemFreeAsync(block, CU_STREAM_LEGACY), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_RESULT(cuMemFreeAsync(block, CU_STREAM_PER_THREAD), CUDA_ERROR_INVALID_CONTEXT);
}

static void free_under_owner(void *stream)
{
    CHECK(cuCtxPushCurrent(context));
    CHECK(cuMemFreeAsync(block, stream));
    CHECK(cuCtxPopCurrent(NULL));
}

static void async_free_on_a_default_stream_needs_a_context(void)
{
    CUmemoryPool pool = default_pool(0);
    block = pool_block(MIB, NULL);
    run_on_bare_thread(free_on_default_streams, NULL);
    CHECK(cuCtxSynchronize());
    EXPECT_EQ(pool_used(pool), MIB);
    run_on_bare_thread(free_under_owner, NULL);
    CHECK(cuCtxSynchronize());
    EXPECT_EQ(pool_used(pool), 0);
}

static void allocate_and_free(void *stream)
{
    CHECK(cuMemFreeAsync(pool_block(MIB, stream), stream));
}

static void a_created_stream_names_its_context(void)
{
    run_on_bare_thread(allocate_and_free, new_stream(CU_STREAM_DEFAULT));
}

struct one_of_each {
    CUdeviceptr plain, pooled, managed, mapped;
    CUmemGenericAllocationHandle physical;
    void *pinned;
    char *registered;
    CUarray array;
    CUevent event;
    CUstream stream;
};

static void free_one_of_each(void *opaque)
{
    const struct one_of_each *each = opaque;
    CHECK(cuMemFree(each->plain));
    CHECK(cuMemFree(each->pooled));
    CHECK(cuMemFree(each->managed));
    CHECK(cuMemFreeHost(each->pinned));
    CHECK(cuMemHostUnregister(each->registered));
    CHECK(cuMemUnmap(each->mapped, 2 * MIB));
    CHECK(cuMemRelease(each->physical));
    CHECK(cuArrayDestroy(each->array));
    CHECK(cuEventDestroy(each->event));
    CHECK(cuStreamDestroy(each->stream));
}

static void other_frees_need_no_context(void)
{
    static _Alignas(4096) char page[4096];
    struct one_of_each each = {.plain = plain_block(MIB),
                               .pooled = pool_block(MIB, NULL),
                               .registered = page,
                               .event = new_event(),
                               .stream = new_stream(CU_STREAM_DEFAULT)};
    each.mapped = mapped_block(2 * MIB, &each.physical);
    CHECK(cuMemAllocManaged(&each.managed, sizeof page, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAllocHost(&each.pinned, sizeof page));
    CHECK(cuMemHostRegister(page, sizeof page, 0));
    CHECK(cuArrayCreate(&each.array, &(CUDA_ARRAY_DESCRIPTOR){64, 64, CU_AD_FORMAT_FLOAT, 1}));
    CHECK(cuCtxSynchronize());
    run_on_bare_thread(free_one_of_each, &each);
}

static void wait_on_default_stream(void *event)
{
    EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_RESULT(cuStreamSynchronize(NULL), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_RESULT(cuStreamWaitEvent(NULL, event, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_RESULT(cuMemFreeAsync(0, NULL), CUDA_ERROR_INVALID_CONTEXT);
}

static void waits_on_the_default_stream_need_a_context(void)
{
    run_on_bare_thread(wait_on_default_stream, new_event());
}

struct race {
    struct kernels kernels;
    CUstream freeing_stream;
    CUdeviceptr next_block;
};

static void free_and_reuse(void *opaque)
{
    struct race *race = opaque;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemFreeAsync(block, race->freeing_stream));
    race->next_block = pool_block(MIB, race->freeing_stream);
    CHECK(launch_fill(&race->kernels, race->freeing_stream, race->next_block, WORDS, 2));
    CHECK(cuStreamSynchronize(race->freeing_stream));
}

/* The owner's kernel writes 1 late; another thread frees the block, gets it again and writes 2. */
static size_t words_lost_to_the_owner(CUstream owner_stream, CUstream freeing_stream)
{
    struct race race = {.kernels = load_kernels(), .freeing_stream = freeing_stream};
    default_pool(0);
    block = pool_block(MIB, owner_stream);
    CHECK(launch_fill(&race.kernels, owner_stream, block, WORDS, 0));
    CHECK(cuCtxSynchronize());
    CHECK(launch_fill_after_delay(&race.kernels, owner_stream, block, WORDS, 1, 1000));
    run_on_bare_thread(free_and_reuse, &race);
    EXPECT_EQ(race.next_block, block);
    CHECK(cuCtxSynchronize());
    return count_words_other_than(race.next_block, WORDS, 2);
}

static void a_free_on_another_per_thread_stream_corrupts(void)
{
    EXPECT_EQ(words_lost_to_the_owner(CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD), WORDS);
}

static void a_free_on_the_legacy_stream_waits_for_per_thread_streams(void)
{
    EXPECT_EQ(words_lost_to_the_owner(CU_STREAM_PER_THREAD, CU_STREAM_LEGACY), 0);
}

static void a_free_on_the_legacy_stream_overtakes_non_blocking_streams(void)
{
    EXPECT_EQ(words_lost_to_the_owner(new_stream(CU_STREAM_NON_BLOCKING), CU_STREAM_LEGACY), WORDS);
}

static void a_context_event_waits_for_non_blocking_streams(void)
{
    require_driver(CONTEXT_EVENTS_SINCE);
    const struct kernels kernels = load_kernels();
    CUstream owner = new_stream(CU_STREAM_NON_BLOCKING), follower = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    uint32_t *flag = new_flag();
    CHECK(launch_fill_after_flag(&kernels, owner, plain_block(MIB), WORDS, 1, flag));
    CHECK(cuCtxRecordEvent(context, event));
    CHECK(cuStreamWaitEvent(follower, event, 0));
    CHECK(cuEventRecord(event, follower));
    sleep_ms(50);
    EXPECT_RESULT(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    raise_flag(flag);
    CHECK(cuEventSynchronize(event));
}

static void a_second_free_is_an_invalid_value(void)
{
    block = pool_block(MIB, NULL);
    CHECK(cuMemFreeAsync(block, NULL));
    EXPECT_RESULT(cuMemFreeAsync(block, NULL), CUDA_ERROR_INVALID_VALUE);
    block = plain_block(MIB);
    CHECK(cuMemFree(block));
    EXPECT_RESULT(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
}

static void only_async_allocation_accepts_size_zero(void)
{
    block = 1;
    CHECK(cuMemAllocAsync(&block, 0, NULL));
    EXPECT_EQ(block, 0);
    EXPECT_RESULT(cuMemAlloc(&block, 0), CUDA_ERROR_INVALID_VALUE);
}

static void a_pool_pointer_names_no_context(void)
{
    CUcontext owner;
    CHECK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, plain_block(MIB)));
    EXPECT_EQ(owner, context);
    CHECK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, pool_block(MIB, NULL)));
    EXPECT_EQ(owner, NULL);
}

static void a_plain_block_can_be_freed_asynchronously(void)
{
    block = plain_block(4 * MIB);
    CHECK(cuMemFreeAsync(block, NULL));
    CHECK(cuCtxSynchronize());
    EXPECT_RESULT(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(async_free_on_a_default_stream_needs_a_context),
        TEST_CASE(a_created_stream_names_its_context),
        TEST_CASE(other_frees_need_no_context),
        TEST_CASE(waits_on_the_default_stream_need_a_context),
        TEST_CASE(a_free_on_another_per_thread_stream_corrupts),
        TEST_CASE(a_free_on_the_legacy_stream_waits_for_per_thread_streams),
        TEST_CASE(a_free_on_the_legacy_stream_overtakes_non_blocking_streams),
        TEST_CASE(a_context_event_waits_for_non_blocking_streams),
        TEST_CASE(a_second_free_is_an_invalid_value),
        TEST_CASE(only_async_allocation_accepts_size_zero),
        TEST_CASE(a_pool_pointer_names_no_context),
        TEST_CASE(a_plain_block_can_be_freed_asynchronously),
    };
    context = use_primary_context(0);
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
