/* What a server can see of large pool blocks. It must hold with fast sleep as without the shim. */
#include "../sleep/sleeper.h"

#include <pthread.h>

#define SIZE (2 * POOL_GRAIN)

static CUmemoryPool untouched_pool(void)
{
    CUmemoryPool pool;
    use_primary_context(0);
    CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

static uint64_t attribute_of(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value;
    CHECK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static void attributes_count_the_block(void)
{
    CUmemoryPool pool = untouched_pool();
    CUdeviceptr block = pool_block(SIZE, NULL);
    EXPECT_EQ(pool_used(pool), SIZE);
    EXPECT_EQ(pool_reserved(pool), SIZE);
    CHECK(cuMemFreeAsync(block, NULL));
    CHECK(cuStreamSynchronize(NULL));
    EXPECT_EQ(pool_used(pool), 0);
    EXPECT_EQ(pool_reserved(pool), 0);
    EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), SIZE);
    EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), SIZE);
}

static void threshold_keeps_and_trim_releases(void)
{
    CUmemoryPool pool = untouched_pool();
    CUdeviceptr blocks[] = {pool_block(SIZE, NULL), pool_block(SIZE, NULL)};
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){SIZE}));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK(cuMemFreeAsync(blocks[i], NULL));
    CHECK(cuCtxSynchronize());
    EXPECT_EQ(pool_reserved(pool), SIZE);
    size_t held = device_bytes_used();
    CHECK(cuMemPoolTrimTo(pool, 0));
    EXPECT_EQ(pool_reserved(pool), 0);
    EXPECT_NEAR(held - device_bytes_used(), SIZE, GRAIN);
}

