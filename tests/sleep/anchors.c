/* Memory that another process or a device may be using stays, with the context, and the rest moves. */
#include "sleeper.h"

#include <dlfcn.h>
#include <unistd.h>

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
/* With the multicast calls, which the oldest headers lack. */
#define MULTICAST_SINCE 12010

static const CUmemLocation first_device = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};
static struct model model;

static struct vacate_result sleep_and_wake(void)
{
    struct vacate_result result;
    if (vacate_sleep(&result) != VACATE_DONE)
        fail_at(__FILE__, __LINE__, "no sleep: %s", result.message);
    use_model(&model);
    return result;
}

static void expect_context_to_stay(void)
{
    const struct vacate_result result = sleep_and_wake();
    EXPECT(strstr(result.message, "shared with another process or a device"));
    EXPECT(result.held_after > 0 && result.held_after < result.held_before);
}

static void expect_all_to_leave(void)
{
    EXPECT_EQ(sleep_and_wake().held_after, 0);
}

/* The driver's own answer, which is another once the memory has been away. */
static unsigned long long drivers_id(CUdeviceptr address)
{
    unsigned long long id;
    void *(*libcs_dlsym)(void *, const char *) =
        dlvsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym", "GLIBC_2.2.5");
    __typeof__(&cuPointerGetAttribute) past_the_shim =
        libcs_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuPointerGetAttribute");
    CHECK(past_the_shim(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
    return id;
}

static void expect_to_stay(CUdeviceptr address)
{
    const unsigned long long id = drivers_id(address);
    write_pattern(address, MIB, 5);
    expect_context_to_stay();
    EXPECT_EQ(drivers_id(address), id);
    expect_pattern(address, MIB, 5);
}

static CUmemGenericAllocationHandle export_and_import(CUmemGenericAllocationHandle handle)
{
    int descriptor;
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0));
    CHECK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, DESCRIPTOR));
    close(descriptor);
    return handle;
}

static void an_export_lasts_as_long_as_its_memory(void)
{
    const CUmemGenericAllocationHandle handle = exportable_memory(DESCRIPTOR);
    const CUdeviceptr start = map_grain(handle);
    int descriptor;
    fall_asleep();
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0));
    close(descriptor);
    CHECK(cuMemRelease(handle));
    expect_to_stay(start);
    CHECK(cuMemUnmap(start, GRAIN));
    expect_all_to_leave();
}

static void an_import_lasts_until_it_is_released_and_unmapped(void)
{
    const CUmemGenericAllocationHandle exported = exportable_memory(DESCRIPTOR),
                                       imported = export_and_import(exported);
    CHECK(cuMemRelease(exported));
    const CUdeviceptr start = map_grain(imported);
    CHECK(cuMemRelease(imported));
    expect_to_stay(start);
    CHECK(cuMemUnmap(start, GRAIN));
    expect_all_to_leave();
}

static void both_views_show_the_same_memory_after_a_sleep(void)
{
    const CUmemGenericAllocationHandle exported = exportable_memory(DESCRIPTOR);
    const CUdeviceptr own = map_grain(exported), other = map_grain(export_and_import(exported));
    expect_context_to_stay();
    write_pattern(own, GRAIN, 9);
    expect_pattern(other, GRAIN, 9);
}

/* As PyTorch finds out whether it can share its expandable segments. */
static void a_probe_leaves_no_trace(void)
{
    const CUmemGenericAllocationHandle exported = exportable_memory(DESCRIPTOR);
    CHECK(cuMemRelease(export_and_import(exported)));
    CHECK(cuMemRelease(exported));
    expect_all_to_leave();
}

static void an_export_that_failed_is_none(void)
{
    CUmemGenericAllocationHandle handle = physical_memory(GRAIN);
    EXPECT(cuMemExportToShareableHandle(&(int){0}, handle, DESCRIPTOR, 0) != CUDA_SUCCESS);
    expect_all_to_leave();
}

static void a_handle_to_a_block_of_the_drivers_lasts_until_the_free(void)
{
    const CUdeviceptr block = plain_block(4 * MIB);
    CHECK(cuIpcGetMemHandle(&(CUipcMemHandle){{0}}, block));
    expect_to_stay(block);
    CHECK(cuMemFree(block));
    /* It is likely to have the same address. */
    plain_block(4 * MIB);
    expect_all_to_leave();
}

static CUmemoryPool exported_pool(void)
{
    const CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .handleTypes = DESCRIPTOR, .location = first_device};
    CUmemoryPool pool;
    int descriptor;
    CHECK(cuMemPoolCreate(&pool, &properties));
    CHECK(cuMemPoolExportToShareableHandle(&descriptor, pool, DESCRIPTOR, 0));
    close(descriptor);
    return pool;
}

