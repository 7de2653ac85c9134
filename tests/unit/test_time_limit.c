#include "frameworks/holders/time_limit.h"
#include "unit.h"

#define SPAN (100 * MILLISECOND)

UNIT_TEST(a_thread_that_has_not_run_has_not_used_up_its_time)
{
    const uint64_t used_before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    const struct time_limit limit = time_limit_after(SPAN);
    clock_pause(2 * SPAN);
    assert_false(time_limit_is_reached(limit));
    while (!time_limit_is_reached(limit))
        continue;
    assert_in_range(clock_read(CLOCK_THREAD_CPUTIME_ID) - used_before, SPAN / 4, SPAN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_thread_that_has_not_run_has_not_used_up_its_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
