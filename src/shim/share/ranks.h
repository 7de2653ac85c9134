// What the other ranks of its job mean to a member. It only reads entries, and has no effect.
//
// A rank that ran while another was held would spin in a collective, and could then not yield. So ranks that
// sleep wake together: they have one place in the queue, ask for room only when all can have theirs, and open
// their gates when all have their memory back.
#pragma once

#include "base/units.h"
#include "room/entry.h"

// For the copier's streams, and a wake's rounding.
#define WAKE_MARGIN (32 * MIB)

// Whether it is a member of that rank's job. One that is stopped is left out, so that it holds up no other.
bool ranks_is_peer(const struct entry *other, const struct entry *rank, uint64_t now);
// Whether it is a peer, and both sleep.
bool ranks_wakes_with(const struct entry *other, const struct entry *own, uint64_t now);

// Gives us the best place in the queue that any of those has.
void ranks_share_place(struct entry *own, const struct neighbours *neighbours);

// On each GPU the first of them asks for all. This is what the rest lack there.
struct lack {
    uint64_t least, wanted;
};
struct lack ranks_lack_behind(const struct entry *own, uint64_t gpu, const struct neighbours *neighbours);
// One that has asked for our room on this GPU, and awaits the answer; or NULL.
const struct entry *ranks_find_asking(const struct entry *own, uint64_t gpu,
                                      const struct neighbours *neighbours);

// Whether a sleeper is to wake for the others' sake.
bool ranks_want_wake(const struct entry *own, const struct neighbours *neighbours);
// Whether it may open its gate once it has its memory.
bool ranks_allow_opening(const struct entry *own, const struct neighbours *neighbours);

// A rank that would never stop with us, or NULL.
const struct entry *ranks_find_staying(const struct entry *own, const struct neighbours *neighbours);
