#include "frameworks/holders/time_limit.h"
#include "unit.h"

UNIT_TEST(a_thread_that_has_not_run_gets_more_time_but_not_for_ever)
{
    struct time_limit limit = time_limit_after(1000 * SECOND);
    limit.by_clock = clock_now();
    assert_false(time_limit_is_reached(limit));
    limit.by_processor = clock_read(CLOCK_THREAD_CPUTIME_ID);
    assert_true(time_limit_is_reached(limit));

    limit = time_limit_after(10 * MILLISECOND);
    clock_pause(80 * MILLISECOND);
    assert_true(time_limit_is_reached(limit));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_has_not_run_gets_more_time_but_not_for_ever)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
