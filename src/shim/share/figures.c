#include "share/figures.h"

#include "base/options.h"
#include "base/process.h"
#include "base/units.h"
#include "ledger/contexts.h"
#include "ledger/record.h"
#include "mover/mover.h"
#include "mover/stack_limit.h"
#include "reclaim/activity.h"
#include "reclaim/footprint.h"
#include "room/entries.h"
#include "share/ladder.h"
#include "share/ranks.h"
#include "sleep/checkpoint.h"
#include "sleep/exiting.h"
#include "sleep/host_memory.h"
#include "sleep/refusals.h"
#include "sleep/state.h"
#include "sleep/wake_memory.h"

#include <string.h>

#define MEASURE_INTERVAL SECOND
#define REFUSAL_MEMORY (10 * SECOND)
#define TRIM_MEMORY (5 * SECOND)

static PER_PROCESS struct {
    struct measurement {
        uint64_t made_at, known, unexplained;
    } measurements[ENTRY_GPUS];
    struct result by_ranks;
    struct result refusal; // as what_can_leave gives it
    bool movable_in_vain;  // the mover had bytes, and a yield could move none of them
    uint64_t yielded_at;
    uint64_t no_trim_before;
    struct host_room host;
    uint64_t host_measured_at;
} figures;

// NVML is too slow to ask at each update, so what it adds to our own sum is carried over.
static uint64_t estimate_held(int device)
{
    if (sleep_context_place() == CONTEXTS_CHECKPOINTED || !contexts_next(NULL))
        return 0;
    struct measurement *latest = &figures.measurements[device];
    uint64_t known = footprint_known_on(device);
    if (sleep_phase() == PHASE_AWAKE && known != latest->known &&
        clock_now() - latest->made_at >= MEASURE_INTERVAL) {
        uint64_t held = footprint_held_on(device);
        *latest = (struct measurement){clock_now(), known,
                                       subtract_or_zero(held, larger(known, footprint_known_on(device)))};
    }
    return known + latest->unexplained;
}

// The outcome says whether memory can leave, and the reason why it or the context can't.
static struct result what_can_leave(void)
{
    if (options.pin)
        return result_refused(REASON_PINNED, NULL);
    struct result result = sleep_phase() == PHASE_LOST ? *sleep_waiting_for() : refusals_check_calls();
    if (!is_done(&result))
        return result;
    if (figures.refusal.reason && clock_now() - figures.yielded_at < REFUSAL_MEMORY)
        return figures.refusal;
    if (figures_check_ranks().reason)
        return figures.by_ranks;
    result.reason = checkpoint_evident_obstacle();
    return result;
}

void figures_note_ranks(const struct neighbours *neighbours)
{
    const struct entry *rank = ranks_find_staying(entries_own(), neighbours);
    figures.by_ranks = rank ? result_refused(REASON_RANK_STAYS, entry_label(rank).text) : result_done();
}

struct result figures_check_ranks(void)
{
    return figures.by_ranks.reason && sleep_phase() == PHASE_AWAKE ? figures.by_ranks : result_done();
}

uint64_t figures_yieldable_on(int device)
{
    return mover_movable_on(device) + stack_limit_spare_on(device, ROOM_FOR_CHECKPOINT);
}

void figures_note_yield(const struct result *result)
{
    if (result->reason == REASON_RANK_STAYS)
        return;
    figures.refusal = *result;
    figures.yielded_at = clock_now();
    if (result->reason == REASON_NO_GAIN)
        figures.refusal = (struct result){.outcome = OUTCOME_DONE, .reason = result->cause};
    // What stops only the checkpoint is no reason to hold back the rest.
    if (result->reason == REASON_CHECKPOINT_FAILED || result->reason == REASON_FEW_DESCRIPTORS)
        figures.refusal.outcome = OUTCOME_DONE;
    figures.host_measured_at = 0;
    if (figures.refusal.reason == REASON_ONLY_SHORTFALL)
        figures.refusal.reason = REASON_NONE;
    figures.movable_in_vain = result->reason == REASON_NO_GAIN && mover_movable_bytes();
}

