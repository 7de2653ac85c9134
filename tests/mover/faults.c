/* Fails each call of one of the mover's paths in turn, once, and says which call it was. All are survived. */
#include "../sleep/sleeper.h"
#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function "64"))
#define SIZE (3 * GRAIN)

static atomic_int file_calls_left;
static const char *_Atomic failed_file_call;
static atomic_uint driver_fault_after_write;
static atomic_bool launches_fail_after_write;

static void arm_driver(unsigned nth)
{
    SIM(sim_inject)(nth ? &(struct sim_fault){.thread = "vacate", .nth = nth} : NULL);
}

static bool fails(const char *call, size_t size)
{
    if (size < MIB || atomic_fetch_sub(&file_calls_left, 1) != 1)
        return false;
    failed_file_call = call;
    errno = EIO;
    return true;
}

/* These take the place of libc's. */
ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset)
{
    unsigned nth = size < MIB ? 0 : atomic_exchange(&driver_fault_after_write, 0);
    if (nth)
        arm_driver(nth);
    bool stops_launches = size >= MIB && atomic_exchange(&launches_fail_after_write, false);
    if (stops_launches)
        SIM(sim_inject)(&(struct sim_fault){.call = "cuLaunchKernel", .repeat = true});
    if (nth || stops_launches) {
        errno = EIO;
        return -1;
    }
    return fails("pwrite", size) ? -1 : NEXT(pwrite)(file, bytes, size, offset);
}

ssize_t pread(int file, void *bytes, size_t size, off_t offset)
{
    return fails("pread", size) ? -1 : NEXT(pread)(file, bytes, size, offset);
}

int fallocate(int file, int mode, off_t offset, off_t size)
{
    return fails("fallocate", (size_t)size) ? -1 : NEXT(fallocate)(file, mode, offset, size);
}

static const char *fired_in_driver(void)
{
    return SIM(sim_fired)();
}

static void arm_file(unsigned nth)
{
    failed_file_call = nth ? NULL : failed_file_call;
    file_calls_left = (int)nth;
}

static const char *fired_in_file(void)
{
    return failed_file_call;
}

/* The pages are packed by then, and the GPU has their only copy. */
static void arm_write_and_then_driver(unsigned nth)
{
    arm_driver(0);
    driver_fault_after_write = nth;
}

/* Each round has a page that is unchanged, one that has changed, one of zeros, and a new block. */
static void sweep_sleeps(void (*arm)(unsigned nth), const char *(*fired)(void))
{
    use_primary_context(0);
    CUdeviceptr block = plain_block(SIZE);
    write_pattern(block, GRAIN, 1);
    CHECK(cuMemsetD8(block + 2 * GRAIN, 0, GRAIN));
    fall_asleep();
    for (unsigned nth = 1;; nth++) {
        CUdeviceptr fresh = plain_block(GRAIN);
        write_pattern(fresh, GRAIN, nth);
        write_pattern(block + GRAIN, GRAIN, nth);
        arm(nth);
        enum vacate_status status = vacate_sleep(NULL);
        EXPECT_EQ(vacate_wake(0, NULL), VACATE_DONE);
        arm(0);
        expect_pattern(block, GRAIN, 1);
        expect_pattern(block + GRAIN, GRAIN, nth);
        EXPECT_FILLED(block + 2 * GRAIN, GRAIN / sizeof(uint32_t), 0);
        expect_pattern(fresh, GRAIN, nth);
        CHECK(cuMemFree(fresh));
        EXPECT(status == VACATE_DONE || fired() || arm == arm_write_and_then_driver);
        if (!fired())
            return;
        say("%s", fired());
    }
}

static void driver_calls(void)
{
    sweep_sleeps(arm_driver, fired_in_driver);
}

static void file_calls(void)
{
    sweep_sleeps(arm_file, fired_in_file);
}

static void calls_after_a_failed_write(void)
{
    sweep_sleeps(arm_write_and_then_driver, fired_in_driver);
}

