#include "actions/actions.h"

#include "actions/trim_reply.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "frameworks/collector.h"
#include "frameworks/holders/request.h"
#include "frameworks/notebook.h"
#include "gate/gate.h"
#include "ledger/threads.h"
#include "ledger/timeline.h"
#include "ledger/totals.h"
#include "reclaim/activity.h"
#include "reclaim/claim.h"
#include "reclaim/footprint.h"
#include "reclaim/trim.h"
#include "sleep/exiting.h"
#include "sleep/fall_asleep.h"
#include "sleep/state.h"
#include "sleep/wake.h"

#define REFRESH_PATIENCE (20 * MILLISECOND)

static PER_PROCESS void (*on_sleep)(void);
static PER_PROCESS struct result (*waker)(const char *cause);
static PER_PROCESS enum reason kept_because;
static PER_PROCESS bool has_only_yielded;
static PER_PROCESS uint64_t held_before_wake;

void actions_on_sleep(void (*notify)(void))
{
    on_sleep = notify;
}

void actions_wake_by(struct result (*try_to_wake)(const char *cause))
{
    waker = try_to_wake;
}

void action_sample(void)
{
    timeline_sample(footprint_recorded().idle);
    totals_update(gate_work_done());
    notebook_name_cells();
}

static void refuse(struct reply *reply, enum reason reason)
{
    reply_set(reply, OUTCOME_REFUSED, "%s", EXPLAIN(&(struct result){.reason = reason}));
}

bool action_trim(bool deep, const char *cause, struct reply *reply)
{
    if (sleep_phase() != PHASE_AWAKE) {
        reply->before = reply->after = sleep_held_bytes();
        reply_set(reply, OUTCOME_DONE, "released nothing, because the server is asleep");
    } else if (options.mode != MODE_ON) {
        refuse(reply, REASON_OBSERVING);
    } else {
        struct trim_result result = trim(deep || options.deep_trim, cause);
        if (result.outcome == TRIM_MUST_WAIT)
            return false;
        trim_reply_set(reply, &result);
    }
    log_info("trim: %s%s", reply->outcome == OUTCOME_DONE ? "" : "released nothing: ", reply->message);
    action_sample();
    return true;
}

static void say_lost(struct reply *reply)
{
    reply_set(reply, OUTCOME_FAILED, "the server can't wake, and is waiting for %s",
              EXPLAIN(sleep_waiting_for()));
}

static struct result try_to_sleep(const struct sleep_request *request, struct reply *reply)
{
    struct result result = fall_asleep(request);
    if (is_done(&result)) {
        reply->after = sleep_held_bytes();
        RECORD_SET_TEXT(record.header->sleep_detail.kept_because, EXPLAIN(&result));
        on_sleep();
    }
    // Any other refusal or failure may pass, and leaves what there is still to give.
    if (is_done(&result))
        kept_because = result.reason;
    else if (result.reason == REASON_NO_GAIN && !request->keeps_context)
        kept_because = result.cause;
    action_sample();
    return result;
}

struct result action_yield(const struct sleep_request *request, struct reply *reply)
{
    reply->before = reply->after = sleep_held_bytes();
    has_only_yielded |= sleep_phase() == PHASE_AWAKE;
    return sleep_phase() == PHASE_LOST ? *sleep_waiting_for() : try_to_sleep(request, reply);
}

bool action_has_only_yielded(void)
{
    return sleep_phase() == PHASE_ASLEEP && has_only_yielded;
}

bool action_is_partly_asleep(void)
{
    return sleep_phase() == PHASE_ASLEEP &&
           (kept_because == REASON_ONLY_SHORTFALL || kept_because == REASON_GPU_TOO_FULL ||
            kept_because == REASON_REST_OF_ROOM);
}

static void announce_sleep(const struct result *result, uint64_t duration, struct reply *reply)
{
    reply_set(reply, OUTCOME_DONE, "asleep after %u ms: released %s; %s still held%s%s",
              (unsigned)(duration / MILLISECOND), SIZE_TEXT(subtract_or_zero(reply->before, reply->after)),
              SIZE_TEXT(reply->after), result->reason ? ", because " : "", EXPLAIN(result));
    log_info("%s", reply->message);
}

