/* Run with VACATE_IDLE_SLEEP well under a second. */
#include "sleeper.h"

static struct model model;

static bool is_awake_after_polling(CUevent event)
{
    CHECK(cuEventQuery(event));
    EXPECT_GE(free_device_bytes(), 1);
    return !is_asleep();
}

static void polling_is_no_activity(void)
{
    CUevent event = new_event();
    for (int round = 0; round < 2; round++) {
        CHECK(cuEventRecord(event, NULL));
        CHECK(cuEventSynchronize(event));
        AWAIT_AT_MOST(is_awake_after_polling(event), false);
        use_model(&model);
    }
}

static void a_running_kernel_is_activity(void)
{
    struct kernels kernels = load_kernels();
    CUdeviceptr words = plain_block(4 * MIB);
    uint32_t *flag = new_flag();
    CHECK(launch_fill_after_flag(&kernels, NULL, words, MIB, 7, flag));
    for (int i = 0; i < 100; i++) {
        sleep_ms(10);
        EXPECT(!is_asleep());
    }
    raise_flag(flag);
    AWAIT_AT_MOST(!is_asleep(), false);
    EXPECT_FILLED(words, MIB, 7);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {TEST_CASE(polling_is_no_activity),
                                      TEST_CASE(a_running_kernel_is_activity)};
    /* Idleness before the first context is no reason for a warning. */
    CHECK(cuInit(0));
    sleep_ms(500);
    model = load_model();
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
