/* What a sleep gives back in a process that sees two GPUs, and blocks that another process has there. */
#include "../contract/two_devices.h"
#include "sim.h"
#include "vacate.h"

#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK (64 * MIB)

/* The contexts stay, and only their stacks go. */
static size_t sleep_for_bytes(void)
{
    struct vacate_result result;
    EXPECT_EQ(vacate_sleep(&result), VACATE_DONE);
    return result.held_after;
}

static void expect_blocks_to_leave(int device)
{
    use(device);
    fill_on(device, plain_block(MIB), 1);
    const size_t without = sleep_for_bytes();
    use(device);
    const CUdeviceptr blocks[] = {plain_block(BLOCK), pool_block(BLOCK, NULL)};
    for (uint32_t i = 0; i < COUNT_OF(blocks); i++)
        fill_on(device, blocks[i], i + 1);
    EXPECT_NEAR(sleep_for_bytes(), without, SLACK);
    for (uint32_t i = 0; i < COUNT_OF(blocks); i++)
        expect_on(device, blocks[i], i + 1);
}

static void blocks_leave_each_gpu(void)
{
    expect_blocks_to_leave(FAR);
    expect_blocks_to_leave(NEAR);
}

static void a_gpu_that_is_not_used_gets_no_context(void)
{
    unsigned flags;
    int is_active;
    CHECK(cuDevicePrimaryCtxReset(NEAR));
    contexts[NEAR] = contexts[FAR];
    expect_blocks_to_leave(FAR);
    CHECK(cuDevicePrimaryCtxGetState(NEAR, &flags, &is_active));
    EXPECT(!is_active);
}

static void peer_access_keeps_the_contexts_while_it_lasts(void)
{
    require_peer_access();
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    EXPECT(sleep_for_bytes() > 0);
    CHECK(cuCtxDisablePeerAccess(contexts[FAR]));
    EXPECT_EQ(sleep_for_bytes(), 0);
}

