#include "gate/closing.h"

#include "arch/x86_64/arch.h"
#include "base/clock.h"
#include "gate/gate.h"
#include "gate/threads.h"

#define STUCK_AFTER (500 * MILLISECOND)
#define POLL_INTERVAL (MILLISECOND / 10)

PER_PROCESS struct gate_words gate_words;

static PER_PROCESS struct {
    bool holds_nvml;
    int error;
    bool admits_guest;
    unsigned passes;
    uint64_t closed_at;
    uint64_t first_call_held_at;
} gate;

static bool is_in_flight(enum call_class up_to)
{
    FOR_EACH_GATE_THREAD (thread) {
        const struct gate_slot *slot = LOAD(thread->in_flight);
        if (slot && LOAD(slot->target) && slot->class <= up_to)
            return true;
    }
    return false;
}

bool gate_has_work_in_flight(void)
{
    return is_in_flight(CALL_FORBIDS_SLEEP);
}

static void set_state(enum gate_state state)
{
    __atomic_store_n(&gate_words.state, state, __ATOMIC_SEQ_CST);
    arch_wake_waiters(&gate_words.state);
}

static void fence_all_threads(void)
{
    // Without the system call, wait far longer than a processor ever keeps a store to itself.
    if (!arch_fence_all_threads())
        clock_pause(10 * MILLISECOND);
}

static bool has_taker_in_flight(bool only_of_known_size)
{
    FOR_EACH_GATE_THREAD (thread) {
        const struct gate_slot *slot = LOAD(thread->in_flight);
        if (slot && LOAD(slot->target) && (slot->is_allocation || (slot->is_retried && !only_of_known_size)))
            return true;
    }
    return false;
}

bool gate_has_taker_in_flight(void)
{
    return has_taker_in_flight(false);
}

bool gate_has_allocation_in_flight(void)
{
    return has_taker_in_flight(true);
}

bool gate_is_quiet(void)
{
    return !is_in_flight(gate_holds_nvml() ? CALL_NVML : CALL_QUERY);
}

bool gate_hold_new_calls(bool holds_nvml)
{
    // Or a sleep that follows a wake at once could shut out the very calls that asked for it.
    if (gate_waiting_call())
        return false;
    STORE(gate.holds_nvml, holds_nvml);
    STORE(gate.first_call_held_at, 0);
    set_state(GATE_HELD);
    fence_all_threads();
    return true;
}

void gate_let_pass(unsigned work_calls, uint64_t deadline)
{
    STORE(gate.passes, work_calls);
    do {
        arch_wake_waiters(&gate_words.state);
        clock_pause(POLL_INTERVAL);
    } while (LOAD(gate.passes) && clock_now() < deadline);
    __atomic_exchange_n(&gate.passes, 0, __ATOMIC_SEQ_CST);
}

// Every call exchanges, so that the worker sees it in flight once the passes are withdrawn.
bool gate_take_pass(const struct gate_slot *slot)
{
    unsigned passes = LOAD(gate.passes), cost = slot->class <= CALL_FORBIDS_SLEEP;
    while (passes && !__atomic_compare_exchange_n(&gate.passes, &passes, passes - cost, true,
                                                  __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE))
        ;
    return passes;
}

bool gate_hold_if_quiet(uint64_t work_done, bool holds_nvml)
{
    if (!gate_hold_new_calls(holds_nvml))
        return false;
    // A thread that polls is nearly always in a query, so queries get a moment to return.
    uint64_t deadline = clock_now() + 20 * MILLISECOND;
    bool is_quiet;
    while (!(is_quiet = gate_is_quiet()) && !gate_has_work_in_flight() && clock_now() < deadline)
        clock_pause(POLL_INTERVAL);
    if (is_quiet && gate_work_done() == work_done)
        return true;
    gate_open();
    return false;
}

void gate_close(void)
{
    if (!gate.closed_at)
        gate.closed_at = clock_now();
    set_state(GATE_CLOSED);
}

void gate_hold(void)
{
    set_state(GATE_HELD);
    FOR_EACH_GATE_THREAD (thread)
        while (__atomic_load_n(&thread->is_answering, __ATOMIC_SEQ_CST))
            clock_pause(POLL_INTERVAL);
}

void gate_open(void)
{
    gate.closed_at = 0;
    set_state(GATE_OPEN);
}

void gate_break(int error)
{
    STORE(gate.error, error);
    set_state(GATE_BROKEN);
}

void gate_admit_guest(bool admits)
{
    __atomic_store_n(&gate.admits_guest, admits, __ATOMIC_SEQ_CST);
    arch_wake_waiters(&gate_words.state);
}

bool gate_admits_guest(void)
{
    return __atomic_load_n(&gate.admits_guest, __ATOMIC_SEQ_CST);
}

void gate_note_held_call(void)
{
    if (!LOAD(gate.first_call_held_at))
        STORE(gate.first_call_held_at, clock_now());
}

uint64_t gate_first_call_held_at(void)
{
    return LOAD(gate.first_call_held_at);
}

bool gate_is_open(void)
{
    return LOAD(gate_words.state) == GATE_OPEN;
}

bool gate_is_held(void)
{
    return LOAD(gate_words.state) == GATE_HELD;
}

bool gate_holds_nvml(void)
{
    return LOAD(gate.holds_nvml);
}

int gate_error(void)
{
    return LOAD(gate.error);
}

const struct gate_slot *gate_waiting_call(void)
{
    uint64_t now = clock_now();
    FOR_EACH_GATE_THREAD (thread) {
        uint64_t since = LOAD(thread->in_driver_since);
        bool is_stuck = gate.closed_at && since >= gate.closed_at && since + STUCK_AFTER < now;
        if (is_stuck || LOAD(thread->waits_until) > now)
            return LOAD(thread->waiting);
    }
    return NULL;
}
