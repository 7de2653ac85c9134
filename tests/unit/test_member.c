// The policy of sharing, a step at a time, on a made-up clock.
#include "base/options.h"
#include "base/units.h"
#include "share/demand.h"
#include "share/member.h"
#include "unit.h"

#define SLOT GPU_SLOT(0)
#define CONTEXT (512 * MIB)

static struct scene {
    struct entry own, others[8];
    struct member member;
    struct neighbours neighbours;
    struct member_need need;
} scene;

static struct entry entry_of(uint64_t stamp, enum priority priority)
{
    struct entry entry = {.body = {.stamp = stamp, .flags = MEMBER_SHARES, .priority = priority}};
    entry.body.set_priority = priority;
    entry.body.heartbeat = entry.body.looked_at = scene.neighbours.read_at;
    entry.head.resources[SLOT].id = 1;
    return entry;
}

static void need(uint64_t bytes, enum priority priority)
{
    scene = (struct scene){.member = {&scene.own, .set_turn = UINT64_MAX},
                           .neighbours = {scene.others, scene.others, 1000 * SECOND},
                           .need = {{{bytes, bytes, 0}}, .could_give_back = true}};
    scene.own = entry_of(100, priority);
}

static struct entry_body *add_busy(uint64_t memory, enum priority priority)
{
    struct entry *entry = scene.neighbours.end++;
    *entry = entry_of((uint64_t)(scene.neighbours.end - scene.others), priority);
    entry->body.offers[SLOT].can_move = memory;
    entry->body.size = entry->body.held[SLOT] = entry->body.offers[SLOT].can_give = memory + CONTEXT;
    entry->body.turn_began = scene.neighbours.read_at;
    return &entry->body;
}

static struct entry_body *add_idle(uint64_t memory, enum priority priority)
{
    struct entry_body *body = add_busy(memory, priority);
    body->idle_since = scene.neighbours.read_at;
    return body;
}

static struct entry_body *add_waiter(uint64_t wanted, uint64_t waited, enum member_flag flag)
{
    struct entry_body *body = add_idle(0, PRIORITY_NORMAL);
    body->wanted[SLOT] = wanted;
    body->queued_at[GPU_QUEUE] = scene.neighbours.read_at - waited;
    body->flags |= flag;
    return body;
}

static void pass_time(uint64_t time, bool do_workers_look)
{
    scene.neighbours.read_at += time;
    for (struct entry *other = scene.others; other < scene.neighbours.end; other++) {
        other->body.heartbeat += time;
        other->body.looked_at += do_workers_look ? time : 0;
    }
}

static struct member_action step(enum member_state expected)
{
    struct member_action action = member_step(&scene.member, &scene.need, &scene.neighbours);
    assert_int_equal(scene.member.state, expected);
    return action;
}

static struct ask asked_of(const struct entry_body *giver)
{
    for (const struct ask *ask = scene.own.body.asks; ask < END_OF(scene.own.body.asks); ask++)
        if (ask->of == giver->stamp)
            return *ask;
    return (struct ask){0};
}

UNIT_TEST(the_lowest_priority_gives_first_though_it_is_busy)
{
    need(3 * GIB, PRIORITY_NORMAL);
    struct entry_body *high = add_idle(4 * GIB, PRIORITY_HIGH), *normal = add_idle(4 * GIB, PRIORITY_NORMAL);
    struct entry_body *low = add_busy(2 * GIB, PRIORITY_LOW);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(low).bytes, 2 * GIB);
    assert_int_equal(asked_of(low).step, ASK_BUSY_MEMORY);
    assert_int_equal(asked_of(normal).bytes, GIB);
    assert_false(asked_of(high).of);
}

UNIT_TEST(a_turn_is_waited_for_before_a_higher_priority_or_a_context_is_asked)
{
    need(GIB, PRIORITY_NORMAL);
    struct entry_body *high = add_idle(4 * GIB, PRIORITY_HIGH), *busy = add_busy(GIB, PRIORITY_NORMAL);
    add_idle(0, PRIORITY_LOW), add_idle(0, PRIORITY_LOW);
    step(SHARE_AWAITING_TURN);
    pass_time(2 * SECOND, true);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(busy).bytes, GIB);
    assert_false(asked_of(high).of || scene.own.body.asks[1].of);
}

