#include "worker/duties.h"

#include "actions/actions.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "gate/closing.h"
#include "gate/gate.h"
#include "ledger/totals.h"
#include "reclaim/activity.h"
#include "reclaim/frees.h"
#include "reclaim/kernel_loader.h"
#include "reclaim/quiet.h"
#include "reclaim/refresh.h"
#include "reclaim/shortage.h"
#include "reclaim/upkeep.h"
#include "room/helper_client.h"
#include "share/gathering.h"
#include "share/membership.h"
#include "share/rank_growth.h"
#include "share/room_request.h"
#include "sleep/exiting.h"
#include "sleep/job.h"
#include "sleep/state.h"
#include "sleep/wake.h"
#include "worker/idle.h"
#include "worker/last_work.h"

#define SHORT_REST (20 * MILLISECOND)
#define FLUSH_PERIOD (100 * MILLISECOND)
#define SAMPLE_PERIOD SECOND
#define STUCK_CALL_CHECK (500 * MILLISECOND)
#define EXIT_WAKE_PATIENCE SECOND

static PER_PROCESS struct {
    bool has_begun;
    bool owes_signal_trim;
    uint64_t last_signal_trim;
    uint64_t last_flush;
    uint64_t last_sample;
    uint64_t exit_wake_began;
} duties;

static void give_up_if_exiting(void)
{
    if (!exiting_is_known())
        return;
    duties.exit_wake_began = duties.exit_wake_began ? duties.exit_wake_began : clock_now();
    if (clock_now() - duties.exit_wake_began > EXIT_WAKE_PATIENCE) {
        log_warn("exiting without a wake, which is waiting for %s; CUDA calls fail from now on",
                 EXPLAIN(sleep_waiting_for()));
        wake_abandon();
    }
}

static uint64_t while_asleep(const struct worker_inputs *inputs)
{
    if (sleep_phase() == PHASE_LOST)
        return SECOND;
    const struct gate_slot *call = gate_waiting_call();
    // A call that waits for room is not at the gate, and the process may have yielded since it began.
    bool call_wants_room = room_request_read().state == REQUEST_WAITING && !rank_growth_is_held();
    const char *cause = call                     ? call->name
                        : call_wants_room        ? "an allocation"
                        : wake_must_finish_for() ? wake_must_finish_for()
                                                 : gathering_wake_cause();
    if (!cause) {
        if (!inputs->request_wants_wake && sleep_phase() == PHASE_WAITING_FOR_ROOM)
            action_cancel_wake();
        wake_forget_freed();
        last_work_update();
        totals_update(gate_work_done());
        if (action_is_partly_asleep() && !exiting_is_known())
            idle_check();
        bool contexts_run = sleep_context_place() == CONTEXTS_RUNNING;
        return smaller(contexts_run ? mover_tend_asleep() : NEVER, STUCK_CALL_CHECK);
    }
    struct reply reply;
    if (!action_wake(cause, &reply)) {
        give_up_if_exiting();
        bool has_time = gathering_is_waiting_for_turn() && sleep_context_place() == CONTEXTS_RUNNING;
        return smaller(has_time ? mover_tend_asleep() : NEVER, membership_is_active() ? NEVER : SHORT_REST);
    }
    if (call && call->class >= CALL_QUERY)
        idle_note_waking_call(call->name);
    return 0;
}

// Not too often, since a busy server's calls are held for it.
static void flush_queued_frees(void)
{
    if (clock_now() - duties.last_flush < FLUSH_PERIOD)
        return;
    quiet_run(2 * SECOND, frees_flush);
    duties.last_flush = clock_now();
}

static void sample_if_due(void)
{
    if (clock_now() - duties.last_sample < SAMPLE_PERIOD)
        return;
    duties.last_sample = clock_now();
    last_work_update();
    refresh_if_stale(0);
    action_sample();
}

static void load_digest(void)
{
    bool is_member = membership_is_active();
    if (is_member)
        membership_note_compiling(true);
    kernel_loader_run(0);
    if (is_member)
        membership_note_compiling(false);
}

static uint64_t while_awake(void)
{
    if (kernel_loader_is_due())
        load_digest();
    // Apart from the wake, so that nobody waits for it.
    uint64_t mover_rest = mover_tend();
    if (frees_are_queued())
        flush_queued_frees();
    sample_if_due();
    uint64_t rest = smaller(smaller(idle_check(), mover_rest), SAMPLE_PERIOD);
    if (sleep_phase() != PHASE_AWAKE)
        return 0;
    return duties.owes_signal_trim || frees_are_queued() ? SHORT_REST : rest;
}

uint64_t duties_run(const struct worker_inputs *inputs)
{
    if (!duties.has_begun) {
        duties.has_begun = true;
        activity_restart();
        // A server that is set up for sleep should not pay for this in its first one.
        if (options.mode == MODE_ON && (options.idle_sleep || options.fast_sleep))
            helper_start();
    }
    shortage_attend(sleep_phase() == PHASE_AWAKE);
    // A storm of signals must not keep the server's contexts claimed.
    struct reply reply = {0};
    duties.owes_signal_trim |= inputs->trim_signalled;
    if (duties.owes_signal_trim && !exiting_is_known() &&
        clock_now() - duties.last_signal_trim >= SHORT_REST) {
        duties.owes_signal_trim = !action_trim(false, "signal", &reply);
        duties.last_signal_trim = clock_now();
    }
    if (job_has_other_ranks())
        entries_set_flag(MEMBER_IS_ENDING, exiting_is_known() || sleep_phase() == PHASE_LOST);
    uint64_t rest = exiting_is_known() ? NEVER : job_attend();
    rest = smaller(rest, membership_attend());
    // A call that waits for room goes before any housekeeping.
    rest = smaller(rest, rank_growth_attend());
    if (sleep_phase() == PHASE_AWAKE)
        gathering_attend();
    if (sleep_phase() != PHASE_AWAKE) {
        rest = smaller(rest, while_asleep(inputs));
        gathering_attend();
    } else if (!exiting_is_known() && (gathering_interval() == NEVER || gathering_is_waiting_for_turn())) {
        rest = smaller(rest, while_awake());
    }
    return smaller(smaller(rest, gathering_interval()), SECOND);
}
