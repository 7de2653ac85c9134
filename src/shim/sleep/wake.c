#include "sleep/wake.h"

#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "driver/driver.h"
#include "gate/closing.h"
#include "ledger/record.h"
#include "ledger/timeline.h"
#include "mover/mover.h"
#include "mover/stack_limit.h"
#include "reclaim/claim.h"
#include "reclaim/frees.h"
#include "room/entries.h"
#include "sleep/answers.h"
#include "sleep/checkpoint.h"
#include "sleep/held_requests.h"
#include "sleep/host_reserve.h"
#include "sleep/put_off_calls.h"
#include "sleep/state.h"
#include "sleep/wake_memory.h"

enum {
    // For errors that no waiting cures.
    ATTEMPTS = 3
};

static PER_PROCESS struct {
    uint64_t began, held_before;
    uint64_t most_to_move[RECORD_MAX_DEVICES]; // in the try that is under way
    unsigned failures;
    CUdevice failed_on;
    struct result failure; // the one to name if the server is lost
    const char *cause;
    bool is_undoing_sleep;
} wake;

static void reopen(void)
{
    gate_hold();
    frees_flush();
    claim_release();
    put_off_calls_replay();
    asleep_nvml_settle();
    wake = (__typeof__(wake)){0};
    sleep_enter(PHASE_AWAKE, NULL);
}

static void begin_once(void)
{
    if (!wake.began) {
        wake.began = record_now();
        wake.held_before = sleep_held_bytes();
    }
}

struct result wake_wait(struct result what)
{
    begin_once();
    sleep_enter(PHASE_WAITING_FOR_ROOM, &what);
    return what;
}

static struct result lose(struct result why)
{
    wake_memory_release(false);
    if (!checkpoint_is_restoring())
        host_reserve_release();
    sleep_enter(PHASE_LOST, &why);
    return why;
}

static struct result wait_for_restore(void)
{
    // A member is only blocked if nobody can yield.
    if (!(entries_own()->body.flags & MEMBER_SHARES))
        entries_own()->body.flags |= MEMBER_IS_BLOCKED;
    wake_memory_publish();
    return wake_wait((struct result){
        .outcome = OUTCOME_FAILED, .reason = REASON_RESTORE_WAITS, .needed = wake_memory_needed()});
}

// Once the contexts run, all that is left is copying, which can be done again as often as it takes.
static struct result after_error(CUresult error)
{
    if (error == CUDA_ERROR_NOT_READY && sleep_context_place() == CONTEXTS_CHECKPOINTED)
        return checkpoint_is_restoring() ? wait_for_restore()
                                         : wake_wait(result_failed(REASON_THREADS, NULL));
    const char *name = error == MOVER_READ_FAILED ? "an unreadable or damaged file in VACATE_SLEEP_DIR"
                                                  : driver_error_name(error);
    bool can_retry = sleep_context_place() == CONTEXTS_RUNNING;
    if (can_retry && error == CUDA_ERROR_OUT_OF_MEMORY)
        return wake_wait((struct result){
            .outcome = OUTCOME_FAILED, .reason = REASON_ROOM_TAKEN, .device = wake.failed_on});
    if (can_retry && error == CUDA_ERROR_OPERATING_SYSTEM)
        return wake_wait(result_failed(REASON_HOST_SHORTAGE, name));
    // After a failed restore the driver answers each later try with an error that hides the cause.
    if (!wake.failures || can_retry) {
        wake.failure = result_failed(REASON_BEYOND_REPAIR, name);
        wake.failure.cause = error == CUDA_ERROR_OUT_OF_MEMORY ? REASON_ROOM_TAKEN : REASON_NONE;
    }
    if (++wake.failures < ATTEMPTS && !checkpoint_has_failed() && !mover_is_stuck())
        return wake_wait(result_failed(REASON_WAKE_RETRY, name));
    // First, since a server may exit at its first failed call.
    log_warn("the wake failed beyond repair with %s. CUDA calls fail from now on: restart the server%s",
             wake.failure.subject,
             wake.failure.cause == REASON_ROOM_TAKEN
                 ? ". Its restore found too little room, which another program can take at that moment; "
                   "--sleep-context auto only lets the context go where a restore can wait"
                 : "");
    return lose(wake.failure);
}

static void bound_move(const uint64_t *most)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        wake.most_to_move[device] =
            most ? subtract_or_zero(most[device], wake_memory_needed_by_contexts(device)) : UINT64_MAX;
}

