// How members that share hear from each other without polling: a pipe each, and a thread that waits on it.
// That thread also sends the heartbeat, since the worker may be busy for seconds.
#pragma once

#include "room/entries.h"

// For the worker. False if there can be no thread.
bool notices_start(void);
// Whether one has come since the last call. Each also sends the worker a wake-up.
bool notices_take(void);

// It never waits. A notice that is lost only delays its reader until the next periodic look.
void notices_send(const struct entry *member);
// To each member on this GPU that is not idle. Each reads every entry, so telling all would make a
// switch cost the square of their number.
void notices_send_to_busy(const struct neighbours *neighbours, uint64_t id);
// To each member that is of this rank's job.
void notices_send_to_job(const struct neighbours *neighbours, const struct entry_body *rank);

// In a forked child.
void notices_disown(void);
