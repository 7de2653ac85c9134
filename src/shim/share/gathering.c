#include "share/gathering.h"

#include "actions/actions.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/process.h"
#include "base/units.h"
#include "ledger/blocks.h"
#include "reclaim/activity.h"
#include "room/queue.h"
#include "share/asking.h"
#include "share/figures.h"
#include "share/member.h"
#include "share/membership.h"
#include "share/room_request.h"
#include "sleep/checkpoint.h"
#include "sleep/exiting.h"
#include "sleep/state.h"
#include "sleep/wake.h"
#include "sleep/wake_memory.h"

#include <string.h>

#define RETRY_INTERVAL (20 * MILLISECOND)
// A longer wait for more room is no part of a switch, or it would lengthen our turn.
#define LONGEST_TIME_BETWEEN_ROUNDS (50 * MILLISECOND)
// A request to wake is tried again more often than that.
#define CALL_MEMORY (100 * MILLISECOND)
#define RETURN_INTERVAL SECOND
#define LEAST_CACHE_TO_TRIM (32 * MIB)
#define TIME_BETWEEN_TRIMS (5 * SECOND)

static const char for_job[] = "its job";

static PER_PROCESS struct {
    struct member member;
    uint64_t last_step;
    uint64_t last_round, time_in_rounds; // of the wake that is under way
    uint64_t next_return;
    uint64_t called_at;   // when it last had a reason of its own to wake
    uint64_t surveyed_at; // when it last looked for one among the other ranks
    bool owes_trim;
    uint64_t next_trim;
} gathering;

static struct member *own_member(void)
{
    gathering.member.entry = entries_own();
    gathering.member.set_turn = options.turn;
    return &gathering.member;
}

struct progress {
    struct result result;       // done if there is room for all
    uint64_t bytes[ENTRY_GPUS]; // that can be reserved now
    bool is_refused;
    bool may_open; // the gate, as far as the other ranks go
};

// Returns a device for which NVML does not answer, or -1.
static int read_free(struct member_need *need)
{
    for (int device = 0; device < membership_gpu_count(); device++)
        if (need->on[device].wanted && !membership_read_free(GPU_SLOT(device), &need->on[device].free_bytes))
            return device;
    return -1;
}

static struct progress step_among(const struct neighbours *neighbours, const struct member_need *need)
{
    asking_hear_answers(neighbours);
    struct member_action action = member_step(own_member(), need, neighbours);
    entries_publish();
    asking_send_notices(own_member(), &action, neighbours);
    const char *nobody = action.reason == REASON_TOO_LITTLE_FREE ? NULL : "a member";
    struct progress progress = {
        action.kind == STEP_RESERVE
            ? result_done()
            : result_failed(action.reason, action.subject ? entry_label(action.subject).text : nobody),
        .is_refused = action.kind == STEP_REFUSE, .may_open = ranks_allow_opening(entries_own(), neighbours)};
    memcpy(progress.bytes, action.bytes, sizeof progress.bytes);
    progress.result.device = action.device;
    progress.result.needed = need->on[action.device].least;
    progress.result.available = need->on[action.device].free_bytes;
    return progress;
}

// The need has its sizes. `for_call` is the part of them that a call adds to the process.
static struct progress take_step(struct member_need *need, uint64_t for_call)
{
    need->is_awake = sleep_phase() == PHASE_AWAKE;
    need->is_restoring = checkpoint_is_restoring();
    need->could_give_back = figures_returnable() > for_call;
    // Those ahead would wait for room that an earlier call was given, while we wait for them.
    if (!need->is_restoring)
        queue_withdraw(GPU_QUEUE);
    struct progress progress = {.result = result_few_descriptors()};
    struct neighbours neighbours;
    gathering.last_step = clock_now();
    if (entries_read(&neighbours)) {
        progress.result = result_failed(REASON_FREE_UNKNOWN, NULL);
        if ((progress.result.device = read_free(need)) < 0)
            progress = step_among(&neighbours, need);
    }
    entries_free(&neighbours);
    return progress;
}

