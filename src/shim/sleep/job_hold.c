// A collective spins until every rank has launched its part. Ranks are held at different points, so the one
// that is ahead can't drain. Those that have drained therefore let a few calls pass, again and again, until
// none is ahead.
//
// A rank says that it is deciding before it looks at the others, and lets calls pass only if one of them has
// not drained. So once all have drained at one instant, none goes on. Two looks with no step of any rank's
// between them prove such an instant.
#include "sleep/job_hold.h"

#include "base/clock.h"
#include "base/units.h"
#include "gate/closing.h"
#include "reclaim/claim.h"
#include "sleep/job.h"

#define JOINING_PATIENCE (200 * MILLISECOND)
#define POLL_INTERVAL (MILLISECOND / 2)
#define LONGEST_STEP (2 * MILLISECOND)
// Ranks end one collective at slightly different times, and say so a little later.
#define LEAST_LAG (2 * MILLISECOND)
// At the deadline, for a rank that is deciding.
#define DECISION_PATIENCE (100 * MILLISECOND)

enum {
    LONGEST_STRIDE = 256
};

struct view {
    bool is_any_running, is_any_joining, is_any_draining, is_any_deciding;
    uint64_t steps; // of all the others together
};

static struct view look_at_others(void)
{
    struct neighbours ranks;
    struct view view = {.is_any_running = !job_read_ranks(&ranks)};
    entries_note_look(ranks.read_at);
    FOR_EACH_NEIGHBOUR (rank, &ranks) {
        if (!entry_is_live_member(rank, ranks.read_at))
            continue;
        uint32_t hold = rank->body.rank.hold;
        view.is_any_joining |= hold == RANK_IS_WILLING;
        view.is_any_draining |= hold == RANK_DRAINS;
        view.is_any_deciding |= hold == RANK_DECIDES;
        view.is_any_running |= hold == RANK_RUNS || hold > RANK_DECIDES;
        view.steps += rank->body.rank.hold_serial;
    }
    entries_free(&ranks);
    return view;
}

static bool has_work(const struct view *view)
{
    return view->is_any_running || view->is_any_joining || view->is_any_draining;
}

// With the gate open, so that a rank which never joins costs the job nothing.
static bool all_are_willing(void)
{
    job_tell(RANK_IS_WILLING);
    for (uint64_t deadline = clock_now() + JOINING_PATIENCE; clock_now() < deadline;
         clock_pause(2 * POLL_INTERVAL))
        if (!look_at_others().is_any_running)
            return true;
    return false;
}

// We have the claim only after DRAIN_DONE.
static enum drain_result drain(uint64_t deadline, CUresult *error)
{
    job_tell(RANK_DRAINS);
    while (!gate_is_quiet() && !claim_capture_is_open() && clock_now() < deadline)
        clock_pause(POLL_INTERVAL);
    enum drain_result drained = claim_capture_is_open() ? DRAIN_UNCLAIMED
                                : gate_is_quiet()       ? drain_and_claim(deadline, error)
                                                        : DRAIN_BUSY;
    if (drained != DRAIN_DONE && claim_is_ours())
        claim_release();
    return drained;
}

enum verdict {
    ALL_HAVE_DRAINED,
    CATCH_UP,
    GIVE_UP,
};

static enum verdict await_others(uint64_t catch_up_at, uint64_t deadline)
{
    for (uint64_t agreed_steps = UINT64_MAX;; clock_pause(POLL_INTERVAL)) {
        job_tell(RANK_IS_DRAINED);
        struct view view = look_at_others();
        bool have_all_drained = !has_work(&view) && !view.is_any_deciding;
        if (have_all_drained && view.steps == agreed_steps)
            return ALL_HAVE_DRAINED;
        agreed_steps = have_all_drained ? view.steps : UINT64_MAX;

        uint64_t now = clock_now();
        // Any held call counts. A framework's next one is mostly a query, which is no reason to wake.
        bool is_behind = view.is_any_draining && now >= catch_up_at && gate_first_call_held_at();
        if (view.is_any_running || now >= deadline + DECISION_PATIENCE)
            return GIVE_UP;
        if (!has_work(&view) || (!is_behind && now < deadline))
            continue;
        job_tell(RANK_DECIDES);
        view = look_at_others();
        if (has_work(&view))
            return now < deadline ? CATCH_UP : GIVE_UP;
    }
}

// How a rank closes in on the others.
struct pace {
    struct neighbours ranks; // as they were at our last drain
    unsigned stride;
    unsigned overshoots;
};

// Sets the next stride, and returns how long the others get to drain before we take it.
static uint64_t adjust_pace(struct pace *pace, uint64_t drain_time)
{
    struct neighbours ranks;
    job_read_ranks(&ranks);
    bool has_any_stepped = false, is_any_still_ahead = false;
    FOR_EACH_NEIGHBOUR (rank, &ranks) {
        if (!entry_is_live_member(rank, ranks.read_at))
            continue;
        const struct entry *before = entry_with_stamp(&pace->ranks, rank->body.stamp);
        // One that was only willing has since counted its first drain, which is no step.
        bool has_stepped =
            before && rank->body.rank.hold_serial !=
                          before->body.rank.hold_serial + (before->body.rank.hold == RANK_IS_WILLING);
        has_any_stepped |= has_stepped;
        is_any_still_ahead |= !has_stepped && rank->body.rank.hold == RANK_DRAINS;
    }
    entries_free(&pace->ranks);
    pace->ranks = ranks;

    // Those that had to catch up with us are at most one stride past us.
    bool was_ahead = has_any_stepped && !is_any_still_ahead;
    pace->stride = was_ahead ? 1 : (unsigned)smaller(pace->stride + pace->stride / 4 + 1, LONGEST_STRIDE);
    pace->overshoots += was_ahead;
    // They may need as long as we did, for work that waits for nobody. A drain that waited for their steps
    // tells nothing of that, so then the time doubles until it is enough.
    return has_any_stepped ? LEAST_LAG << pace->overshoots : larger(drain_time, LEAST_LAG);
}

enum drain_result job_hold(uint64_t patience, bool holds_nvml, CUresult *error)
{
    if (claim_capture_is_open())
        return DRAIN_UNCLAIMED;
    if (!all_are_willing() || !gate_hold_new_calls(holds_nvml)) {
        job_tell(RANK_RUNS);
        return DRAIN_BUSY;
    }
    uint64_t deadline = clock_now() + patience, began = clock_now();
    struct pace pace = {0};
    job_read_ranks(&pace.ranks);
    enum drain_result drained;
    while ((drained = drain(deadline, error)) == DRAIN_DONE) {
        uint64_t now = clock_now();
        enum verdict verdict = await_others(now + adjust_pace(&pace, now - began), deadline);
        if (verdict == ALL_HAVE_DRAINED)
            break;
        claim_release();
        drained = DRAIN_BUSY;
        if (verdict == GIVE_UP)
            break;
        job_tell(RANK_DRAINS);
        began = clock_now();
        gate_let_pass(pace.stride, began + LONGEST_STEP);
    }
    entries_free(&pace.ranks);
    if (drained != DRAIN_DONE) {
        job_tell(RANK_RUNS);
        gate_open();
    }
    return drained;
}
