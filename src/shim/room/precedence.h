// Who goes before whom in a queue for room. It only reads entries, and has no effect.
//
// The order is by priority, and then by arrival. A member with a small need has a head start, so it passes a
// large one that came shortly before it, and no large one is passed for ever.
#pragma once

#include "base/clock.h"
#include "room/entry.h"

#define SMALL_NEEDS_HEAD_START (2 * SECOND)
// The longest that a need which fits now is held back for an earlier one which does not, unless both share.
#define LONGEST_DEFERENCE (15 * SECOND)

// What others have a right to before us.
struct precedence {
    uint64_t reserved, wanted_ahead;
    const struct entry *reserver, *first_ahead, *largest_neighbour;
};

struct precedence precedence_over(const struct entry_body *own, const struct neighbours *neighbours,
                                  enum queue queue, uint64_t id, uint64_t free_bytes);

// The part of its reservation that we must leave alone.
uint64_t precedence_reserved_by(const struct entry *other, int slot, const struct entry_body *own,
                                uint64_t now);

// Whether it is a member that waits for room on any GPU, and is to be served before us. All GPUs have this
// one order, so two that want each other's GPUs never wait for each other.
bool precedence_is_ahead(const struct entry *other, const struct entry_body *own, uint64_t now);

// The member that is to have this GPU next, or NULL.
const struct entry *precedence_next_member(const struct neighbours *neighbours, uint64_t id);
