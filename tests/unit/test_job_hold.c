// How a rank closes in on the others, which follow a script. The clock is made up, and only pauses move it.
#include "base/clock.h"
#include "gate/closing.h"
#include "reclaim/claim.h"
#include "sleep/job.h"
#include "sleep/job_hold.h"
#include "unit.h"

#define PATIENCE SECOND

enum {
    MOST_OTHERS = 2,
    FAR = 1000,
    OVERSHOOTS = 4
};

static struct script {
    uint64_t now;
    struct entry others[MOST_OTHERS];
    size_t count;
    unsigned calls, steps; // of ours
    bool is_leader_stopped;
    void (*play)(struct rank_note *leader, struct rank_note *follower);
} script;

int clock_gettime(clockid_t clock __attribute__((unused)), struct timespec *time)
{
    *time = clock_timespec(script.now);
    return 0;
}

int nanosleep(const struct timespec *duration, struct timespec *left __attribute__((unused)))
{
    script.now += (uint64_t)duration->tv_sec * SECOND + (uint64_t)duration->tv_nsec;
    return 0;
}

bool job_read_ranks(struct neighbours *ranks)
{
    script.play(&script.others[0].body.rank, &script.others[1].body.rank);
    struct entry *copies = test_calloc(script.count, sizeof *copies);
    for (size_t i = 0; i < script.count; i++) {
        copies[i].body = (struct entry_body){.heartbeat = script.now,
                                             .stamp = i + 1,
                                             .flags = MEMBER_SHARES,
                                             .rank = script.others[i].body.rank};
    }
    if (script.is_leader_stopped)
        copies[0].body.heartbeat = 0;
    *ranks = (struct neighbours){copies, copies + script.count, script.now};
    return true;
}

void entries_free(struct neighbours *neighbours)
{
    test_free(neighbours->entries);
}

void gate_let_pass(unsigned work_calls, uint64_t deadline)
{
    script.calls += work_calls;
    script.steps++;
    script.now = deadline;
}

// Our own work has always ended, and a call always waits.
int claim_open_captures;

enum drain_result drain_and_claim(uint64_t deadline __attribute__((unused)), CUresult *error)
{
    *error = CUDA_SUCCESS;
    return DRAIN_DONE;
}

uint64_t gate_first_call_held_at(void)
{
    return 1;
}

bool gate_hold_new_calls(bool holds_nvml __attribute__((unused)))
{
    return true;
}

bool gate_is_quiet(void)
{
    return true;
}

bool claim_is_ours(void)
{
    return true;
}

void claim_release(void)
{
}
void gate_open(void)
{
}
void job_tell(enum rank_hold hold __attribute__((unused)))
{
}
void entries_note_look(uint64_t time __attribute__((unused)))
{
}

static enum drain_result hold_with(size_t others, void (*play)(struct rank_note *, struct rank_note *))
{
    script = (struct script){.now = 60 * SECOND, .count = others, .play = play};
    CUresult error;
    return job_hold(PATIENCE, false, &error);
}

// The leader drains once we have made its calls, and the follower takes a step with each of ours.
static void leader_is_far_ahead(struct rank_note *leader, struct rank_note *follower)
{
    *leader = (struct rank_note){.hold = script.calls < FAR ? RANK_DRAINS : RANK_IS_DRAINED};
    *follower = (struct rank_note){.hold = RANK_IS_DRAINED, .hold_serial = script.steps};
}

UNIT_TEST(a_rank_that_is_far_behind_catches_up)
{
    assert_int_equal(hold_with(1, leader_is_far_ahead), DRAIN_DONE);
}

UNIT_TEST(the_steps_of_another_that_is_behind_do_not_slow_it)
{
    hold_with(1, leader_is_far_ahead);
    const unsigned steps_alone = script.steps;
    assert_int_equal(hold_with(2, leader_is_far_ahead), DRAIN_DONE);
    assert_int_equal(script.steps, steps_alone);
}

// The follower passes us after each of our first steps.
static void leader_is_stopped(struct rank_note *leader, struct rank_note *follower)
{
    script.is_leader_stopped = true;
    *leader = (struct rank_note){.hold = RANK_DRAINS};
    *follower = (struct rank_note){.hold = script.steps < OVERSHOOTS ? RANK_DRAINS : RANK_IS_DRAINED,
                                   .hold_serial = script.steps};
}

UNIT_TEST(ranks_that_pass_each_other_take_small_steps_beside_one_that_is_stopped)
{
    assert_int_equal(hold_with(2, leader_is_stopped), DRAIN_DONE);
    assert_int_equal(script.calls, OVERSHOOTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_that_is_far_behind_catches_up),
        cmocka_unit_test(the_steps_of_another_that_is_behind_do_not_slow_it),
        cmocka_unit_test(ranks_that_pass_each_other_take_small_steps_beside_one_that_is_stopped)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
