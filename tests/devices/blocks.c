/* What a sleep gives back in a process that sees two GPUs, and blocks that another process has there. */
#include "../contract/two_devices.h"
#include "vacate.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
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

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(blocks_leave_each_gpu),
        TEST_CASE(a_gpu_that_is_not_used_gets_no_context),
        TEST_CASE(peer_access_keeps_the_contexts_while_it_lasts),
        TEST_CASE(a_block_of_another_process_is_reached_from_the_other_gpu),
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