UNIT_TEST(stacks_go_after_all_memory_and_before_any_context)
{
    const uint64_t stacks = 200 * MIB;
    for (uint64_t lack = 0; lack <= 3 * stacks; lack += stacks) {
        need(2 * GIB + lack, PRIORITY_NORMAL);
        struct entry_body *low = add_idle(GIB, PRIORITY_LOW), *high = add_idle(GIB, PRIORITY_HIGH);
        low->offers[SLOT].stacks = high->offers[SLOT].stacks = stacks;
        step(SHARE_GATHERING);
        assert_int_equal(asked_of(low).step, lack > 2 * stacks ? ASK_IDLE_CONTEXT : ASK_IDLE_MEMORY);
        assert_int_equal(asked_of(high).step, ASK_IDLE_MEMORY);
        assert_int_equal(asked_of(low).bytes > GIB, lack > 0);
        assert_int_equal(asked_of(low).bytes + asked_of(high).bytes, 2 * GIB + lack);
    }
}

UNIT_TEST(among_equals_the_idle_one_that_is_least_used_for_its_size_gives)
{
    need(MIB, PRIORITY_NORMAL);
    add_busy(8 * GIB, PRIORITY_NORMAL)->flags |= MEMBER_HAS_SET_TURN;
    add_idle(GIB, PRIORITY_NORMAL)->use = SECOND;
    struct entry_body *large = add_idle(8 * GIB, PRIORITY_NORMAL);
    large->use = 2 * SECOND;
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(large).bytes, MIB);
}

UNIT_TEST(old_use_fades)
{
    need(MIB, PRIORITY_NORMAL);
    struct entry_body *once_popular = add_idle(GIB, PRIORITY_NORMAL);
    once_popular->use = 100 * SECOND;
    pass_time(600 * SECOND, true);
    add_idle(GIB, PRIORITY_NORMAL)->use = SECOND;
    step(SHARE_GATHERING);
    assert_true(asked_of(once_popular).of);
}

UNIT_TEST(as_few_contexts_as_will_do_leave_together)
{
    need(GIB + CONTEXT + MIB, PRIORITY_NORMAL);
    struct entry_body *first = add_idle(0, PRIORITY_LOW), *second = add_idle(0, PRIORITY_LOW);
    struct entry_body *third = add_idle(GIB, PRIORITY_NORMAL);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(first).step, ASK_IDLE_CONTEXT);
    assert_int_equal(asked_of(second).step, ASK_IDLE_CONTEXT);
    assert_int_equal(asked_of(third).step, ASK_IDLE_MEMORY);
    // Their checkpoints need some of what appears.
    scene.need.on[0].free_bytes = GIB;
    assert_int_equal(step(SHARE_GATHERING).bytes[0], 0);
}

UNIT_TEST(no_context_leaves_for_a_margin)
{
    need(GIB, PRIORITY_NORMAL);
    scene.need.on[0].wanted += 32 * MIB;
    struct entry_body *holder = add_idle(GIB, PRIORITY_NORMAL);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(holder).step, ASK_IDLE_MEMORY);
}

UNIT_TEST(a_small_need_passes_a_large_one_but_not_for_ever)
{
    const struct {
        uint64_t bytes, waited;
        enum priority priority;
        enum member_flag flag;
        enum member_state expected;
    } cases[] = {
        {GIB, SECOND, PRIORITY_NORMAL, MEMBER_GATHERS, SHARE_HAS_ROOM},
        {GIB, 3 * SECOND, PRIORITY_NORMAL, MEMBER_GATHERS, SHARE_IN_LINE},
        {GIB, 3 * SECOND, PRIORITY_NORMAL, MEMBER_AWAITS_TURN, SHARE_HAS_ROOM},
        {GIB, SECOND, PRIORITY_LOW, MEMBER_AWAITS_TURN, SHARE_IN_LINE},
        {4 * GIB, SECOND, PRIORITY_NORMAL, MEMBER_AWAITS_TURN, SHARE_IN_LINE},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        need(cases[i].bytes, cases[i].priority);
        scene.need.on[0].free_bytes = 5 * GIB;
        add_waiter(16 * GIB, cases[i].waited, cases[i].flag);
        step(cases[i].expected);
    }
}

UNIT_TEST(one_that_has_passed_us_has_no_full_turn)
{
    need(16 * GIB, PRIORITY_NORMAL);
    struct entry_body *passer = add_busy(16 * GIB, PRIORITY_NORMAL);
    passer->turn_ticket = scene.neighbours.read_at + MILLISECOND;
    step(SHARE_AWAITING_TURN);
    pass_time(300 * MILLISECOND, true);
    step(SHARE_GATHERING);
}

