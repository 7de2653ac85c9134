/* A device with little room left. */
#include "common.h"

static void idle_on_most_of_the_device(size_t room)
{
    CHECK(cuMemFreeAsync(pool_block(room / 5 * 4, NULL), NULL));
    CHECK(cuCtxSynchronize());
    EXPECT_LE(free_device_bytes(), room / 4);
}

static void the_driver_trims_its_own_pools_on_demand(void)
{
    const size_t room = free_device_bytes(), half = room / 2 / GIB * GIB;
    default_pool(0);
    idle_on_most_of_the_device(room);
    CHECK(cuMemFree(plain_block(half)));
    idle_on_most_of_the_device(room);
    CHECK(cuMemRelease(physical_memory(half)));
}

/* For tests with two processes: on a line of input, takes all but 128 MiB until the input ends. */
static void fill_device(void)
{
    say("ready");
    EXPECT(hear());
    plain_block(free_device_bytes() - 128 * MIB);
    say("full");
    EXPECT(!hear());
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(the_driver_trims_its_own_pools_on_demand),
        {"fill_device", fill_device},
    };
    use_primary_context(0);
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