static void access_that_could_not_be_given_can_be_asked_for_again(void)
{
    const struct sim_fault fault = {.call = "cuMemSetAccess", .nth = 2, .error = CUDA_ERROR_OUT_OF_MEMORY};
    const CUmemAccessDesc grant = grant_to(NEAR, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    use(FAR);
    const CUdeviceptr blocks[] = {plain_block(BLOCK), plain_block(BLOCK), pool_block(BLOCK, NULL),
                                  pool_block(BLOCK, NULL)};
    use(NEAR);
    SIM(sim_inject)(&fault);
    EXPECT_RESULT(cuCtxEnablePeerAccess(contexts[FAR], 0), CUDA_ERROR_OUT_OF_MEMORY);
    SIM(sim_inject)(&fault);
    EXPECT_RESULT(cuMemPoolSetAccess(default_pool(FAR), &grant, 1), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    CHECK(cuMemPoolSetAccess(default_pool(FAR), &grant, 1));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        fill_on(NEAR, blocks[i], 1);
}

static _Atomic bool is_enabled;

static void *enable_peer_access(void *unused)
{
    use(NEAR);
    CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    is_enabled = true;
    return unused;
}

static void blocks_made_while_access_is_being_given_get_it_too(void)
{
    require_peer_access();
    for (int round = 0; round < 50; round++) {
        CUdeviceptr blocks[64];
        size_t count = 0;
        pthread_t thread;
        is_enabled = false;
        EXPECT_EQ(pthread_create(&thread, NULL, enable_peer_access, NULL), 0);
        while (!is_enabled && count < COUNT_OF(blocks))
            blocks[count++] = plain_block_on(FAR, MIB);
        pthread_join(thread, NULL);
        while (count--) {
            fill_on(NEAR, blocks[count], 1);
            CHECK(cuMemFree(blocks[count]));
        }
        CHECK(cuCtxDisablePeerAccess(contexts[FAR]));
    }
}

static CUdeviceptr far_blocks[256];
static pthread_barrier_t start_together;

static void *enable_and_fill(void *unused)
{
    use(NEAR);
    pthread_barrier_wait(&start_together);
    const CUresult result = cuCtxEnablePeerAccess(contexts[FAR], 0);
    EXPECT(!result || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    fill_on(NEAR, far_blocks[0], 1);
    fill_on(NEAR, far_blocks[COUNT_OF(far_blocks) - 1], 1);
    return unused;
}

static void a_thread_that_finds_access_enabled_has_it(void)
{
    pthread_t threads[4];
    require_peer_access();
    for (size_t i = 0; i < COUNT_OF(far_blocks); i++)
        far_blocks[i] = plain_block_on(FAR, 2 * MIB);
    pthread_barrier_init(&start_together, NULL, COUNT_OF(threads));
    for (int round = 0; round < 100; round++) {
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            EXPECT_EQ(pthread_create(&threads[i], NULL, enable_and_fill, NULL), 0);
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            pthread_join(threads[i], NULL);
        CHECK(cuCtxDisablePeerAccess(contexts[FAR]));
    }
}

/* The shim makes it in several rows. */
static void a_long_copy_goes_to_another_gpu_and_back(void)
{
    const size_t size = 132 * MIB, count = size / sizeof(uint32_t);
    const CUdeviceptr block = plain_block_on(FAR, size);
    uint32_t *words = calloc(count, sizeof *words);
    EXPECT(words);
    for (size_t i = 0; i < count; i += MIB)
        words[i] = (uint32_t)i + 1;
    CHECK(cuMemcpyHtoD(block, words, size));
    for (size_t i = 0; i < count; i += MIB)
        words[i] = 0;
    CHECK(cuMemcpyDtoH(words, block, size));
    for (size_t i = 0; i < count; i += MIB)
        EXPECT_EQ(words[i], i + 1);
    free(words);
}

/* Another process runs the case, which must add that much to a block on the far GPU. */
static void lend_to(const char *name, uint32_t added)
{
    CUipcMemHandle handle;
    const CUdeviceptr block = plain_block_on(FAR, 4 * MIB);
    fill_on(FAR, block, 1);
    use(FAR);
    CHECK(cuIpcGetMemHandle(&handle, block));
    FILE *file = fopen("handle", "we");
    EXPECT(file && fwrite(&handle, sizeof handle, 1, file) == 1 && !fclose(file));
    pid_t child;
    int status;
    EXPECT_EQ(posix_spawn(&child, program_invocation_name, NULL, NULL,
                          (char *[]){program_invocation_name, (char *)name, NULL}, environ),
              0);
    EXPECT_EQ(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
    EXPECT_EQ(status, 0);
    expect_on(FAR, block, 1 + added);
}

static CUdeviceptr open_on(int device)
{
    CUipcMemHandle handle;
    CUdeviceptr block;
    FILE *file = fopen("handle", "re");
    EXPECT(file && fread(&handle, sizeof handle, 1, file) == 1 && !fclose(file));
    use(device);
    CHECK(cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    use(NEAR);
    return block;
}

static void add_from_near(CUdeviceptr block)
{
    rest();
    CHECK(launch_add(&kernels[NEAR], NULL, block, WORDS, 2));
    CHECK(cuCtxSynchronize());
}

static void borrow(const char *how)
{
    if (strcmp(how, "enable-before") == 0)
        CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    const CUdeviceptr block = open_on(strcmp(how, "lazily") == 0 ? NEAR : FAR);
    if (strcmp(how, "enable-after") == 0)
        CHECK(cuCtxEnablePeerAccess(contexts[FAR], 0));
    if (strcmp(how, "copy") != 0) {
        add_from_near(block);
        return;
    }
    const CUdeviceptr own = plain_block(4 * MIB);
    CHECK(cuMemcpy(own, block, 4 * MIB));
    add_from_near(own);
    CHECK(cuMemcpy(block, own, 4 * MIB));
    expect_on(FAR, block, 3);
}

static const char *const ways_to_borrow[] = {"lazily", "enable-before", "enable-after", "copy"};

static void a_block_of_another_process_is_reached_from_the_other_gpu(void)
{
    require_peer_access();
    for (size_t i = 0; i < COUNT_OF(ways_to_borrow); i++)
        lend_to(ways_to_borrow[i], 2);
}

static void a_process_without_fast_sleep_reaches_it_too(void)
{
    EXPECT_EQ(setenv("VACATE_FAST_SLEEP", "no", 1), 0);
    a_block_of_another_process_is_reached_from_the_other_gpu();
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(blocks_leave_each_gpu),
        TEST_CASE(a_gpu_that_is_not_used_gets_no_context),
        TEST_CASE(peer_access_keeps_the_contexts_while_it_lasts),
        TEST_CASE(access_that_could_not_be_given_can_be_asked_for_again),
        TEST_CASE(blocks_made_while_access_is_being_given_get_it_too),
        TEST_CASE(a_thread_that_finds_access_enabled_has_it),
        TEST_CASE(a_long_copy_goes_to_another_gpu_and_back),
        TEST_CASE(a_block_of_another_process_is_reached_from_the_other_gpu),
        TEST_CASE(a_process_without_fast_sleep_reaches_it_too),
    };
    open_two_devices();
    for (size_t i = 0; argc == 2 && i < COUNT_OF(ways_to_borrow); i++) {
        if (strcmp(argv[1], ways_to_borrow[i]) == 0) {
            borrow(argv[1]);
            return 0;
        }
    }
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