UNIT_TEST(one_that_could_not_leave_again_evicts_only_equals)
{
    need(GIB, PRIORITY_NORMAL);
    scene.need.could_give_back = false;
    struct entry_body *holder = add_idle(GIB, PRIORITY_HIGH);
    holder->confirmed_at = scene.neighbours.read_at;
    struct member_action action = step(SHARE_BLOCKED);
    assert_int_equal(action.kind, STEP_REFUSE);
    assert_int_equal(action.reason, REASON_NEIGHBOUR_IS_ABOVE);
    holder->set_priority = PRIORITY_NORMAL;
    step(SHARE_GATHERING);
}

UNIT_TEST(another_is_asked_in_place_of_one_that_does_not_answer)
{
    need(GIB, PRIORITY_NORMAL);
    struct entry_body *deaf = add_idle(GIB, PRIORITY_LOW);
    step(SHARE_GATHERING);
    pass_time(7 * SECOND, false);
    assert_int_equal(step(SHARE_BLOCKED).reason, REASON_NEIGHBOUR_DOES_NOT_ANSWER);
    struct entry_body *willing = add_idle(GIB, PRIORITY_NORMAL);
    step(SHARE_GATHERING);
    assert_true(asked_of(willing).of && !asked_of(deaf).of);
}

UNIT_TEST(a_yield_may_take_long_only_while_room_appears)
{
    need(8 * GIB, PRIORITY_NORMAL);
    add_idle(8 * GIB, PRIORITY_NORMAL)->flags |= MEMBER_IS_YIELDING;
    for (; scene.need.on[0].free_bytes < 4 * GIB; scene.need.on[0].free_bytes += GIB) {
        step(SHARE_GATHERING);
        pass_time(20 * SECOND, false);
    }
    step(SHARE_GATHERING);
    pass_time(30 * SECOND, false);
    step(SHARE_BLOCKED);
    scene.need.on[0].free_bytes = 8 * GIB;
    step(SHARE_HAS_ROOM);
}

UNIT_TEST(the_wait_for_a_wake_that_hangs_has_a_deadline)
{
    for (int is_ahead = 0; is_ahead < 2; is_ahead++) {
        need(4 * GIB, PRIORITY_HIGH);
        scene.need.on[0].free_bytes = 4 * GIB;
        add_waiter(4 * GIB + MIB, SECOND, MEMBER_GATHERS)->priority = is_ahead ? PRIORITY_HIGH : PRIORITY_LOW;
        scene.others[0].head.resources[SLOT].reserved = 4 * GIB;
        step(is_ahead ? SHARE_IN_LINE : SHARE_AWAITING_WAKE);
        pass_time(30 * SECOND, false);
        step(SHARE_BLOCKED);
    }
}

UNIT_TEST(figures_are_doubted_for_a_limited_time)
{
    need(8 * GIB, PRIORITY_NORMAL);
    add_idle(GIB, PRIORITY_NORMAL);
    assert_int_equal(step(SHARE_DOUBTING).kind, STEP_WAIT);
    assert_int_equal(step(SHARE_DOUBTING).reason, REASON_REST_OF_ROOM);
    pass_time(3 * SECOND, true);
    assert_int_equal(step(SHARE_BLOCKED).kind, STEP_REFUSE);
}

UNIT_TEST(a_low_priority_is_promoted_for_one_turn)
{
    need(GIB, PRIORITY_LOW);
    add_busy(GIB, PRIORITY_HIGH);
    step(SHARE_AWAITING_TURN);
    pass_time(30 * SECOND, true);
    step(SHARE_GATHERING);
    uint64_t now = scene.neighbours.read_at;
    member_begin_turn(&scene.member, scene.own.body.queued_at[GPU_QUEUE], false, now);
    member_rest(&scene.member, true, now + SECOND);
    assert_int_equal(scene.own.body.priority, PRIORITY_HIGH);
    member_rest(&scene.member, true, now + 2 * SECOND);
    assert_int_equal(scene.own.body.priority, PRIORITY_LOW);
}

