#include "share/yield.h"

#include "actions/actions.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "ledger/blocks.h"
#include "ledger/record.h"
#include "ledger/timeline.h"
#include "reclaim/activity.h"
#include "reclaim/trim.h"
#include "room/notices.h"
#include "share/demand.h"
#include "share/figures.h"
#include "share/ranks.h"
#include "share/room_request.h"
#include "sleep/exiting.h"
#include "sleep/state.h"

#include <string.h>

// How long calls are held for the queue to drain. It doubles each time that they have to be let go.
#define FIRST_HOLD (500 * MILLISECOND)
#define LONGEST_HOLD (8 * SECOND)
#define TIME_BETWEEN_HOLDS (20 * MILLISECOND)
#define TIED_AFTER SECOND
// Or each block of another's model would wait to find that out anew.
#define TIED_FOR (10 * SECOND)
#define WARNING_AFTER (5 * SECOND)

static PER_PROCESS struct {
    uint64_t obstructed_since, next_try, hold;
    uint64_t tied_until;
    bool has_warned;
    enum reason last_refusal;
} yielding;

// An idle member's cache need not be copied, and may be all that is asked for. Returns how much it had.
static uint64_t empty_caches(uint64_t bytes[ENTRY_GPUS])
{
    uint64_t before[ENTRY_GPUS], emptied = 0;
    for (int device = 0; device < ENTRY_GPUS; device++)
        before[device] = blocks_unpooled_bytes_on(device);
    trim_caches();
    for (int device = 0; device < ENTRY_GPUS; device++) {
        uint64_t here = subtract_or_zero(before[device], blocks_unpooled_bytes_on(device));
        bytes[device] = subtract_or_zero(bytes[device], here);
        emptied += here;
    }
    return emptied;
}

// A rank that said no for being busy would leave the others held in vain.
static bool is_forced(const struct demand *demand)
{
    return !demand->is_trim && (demand->is_of_busy || entries_own()->body.job);
}

static struct result carry_out(const struct demand *demand, const char *cause, struct reply *reply)
{
    bool is_awake = sleep_phase() == PHASE_AWAKE;
    if (options.pin)
        return result_done();
    if (demand->is_trim) {
        figures_note_trim();
        if (is_awake)
            action_trim(false, cause, reply);
        return result_done();
    }
    if (figures_check_ranks().reason)
        return figures_check_ranks();
    bool is_idle = !demand->is_of_busy && is_awake && activity_is_idle_for(IDLE_TIME_OF_A_MEMBER);
    if (!is_forced(demand) && is_awake && !is_idle)
        return result_refused(REASON_MAKING_CALLS, NULL);
    uint64_t bytes[ENTRY_GPUS];
    memcpy(bytes, demand->bytes, sizeof bytes);
    uint64_t emptied = is_idle && !demand->takes_context ? empty_caches(bytes) : 0;
    // With nothing to move, the asker's figures were out of date. That is no refusal, which would be
    // remembered.
    bool is_needed = demand->takes_context || (is_awake && entries_own()->body.job);
    for (int device = 0; device < ENTRY_GPUS; device++) {
        bytes[device] = figures_yieldable_on(device) ? bytes[device] : 0;
        is_needed |= bytes[device] != 0;
    }
    const struct sleep_request request = {
        .cause = cause,
        .moment = is_forced(demand) ? BETWEEN_CALLS : IF_IDLE,
        .patience = larger(yielding.hold, FIRST_HOLD),
        .bytes = demand->takes_context ? NULL : bytes,
        .keeps_context = !demand->takes_context,
    };
    struct result result = is_needed ? action_yield(&request, reply) : result_done();
    reply->before += emptied;
    return result;
}

static bool is_obstructed(const struct result *result)
{
    return result->reason == REASON_CAPTURE_OPEN || result->reason == REASON_WORK_RUNNING ||
           result->reason == REASON_MAKING_CALLS;
}

static void forget_obstruction(void)
{
    yielding.obstructed_since = yielding.hold = yielding.next_try = 0;
    yielding.has_warned = false;
}

