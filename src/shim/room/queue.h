// Reservations of GPU and host memory among the processes of one folder. For the worker.
//
// A process first publishes its reservation, then reads the others', and last reads what is free. So of two
// that reserve together at least one sees the other, and one that has let its reservation go shows in what is
// free. Both may withdraw; the earlier then succeeds at its next try, as it does not wait for the later.
// tests/share has a model of this.
#pragma once

#include "base/result.h"
#include "room/entries.h"

struct need {
    int slot; // in our entry
    uint64_t id;
    uint64_t bytes;  // to reserve now
    uint64_t wanted; // in all, where that is more
    bool (*read_free)(int slot, uint64_t *free_bytes);
};

// A place is kept until queue_leave.
bool queue_is_joined(enum queue queue);

// Joins the queue, and says whether the needs could be met now. It reserves nothing, so that one that can't
// have its room is in nobody's way.
struct result queue_check(const struct need *needs, size_t count);
// After that: reserves all of the needs or none.
struct result queue_reserve(const struct need *needs, size_t count);
// For a rank: says whether its job fits on its GPUs, as long as another rank needs to know.
void queue_vouch_for_job(bool is_needed);
// Whether the others can see our reservation.
bool queue_is_published(void);
// This much of the reservation has been taken.
void queue_lower(int slot, uint64_t bytes);
// Gives the reservation up, and keeps the place.
void queue_withdraw(enum queue queue);
void queue_leave(enum queue queue);