static void freed_neighbours_make_one_block(void)
{
    use_primary_context(0);
    CUmemoryPool pool = default_pool(0);
    CUdeviceptr blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = pool_block(SIZE / COUNT_OF(blocks), NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK(cuMemFreeAsync(blocks[i * 3 % COUNT_OF(blocks)], NULL));
    pool_block(SIZE, NULL);
    EXPECT_EQ(pool_reserved(pool), SIZE);
}

static void idle_memory_gives_way(void)
{
    use_primary_context(0);
    size_t most = free_device_bytes() / 4 * 3;
    default_pool(0);
    CHECK(cuMemFreeAsync(pool_block(most, NULL), NULL));
    CHECK(cuCtxSynchronize());
    CHECK(cuMemFree(plain_block(most)));
    CUdeviceptr block;
    EXPECT_RESULT(cuMemAllocAsync(&block, 2 * most, NULL), CUDA_ERROR_OUT_OF_MEMORY);
}

static void pointer_queries(void)
{
    CUmemoryPool pool = untouched_pool(), owner;
    pool_block(3 * MIB, NULL);
    CUdeviceptr block = pool_block(200 * MIB, NULL), start;
    size_t size;
    CHECK(cuMemGetAddressRange(&start, &size, block + 199 * MIB));
    EXPECT_EQ(start, block);
    EXPECT_EQ(size, 200 * MIB);
    CHECK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, block + MIB));
    EXPECT(owner == pool);
    EXPECT_RESULT(cuMemFreeAsync(block + MIB, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFree(block));
    EXPECT_RESULT(cuMemFreeAsync(block, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void blocks_outlive_their_context_and_pool(void)
{
    use_primary_context(0);
    CUmemoryPool pool = new_pool(0);
    CUdeviceptr block;
    CHECK(cuMemAllocFromPoolAsync(&block, 4 * MIB, pool, NULL));
    write_pattern(block, 4 * MIB, 1);
    leave_idle(pool, POOL_GRAIN, NULL);
    CHECK(cuDevicePrimaryCtxReset(0));
    use_primary_context(0);
    leave_idle(pool, POOL_GRAIN, NULL);
    CHECK(cuMemPoolDestroy(pool));
    expect_pattern(block, 4 * MIB, 1);
    size_t held = device_bytes_used();
    CHECK(cuMemFreeAsync(block, NULL));
    CHECK(cuCtxSynchronize());
    EXPECT_GE(held - device_bytes_used(), POOL_GRAIN);
}

/* Giving memory back at one stream's synchronize must not wait for another. */
static void release_does_not_wait_for_other_streams(void)
{
    untouched_pool();
    struct kernels kernels = load_kernels();
    CUstream busy = new_stream(CU_STREAM_NON_BLOCKING), stream = new_stream(CU_STREAM_NON_BLOCKING);
    uint32_t *flag = new_flag();
    CHECK(launch_fill_after_flag(&kernels, busy, plain_block(KIB), 1, 1, flag));
    CHECK(cuMemFreeAsync(pool_block(SIZE, stream), stream));
    CHECK(cuStreamSynchronize(stream));
    raise_flag(flag);
    CHECK(cuCtxSynchronize());
}

static void a_capture_is_left_intact(void)
{
    untouched_pool();
    CUstream capturing = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr before = pool_block(SIZE, other);
    CHECK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(cuMemFreeAsync(pool_block(SIZE, capturing), capturing));
    CHECK(cuMemFreeAsync(before, other));
    CHECK(cuGraphLaunch(finish_capture(capturing), capturing));
    CHECK(cuCtxSynchronize());
}

static void a_block_can_be_prepared_for_rdma(void)
{
    untouched_pool();
    CUdeviceptr block = pool_block(SIZE, NULL), other = pool_block(SIZE, NULL);
    unsigned syncs = 0;
    CHECK(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    CHECK(cuPointerGetAttribute(&syncs, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block + SIZE - 1));
    EXPECT_EQ(syncs, 1);
    CHECK(cuPointerGetAttribute(&syncs, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, other));
    EXPECT_EQ(syncs, 0);
}

static void follow(CUstream follower, CUstream leader)
{
    CUevent event = new_event();
    CHECK(cuEventRecord(event, leader));
    CHECK(cuStreamWaitEvent(follower, event, 0));
    CHECK(cuEventDestroy(event));
}

/* The host runs ahead of the GPU, which has begun none of it. */
static void expect_one_block_to_serve(CUstream first, CUstream second, void (*hand_back)(CUstream, CUstream))
{
    CUmemoryPool pool = default_pool(0);
    uint32_t *flag = new_flag();
    hold_stream(first, flag);
    for (int i = 0; i < 20; i++) {
        CUdeviceptr block = pool_block(SIZE, first);
        follow(second, first);
        CHECK(cuMemFreeAsync(block, second));
        hand_back(first, second);
    }
    size_t reserved = pool_reserved(pool);
    raise_flag(flag);
    CHECK(cuCtxSynchronize());
    EXPECT_EQ(reserved, SIZE);
}

static void follow_through_another(CUstream follower, CUstream leader)
{
    CUstream between = new_stream(CU_STREAM_NON_BLOCKING);
    follow(between, leader);
    follow(follower, between);
    CHECK(cuStreamDestroy(between));
}

static void follow_implicitly(CUstream follower, CUstream leader)
{
    (void)follower, (void)leader;
}

static void reuse_follows_events(void)
{
    use_primary_context(0);
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING), second = new_stream(CU_STREAM_NON_BLOCKING);
    expect_one_block_to_serve(first, second, follow);
    expect_one_block_to_serve(first, second, follow_through_another);
}

static void reuse_follows_the_legacy_stream(void)
{
    use_primary_context(0);
    expect_one_block_to_serve(NULL, new_stream(CU_STREAM_DEFAULT), follow_implicitly);
    expect_one_block_to_serve(new_stream(CU_STREAM_DEFAULT), NULL, follow_implicitly);
}

/* An event from before the free, or one that has been recorded anew, says nothing about it. */
static void an_unrelated_stream_is_not_held_up(void)
{
    use_primary_context(0);
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING), stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent early = new_event(), reused = new_event();
    uint32_t *flag = new_flag();
    CUdeviceptr block = pool_block(SIZE, held);
    CHECK(cuEventRecord(early, held));
    hold_stream(held, flag);
    CHECK(cuMemFreeAsync(block, held));
    CHECK(cuEventRecord(reused, held));
    CHECK(cuEventRecord(reused, stream));
    CHECK(cuStreamWaitEvent(stream, early, 0));
    CHECK(cuStreamWaitEvent(stream, reused, 0));
    EXPECT(pool_block(SIZE, stream) != block);
    CHECK(cuStreamSynchronize(stream));
    raise_flag(flag);
    CHECK(cuCtxSynchronize());
}

static void gaps_that_are_too_small_are_not_kept(void)
{
    use_primary_context(0);
    CUmemoryPool pool = default_pool(0);
    CUdeviceptr blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = pool_block(256 * MIB, NULL);
        pool_block(POOL_GRAIN, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK(cuMemFreeAsync(blocks[i], NULL));
    CHECK(cuCtxSynchronize());
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        pool_block(320 * MIB, NULL);
    EXPECT_LE(attribute_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), pool_used(pool) / 5 * 7);
}

static void *free_plain_block(void *block)
{
    use_primary_context(0);
    CHECK(cuMemFree((CUdeviceptr)block));
    return NULL;
}

static void a_free_does_not_wait_behind_another_threads(void)
{
    use_primary_context(0);
    CUmemoryPool pool = default_pool(0);
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr pooled = pool_block(SIZE, held), plain = plain_block(SIZE), waiting = plain_block(KIB);
    CUdeviceptr reading = plain_block(KIB);
    uint32_t *flag = new_flag();
    CHECK(cuMemsetD32Async(pooled, 1, 1, held));
    /* The first such copy may load a kernel, which waits for the GPU. */
    CHECK(cuMemcpyDtoDAsync(reading, waiting, sizeof(uint32_t), held));
    CHECK(cuStreamSynchronize(held));
    hold_stream(held, flag);
    CHECK(cuMemcpyDtoDAsync(reading, pooled, sizeof(uint32_t), held));
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, free_plain_block, (void *)waiting), 0);
    /* Nothing shows that it has entered the driver. */
    sleep_ms(200);
    say("freeing a pool block");
    CHECK(cuMemFreeAsync(pooled, held));
    say("freeing a plain block");
    CHECK(cuMemFreeAsync(plain, held));
    say("using the pool on another stream");
    CUdeviceptr next = pool_block(SIZE, other);
    EXPECT(next != pooled);
    CHECK(cuMemFreeAsync(next, other));
    say("none of them waited");
    raise_flag(flag);
    pthread_join(thread, NULL);
    say("the other thread's free has ended");
    CHECK(cuCtxSynchronize());
    EXPECT_FILLED(reading, 1, 1);
    say("the data was intact");
    AWAIT(pool_used(pool) == 0, 10);
    /* With nowhere to put its answer, the call succeeds for a freed block too. */
    CUdeviceptr start;
    AWAIT(!cuCtxSynchronize() && cuMemGetAddressRange(&start, NULL, plain), 10);
}