// A restore that waits needs more than we can count, on one of the GPUs where it has reserved room.
static struct member_need need_of_wake(void)
{
    struct member_need need = {0};
    for (int device = 0; device < membership_gpu_count(); device++) {
        uint64_t needed = wake_memory_needed_on(device);
        if (needed || (checkpoint_is_restoring() && entries_own()->head.resources[GPU_SLOT(device)].reserved))
            need.on[device] =
                (struct gpu_need){.least = wake_memory_least_on(device), .wanted = needed + WAKE_MARGIN};
    }
    return need;
}

static void leave_queue(void)
{
    sleep_note_call_waiting(NULL);
    queue_leave(GPU_QUEUE);
}

static bool stays_in_line(void)
{
    return queue_is_joined(GPU_QUEUE) && gathering.member.state == SHARE_IN_LINE &&
           sleep_waiting_for()->reason == REASON_EARLIER_IN_QUEUE &&
           membership_last_look() < gathering.last_step &&
           clock_now() - gathering.last_step < gathering_interval();
}

static void note_cause(const char *cause)
{
    uint64_t now = clock_now();
    gathering.called_at = cause == for_job ? gathering.called_at : now;
    struct entry_body *own = &entries_own()->body;
    own->flags =
        (own->flags & ~MEMBER_IS_CALLED) | (now - gathering.called_at < CALL_MEMORY ? MEMBER_IS_CALLED : 0);
}

// A call that waits for room gets it in the same round, unless a job would have to wait for that.
static uint64_t add_call(struct member_need *need, const struct room_request *request)
{
    if (request->state != REQUEST_WAITING || entries_own()->body.job)
        return 0;
    struct gpu_need *there = &need->on[request->device];
    there->least += request->least;
    there->wanted = larger(there->wanted, WAKE_MARGIN) + request->least;
    return request->least;
}

struct result gathering_wake(const char *cause)
{
    note_cause(cause);
    if (stays_in_line())
        return *sleep_waiting_for();
    if (!queue_is_joined(GPU_QUEUE)) {
        gathering.last_round = gathering.time_in_rounds = 0;
        figures_update();
    }
    wake_forget_freed();
    struct room_request request = room_request_read();
    struct member_need need = need_of_wake();
    uint64_t for_call = add_call(&need, &request);
    struct progress progress = take_step(&need, for_call);
    // The call then fails, but the process can still come back.
    if (progress.is_refused && for_call)
        room_request_answer(&request, 0);
    bool has_room = is_done(&progress.result), is_back = entries_own()->body.flags & MEMBER_IS_BACK;
    if (is_back ? !progress.may_open
                : !has_room && !wake_can_use(progress.bytes) && !checkpoint_is_restoring())
        return wake_wait(has_room ? result_failed(REASON_REST_OF_ROOM, NULL) : progress.result);

    uint64_t ticket = entries_own()->body.queued_at[GPU_QUEUE];
    uint64_t began = clock_now();
    if (gathering.last_round)
        began -= smaller(began - gathering.last_round, LONGEST_TIME_BETWEEN_ROUNDS);
    struct result result = wake_try(cause, (struct wake_bounds){progress.bytes, !progress.may_open});
    gathering.last_round = clock_now();
    gathering.time_in_rounds += gathering.last_round - began;
    if (has_room && result.reason == REASON_ROOM_TAKEN)
        member_note_shortage(&gathering.member, result.device);
    if (sleep_phase() != PHASE_AWAKE)
        return result;
    gathering.member.switch_time = gathering.time_in_rounds;
    gathering.last_round = gathering.time_in_rounds = 0;
    activity_restart();
    entries_own()->body.flags &= ~MEMBER_IS_CALLED;
    member_begin_turn(own_member(), ticket, false, clock_now());
    figures_update();
    if (!for_call)
        leave_queue();
    return result;
}

static void serve_request(const struct room_request *request)
{
    if (stays_in_line())
        return;
    struct member_need need = {0};
    need.on[request->device] = (struct gpu_need){.least = request->least, .wanted = request->wanted};
    struct progress progress = take_step(&need, request->least);
    uint64_t bytes = progress.bytes[request->device];
    if (is_done(&progress.result)) {
        const struct need reservation = {GPU_SLOT(request->device),
                                         entry_gpu_id(entries_own(), request->device), bytes, bytes,
                                         membership_read_free};
        progress.result = queue_reserve(&reservation, 1);
    }
    sleep_note_call_waiting(is_done(&progress.result) ? NULL : &progress.result);
    if (is_done(&progress.result)) {
        member_begin_turn(own_member(), entries_own()->body.queued_at[GPU_QUEUE], true, clock_now());
        gathering.owes_trim |= blocks_tensor_totals(blocks_totals().bytes).cached_bytes >=
                               larger(request->least, LEAST_CACHE_TO_TRIM);
        room_request_answer(request, bytes);
    } else if (progress.is_refused) {
        room_request_answer(request, 0);
    }
}