static CUresult bring_back_stacks_and_memory(void)
{
    bool gave_stacks[RECORD_MAX_DEVICES];
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        gave_stacks[device] = stack_limit_absent_on(device);
    CUresult error = stack_limit_restore(&wake.failed_on);
    if (error || !(error = mover_bring_back_devices(wake.most_to_move)))
        return error;
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        // As the sleep left them. Other jobs count on that room if this wake is given up.
        if (gave_stacks[device])
            stack_limit_lower(device, entries_own()->body.flags & MEMBER_SHARES ? ROOM_FOR_CHECKPOINT : 0);
        // The other GPUs keep what has come back.
        if (mover_absent_on(device))
            wake.failed_on = device;
    }
    return error;
}

static CUresult come_back(void)
{
    bool was_checkpointed = sleep_context_place() == CONTEXTS_CHECKPOINTED;
    CUresult error = checkpoint_restore();
    if (checkpoint_is_restoring())
        return error;
    if (!error && was_checkpointed)
        wake_memory_note_restore();
    if (!error)
        error = bring_back_stacks_and_memory();
    wake_memory_publish();
    // A member that shares may want more than its wake does.
    wake_memory_release(error || wake_memory_needed() || entries_own()->body.flags & MEMBER_SHARES);
    return error;
}

bool wake_can_use(const uint64_t *bytes)
{
    bool brings_any = !mover_absent_bytes() && wake_memory_needed();
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        uint64_t for_contexts = wake_memory_needed_by_contexts(device);
        if (bytes[device] < for_contexts)
            return false;
        brings_any |=
            mover_absent_on(device) && bytes[device] >= for_contexts + mover_smallest_absent_on(device);
    }
    return brings_any;
}

static void record_wake(const char *cause)
{
    struct record_sleep *figures = &record.header->sleep;
    uint64_t duration =
        timeline_event(EVENT_WAKE, wake.began, subtract_or_zero(sleep_held_bytes(), wake.held_before), cause);
    RECORD_SET(figures->last_wake_duration, duration);
    RECORD_ADD(figures->total_wake_duration, duration);
    RECORD_ADD(figures->wakes, 1);
    timeline_count_wait(duration);
    RECORD_SET_TEXT(figures->woken_by, cause);
}

void wake_forget_freed(void)
{
    if (mover_forget_freed())
        wake_memory_publish();
}

struct result wake_try(const char *cause, struct wake_bounds bounds)
{
    begin_once();
    wake_forget_freed();
    if (held_requests_are_waiting())
        return wait_for_restore();
    wake.cause = cause;
    struct result result = result_done();
    if (!checkpoint_is_restoring()) {
        bound_move(bounds.most);
        if (sleep_context_place() == CONTEXTS_CHECKPOINTED)
            result = host_reserve_check();
        if (is_done(&result))
            result = wake_memory_reserve(bounds.most);
    }
    if (!is_done(&result))
        return wake_wait(result);

    sleep_enter(PHASE_WAKING, NULL);
    CUresult error = come_back();
    if (error)
        return after_error(error);
    if (wake_memory_needed() || bounds.stays_closed)
        return wake_wait(result_failed(REASON_REST_OF_ROOM, NULL));
    record_wake(cause);
    reopen();
    return result;
}

void wake_undo_sleep(void)
{
    sleep_enter(PHASE_WAKING, NULL);
    wake.is_undoing_sleep = true;
    // What has left the GPU comes back by way of the queue, since its room may be promised to another by now.
    CUresult error = checkpoint_cancel();
    wake_memory_publish();
    if (!error && (mover_absent_bytes() || stack_limit_absent_bytes())) {
        struct result result = wake_memory_reserve(NULL);
        if (!is_done(&result)) {
            wake_wait(result);
            return;
        }
        bound_move(NULL);
        error = come_back();
    }
    if (error) {
        after_error(error);
        return;
    }
    reopen();
}

const char *wake_must_finish_for(void)
{
    return wake.is_undoing_sleep ? "a failed sleep" : checkpoint_is_restoring() ? wake.cause : NULL;
}

// A try that fails on one GPU keeps what has come back on the others.
static bool is_back_on_any_gpu(void)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        if (mover_movable_on(device) || stack_limit_spare_on(device, 0))
            return true;
    return false;
}

void wake_cancel(void)
{
    // A driver that is still locked can't be left so.
    wake.is_undoing_sleep = sleep_context_place() == CONTEXTS_LOCKED;
    if (wake.is_undoing_sleep)
        return;
    wake = (__typeof__(wake)){0};
    // Or the room of its whole job would be kept from others, after a try that ran out of memory.
    if (!(entries_own()->body.flags & MEMBER_SHARES) && !is_back_on_any_gpu())
        entries_set_flag(MEMBER_SLEEPS, true);
    wake_memory_release(false);
    sleep_enter(PHASE_ASLEEP, NULL);
}

void wake_abandon(void)
{
    lose(result_failed(REASON_ITS_EXIT, NULL));
}
