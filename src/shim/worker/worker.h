// The one thread that acts: for requests, for the signal, for idleness and for calls that want a wake.
#pragma once

#include "base/protocol.h"

struct task;

bool worker_start(void);

// Safe in a signal handler.
void worker_signal_trim(void);

// NULL if there is no worker or no memory.
struct task *worker_submit(const struct request *request);

// Returns true with the reply once the task is done, and frees it.
bool worker_collect(struct task *task, uint64_t deadline, struct reply *reply);

// Frees a task that has not been collected, now or when the worker has finished with it.
void worker_abandon(struct task *task);

// At exit, before the driver tears itself down: lets an action finish, and starts no other but a wake.
void worker_wind_down(void);
