// The way of one call through the gate, on the server's thread.
#include "gate/gate.h"

#include "arch/x86_64/arch.h"
#include "base/clock.h"
#include "base/lock.h"
#include "driver/driver.h"
#include "driver/nvml_types.h"
#include "gate/closing.h"
#include "gate/giving_way.h"
#include "gate/known_kernels.h"
#include "gate/threads.h"
#include "gate/worker_wakeup.h"

#define NVML_PATIENCE (10 * SECOND)
// A waiting call says so again at each interval. One that has left by a jump stops counting after the lease.
#define RENEWAL_INTERVAL (100 * MILLISECOND)
#define WAITING_LEASE SECOND

// What stub.S keeps on the stack for a call.
struct gate_frame {
    uintptr_t arguments[6];
    double floating_arguments[2];
    uint64_t retries;
    uint64_t padding;
    struct gate_call outer;     // of a nested call
    struct gate_thread *thread; // NULL if there is no need for gate_leave
    struct gate_slot *slot;
};

_Static_assert(offsetof(struct gate_frame, retries) == FRAME_RETRIES_OFFSET, "see stub.S");
_Static_assert(sizeof(struct gate_frame) == FRAME_SIZE, "see stub.S");
_Static_assert(offsetof(struct gate_call, slot) == 0 && offsetof(struct gate_call, caller) == 8,
               "see stub.S");

struct gate_slot gate_spare_slots[SPARE_SLOT_COUNT];
const void *gate_known_kernels[1 << KNOWN_KERNEL_BITS];
PER_PROCESS bool gate_hooks_enabled;
PER_THREAD struct gate_call gate_current;
PER_THREAD bool gate_is_guest;

static const struct gate_listener *listener;
static PER_PROCESS const struct gate_slot *forbidding_call;
// In a frame, in place of the thread of a call inside another.
static struct gate_thread nested;

void gate_enable_hooks(const struct gate_listener *new_listener)
{
    listener = new_listener;
    STORE(gate_hooks_enabled, true);
}

bool gate_hooks_are_enabled(void)
{
    return LOAD(gate_hooks_enabled);
}

const struct gate_slot *gate_forbidding_call(void)
{
    return LOAD(forbidding_call);
}

void gate_note_sharing(void)
{
    STORE(forbidding_call, gate_current.slot);
}

void gate_note_per_thread_stream(void)
{
    STORE(gate_self->has_own_stream, true);
}

// An argument beyond the sixth lies above the frame.
__attribute__((no_sanitize("address"))) static void note_stream(const struct gate_frame *frame)
{
    unsigned word = frame->slot->stream_word;
    if (word == STREAM_WORD_ALWAYS_OWN || (word && ((const uintptr_t *)frame)[word - 1] == PER_THREAD_STREAM))
        gate_note_per_thread_stream();
}

