// Who is to give room to a member that lacks it on one GPU. It only decides: nothing in here has an effect.
//
// The rungs are trims, memory, stacks, and last contexts. On each, the lowest priority gives first; then the
// idle before the busy; then the least used for its size. All who are needed are asked at once.
#pragma once

#include "base/result.h"
#include "room/precedence.h"

struct shortage {
    const struct entry *own;
    uint64_t gpu; // its id
    uint64_t free_bytes;
    uint64_t least; // with less than this there is no use in asking anyone
    uint64_t wanted;
    uint64_t automatic_turn; // our own, or 0 if its length was set
    bool has_asked_for_trims;
    bool could_give_back; // or else it leaves higher priorities alone
    bool is_restoring;    // it goes before all others
};

enum ladder_verdict {
    LADDER_ROOM,       // `bytes` can be reserved now
    LADDER_ASK,        // as `asks` says; the member is the first of them
    LADDER_WAIT,       // for the member, as `reason` says
    LADDER_IMPOSSIBLE, // the member, if there is one, holds most of what can't be had
};

struct ladder_choice {
    enum ladder_verdict verdict;
    enum reason reason;
    const struct entry *member;
    struct ask asks[ENTRY_ASKS];
    uint64_t bytes;
    uint64_t usable; // what can be taken before there is room for all
};

struct ladder_choice ladder_choose(const struct shortage *shortage, const struct neighbours *neighbours,
                                   const struct precedence *precedence);

// What the members that share this GPU could give up, as far as the host could hold it. Higher priorities
// count only up to what we could give back, and the ranks of our job not at all.
uint64_t ladder_obtainable(const struct neighbours *neighbours, uint64_t id, uint32_t priority,
                           uint64_t returnable, uint64_t job);

// Keeps the figures by which a member counts as idle, and as much or little used.
void ladder_note_idleness(struct entry_body *own, bool is_idle, uint64_t now);