UNIT_TEST(the_hosts_spare_memory_is_promised_once)
{
    need(0, PRIORITY_NORMAL);
    for (int i = 0; i < 3; i++) {
        struct entry_body *holder = add_idle(8 * GIB, PRIORITY_NORMAL);
        holder->host_room = holder->host_spare = 10 * GIB;
    }
    assert_int_equal(ladder_obtainable(&scene.neighbours, 1, PRIORITY_NORMAL, 0, 0), 10 * GIB);
    scene.others[0].body.host_room_kept = 8 * GIB;
    assert_int_equal(ladder_obtainable(&scene.neighbours, 1, PRIORITY_NORMAL, 0, 0), 18 * GIB);
}

UNIT_TEST(higher_priorities_count_as_far_as_we_could_give_back)
{
    need(0, PRIORITY_LOW);
    struct entry_body *holder = add_idle(8 * GIB, PRIORITY_NORMAL);
    holder->host_room = holder->host_spare = 8 * GIB;
    assert_int_equal(ladder_obtainable(&scene.neighbours, 1, PRIORITY_LOW, GIB, 0), GIB);
    assert_int_equal(ladder_obtainable(&scene.neighbours, 1, PRIORITY_LOW, 64 * GIB, 0), 8 * GIB);
}

UNIT_TEST(a_wake_that_keeps_failing_lets_others_pass)
{
    need(GIB, PRIORITY_NORMAL);
    scene.need.on[0].free_bytes = GIB;
    step(SHARE_HAS_ROOM);
    pass_time(30 * SECOND, true);
    assert_int_equal(step(SHARE_BLOCKED).kind, STEP_RESERVE);
    assert_true(scene.own.body.flags & MEMBER_IS_BLOCKED);
}

UNIT_TEST(a_wake_that_runs_out_asks_for_more_up_to_a_bound)
{
    need(GIB, PRIORITY_NORMAL);
    scene.need.on[0].free_bytes = GIB;
    struct entry_body *holder = add_idle(4 * GIB, PRIORITY_NORMAL);
    step(SHARE_HAS_ROOM);
    member_note_shortage(&scene.member, 0);
    step(SHARE_HAS_ROOM);
    member_note_shortage(&scene.member, 0);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(holder).bytes, 2 * MIB);
    scene.need.on[0].free_bytes += 512 * MIB;
    for (int i = 0; i < 1000; i++)
        member_note_shortage(&scene.member, 0);
    step(SHARE_HAS_ROOM);
}

UNIT_TEST(a_wake_that_runs_out_finds_the_little_that_can_be_had)
{
    need(GIB, PRIORITY_NORMAL);
    struct entry_body *holder = add_idle(230 * MIB, PRIORITY_NORMAL);
    holder->offers[SLOT].can_give = holder->offers[SLOT].can_move;
    for (uint64_t given = 0; given < 218 * MIB;) {
        scene.need.on[0].free_bytes = GIB + given;
        while (member_step(&scene.member, &scene.need, &scene.neighbours).kind == STEP_RESERVE)
            member_note_shortage(&scene.member, 0);
        assert_int_equal(scene.member.state, SHARE_GATHERING);
        given += asked_of(holder).bytes;
        holder->offers[SLOT].can_give = holder->offers[SLOT].can_move = subtract_or_zero(230 * MIB, given);
        holder->answered = (struct answered_ask){scene.own.body.stamp, scene.own.body.ask_serial, 0};
    }
}

UNIT_TEST(a_wake_that_runs_out_goes_on_trying_if_no_more_can_be_had)
{
    need(GIB, PRIORITY_NORMAL);
    scene.need.on[0].free_bytes = GIB;
    step(SHARE_HAS_ROOM);
    member_note_shortage(&scene.member, 0);
    member_note_shortage(&scene.member, 0);
    assert_int_equal(step(SHARE_BLOCKED).kind, STEP_WAIT);
    step(SHARE_HAS_ROOM);
}

static struct entry *entry_with(struct entry_body *body)
{
    return (struct entry *)((char *)body - offsetof(struct entry, body));
}

// It is our second GPU, and the only one of the others that are moved to it.
static void need_on_second_gpu(uint64_t bytes)
{
    scene.own.head.resources[GPU_SLOT(1)].id = 2;
    scene.need.on[1] = (struct gpu_need){bytes, bytes, 0};
}

static struct entry_body *on_second_gpu(struct entry_body *body)
{
    entry_with(body)->head.resources[SLOT].id = 2;
    return body;
}