struct result action_sleep(const char *cause, enum sleep_moment moment, struct reply *reply)
{
    has_only_yielded = false;
    reply->before = reply->after = sleep_held_bytes();
    if (sleep_phase() == PHASE_LOST) {
        say_lost(reply);
        return *sleep_waiting_for();
    }
    if (sleep_phase() == PHASE_ASLEEP && !action_is_partly_asleep()) {
        reply_set(reply, OUTCOME_DONE, "already asleep");
        return result_done();
    }
    bool was_partly_asleep = sleep_phase() == PHASE_ASLEEP;
    uint64_t began = record_now();
    const struct sleep_request request = {.cause = cause, .moment = moment};
    struct result result = sleep_phase() == PHASE_WAITING_FOR_ROOM
                               ? result_refused(REASON_WAKE_UNDER_WAY, NULL)
                           : options.mode != MODE_ON ? result_refused(REASON_OBSERVING, NULL)
                                                     : try_to_sleep(&request, reply);
    if (is_done(&result)) {
        // One that had yielded a part has its last sleep from then, and no event for this step.
        uint64_t duration =
            was_partly_asleep
                ? timeline_event(EVENT_SLEEP, began, subtract_or_zero(reply->before, reply->after), cause)
                : record.header->sleep.last_sleep_duration;
        announce_sleep(&result, duration, reply);
    } else {
        reply_set(reply, result.outcome, "%s", EXPLAIN(&result));
    }
    RECORD_SET_TEXT(record.header->sleep_detail.refusal, is_done(&result) ? "" : reply->message);
    return result;
}

bool action_wake(const char *cause, struct reply *reply)
{
    enum sleep_phase before = sleep_phase();
    // A wake that waits tries many times a second, and NVML is slow.
    held_before_wake = before == PHASE_WAITING_FOR_ROOM ? held_before_wake : sleep_held_bytes();
    reply->before = reply->after = held_before_wake;
    if (before == PHASE_LOST)
        say_lost(reply);
    if (before == PHASE_AWAKE)
        reply_set(reply, OUTCOME_DONE, "already awake");
    if (before == PHASE_LOST || before == PHASE_AWAKE)
        return true;

    struct result result = waker ? waker(cause) : wake_try(cause, (struct wake_bounds){0});
    if (sleep_phase() == PHASE_WAITING_FOR_ROOM) {
        reply_set(reply, OUTCOME_FAILED, "still asleep, waiting for %s", EXPLAIN(&result));
        return false;
    }
    if (is_done(&result)) {
        reply->after = sleep_held_bytes();
        reply_set(reply, OUTCOME_DONE, "awake after %u ms, for %s; %s held",
                  (unsigned)(record.header->sleep.last_wake_duration / MILLISECOND), cause,
                  SIZE_TEXT(reply->after));
        log_info("%s", reply->message);
    } else {
        say_lost(reply);
    }
    activity_restart();
    action_sample();
    return true;
}

void action_cancel_wake(void)
{
    wake_cancel();
    if (sleep_held_bytes() > held_before_wake) {
        kept_because = REASON_REST_OF_ROOM;
        activity_restart();
    }
}

static void mark_or_refresh(const struct request *request, struct reply *reply)
{
    // A mark keeps the driver's figures too, so they come first.
    if (sleep_phase() == PHASE_AWAKE && claim_wait(clock_now() + REFRESH_PATIENCE)) {
        footprint_update();
        claim_release();
    }
    action_sample();
    reply->before = reply->after = sleep_held_bytes();
    if (request->action == ACTION_REFRESH) {
        threads_update_names();
        reply_set(reply, OUTCOME_DONE, "refreshed");
    } else if (timeline_mark(request->name)) {
        reply_set(reply, OUTCOME_DONE, "marked");
    } else {
        reply_set(reply, OUTCOME_FAILED, "the record has no room for the mark");
    }
}

static bool collect(uint64_t submitted, struct reply *reply)
{
    if (options.mode != MODE_ON)
        refuse(reply, REASON_OBSERVING);
    else if (sleep_phase() != PHASE_AWAKE)
        reply_set(reply, OUTCOME_DONE, "Python's collector was not run");
    else // a finalizer's call could break a capture
        return !claim_capture_is_open() && collector_attend(submitted, reply);
    return true;
}

bool action_for_request(const struct request *request, uint64_t submitted, struct reply *reply)
{
    if (exiting_is_known()) {
        refuse(reply, REASON_EXITING);
        return true;
    }
    switch (request->action) {
    case ACTION_TRIM:
    case ACTION_DEEP_TRIM:
        return action_trim(request->action == ACTION_DEEP_TRIM, "request", reply);
    case ACTION_SLEEP:
        if (action_sleep("request", WHEN_QUIET, reply).outcome != OUTCOME_DONE)
            log_line(reply->outcome == OUTCOME_FAILED ? LOG_WARN : LOG_INFO, "not sleeping: %s",
                     reply->message);
        break;
    case ACTION_WAKE:
        return action_wake("request", reply) ||
               (request->timeout_ms && (clock_now() - submitted) / MILLISECOND >= request->timeout_ms);
    case ACTION_COLLECT:
        return collect(submitted, reply);
    case ACTION_HOLDERS:
        return holders_attend(request, submitted, reply);
    case ACTION_MARK:
    case ACTION_REFRESH:
        mark_or_refresh(request, reply);
        break;
    case ACTION_SET: // the worker's own
        break;
    }
    return true;
}