// PyTorch empties its cache only when an allocation fails, so here that would grow at the neighbours' cost.
// It can't be emptied for the call that lacks room, whose thread holds the allocator's lock.
static void trim_own_cache(void)
{
    if (!gathering.owes_trim || clock_now() < gathering.next_trim || exiting_is_known())
        return;
    gathering.owes_trim =
        sleep_phase() == PHASE_AWAKE && !action_trim(false, "a lack of room", &(struct reply){0});
    gathering.next_trim = clock_now() + TIME_BETWEEN_TRIMS;
}

static void hear_late_answers(void)
{
    if (!asking_expects_answers() || membership_last_look() < gathering.last_step)
        return;
    gathering.last_step = clock_now();
    struct neighbours neighbours;
    entries_read(&neighbours);
    asking_hear_answers(&neighbours);
    entries_free(&neighbours);
}

static void rest(void)
{
    struct entry_body *own = &entries_own()->body;
    if (queue_is_joined(GPU_QUEUE)) {
        figures_update();
        leave_queue();
    }
    const struct entry_body before = *own;
    member_rest(own_member(), sleep_phase() == PHASE_AWAKE, clock_now());
    if (memcmp(own, &before, sizeof before) != 0)
        entries_publish();
    hear_late_answers();
    trim_own_cache();
}

void gathering_attend(void)
{
    if (!membership_is_active())
        return;
    struct room_request request = room_request_read();
    if (sleep_phase() == PHASE_AWAKE && request.state == REQUEST_WAITING)
        serve_request(&request);
    else if (request.state == REQUEST_NONE && sleep_phase() != PHASE_WAITING_FOR_ROOM)
        rest();
}

static bool may_return(void)
{
    if (options.priority != PRIORITY_HIGH || !action_has_only_yielded() || exiting_is_known())
        return false;
    // Whoever took the room may not have used it yet.
    uint64_t now = clock_now();
    if (now < larger(gathering.next_return, figures_last_yield() + RETURN_INTERVAL))
        return false;
    gathering.next_return = now + RETURN_INTERVAL;
    struct neighbours neighbours;
    struct member_need need = need_of_wake();
    bool has_room = entries_read(&neighbours) && read_free(&need) < 0 &&
                    member_may_return(own_member(), &need, &neighbours);
    entries_free(&neighbours);
    return has_room;
}

static bool is_wanted_by_job(void)
{
    bool is_waking = sleep_phase() == PHASE_WAITING_FOR_ROOM;
    if (!entries_own()->body.job || (!is_waking && membership_last_look() < gathering.surveyed_at))
        return false;
    gathering.surveyed_at = clock_now();
    struct neighbours neighbours;
    bool is_wanted = entries_read(&neighbours) && ranks_want_wake(entries_own(), &neighbours);
    entries_free(&neighbours);
    return is_wanted;
}

const char *gathering_wake_cause(void)
{
    if (!membership_is_active())
        return NULL;
    return is_wanted_by_job() ? for_job : may_return() ? "its priority" : NULL;
}

uint64_t gathering_interval(void)
{
    if (!membership_is_active())
        return NEVER;
    if (queue_is_joined(GPU_QUEUE) && gathering.member.state != SHARE_CONTENT)
        return member_step_interval(&gathering.member);
    // No step could be taken, for want of descriptors or of NVML.
    bool wants_room = sleep_phase() == PHASE_WAITING_FOR_ROOM || room_request_read().state == REQUEST_WAITING;
    return wants_room ? RETRY_INTERVAL : NEVER;
}

bool gathering_is_waiting_for_turn(void)
{
    return gathering_interval() != NEVER && !(entries_own()->body.flags & MEMBER_GATHERS);
}