static void an_exported_pool_lasts_until_it_is_destroyed(void)
{
    CUmemoryPool pool = exported_pool();
    expect_context_to_stay();
    CHECK(cuMemPoolDestroy(pool));
    expect_all_to_leave();
}

static void an_exported_pool_block_outlasts_its_pool(void)
{
    CUmemoryPool pool = exported_pool();
    CUdeviceptr block;
    CHECK(cuMemAllocFromPoolAsync(&block, 32 * MIB, pool, NULL));
    CHECK(cuMemPoolExportPointer(&(CUmemPoolPtrExportData){{0}}, block));
    CHECK(cuMemPoolDestroy(pool));
    expect_to_stay(block);
    CHECK(cuMemFreeAsync(block, NULL));
    CHECK(cuCtxSynchronize());
    expect_all_to_leave();
}

static void a_block_that_is_prepared_for_rdma_stays_whole(void)
{
    const size_t size = 132 * MIB;
    const CUdeviceptr block = plain_block(size);
    CHECK(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    expect_to_stay(block + size - MIB);
    CHECK(cuMemFree(block));
    expect_all_to_leave();
}

static void a_range_that_a_device_has_been_given_stays(void)
{
    const CUdeviceptr block = plain_block(4 * MIB);
    int descriptor;
    if (cuMemGetHandleForAddressRange(&descriptor, block, 4 * MIB, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0))
        skip_because("this GPU gives no dma-buf");
    expect_to_stay(block);
    close(descriptor);
    CHECK(cuMemFree(block));
    expect_all_to_leave();
}

/* Every argument of these is an integer or a pointer, so one signature serves all. */
static CUresult multicast(const char *name, uintptr_t first, uintptr_t second, uintptr_t third,
                          uintptr_t fourth, uintptr_t fifth)
{
    CUresult (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    CHECK(cuGetProcAddress(name, (void **)&function, MULTICAST_SINCE, 0, NULL));
    return function ? function(first, second, third, fourth, fifth, 0) : CUDA_ERROR_NOT_SUPPORTED;
}

static CUmemGenericAllocationHandle new_group(void)
{
    const struct multicast_properties properties = {.devices = 1, .size = 2 * GRAIN};
    CUmemGenericAllocationHandle group;
    if (multicast("cuMulticastCreate", (uintptr_t)&group, (uintptr_t)&properties, 0, 0, 0))
        skip_because("this GPU has no multicast");
    CHECK(multicast("cuMulticastAddDevice", group, 0, 0, 0, 0));
    return group;
}

static void a_binding_lasts_until_it_is_undone(void)
{
    CUmemGenericAllocationHandle first, second;
    const CUdeviceptr by_handle = mapped_block(GRAIN, &first), by_address = mapped_block(GRAIN, &second);
    /* Afterwards the driver knows the memory by other handles than the server's. */
    expect_all_to_leave();
    const CUmemGenericAllocationHandle group = new_group();
    CHECK(multicast("cuMulticastBindMem", group, 0, first, 0, GRAIN));
    CHECK(multicast("cuMulticastBindAddr", group, GRAIN, by_address, GRAIN, 0));
    expect_to_stay(by_handle);

    CHECK(multicast("cuMulticastUnbind", group, 0, 0, GRAIN, 0));
    const unsigned long long id = drivers_id(by_handle);
    expect_to_stay(by_address);
    EXPECT(drivers_id(by_handle) != id);

    CHECK(multicast("cuMulticastUnbind", group, 0, GRAIN, GRAIN, 0));
    expect_context_to_stay();
    CHECK(cuMemRelease(group));
    expect_all_to_leave();
}

static void a_plain_block_cannot_be_bound(void)
{
    EXPECT_RESULT(multicast("cuMulticastBindAddr", new_group(), 0, plain_block(2 * GRAIN), GRAIN, 0),
                  CUDA_ERROR_INVALID_VALUE);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(an_export_lasts_as_long_as_its_memory),
        TEST_CASE(an_import_lasts_until_it_is_released_and_unmapped),
        TEST_CASE(both_views_show_the_same_memory_after_a_sleep),
        TEST_CASE(a_probe_leaves_no_trace),
        TEST_CASE(an_export_that_failed_is_none),
        TEST_CASE(a_handle_to_a_block_of_the_drivers_lasts_until_the_free),
        TEST_CASE(an_exported_pool_lasts_until_it_is_destroyed),
        TEST_CASE(an_exported_pool_block_outlasts_its_pool),
        TEST_CASE(a_block_that_is_prepared_for_rdma_stays_whole),
        TEST_CASE(a_range_that_a_device_has_been_given_stays),
        TEST_CASE(a_binding_lasts_until_it_is_undone),
        TEST_CASE(a_plain_block_cannot_be_bound),
    };
    model = load_model();
    const int status = run_named_case(argc, argv, cases, COUNT_OF(cases));
    use_model(&model);
    return status;
}
