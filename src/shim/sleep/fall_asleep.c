#include "sleep/fall_asleep.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/units.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "gate/closing.h"
#include "gate/gate.h"
#include "ledger/record.h"
#include "ledger/timeline.h"
#include "mover/mover.h"
#include "mover/stack_limit.h"
#include "reclaim/claim.h"
#include "reclaim/drain.h"
#include "reclaim/footprint.h"
#include "reclaim/frees.h"
#include "reclaim/kernel_loader.h"
#include "reclaim/quiet.h"
#include "reclaim/trim.h"
#include "room/helper_client.h"
#include "sleep/checkpoint.h"
#include "sleep/host_memory.h"
#include "sleep/host_reserve.h"
#include "sleep/job.h"
#include "sleep/job_hold.h"
#include "sleep/refusals.h"
#include "sleep/remembered.h"
#include "sleep/state.h"
#include "sleep/wake.h"
#include "sleep/wake_memory.h"

#define QUIET_PATIENCE (5 * SECOND)

static struct result driver_failure(enum reason reason, CUresult error)
{
    return result_failed(reason, driver_error_name(error));
}

// The drain comes first, with the gate open: a host callback may wait for a thread that is making calls.
// On success the gate is held, and we have the claim.
static struct result hold_when_quiet(bool only_if_idle, bool holds_nvml)
{
    uint64_t deadline = clock_now() + QUIET_PATIENCE;
    enum reason obstacle;
    do {
        uint64_t work_done = gate_work_done();
        CUresult error;
        enum drain_result drained = drain_and_claim(deadline, &error);
        if (drained == DRAIN_UNCLAIMED) {
            obstacle = REASON_CAPTURE_OPEN;
            continue;
        }
        if (drained == DRAIN_DONE && gate_work_done() == work_done && !gate_has_work_in_flight() &&
            gate_hold_if_quiet(work_done, holds_nvml))
            return result_done();
        claim_release();
        if (drained == DRAIN_FAILED)
            return driver_failure(REASON_DRAIN_FAILED, error);
        obstacle = drained == DRAIN_BUSY ? REASON_WORK_RUNNING : REASON_MAKING_CALLS;
        clock_pause(2 * MILLISECOND);
    } while (!only_if_idle && clock_now() < deadline);
    return result_refused(obstacle, NULL);
}

// A host callback may need one of the calls that are held, so those are let go if the work does not end.
static struct result hold_between_calls(uint64_t patience, bool holds_nvml)
{
    CUresult error;
    switch ((job_has_other_ranks() ? job_hold : quiet_try)(patience, holds_nvml, &error)) {
    case DRAIN_DONE:
        return result_done();
    case DRAIN_FAILED:
        return driver_failure(REASON_DRAIN_FAILED, error);
    case DRAIN_UNCLAIMED:
        return result_refused(REASON_CAPTURE_OPEN, NULL);
    default:
        return result_refused(REASON_WORK_RUNNING, NULL);
    }
}

// While every call waits, so that nothing changes between the figures that we take and the answers made of
// them.
static struct result settle(void)
{
    struct result result = refusals_check_calls();
    if (!is_done(&result))
        return result;
    frees_flush();
    CUresult error = drain_synchronize();
    if (!error) {
        trim_claimed(0, false);
        error = remembered_take();
    }
    return error ? driver_failure(REASON_DRAIN_FAILED, error) : result;
}

static struct result refuse_for_no_gain(enum reason contexts_stay)
{
    return (struct result){.outcome = OUTCOME_REFUSED, .reason = REASON_NO_GAIN, .cause = contexts_stay};
}

// A rank that yields stops with its job, even if it has nothing to give.
static bool is_pointless(const struct sleep_request *request, enum reason contexts_stay, uint64_t gain)
{
    return contexts_stay && !gain && !(request->moment == BETWEEN_CALLS && job_has_other_ranks());
}

// They alone are not worth a wake, unless there will be one anyway. A member keeps them until it is asked.
static bool stacks_are_a_gain(const struct sleep_request *request)
{
    return request->bytes || (!options.share && sleep_state() != STATE_AWAKE);
}

// Returns what has been gained by that.
static uint64_t lower_stacks(const struct sleep_request *request, const struct mover_plan *plan)
{
    // The last of them make a later checkpoint's room. No member offers those, so one that gave them could
    // not get them back.
    uint64_t kept = request->keeps_context ? ROOM_FOR_CHECKPOINT : 0;
    uint64_t before = stack_limit_absent_bytes();
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        if (!request->bytes || plan->bytes_on[device] < request->bytes[device])
            stack_limit_lower(device, kept);
    return stacks_are_a_gain(request) ? stack_limit_absent_bytes() - before : 0;
}

static struct result move_and_checkpoint(const struct sleep_request *request, enum reason contexts_stay,
                                         const struct mover_plan *plan)
{
    struct result moved = mover_move_out(request->keeps_context);
    if (!is_done(&moved))
        return moved;
    uint64_t gain = plan->device_bytes + lower_stacks(request, plan);
    if (!contexts_stay && wake_memory_least_free() < CHECKPOINT_LEAST_FREE)
        contexts_stay = REASON_GPU_TOO_FULL;
    CUresult error = CUDA_SUCCESS;
    if (!contexts_stay && !(error = checkpoint_save()))
        wake_memory_measure_checkpoint();
    if (error == CUDA_ERROR_NOT_SUPPORTED || error == CUDA_ERROR_OUT_OF_MEMORY) {
        contexts_stay =
            error == CUDA_ERROR_NOT_SUPPORTED ? REASON_CHECKPOINT_DECLINED : REASON_CHECKPOINT_RAN_OUT;
        error = checkpoint_cancel();
    }
    if (error)
        return driver_failure(REASON_CHECKPOINT_FAILED, error);
    return is_pointless(request, contexts_stay, gain)
               ? refuse_for_no_gain(contexts_stay)
               : (struct result){.outcome = OUTCOME_DONE, .reason = contexts_stay};
}

