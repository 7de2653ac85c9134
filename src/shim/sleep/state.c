#include "sleep/state.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/invariant.h"
#include "base/log.h"
#include "base/process.h"
#include "gate/closing.h"
#include "ledger/record.h"
#include "mover/mover.h"
#include "reclaim/claim.h"
#include "reclaim/footprint.h"
#include "record/snapshot.h"
#include "sleep/job.h"

#define TO(phase) (1U << PHASE_##phase)

static const struct {
    enum process_state state;
    unsigned successors;
} phases[PHASE_END] = {
    [PHASE_AWAKE] = {STATE_AWAKE, TO(FALLING_ASLEEP)},
    [PHASE_FALLING_ASLEEP] = {STATE_AWAKE, TO(ASLEEP) | TO(WAITING_FOR_ROOM) | TO(WAKING)},
    [PHASE_ASLEEP] = {STATE_ASLEEP, TO(FALLING_ASLEEP) | TO(WAITING_FOR_ROOM) | TO(WAKING)},
    [PHASE_WAITING_FOR_ROOM] = {STATE_WAKING, TO(WAITING_FOR_ROOM) | TO(WAKING) | TO(ASLEEP) |
                                                  TO(FALLING_ASLEEP) | TO(LOST)},
    [PHASE_WAKING] = {STATE_WAKING, TO(AWAKE) | TO(WAITING_FOR_ROOM) | TO(LOST)},
    [PHASE_LOST] = {STATE_ASLEEP, 0},
};

static PER_PROCESS struct {
    enum sleep_phase phase; // unrecorded until the first sleep
    enum context_place context_place;
    enum process_state state;
    struct result waiting_for;
    bool has_logged_wait;
    uint64_t blocked_at; // when the time blocked was last brought up to date, or 0 if it is not running
    uint64_t time_blocked;
} machine;

enum sleep_phase sleep_phase(void)
{
    enum sleep_phase phase = __atomic_load_n(&machine.phase, __ATOMIC_ACQUIRE);
    return phase == PHASE_UNRECORDED ? PHASE_AWAKE : phase;
}

enum process_state sleep_state(void)
{
    return __atomic_load_n(&machine.state, __ATOMIC_ACQUIRE);
}

static void check_transition(enum sleep_phase from, enum sleep_phase to, const struct result *why)
{
    INVARIANT(phases[from].successors & 1U << to);
    INVARIANT(!gate_is_open());
    INVARIANT((why != NULL) == (to == PHASE_WAITING_FOR_ROOM || to == PHASE_LOST));
    // The worker has the claim from the holding of the gate until the put-off calls are made.
    INVARIANT(claim_is_ours() == (to != PHASE_AWAKE));
    INVARIANT(to != PHASE_AWAKE || (machine.context_place == CONTEXTS_RUNNING && !mover_absent_bytes()));
    INVARIANT(to != PHASE_ASLEEP || machine.context_place != CONTEXTS_LOCKED);
}

// Among members that share, such a wait ends by itself.
static bool is_wait_for_turn(enum reason reason)
{
    return options.share &&
           (reason == REASON_EARLIER_IN_QUEUE || reason == REASON_TURN || reason == REASON_ROOM_RESERVED ||
            reason == REASON_YIELD_UNDER_WAY || reason == REASON_REST_OF_ROOM);
}

// `waiter` is NULL if nothing waits.
static void note_wait(const char *waiter, const struct result *why)
{
    uint64_t now = clock_now();
    bool is_blocked = waiter && !is_wait_for_turn(why->reason);
    if (machine.blocked_at)
        ATOMIC_SET(machine.time_blocked, machine.time_blocked + now - machine.blocked_at);
    machine.blocked_at = is_blocked ? now : 0;
    if (is_blocked && !machine.has_logged_wait)
        log_info("%s is waiting for %s", waiter, EXPLAIN(why));
    machine.has_logged_wait |= is_blocked;
    machine.waiting_for = why ? *why : result_done();
    RECORD_SET_TEXT(record.header->sleep.waiting_for, EXPLAIN(&machine.waiting_for));
}

void sleep_note_call_waiting(const struct result *why)
{
    if (sleep_phase() != PHASE_AWAKE && sleep_phase() != PHASE_ASLEEP)
        return;
    note_wait(why ? "an allocation" : NULL, why);
    machine.has_logged_wait &= why != NULL;
}

uint64_t sleep_time_blocked(void)
{
    return ATOMIC_GET(machine.time_blocked);
}

void sleep_enter(enum sleep_phase phase, const struct result *why)
{
    enum sleep_phase previous = sleep_phase();
    check_transition(previous, phase, why);
    if (phase != previous)
        log_debug("%s -> %s%s%s", sleep_phase_name(previous), sleep_phase_name(phase), why ? ": " : "",
                  why ? EXPLAIN(why) : "");
    // A sleeper that gives up more of its memory is no more awake for that.
    if (phase != PHASE_FALLING_ASLEEP)
        __atomic_store_n(&machine.state, phases[phase].state, __ATOMIC_RELEASE);
    __atomic_store_n(&machine.phase, phase, __ATOMIC_RELEASE);

    // Before the gate moves, so that whoever it lets through sees the new phase.
    note_wait(phase == PHASE_WAITING_FOR_ROOM ? "the wake" : NULL, why);
    machine.has_logged_wait &= machine.state == STATE_WAKING;
    RECORD_SET(record.header->sleep.state, machine.state);
    RECORD_SET(record.header->sleep_detail.phase, phase);
    job_tell(phase == PHASE_AWAKE ? RANK_RUNS : RANK_IS_DRAINED);

    if (phase == PHASE_AWAKE)
        gate_open();
    else if (phase == PHASE_FALLING_ASLEEP)
        gate_close();
    else if (phase == PHASE_LOST)
        gate_break(why && why->reason == REASON_ITS_EXIT ? CUDA_ERROR_DEINITIALIZED : CUDA_ERROR_UNKNOWN);
}

const struct result *sleep_waiting_for(void)
{
    return &machine.waiting_for;
}

enum context_place sleep_context_place(void)
{
    return __atomic_load_n(&machine.context_place, __ATOMIC_ACQUIRE);
}

void sleep_set_context_place(enum context_place place)
{
    INVARIANT(sleep_phase() == PHASE_FALLING_ASLEEP || sleep_phase() == PHASE_WAKING);
    __atomic_store_n(&machine.context_place, place, __ATOMIC_RELEASE);
    RECORD_SET(record.header->sleep.checkpointed, place == CONTEXTS_CHECKPOINTED);
}

uint64_t sleep_held_bytes(void)
{
    // NVML blocks under the driver's lock.
    if (machine.context_place == CONTEXTS_RUNNING)
        return footprint_held();
    if (machine.context_place == CONTEXTS_LOCKED)
        return footprint_known();
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        RECORD_SET(record.header->devices[device].process_bytes, 0);
    return 0;
}
