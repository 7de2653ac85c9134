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
        if (!(rank->body.flags & MEMBER_SHARES) || entry_is_silent(rank, ranks.read_at))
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

enum drain_result job_hold(uint64_t patience, bool holds_nvml, CUresult *error)
{
    if (claim_capture_is_open())
        return DRAIN_UNCLAIMED;
    if (!all_are_willing() || !gate_hold_new_calls(holds_nvml)) {
        job_tell(RANK_RUNS);
        return DRAIN_BUSY;
    }
    uint64_t deadline = clock_now() + patience, began = clock_now(), steps = look_at_others().steps;
    enum drain_result drained;
    for (unsigned stride = 0; (drained = drain(deadline, error)) == DRAIN_DONE;) {
        uint64_t steps_before = steps, now = clock_now();
        steps = look_at_others().steps;
        // If another has had to catch up with us, it is at most one stride past us, and our drain was long
        // only for that. Otherwise the others may need as long again for work that waits for nobody.
        bool was_ahead = steps != steps_before;
        stride = was_ahead ? 1 : (unsigned)smaller(stride + stride / 4 + 1, LONGEST_STRIDE);
        enum verdict verdict = await_others(now + larger(was_ahead ? 0 : now - began, LEAST_LAG), deadline);
        if (verdict == ALL_HAVE_DRAINED)
            return DRAIN_DONE;
        claim_release();
        drained = DRAIN_BUSY;
        if (verdict == GIVE_UP)
            break;
        job_tell(RANK_DRAINS);
        began = clock_now();
        gate_let_pass(stride, began + LONGEST_STEP);
    }
    job_tell(RANK_RUNS);
    gate_open();
    return drained;
}