static void note_obstruction(const struct result *result, const char *asker)
{
    uint64_t now = clock_now();
    yielding.obstructed_since = yielding.obstructed_since ? yielding.obstructed_since : now;
    yielding.next_try = now + TIME_BETWEEN_HOLDS;
    if (result->reason == REASON_WORK_RUNNING)
        yielding.hold = smaller(2 * larger(yielding.hold, FIRST_HOLD), LONGEST_HOLD);
    if (now - yielding.obstructed_since >= TIED_AFTER) {
        yielding.tied_until = now + TIED_FOR;
        entries_own()->body.flags |= MEMBER_IS_TIED;
    }
    if (now - yielding.obstructed_since >= WARNING_AFTER && !yielding.has_warned) {
        yielding.has_warned = true;
        log_warn(
            "%s is waiting for room that this server can't give up: %s. If that is in turn waiting for the "
            "other, neither goes on",
            asker, EXPLAIN(result));
    }
}

static void record_yield(const struct result *result, const char *asker, uint64_t began, uint64_t bytes)
{
    if (bytes) {
        uint64_t duration = timeline_event(EVENT_YIELD, began, bytes, asker);
        RECORD_ADD(record.header->sleep_detail.yields, 1);
        RECORD_ADD(record.header->sleep_detail.yielded_bytes, bytes);
        log_info("yielded %s to %s in %u ms", SIZE_TEXT(bytes), asker, (unsigned)(duration / MILLISECOND));
    } else if (!is_done(result) && !is_obstructed(result) && result->reason != yielding.last_refusal) {
        log_warn("can't yield to %s: %s", asker, EXPLAIN(result));
    }
    yielding.last_refusal = is_done(result) ? REASON_NONE : result->reason;
}

// Returns false if it has to be tried again.
static bool try_to_yield(const struct demand *demand, uint64_t *bytes)
{
    // A call that has been given room uses it first, or it could lose it again and again, and then fail.
    bool has_grant = sleep_phase() == PHASE_AWAKE && room_request_read().state == REQUEST_GRANTED;
    if (has_grant || clock_now() < yielding.next_try)
        return false;
    struct entry_label label = entry_label(demand->asker);
    struct reply reply = {0};
    uint64_t began = record_now();
    struct entry_body *own = &entries_own()->body;
    entries_set_flag(MEMBER_IS_YIELDING, true);
    struct result result = carry_out(demand, label.text, &reply);
    own->flags &= ~MEMBER_IS_YIELDING;
    own->looked_at = clock_now();
    // An idle member that turns out to be busy only says so.
    if (is_obstructed(&result) && is_forced(demand)) {
        note_obstruction(&result, label.text);
        entries_publish();
        return false;
    }
    if (is_obstructed(&result))
        activity_restart();
    else if (!demand->is_trim)
        figures_note_yield(&result);

    *bytes = subtract_or_zero(reply.before, reply.after);
    record_yield(&result, label.text, began, *bytes);
    forget_obstruction();
    own->flags &= ~MEMBER_IS_TIED;
    figures_update();
    return true;
}

bool yield_if_asked(const struct neighbours *neighbours)
{
    if (exiting_is_known())
        return false;
    const struct demand demand = demand_find(entries_own(), neighbours);
    const struct entry *asker = demand.asker;
    if (!asker) {
        forget_obstruction();
        if (entries_own()->body.idle_since || clock_now() >= yielding.tied_until)
            entries_set_flag(MEMBER_IS_TIED, false);
        return false;
    }
    // Another rank may be opening its gate, since it has read that we are back.
    bool job_is_opening = entries_own()->body.job && entries_own()->body.flags & MEMBER_IS_BACK &&
                          ranks_allow_opening(entries_own(), neighbours);
    uint64_t bytes;
    if (job_is_opening || !try_to_yield(&demand, &bytes))
        return true;
    entries_own()->body.answered = (struct answered_ask){asker->body.stamp, asker->body.ask_serial, bytes};
    entries_publish();
    notices_send(asker);
    return false;
}