UNIT_TEST(nothing_is_asked_or_taken_until_every_gpu_can_be_had)
{
    need(2 * GIB, PRIORITY_NORMAL);
    need_on_second_gpu(3 * GIB);
    scene.need.on[0].free_bytes = GIB;
    struct entry_body *idle = add_idle(4 * GIB, PRIORITY_NORMAL);
    struct entry_body *busy = on_second_gpu(add_busy(4 * GIB, PRIORITY_NORMAL));
    struct member_action action = step(SHARE_AWAITING_TURN);
    assert_int_equal(action.device, 1);
    assert_false(action.bytes[0] || asked_of(idle).of);
    pass_time(2 * SECOND, true);
    assert_true(step(SHARE_GATHERING).bytes[0]);
    assert_int_equal(asked_of(idle).bytes, GIB);
    assert_int_equal(asked_of(busy).bytes, 3 * GIB);

    struct demand demand = demand_find(
        entry_with(busy), &(struct neighbours){&scene.own, &scene.own + 1, scene.own.body.heartbeat});
    assert_int_equal(demand.bytes[0], 3 * GIB);
    assert_int_equal(demand.bytes[1], 0);
}

UNIT_TEST(one_that_waits_for_another_gpu_keeps_this_one_only_against_later_comers)
{
    for (int is_ahead = 0; is_ahead < 2; is_ahead++) {
        need(4 * GIB, is_ahead ? PRIORITY_NORMAL : PRIORITY_HIGH);
        struct entry_body *waiter = add_idle(4 * GIB, PRIORITY_NORMAL);
        entry_with(waiter)->head.resources[GPU_SLOT(1)].id = 2;
        waiter->wanted[GPU_SLOT(1)] = 4 * GIB;
        waiter->queued_at[GPU_QUEUE] = scene.neighbours.read_at - SECOND;
        step(is_ahead ? SHARE_AWAITING_TURN : SHARE_GATHERING);
    }
    need(4 * GIB, PRIORITY_NORMAL);
    on_second_gpu(add_waiter(4 * GIB, SECOND, MEMBER_GATHERS));
    add_idle(4 * GIB, PRIORITY_NORMAL);
    step(SHARE_GATHERING);
}

UNIT_TEST(a_restore_asks_on_one_gpu_though_another_has_no_room)
{
    need(GIB, PRIORITY_NORMAL);
    need_on_second_gpu(GIB);
    scene.need.is_restoring = true;
    struct entry_body *holder = add_idle(4 * GIB, PRIORITY_NORMAL);
    step(SHARE_GATHERING);
    assert_true(asked_of(holder).of);
}

UNIT_TEST(a_job_is_busy_while_any_rank_is_and_an_ask_of_one_stops_all)
{
    need(GIB, PRIORITY_NORMAL);
    struct entry_body *near = add_idle(GIB, PRIORITY_NORMAL),
                      *far = on_second_gpu(add_busy(GIB, PRIORITY_NORMAL));
    near->job = far->job = 7;
    step(SHARE_AWAITING_TURN);
    pass_time(2 * SECOND, true);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(near).step, ASK_BUSY_MEMORY);

    struct entry seen_by_far[] = {scene.own, *entry_with(near)};
    seen_by_far[0].body.heartbeat = scene.neighbours.read_at;
    struct demand demand = demand_find(
        entry_with(far), &(struct neighbours){seen_by_far, END_OF(seen_by_far), scene.neighbours.read_at});
    assert_true(demand.asker && !demand.is_trim && !demand.bytes[0]);
}

// We are a rank that sleeps, and so is this one.
static struct entry_body *add_waking_rank(uint64_t wanted, enum member_state outlook)
{
    struct entry_body *rank = add_waiter(wanted, 0, MEMBER_SLEEPS);
    rank->stamp += scene.own.body.stamp;
    rank->outlook = outlook;
    rank->job = scene.own.body.job = 7;
    scene.own.body.flags |= MEMBER_SLEEPS;
    return rank;
}

UNIT_TEST(the_first_rank_on_a_gpu_asks_for_all_and_never_of_its_own_job)
{
    need(2 * GIB, PRIORITY_NORMAL);
    struct entry_body *rank = add_waking_rank(3 * GIB, SHARE_GATHERING);
    rank->offers[SLOT].can_move = rank->offers[SLOT].can_give = 8 * GIB;
    struct entry_body *holder = add_idle(8 * GIB, PRIORITY_HIGH);
    step(SHARE_GATHERING);
    assert_int_equal(asked_of(holder).bytes, 5 * GIB);
    assert_false(asked_of(rank).of);
}

