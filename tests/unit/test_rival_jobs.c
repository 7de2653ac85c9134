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
    struct entry asleep = sleeper(OTHER_JOB, OUR_GPU), woken = asleep;
    woken.body.lacks[SLOT] = 0;
    const struct neighbours with_sleeper = {&asleep, &asleep + 1, 0}, without = {&woken, &woken + 1, 0};
    assert_true(rivals_lack_has_grown(&without, &with_sleeper));
    assert_false(rivals_lack_has_grown(&with_sleeper, &without));
}

static uint64_t free_on[OTHER_GPU + 1];

static bool read_free(uint64_t id, uint64_t *free_bytes)
{
    *free_bytes = free_on[id];
    return true;
}

static struct entry awake(uint64_t job, uint64_t gpu)
{
    struct entry rank = sleeper(job, gpu);
    rank.body.flags = 0;
    rank.body.lacks[SLOT] = 0;
    return rank;
}

UNIT_TEST(growth_waits_only_if_it_takes_kept_room_and_its_job_does_not_fit)
{
    struct entry own = awake(OUR_JOB, OUR_GPU);
    struct entry others[] = {sleeper(OUR_JOB, OTHER_GPU), sleeper(OTHER_JOB, OUR_GPU),
                             awake(OTHER_JOB, OTHER_GPU)};
    const struct neighbours neighbours = {others, END_OF(others), 0};
    own.body.growth = (struct growth){SLOT, GIB};
    free_on[OUR_GPU] = 2 * GIB - 1;
    free_on[OTHER_GPU] = GIB - 1;
    assert_ptr_equal(rivals_holding_growth(&own, &neighbours, read_free), &others[1]);
    free_on[OUR_GPU]++;
    assert_null(rivals_holding_growth(&own, &neighbours, read_free));
    free_on[OUR_GPU]--;
    free_on[OTHER_GPU]++;
    assert_null(rivals_holding_growth(&own, &neighbours, read_free));
    // The other job's growth, which has been granted and not yet made.
    others[2].head.resources[SLOT].reserved = 1;
    assert_ptr_equal(rivals_holding_growth(&own, &neighbours, read_free), &others[1]);
}

UNIT_TEST(growth_counts_what_another_rank_of_its_job_has_been_granted)
{
    struct entry own = awake(OUR_JOB, OUR_GPU);
    struct entry others[] = {awake(OUR_JOB, OUR_GPU), sleeper(OUR_JOB, OTHER_GPU),
                             sleeper(OTHER_JOB, OUR_GPU), awake(OTHER_JOB, OTHER_GPU)};
    const struct neighbours neighbours = {others, END_OF(others), 0};
    own.body.growth = (struct growth){SLOT, GIB};
    others[0].head.resources[SLOT].reserved = GIB;
    free_on[OUR_GPU] = 2 * GIB;
    free_on[OTHER_GPU] = 0;
    assert_ptr_equal(rivals_holding_growth(&own, &neighbours, read_free), &others[2]);
}

UNIT_TEST(growth_that_has_left_its_room_to_a_rival_waits_until_that_one_sleeps)
{
    struct entry own = awake(OUR_JOB, OUR_GPU), rival = awake(OTHER_JOB, OUR_GPU);
    const struct neighbours neighbours = {&rival, &rival + 1, 0};
    own.body.growth = (struct growth){SLOT, GIB};
    free_on[OUR_GPU] = 0;
    assert_ptr_equal(rivals_holding_growth(&own, &neighbours, read_free), &rival);
    rival = sleeper(OTHER_JOB, OUR_GPU);
    assert_null(rivals_holding_growth(&own, &neighbours, read_free));
}

UNIT_TEST(a_job_does_not_fit_while_the_growth_of_a_rank_does_not)
{
    struct entry own = sleeper(OUR_JOB, OUR_GPU), peer = awake(OUR_JOB, OTHER_GPU);
    const struct neighbours neighbours = {&peer, &peer + 1, 0};
    free_on[OTHER_GPU] = 0;
    assert_true(rivals_leave_room(&own, &neighbours, false, read_free));
    peer.body.growth = (struct growth){SLOT, GIB};
    assert_false(rivals_leave_room(&own, &neighbours, false, read_free));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reservation_that_may_be_withdrawn_does_not_show_that_a_rank_fits),
        cmocka_unit_test(the_word_of_a_rank_on_a_hidden_gpu_ends_when_a_rival_reserves_or_wakes_there),
        cmocka_unit_test(a_job_has_begun_as_soon_as_a_rank_reserves),
        cmocka_unit_test(growth_waits_only_if_it_takes_kept_room_and_its_job_does_not_fit),
        cmocka_unit_test(growth_counts_what_another_rank_of_its_job_has_been_granted),
        cmocka_unit_test(growth_that_has_left_its_room_to_a_rival_waits_until_that_one_sleeps),
        cmocka_unit_test(a_job_does_not_fit_while_the_growth_of_a_rank_does_not),
        cmocka_unit_test(a_sleep_between_two_readings_shows_and_a_wake_does_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
