// The order among jobs that don't share. It only reads entries, and has no effect.
//
// Their ranks wake one by one, and a rank that spins in a collective never sleeps. Two jobs that each had
// woken a part would wait for each other for ever. So a job with a rank awake keeps the room of its sleeping
// ranks from the jobs that woke later. A rank that has never slept does not count, since it may never be able
// to.
//
// A job may stay partly awake for ever. So one that has fitted as a whole for some time, but for that room,
// becomes the earliest.
#pragma once

#include "room/entry.h"

// Our job's place in that order, as a time; `otherwise` if it has none.
uint64_t waking_jobs_own_time(const struct entry_body *own, const struct neighbours *neighbours,
                              uint64_t otherwise);

// What the rest of our job lacks on a GPU, beyond what it has reserved.
uint64_t waking_jobs_lack_of_other_ranks(const struct entry_body *own, const struct neighbours *neighbours,
                                         uint64_t id);

// What we have to leave for earlier jobs on a GPU, beyond what they have reserved.
struct kept_room {
    uint64_t bytes;
    const struct entry *rank; // one that it is for
};
struct kept_room waking_jobs_kept_room(const struct entry_body *own, const struct neighbours *neighbours,
                                       uint64_t id);