UNIT_TEST(a_rank_asks_only_when_the_others_can_have_their_room_or_are_stopped)
{
    need(4 * GIB, PRIORITY_NORMAL);
    struct entry_body *rank = on_second_gpu(add_waking_rank(4 * GIB, SHARE_AWAITING_TURN));
    uint64_t place = rank->queued_at[GPU_QUEUE] -= SECOND;
    struct entry_body *holder = add_idle(4 * GIB, PRIORITY_NORMAL);
    step(SHARE_AWAITING_TURN);
    assert_int_equal(scene.own.body.queued_at[GPU_QUEUE], place);
    rank->outlook = SHARE_BLOCKED;
    assert_int_equal(step(SHARE_BLOCKED).reason, REASON_RANK_WAITS);
    assert_int_equal(scene.own.body.outlook, SHARE_GATHERING);
    assert_false(asked_of(holder).of);
    rank->heartbeat -= 4 * SECOND;
    step(SHARE_GATHERING);
    assert_true(asked_of(holder).of);
}

UNIT_TEST(no_rank_opens_its_gate_before_all_are_back)
{
    need(0, PRIORITY_NORMAL);
    struct entry_body *rank = add_waking_rank(GIB, SHARE_GATHERING);
    scene.own.body.flags |= MEMBER_IS_BACK;
    assert_false(ranks_allow_opening(&scene.own, &scene.neighbours));
    rank->flags |= MEMBER_IS_BACK;
    assert_true(ranks_allow_opening(&scene.own, &scene.neighbours));
    rank->flags = MEMBER_SHARES | MEMBER_IS_YIELDING;
    assert_false(ranks_allow_opening(&scene.own, &scene.neighbours));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_priority_gives_first_though_it_is_busy),
        cmocka_unit_test(a_turn_is_waited_for_before_a_higher_priority_or_a_context_is_asked),
        cmocka_unit_test(stacks_go_after_all_memory_and_before_any_context),
        cmocka_unit_test(among_equals_the_idle_one_that_is_least_used_for_its_size_gives),
        cmocka_unit_test(old_use_fades),
        cmocka_unit_test(as_few_contexts_as_will_do_leave_together),
        cmocka_unit_test(no_context_leaves_for_a_margin),
        cmocka_unit_test(a_small_need_passes_a_large_one_but_not_for_ever),
        cmocka_unit_test(one_that_has_passed_us_has_no_full_turn),
        cmocka_unit_test(one_that_could_not_leave_again_evicts_only_equals),
        cmocka_unit_test(another_is_asked_in_place_of_one_that_does_not_answer),
        cmocka_unit_test(a_yield_may_take_long_only_while_room_appears),
        cmocka_unit_test(the_wait_for_a_wake_that_hangs_has_a_deadline),
        cmocka_unit_test(figures_are_doubted_for_a_limited_time),
        cmocka_unit_test(a_low_priority_is_promoted_for_one_turn),
        cmocka_unit_test(the_hosts_spare_memory_is_promised_once),
        cmocka_unit_test(higher_priorities_count_as_far_as_we_could_give_back),
        cmocka_unit_test(a_wake_that_keeps_failing_lets_others_pass),
        cmocka_unit_test(a_wake_that_runs_out_asks_for_more_up_to_a_bound),
        cmocka_unit_test(a_wake_that_runs_out_finds_the_little_that_can_be_had),
        cmocka_unit_test(a_wake_that_runs_out_goes_on_trying_if_no_more_can_be_had),
        cmocka_unit_test(nothing_is_asked_or_taken_until_every_gpu_can_be_had),
        cmocka_unit_test(one_that_waits_for_another_gpu_keeps_this_one_only_against_later_comers),
        cmocka_unit_test(a_restore_asks_on_one_gpu_though_another_has_no_room),
        cmocka_unit_test(a_job_is_busy_while_any_rank_is_and_an_ask_of_one_stops_all),
        cmocka_unit_test(the_first_rank_on_a_gpu_asks_for_all_and_never_of_its_own_job),
        cmocka_unit_test(a_rank_asks_only_when_the_others_can_have_their_room_or_are_stopped),
        cmocka_unit_test(no_rank_opens_its_gate_before_all_are_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
