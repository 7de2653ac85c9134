// Getting room from the other members, for a wake or for a call that ran out. It takes the member's steps,
// and does what they say. For the worker.
#pragma once

#include "base/result.h"

// One step towards a wake, as far as the room that has appeared allows. Like wake_try.
struct result gathering_wake(const char *cause);

// One step for a waiting call while the process is awake, and the tidying up when nothing is wanted any more.
void gathering_attend(void);

// Why a sleeper is to wake though no call waits, or NULL: another rank of its job wakes, or it has a high
// priority, has had to yield, and can have its room back for nothing.
const char *gathering_wake_cause(void);

// How soon to take the next step.
uint64_t gathering_interval(void);
// Whether we are in the queue, and nothing is being freed for us yet.
bool gathering_is_waiting_for_turn(void);