static void a_free_does_not_wait_for_a_green_stream(void)
{
    use_primary_context(0);
    CUstream held = green_stream();
    CUdeviceptr pooled = pool_block(SIZE, NULL), plain = plain_block(SIZE);
    uint32_t *flag = new_flag();
    CHECK(cuCtxSynchronize());
    hold_stream(held, flag);
    CHECK(cuMemFreeAsync(pooled, held));
    CHECK(cuMemFreeAsync(plain, held));
    EXPECT(pool_block(SIZE, new_stream(CU_STREAM_NON_BLOCKING)) != pooled);
    raise_flag(flag);
    CHECK(cuStreamSynchronize(held));
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(attributes_count_the_block),
        TEST_CASE(threshold_keeps_and_trim_releases),
        TEST_CASE(freed_neighbours_make_one_block),
        TEST_CASE(idle_memory_gives_way),
        TEST_CASE(pointer_queries),
        TEST_CASE(blocks_outlive_their_context_and_pool),
        TEST_CASE(release_does_not_wait_for_other_streams),
        TEST_CASE(a_capture_is_left_intact),
        TEST_CASE(a_block_can_be_prepared_for_rdma),
        TEST_CASE(reuse_follows_events),
        TEST_CASE(reuse_follows_the_legacy_stream),
        TEST_CASE(an_unrelated_stream_is_not_held_up),
        TEST_CASE(gaps_that_are_too_small_are_not_kept),
        TEST_CASE(a_free_does_not_wait_behind_another_threads),
        TEST_CASE(a_free_does_not_wait_for_a_green_stream),
    };
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