/* What is still on the GPU must not wait for room there. */
static void undoing_on_a_full_gpu(void)
{
    use_primary_context(0);
    CUdeviceptr block = plain_block(SIZE);
    fall_asleep();
    write_pattern(block, SIZE, 0);
    pause_at("ready");
    for (unsigned nth = 1; nth == 1 || fired_in_driver(); nth++) {
        write_pattern(block, SIZE, nth);
        arm_write_and_then_driver(nth);
        EXPECT(vacate_sleep(NULL) != VACATE_DONE);
        arm_driver(0);
        EXPECT(!is_asleep());
        expect_pattern(block, SIZE, nth);
    }
}

/* The GPU has the only copy, and it is packed. The wake must unpack it where it is. */
static void undoing_that_keeps_failing(void)
{
    use_primary_context(0);
    CUdeviceptr block = plain_block(SIZE);
    fall_asleep();
    write_pattern(block, SIZE, 1);
    pause_at("ready");
    launches_fail_after_write = true;
    EXPECT(vacate_sleep(NULL) != VACATE_DONE);
    arm_driver(0);
    EXPECT(fired_in_driver() && is_asleep());
    say("failed");
    expect_pattern(block, SIZE, 1);
}

/* The kernels can't be loaded there, so the server is not to be stopped for that. */
static void memory_on_a_gpu_without_a_context(void)
{
    use_primary_context(0);
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1}};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr start;
    SIM(sim_inject)(&(struct sim_fault){.call = "cuCtxRecordEvent", .thread = "vacate"});
    CHECK(cuMemAddressReserve(&start, GRAIN, 0, 0, 0));
    CHECK(cuMemCreate(&handle, GRAIN, &properties, 0));
    CHECK(cuMemMap(start, GRAIN, 0, handle, 0));
    pause_at("ready");
    EXPECT(!fired_in_driver());
}

/* The fault may be passed on to the server, but the call must then work when it is made again. */
#define TWICE(call) CHECK((call) ? (call) : CUDA_SUCCESS)

static void pool_calls(void)
{
    use_primary_context(0);
    prctl(PR_SET_NAME, "server");
    CUstream one = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    for (unsigned nth = 1;; nth++) {
        CUmemoryPool pool = new_pool(0);
        CUdeviceptr kept, passing;
        SIM(sim_inject)(&(struct sim_fault){.thread = "server", .nth = nth});
        TWICE(cuMemAllocFromPoolAsync(&kept, GRAIN, pool, one));
        TWICE(cuMemsetD32Async(kept, nth, KIB, one));
        TWICE(cuMemAllocFromPoolAsync(&passing, 2 * POOL_GRAIN, pool, one));
        TWICE(cuMemFreeAsync(passing, one));
        TWICE(cuMemAllocFromPoolAsync(&passing, GRAIN, pool, other));
        TWICE(cuMemsetD32Async(passing, 0, KIB, other));
        TWICE(cuMemFreeAsync(passing, other));
        TWICE(cuCtxSynchronize());
        TWICE(cuMemPoolTrimTo(pool, 0));
        SIM(sim_inject)(NULL);
        EXPECT_FILLED(kept, KIB, nth);
        CHECK(cuMemFreeAsync(kept, one));
        CHECK(cuCtxSynchronize());
        CHECK(cuMemPoolTrimTo(pool, 0));
        EXPECT_EQ(pool_reserved(pool), 0);
        CHECK(cuMemPoolDestroy(pool));
        if (!fired_in_driver())
            return;
        say("%s", fired_in_driver());
    }
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {TEST_CASE(driver_calls),
                                      TEST_CASE(file_calls),
                                      TEST_CASE(calls_after_a_failed_write),
                                      TEST_CASE(undoing_on_a_full_gpu),
                                      TEST_CASE(undoing_that_keeps_failing),
                                      TEST_CASE(memory_on_a_gpu_without_a_context),
                                      TEST_CASE(pool_calls)};
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