bool gate_try_sleeping_driver(const struct gate_slot *slot, const uintptr_t arguments[6], int *result)
{
    typedef CUresult function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    struct gate_thread *thread = gate_self;
    STORE(thread->waiting, slot);
    STORE(thread->in_driver_since, clock_now());
    function *call = (function *)(slot->hook ? slot->hook : slot->target);
    CUresult value = call(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
    STORE(thread->in_driver_since, 0);
    *result = (int)value;
    return value != CUDA_ERROR_OPERATING_SYSTEM && value != CUDA_ERROR_ILLEGAL_STATE;
}

static bool can_be_answered(const struct gate_slot *slot, enum gate_state state)
{
    return state == GATE_CLOSED || (state == GATE_BROKEN && slot->class == CALL_NVML);
}

enum answer {
    ANSWERED,
    NEEDS_WAKE,
    TOO_LATE, // the gate is no longer closed
};

static enum answer answer_asleep(struct gate_call call, const uintptr_t *arguments, int *result)
{
    gate_current = call;
    if (call.slot->asleep == gate_try_sleeping_driver)
        return gate_try_sleeping_driver(call.slot, arguments, result) ? ANSWERED : NEEDS_WAKE;

    // A wake waits for this answer, so no handler may take the thread away from it.
    struct thread_state before;
    process_defer_interruptions(&before);
    struct gate_thread *thread = gate_self;
    enum answer answer = TOO_LATE;
    __atomic_store_n(&thread->is_answering, true, __ATOMIC_SEQ_CST);
    if (can_be_answered(call.slot, __atomic_load_n(&gate_words.state, __ATOMIC_SEQ_CST))) {
        gate_self = &gate_exempt;
        answer = call.slot->asleep(call.slot, arguments, result) ? ANSWERED : NEEDS_WAKE;
        gate_self = thread;
    }
    STORE(thread->is_answering, false);
    process_resume_interruptions(&before);
    return answer;
}

static bool try_to_pass(const struct gate_slot *slot, struct gate_thread **marker)
{
    struct gate_thread *thread = gate_self;
    thread->marker = marker;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    // The closer's membarrier stands in for a fence between this store and the load.
    __atomic_store_n(&thread->in_flight, slot, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (LOAD(gate_words.state) == GATE_OPEN || (slot->class == CALL_NVML && !gate_holds_nvml()) ||
        (gate_is_guest ? gate_admits_guest() : gate_take_pass(slot)))
        return true;
    STORE(thread->in_flight, NULL);
    return false;
}

static bool gives_up(const struct gate_slot *slot, enum gate_state state, uint64_t began, int *result)
{
    uint64_t waited = clock_now() - began;
    if (slot->class == CALL_NVML && (state == GATE_BROKEN || waited >= NVML_PATIENCE)) {
        *result = NVML_TIMED_OUT;
        return true;
    }
    if (state == GATE_BROKEN) {
        *result = gate_error();
        return true;
    }
    if (waited < RENEWAL_INTERVAL)
        return false;
    sigset_t mask;
    process_defer_signals(&mask);
    *result = listener->after_waiting(slot, began);
    process_resume_signals(&mask);
    return *result != CUDA_SUCCESS;
}

// Returns true with the call in flight, or false with its result. With no `arguments` it is not answered.
RARE static bool wait_at_gate(struct gate_call call, struct gate_thread **marker, const uintptr_t *arguments,
                              int *result)
{
    INVARIANT(!locks_held);
    int saved_errno = errno;
    struct gate_thread *thread = gate_self;
    bool may_be_answered = arguments && call.slot->asleep, passed;
    for (uint64_t began = clock_now(); !(passed = try_to_pass(call.slot, marker));) {
        enum gate_state state = LOAD(gate_words.state);
        if (state == GATE_OPEN)
            continue;
        if (may_be_answered && can_be_answered(call.slot, state)) {
            STORE(thread->waits_until, 0);
            enum answer answer = answer_asleep(call, arguments, result);
            if (answer == ANSWERED)
                break;
            may_be_answered = answer == TOO_LATE;
            continue;
        }
        gate_current = call;
        if (gives_up(call.slot, state, began, result))
            break;
        if (!gate_is_guest)
            gate_note_held_call();
        // A call that may yet be answered is no reason to wake.
        if (!may_be_answered) {
            STORE(thread->waiting, call.slot);
            STORE(thread->waits_until, clock_now() + WAITING_LEASE);
            worker_wakeup_send();
        }
        arch_wait_while(&gate_words.state, state, RENEWAL_INTERVAL);
    }
    STORE(thread->waits_until, 0);
    errno = saved_errno;
    return passed;
}

static bool is_on_signal_stack(void)
{
    stack_t stack;
    return sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_ONSTACK;
}

// Whether the call in flight still has its frame, which siglongjmp or an exception would have taken.
__attribute__((no_sanitize("address", "thread"))) static bool
outer_call_exists(const struct gate_frame *inner)
{
    struct gate_thread **marker = gate_self->marker;
    uintptr_t outer = (uintptr_t)marker, here = (uintptr_t)&inner->thread;
    // Nearly always it is a little further up this stack, where it can be read without asking.
    bool is_near = outer > here + 2 * sizeof(void *) && outer - here < 4096;
    if (!is_near &&
        ((outer <= here + 2 * sizeof(void *) && !is_on_signal_stack()) || !arch_word_is_readable(outer)))
        return false;
    return *marker == gate_self;
}

static void *function_for(const struct gate_slot *slot, void *caller)
{
    if (!slot->hook || !(LOAD(gate_hooks_enabled) || slot->hooks_before_start))
        return slot->target;
    gate_current = (struct gate_call){slot, caller};
    return slot->hook;
}

// The driver or another preload may make a call for the one in flight, and that must not count twice. One
// from a signal handler or a profiler's callback is the server's own.
static void *enter_nested(struct gate_frame *frame, void *caller)
{
    if (!LOAD(gate_hooks_enabled) || locks_held || !driver_contains(gate_self->in_flight->target) ||
        driver_contains(caller) || process_address_is_ours(caller))
        return frame->slot->target;
    frame->outer = gate_current;
    note_stream(frame);
    frame->thread = &nested;
    return function_for(frame->slot, caller);
}

void gate_sample_next_work(void)
{
    STORE(gate_words.wants_sample, true);
}

RARE static void offer_sample(const struct gate_slot *slot, void *caller)
{
    if (!LOAD(gate_hooks_enabled) || !__atomic_exchange_n(&gate_words.wants_sample, false, __ATOMIC_ACQUIRE))
        return;
    int saved_errno = errno;
    sigset_t mask;
    process_defer_signals(&mask);
    listener->work_was_sampled(slot, caller);
    process_resume_signals(&mask);
    errno = saved_errno;
}

// What stub.S gets back in rax and rdx: the function to call, or NULL and a result.
struct passage {
    void *function;
    uintptr_t result;
};

struct passage gate_enter(struct gate_frame *frame, void *caller)
{
    struct gate_slot *slot = frame->slot;
    int result = 0;
    frame->thread = NULL;
    if (!LOAD(slot->target) && (result = slot->bind(slot)))
        return (struct passage){NULL, (uintptr_t)result};
    struct gate_thread *thread = gate_self;
    if (thread == &gate_exempt)
        return (struct passage){slot->target, 0};
    if (thread && thread->in_flight) {
        if (outer_call_exists(frame))
            return (struct passage){enter_nested(frame, caller), 0};
        if (LOAD(gate_hooks_enabled))
            listener->call_was_abandoned();
        STORE(thread->work_done, thread->work_done + 1);
        STORE(thread->in_flight, NULL);
    }
    if (slot->class == CALL_LOCAL)
        return (struct passage){function_for(slot, caller), 0};

    if (!thread)
        gate_register_thread();
    if (!(frame->thread = gate_self))
        return (struct passage){NULL, CUDA_ERROR_OUT_OF_MEMORY};
    if (SELDOM(LOAD(gate_words.gives_way)))
        giving_way_pause_if_due();
    if (SELDOM(!try_to_pass(slot, &frame->thread)) &&
        !wait_at_gate((struct gate_call){slot, caller}, &frame->thread, frame->arguments, &result))
        return (struct passage){NULL, (uintptr_t)result};
    if (SELDOM(LOAD(gate_words.wants_sample)) && slot->class <= CALL_FORBIDS_SLEEP)
        offer_sample(slot, caller);
    note_stream(frame);
    return (struct passage){function_for(slot, caller), 0};
}

// What stub.S gets back in rax and rdx.
struct departure {
    uintptr_t result;
    uintptr_t calls_again;
};

struct departure gate_leave(struct gate_frame *frame, uintptr_t result)
{
    const struct gate_slot *slot = frame->slot;
    bool is_nested = frame->thread == &nested;
    struct gate_thread *thread = is_nested ? gate_self : frame->thread;
    // Counted at the return, because a call that began before a drain can submit its work after it.
    if (slot->class <= CALL_FORBIDS_SLEEP)
        STORE(thread->work_done, thread->work_done + 1);
    if (slot->class == CALL_FORBIDS_SLEEP && (CUresult)result == CUDA_SUCCESS)
        STORE(forbidding_call, slot);
    if (is_nested)
        gate_current = frame->outer;
    else
        STORE(thread->in_flight, NULL);
    bool calls_again = SELDOM(slot->is_retried) && (result || frame->retries) && !is_nested &&
                       LOAD(gate_hooks_enabled) &&
                       listener->after_attempt(slot, (int)result, (unsigned)frame->retries++);
    return (struct departure){result, calls_again};
}

bool gate_step_out(struct gate_step *step)
{
    struct gate_thread *thread = gate_self;
    // Not from inside another call, which is still running.
    if (!thread || thread->in_flight != gate_current.slot || locks_held)
        return false;
    *step = (struct gate_step){gate_current, thread->marker};
    STORE(thread->in_flight, NULL);
    return true;
}

int gate_step_in(const struct gate_step *step, int error)
{
    int result = error;
    if (error || !wait_at_gate(step->call, step->marker, NULL, &result)) {
        // The hook has yet to return, and the way out expects it in flight.
        gate_self->marker = step->marker;
        STORE(gate_self->in_flight, step->call.slot);
    }
    gate_current = step->call;
    return result;
}
