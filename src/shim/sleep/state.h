// The one state machine of sleep. Only the worker changes it; the gate follows it, and the record mirrors it.
// docs/architecture.md has the diagram.
#pragma once

#include "base/result.h"
#include "record/format.h"

// These two are for any thread.
enum sleep_phase sleep_phase(void);
enum process_state sleep_state(void);

// `why` is what a wake waits for, or why the server is lost; NULL for the other phases.
void sleep_enter(enum sleep_phase phase, const struct result *why);
const struct result *sleep_waiting_for(void);

// The same for a call that waits for room while no wake is under way; NULL when none does.
void sleep_note_call_waiting(const struct result *why);
// The time so far, in all, that was spent waiting for more than a turn. For any thread.
uint64_t sleep_time_blocked(void);

// How far the driver's checkpoint has got.
enum context_place {
    CONTEXTS_RUNNING,
    CONTEXTS_LOCKED,
    CONTEXTS_CHECKPOINTED,
};

enum context_place sleep_context_place(void);
void sleep_set_context_place(enum context_place place);

// What nvidia-smi shows for the process, in any phase.
uint64_t sleep_held_bytes(void);
