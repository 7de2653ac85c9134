#include "two_devices.h"

#include "vacate.h"

#include <stdlib.h>

CUcontext contexts[2];
struct kernels kernels[2];

static void open_device(int device)
{
    contexts[device] = use_primary_context(device);
    kernels[device] = load_kernels();
    plain_block(2 * MIB); /* so that a sleep always has something to move */
}

void open_two_devices(void)
{
    int count;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    if (count < 2)
        skip_because("needs two GPUs");
    open_device(FAR);
    open_device(NEAR);
}

void require_peer_access(void)
{
    int is_possible;
    CHECK(cuDeviceCanAccessPeer(&is_possible, NEAR, FAR));
    if (!is_possible)
        skip_because("needs two GPUs with peer access");
}

void use(int device)
{
    CHECK(cuCtxSetCurrent(contexts[device]));
}

void reset(int device)
{
    CHECK(cuDevicePrimaryCtxReset(device));
    open_device(device);
    use(NEAR);
}

CUdeviceptr plain_block_on(int device, size_t size)
{
    use(device);
    const CUdeviceptr block = plain_block(size);
    use(NEAR);
    return block;
}

CUmemAccessDesc grant_to(int device, CUmemAccess_flags flags)
{
    return (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}, flags};
}

CUdeviceptr mapped_block_on(int device, size_t size)
{
    const CUmemAccessDesc grant = grant_to(device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = grant.location};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, size, 0, 0, 0));
    CHECK(cuMemCreate(&handle, size, &properties, 0));
    CHECK(cuMemMap(start, size, 0, handle, 0));
    CHECK(cuMemSetAccess(start, size, &grant, 1));
    return start;
}

void fill_on(int device, CUdeviceptr block, uint32_t value)
{
    use(device);
    CHECK(launch_fill(&kernels[device], NULL, block, WORDS, value));
    CHECK(cuCtxSynchronize());
    use(NEAR);
}

void expect_on(int device, CUdeviceptr block, uint32_t value)
{
    CHECK(cuCtxSynchronize());
    use(device);
    EXPECT_FILLED(block, WORDS, value);
    use(NEAR);
}

void rest(void)
{
    struct vacate_result result;
    if (!getenv("TEST_SLEEPS"))
        return;
    if (vacate_sleep(&result) != VACATE_DONE)
        fail_at(__FILE__, __LINE__, "no sleep: %s", result.message);
}
