// What keeps jobs that don't share from waiting for each other. It only reads entries, and has no effect.
//
// Their ranks wake one by one, and a rank that spins in a collective never sleeps. So a rank may take the
// room of a partly awake job's sleeping ranks only if all of its own job fits at that moment. Its job can
// then finish and sleep, which gives that room back. No sleep undoes this, and each later wake or allocation
// is held to it too, so some job can always go on.
//
// A job here is only the ranks that are in lockstep. The others need not be awake, or even fit, together.
#pragma once

#include "room/entry.h"

// Whether this is a rank that does not share, and another of its job is awake or on its way there.
bool rivals_job_has_begun(const struct entry *own, const struct neighbours *neighbours);

// On one GPU.
struct rivals {
    uint64_t lack;                // of the other jobs that have begun, beyond what they have reserved
    const struct entry *sleeper;  // one that lacks it
    const struct entry *occupant; // one that is awake there, while another rank of its job waits for room
};
struct rivals rivals_on(uint64_t id, const struct entry *own, const struct neighbours *neighbours);

// Whether the other ranks of our job could wake too, after us. In a stalemate the job whose room we would
// take could not use it, so it is enough that no other job is awake where they lack any.
bool rivals_leave_room(const struct entry *own, const struct neighbours *neighbours, bool is_stalemate,
                       bool (*read_free)(uint64_t id, uint64_t *free_bytes));

// For the ranks that can't see our GPUs: whether the job fits on those. The answer holds until another job
// takes or leaves room there, which changes the fingerprint. That is never 0.
bool rivals_leave_room_here(const struct entry *own, const struct neighbours *neighbours,
                            bool (*read_free)(uint64_t id, uint64_t *free_bytes));
uint64_t rivals_fingerprint(const struct entry *rank, const struct neighbours *neighbours);

// The rival for whose room the growth in our entry has to wait, or NULL. It waits only while our job lacks
// room where a rival is awake, and so has to wait for that one anyway.
const struct entry *rivals_holding_growth(const struct entry *own, const struct neighbours *neighbours,
                                          bool (*read_free)(uint64_t id, uint64_t *free_bytes));
// Whether an allocation has to ask: a rival uses this GPU, and another rank of our job lacks room.
bool rivals_may_hold_growth(uint64_t id, const struct entry *own, const struct neighbours *neighbours);

// Whether a rank has begun to fall asleep between two readings.
bool rivals_lack_has_grown(const struct neighbours *earlier, const struct neighbours *later);