uint64_t figures_last_yield(void)
{
    return figures.yielded_at;
}

void figures_note_trim(void)
{
    figures.no_trim_before = clock_now() + TRIM_MEMORY;
}

static const struct host_room *measure_host(void)
{
    if (clock_now() - figures.host_measured_at >= MEASURE_INTERVAL) {
        figures.host = host_memory_room();
        figures.host_measured_at = clock_now();
    }
    return &figures.host;
}

uint64_t figures_returnable(void)
{
    struct result leaving = what_can_leave();
    if (!is_done(&leaving) && leaving.reason != REASON_NO_CONTEXT)
        return 0;
    return subtract_or_zero(measure_host()->capacity, mover_movable_bytes() + mover_absent_bytes());
}

// Pages of zeros take no room there, so these only bound what is promised, and not what is tried.
static void update_host_room(struct entry_body *own)
{
    const struct host_room *host = measure_host();
    own->host_room = subtract_or_zero(host->capacity, mover_absent_bytes());
    own->host_room_kept = subtract_or_zero(host->kept, mover_absent_bytes());
    own->host_spare = host->shared_spare;
}

static struct offer make_offer(int device, uint64_t held, const struct result *leaving)
{
    struct offer offer = {0};
    if (sleep_phase() == PHASE_AWAKE && !options.pin && clock_now() >= figures.no_trim_before)
        offer.can_trim = smaller(held, subtract_or_zero(footprint_recorded_on(device).idle, options.keep));
    bool is_refusing = figures.movable_in_vain && clock_now() - figures.yielded_at < REFUSAL_MEMORY;
    bool can_leave = is_done(leaving) && !is_refusing;
    offer.can_move = smaller(held, offer.can_trim + (can_leave ? mover_movable_on(device) : 0));
    if (can_leave)
        offer.stacks = smaller(held - offer.can_move, stack_limit_spare_on(device, ROOM_FOR_CHECKPOINT));
    offer.can_give = leaving->reason ? offer.can_move + offer.stacks : held;
    return offer;
}

static uint32_t flags_for_ranks(const struct result *leaving)
{
    enum sleep_phase phase = sleep_phase();
    if (phase == PHASE_AWAKE)
        return is_done(leaving) || leaving->reason == REASON_RANK_STAYS ? 0 : MEMBER_STAYS;
    if (phase == PHASE_LOST || exiting_is_known())
        return 0;
    bool is_back =
        phase == PHASE_WAITING_FOR_ROOM && sleep_context_place() == CONTEXTS_RUNNING && !wake_memory_needed();
    return MEMBER_SLEEPS | (is_back ? MEMBER_IS_BACK : 0);
}

void figures_update(void)
{
    struct entry_body *own = &entries_own()->body, before = *own;
    struct result leaving = what_can_leave();
    uint64_t all_held = own->size = 0;
    for (int device = 0; device < ENTRY_GPUS && entry_gpu_id(entries_own(), device); device++) {
        uint64_t held = own->held[GPU_SLOT(device)] = estimate_held(device);
        own->offers[GPU_SLOT(device)] = make_offer(device, held, &leaving);
        own->size += held + wake_memory_published_need(device);
        all_held += held;
    }
    update_host_room(own);
    bool is_idle = sleep_phase() != PHASE_AWAKE || activity_is_idle_for(IDLE_TIME_OF_A_MEMBER);
    ladder_note_idleness(own, is_idle, clock_now());
    own->flags = (own->flags & ~(MEMBER_STAYS | MEMBER_SLEEPS | MEMBER_IS_BACK)) | flags_for_ranks(&leaving);
    if (exiting_is_known())
        own->flags |= MEMBER_IS_TIED;
    if (memcmp(own, &before, sizeof before) != 0)
        entries_publish();
    RECORD_SET_TEXT(record.header->sleep_detail.cannot_yield,
                    all_held && !is_done(&leaving) ? EXPLAIN(&leaving) : "");
}
