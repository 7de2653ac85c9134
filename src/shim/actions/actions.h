// The worker's actions, each with its reply in English and its line in the log.
#pragma once

#include "base/result.h"
#include "sleep/fall_asleep.h"

// Returns false if it has to be tried again, because a capture is open.
bool action_trim(bool deep, const char *cause, struct reply *reply);
struct result action_sleep(const char *cause, enum sleep_moment moment, struct reply *reply);
// A sleep for a neighbour's sake. It fills in only the reply's figures, and logs nothing.
struct result action_yield(const struct sleep_request *request, struct reply *reply);
// Whether the process is asleep for a neighbour's sake alone.
bool action_has_only_yielded(void);
// Whether the process is asleep, and kept something that a later sleep could take.
bool action_is_partly_asleep(void);
// Tries once. Returns false if the wake has to wait.
bool action_wake(const char *cause, struct reply *reply);
// Nobody waits for it any longer. What has come back stays until the next sleep.
void action_cancel_wake(void);
void action_sample(void);

// Returns false if the request has to be tried again.
bool action_for_request(const struct request *request, uint64_t submitted, struct reply *reply);

// Called after each sleep, on the worker.
void actions_on_sleep(void (*notify)(void));
// What a wake calls in place of wake_try, where the room has to be got first.
void actions_wake_by(struct result (*try_to_wake)(const char *cause));
