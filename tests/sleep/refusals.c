/* Servers that must not sleep, and go on working after they have been asked to. */
#include "sleeper.h"

#include <unistd.h>

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static const CUmemLocation first_device = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};
static struct model model;

static void ipc_handle(void)
{
    CUipcMemHandle handle;
    CHECK(cuIpcGetMemHandle(&handle, plain_block(MIB)));
    expect_refusal("cuIpcGetMemHandle, so its memory may be shared");
}

static void exported_allocation(void)
{
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED, .requestedHandleTypes = DESCRIPTOR, .location = first_device};
    CUmemGenericAllocationHandle handle;
    int descriptor;
    CHECK(cuMemCreate(&handle, GRAIN, &properties, 0));
    fall_asleep();
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0));
    expect_refusal("cuMemExportToShareableHandle, so its memory may be shared");
    /* Another process may have a copy of it. */
    close(descriptor);
    expect_refusal("cuMemExportToShareableHandle");
}

static void exported_pool(void)
{
    const CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .handleTypes = DESCRIPTOR, .location = first_device};
    CUmemoryPool pool;
    int descriptor;
    CHECK(cuMemPoolCreate(&pool, &properties));
    CHECK(cuMemPoolExportToShareableHandle(&descriptor, pool, DESCRIPTOR, 0));
    expect_refusal("cuMemPoolExportToShareableHandle, so its memory may be shared");
}

static void not_for_an_export_that_failed(void)
{
    CUmemGenericAllocationHandle handle = physical_memory(GRAIN);
    int descriptor;
    EXPECT(cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0) != CUDA_SUCCESS);
    fall_asleep();
}

static CUcontext second_devices_context(void)
{
    int devices;
    CUcontext context;
    CHECK(cuDeviceGetCount(&devices));
    if (devices < 2)
        skip_because("needs two GPUs");
    CHECK(cuDevicePrimaryCtxRetain(&context, 1));
    return context;
}

static void peer_context(void)
{
    CUcontext peer = second_devices_context();
    fall_asleep();
    CHECK(cuCtxEnablePeerAccess(peer, 0));
    expect_refusal("cuCtxEnablePeerAccess, so its memory may be shared");
}

static void peer_mapping(void)
{
    const CUmemAccessDesc grant = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    second_devices_context();
    CHECK(cuMemSetAccess(mapped_block(GRAIN, &handle), GRAIN, &grant, 1));
    expect_refusal("cuMemSetAccess, so its memory may be shared");
}

static void endless_kernel(void)
{
    struct kernels kernels = load_kernels();
    CUdeviceptr words = plain_block(4 * MIB);
    uint32_t *flag = new_flag();
    CHECK(launch_fill_after_flag(&kernels, new_stream(CU_STREAM_NON_BLOCKING), words, MIB, 7, flag));
    expect_refusal("did not drain");
    raise_flag(flag);
    fall_asleep();
    EXPECT_FILLED(words, MIB, 7);
}

static void open_capture(void)
{
    struct kernels kernels = load_kernels();
    CUdeviceptr words = plain_block(4 * MIB);
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_fill(&kernels, stream, words, MIB, 7));
    expect_refusal("a stream capture is open");
    CHECK(launch_add(&kernels, stream, words, MIB, 1));
    CUgraphExec graph = finish_capture(stream);
    fall_asleep();
    CHECK(cuGraphLaunch(graph, stream));
    EXPECT_FILLED(words, MIB, 8);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(ipc_handle),     TEST_CASE(exported_allocation),
        TEST_CASE(exported_pool),  TEST_CASE(not_for_an_export_that_failed),
        TEST_CASE(peer_context),   TEST_CASE(peer_mapping),
        TEST_CASE(endless_kernel), TEST_CASE(open_capture),
    };
    model = load_model();
    int status = run_named_case(argc, argv, cases, COUNT_OF(cases));
    use_model(&model);
    return status;
}