static struct result leave_gpu(const struct sleep_request *request, bool has_helper)
{
    bool sees_free_memory = has_helper && wake_memory_measure_awake();
    enum reason contexts_stay = request->keeps_context ? REASON_ONLY_SHORTFALL : checkpoint_obstacle();
    if (!contexts_stay && !sees_free_memory)
        contexts_stay = REASON_NO_HELPER;
    uint64_t wanted[RECORD_MAX_DEVICES] = {0};
    // With several GPUs moving has only been simulated, so there it must be asked for.
    bool moves = options.fast_sleep || (contexts_stay && driver.visible_devices == 1);
    for (int device = 0; moves && device < RECORD_MAX_DEVICES; device++)
        wanted[device] = request->bytes ? request->bytes[device] : UINT64_MAX;
    struct mover_plan plan;
    struct result result = mover_plan_devices(wanted, !contexts_stay, &plan);
    if (!is_done(&result))
        return result;
    if (!stacks_are_a_gain(request) && is_pointless(request, contexts_stay, plan.device_bytes))
        return refuse_for_no_gain(contexts_stay);
    if (!contexts_stay && !host_reserve_begin())
        return result_refused(REASON_FEW_DESCRIPTORS, NULL);

    uint64_t checkpointed = contexts_stay ? 0 : subtract_or_zero(footprint_held(), plan.device_bytes);
    result = host_memory_reserve(plan.host_bytes + checkpointed);
    if (is_done(&result))
        result = move_and_checkpoint(request, contexts_stay, &plan);
    host_memory_release();
    return result;
}

static void enter_asleep(const char *cause, uint64_t began, uint64_t held_before)
{
    struct record_sleep *figures = &record.header->sleep;
    uint64_t duration =
        timeline_event(EVENT_SLEEP, began, subtract_or_zero(held_before, sleep_held_bytes()), cause);
    RECORD_SET(figures->last_sleep_duration, duration);
    RECORD_ADD(figures->total_sleep_duration, duration);
    RECORD_ADD(figures->sleeps, 1);
    wake_memory_publish();
    sleep_enter(PHASE_ASLEEP, NULL);
}

// On success every call waits, and we have the claim.
static struct result stop_server(const struct sleep_request *request, bool has_helper, uint64_t work_done)
{
    kernel_loader_run(request->moment == WHEN_QUIET ? QUIET_PATIENCE : 0);
    if (request->moment == IF_IDLE && gate_work_done() != work_done)
        return result_refused(REASON_MAKING_CALLS, NULL);
    // A busy server would only fill them again. Whoever names a part has seen to them.
    if (request->moment != BETWEEN_CALLS && !request->bytes)
        trim_caches();
    // Also where the contexts stay for now, since they may have to follow.
    bool may_checkpoint = has_helper && driver.can_checkpoint && options.sleep_context != SLEEP_CONTEXT_KEEP;
    struct result result = request->moment == BETWEEN_CALLS
                               ? hold_between_calls(request->patience, may_checkpoint)
                               : hold_when_quiet(request->moment == IF_IDLE, may_checkpoint);
    if (!is_done(&result))
        return result;
    result = settle();
    if (!is_done(&result)) {
        job_tell(RANK_RUNS);
        quiet_end();
    }
    return result;
}

// Whatever a failure has left half done, a wake can put right. Only a driver that stays locked can't wait for
// one.
static struct result give_up_more(const struct sleep_request *request, bool has_helper)
{
    uint64_t began = record_now();
    enum sleep_phase previous = sleep_phase();
    struct result waiting_for = *sleep_waiting_for();
    gate_hold();
    sleep_enter(PHASE_FALLING_ASLEEP, NULL);
    struct result result = leave_gpu(request, has_helper);
    if (checkpoint_cancel()) {
        wake_undo_sleep();
        return result;
    }
    if (is_done(&result)) {
        uint64_t duration = record_now() - began;
        RECORD_ADD(record.header->sleep.last_sleep_duration, duration);
        RECORD_ADD(record.header->sleep.total_sleep_duration, duration);
    }
    wake_memory_publish();
    sleep_enter(previous, previous == PHASE_WAITING_FOR_ROOM ? &waiting_for : NULL);
    return result;
}

struct result fall_asleep(const struct sleep_request *request)
{
    uint64_t began = record_now(), work_done = gate_work_done(), held_before = sleep_held_bytes();
    // NVML was loaded with the first context, so this does not wait for the loader.
    if (sleep_phase() != PHASE_AWAKE)
        return sleep_context_place() == CONTEXTS_RUNNING
                   ? give_up_more(request, nvml_load() && helper_start())
                   : result_done();
    struct result result = refusals_check();
    if (!is_done(&result))
        return result;
    bool has_helper = nvml_load() && helper_start();
    result = stop_server(request, has_helper, work_done);
    if (!is_done(&result))
        return result;

    sleep_enter(PHASE_FALLING_ASLEEP, NULL);
    result = leave_gpu(request, has_helper);
    if (is_done(&result))
        enter_asleep(request->cause, began, held_before);
    else
        wake_undo_sleep();
    return result;
}
