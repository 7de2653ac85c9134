/* What a blocking copy does to other threads, and what the peer form of a copy takes. */
#include "common.h"

#include <pthread.h>

static CUcontext context;
static struct kernels kernels;
static _Atomic bool has_launched, has_copied;
static double longest_launch;

static void *launch_again_and_again(void *unused)
{
    CHECK(cuCtxSetCurrent(context));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    const CUdeviceptr block = plain_block(MIB);
    while (!has_copied) {
        const double began = seconds_now();
        CHECK(launch_fill(&kernels, stream, block, 1, 1));
        const double seconds = seconds_now() - began;
        longest_launch = has_launched && seconds > longest_launch ? seconds : longest_launch;
        has_launched = true;
        sleep_ms(5);
    }
    return unused;
}

static void a_copy_to_pageable_memory_keeps_other_threads_out(void)
{
    const CUdeviceptr block = plain_block(MIB);
    pthread_t thread;
    uint32_t word;
    EXPECT_EQ(pthread_create(&thread, NULL, launch_again_and_again, NULL), 0);
    AWAIT(has_launched, 20);
    CHECK(launch_fill_after_delay(&kernels, NULL, block, 1, 1, 1000));
    CHECK(cuMemcpyDtoH(&word, block, sizeof word));
    has_copied = true;
    pthread_join(thread, NULL);
    EXPECT_GE(longest_launch * 1000, 300);
}

static CUDA_MEMCPY3D_PEER peer_row(CUcontext source, CUcontext target)
{
    const size_t size = WORDS * sizeof(uint32_t);
    return (CUDA_MEMCPY3D_PEER){.srcContext = source,
                                .srcPitch = size,
                                .srcHeight = 1,
                                .dstContext = target,
                                .dstPitch = size,
                                .dstHeight = 1,
                                .WidthInBytes = size,
                                .Height = 1,
                                .Depth = 1};
}

static void the_peer_form_takes_mapped_memory_and_the_host_as_ends(void)
{
    uint32_t words[WORDS] = {[WORDS - 1] = 7}, back[WORDS] = {0};
    const CUdeviceptr first = mapped_block(2 * MIB, &(CUmemGenericAllocationHandle){0}),
                      second = mapped_block(2 * MIB, &(CUmemGenericAllocationHandle){0});
    CUcontext other = use_new_context(0);
    CUDA_MEMCPY3D_PEER in = peer_row(other, context), out = peer_row(context, other);
    in.srcMemoryType = out.dstMemoryType = CU_MEMORYTYPE_HOST;
    in.dstMemoryType = out.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    in.srcHost = words;
    in.dstDevice = first;
    out.srcDevice = second;
    out.dstHost = back;
    CHECK(cuMemcpy3DPeer(&in));
    CHECK(cuMemcpyPeer(second, context, first, context, sizeof words));
    CHECK(cuMemcpy3DPeer(&out));
    EXPECT_EQ(back[WORDS - 1], 7);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {TEST_CASE(a_copy_to_pageable_memory_keeps_other_threads_out),
                                      TEST_CASE(the_peer_form_takes_mapped_memory_and_the_host_as_ends)};
    context = use_primary_context(0);
    kernels = load_kernels();
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
