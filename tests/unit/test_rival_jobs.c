// Moments between jobs that don't share which are too short for a test of whole processes.
#include "base/units.h"
#include "room/rival_jobs.h"
#include "unit.h"

#define SLOT GPU_SLOT(0)

enum {
    OUR_GPU = 1,
    OTHER_GPU = 3,
    OUR_JOB = 1,
    OTHER_JOB = 2,
};

static struct entry sleeper(uint64_t job, uint64_t gpu)
{
    return (struct entry){
        .head.resources[SLOT].id = gpu,
        .body = {.stamp = job << 8 | gpu, .lockstep = job, .flags = MEMBER_SLEEPS, .lacks[SLOT] = GIB}};
}

static bool read_nothing_free(uint64_t id __attribute__((unused)), uint64_t *free_bytes)
{
    *free_bytes = 0;
    return true;
}

UNIT_TEST(a_reservation_that_may_be_withdrawn_does_not_show_that_a_rank_fits)
{
    struct entry own = sleeper(OUR_JOB, OUR_GPU), peer = sleeper(OUR_JOB, OTHER_GPU);
    const struct neighbours neighbours = {&peer, &peer + 1, 0};
    peer.head.resources[SLOT].reserved = GIB;
    assert_false(rivals_leave_room(&own, &neighbours, false, read_nothing_free));
    peer.body.lacks[SLOT] = 0;
    assert_true(rivals_leave_room(&own, &neighbours, false, read_nothing_free));
}

static bool read_hidden(uint64_t id, uint64_t *free_bytes)
{
    return !read_nothing_free(id, free_bytes);
}

UNIT_TEST(the_word_of_a_rank_on_a_hidden_gpu_ends_when_a_rival_reserves_or_wakes_there)
{
    struct entry own = sleeper(OUR_JOB, OUR_GPU);
    struct entry others[] = {sleeper(OUR_JOB, OTHER_GPU), sleeper(OTHER_JOB, OTHER_GPU),
                             sleeper(OTHER_JOB, OTHER_GPU)};
    const struct neighbours neighbours = {others, END_OF(others), 0};
    others[2].body = (struct entry_body){.lockstep = OTHER_JOB};
    assert_false(rivals_leave_room(&own, &neighbours, false, read_hidden));
    others[0].body.fits_beside = rivals_fingerprint(&others[0], &neighbours);
    assert_true(rivals_leave_room(&own, &neighbours, false, read_hidden));
    others[1].head.resources[SLOT].reserved = GIB;
    assert_false(rivals_leave_room(&own, &neighbours, false, read_hidden));
    others[1].head.resources[SLOT].reserved = others[1].body.lacks[SLOT] = 0;
    assert_false(rivals_leave_room(&own, &neighbours, false, read_hidden));
}

UNIT_TEST(a_job_has_begun_as_soon_as_a_rank_reserves)
{
    struct entry own = sleeper(OUR_JOB, OUR_GPU);
    struct entry others[] = {sleeper(OTHER_JOB, OUR_GPU), sleeper(OTHER_JOB, OTHER_GPU)};
    const struct neighbours neighbours = {others, END_OF(others), 0};
    assert_int_equal(rivals_on(OUR_GPU, &own, &neighbours).lack, 0);
    others[1].head.resources[SLOT].reserved = GIB;
    assert_int_equal(rivals_on(OUR_GPU, &own, &neighbours).lack, GIB);
}

UNIT_TEST(a_sleep_between_two_readings_shows_and_a_wake_does_not)
{
    struct entry asleep = sleeper(OTHER_JOB, OUR_GPU), awake = asleep;
    awake.body.lacks[SLOT] = 0;
    const struct neighbours with_sleeper = {&asleep, &asleep + 1, 0}, without = {&awake, &awake + 1, 0};
    assert_true(rivals_lack_has_grown(&without, &with_sleeper));
    assert_false(rivals_lack_has_grown(&with_sleeper, &without));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reservation_that_may_be_withdrawn_does_not_show_that_a_rank_fits),
        cmocka_unit_test(the_word_of_a_rank_on_a_hidden_gpu_ends_when_a_rival_reserves_or_wakes_there),
        cmocka_unit_test(a_job_has_begun_as_soon_as_a_rank_reserves),
        cmocka_unit_test(a_sleep_between_two_readings_shows_and_a_wake_does_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
