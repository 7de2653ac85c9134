// A member's wait for room, as a state machine.
//
// A step reads what the member needs, what is free, the neighbours' entries and the time at which they were
// read. It changes only the member and its entry, and says what is to be done. gathering.c does that for a
// server, and tests/share/replay.c for a made-up fleet on a made-up clock.
//
// A member has one state for all of its GPUs: that of the GPU, or of the rank of its job, that is furthest
// from having room. So nobody is asked and nothing is taken until all of the room can be had.
#pragma once

#include "share/joint_choice.h"
#include "share/ranks.h"

// From the nearest to having room, to the furthest.
enum member_state {
    SHARE_CONTENT, // it wants nothing
    SHARE_HAS_ROOM,
    SHARE_GATHERING,     // others are giving room up
    SHARE_AWAITING_TURN, // the room is held by busy members, until their turns end or we are promoted
    SHARE_AWAITING_WAKE, // the room is reserved for another
    SHARE_IN_LINE,       // behind another that wants room
    SHARE_DOUBTING,      // there seems to be too little, and the others are confirming their figures
    SHARE_BLOCKED,       // no end is in sight, so others pass it and VACATE_WAIT runs
};

struct member {
    struct entry *entry;
    uint64_t set_turn; // UINT64_MAX for automatic
    enum member_state state;

    // A state that makes no progress by the deadline gives way to SHARE_BLOCKED.
    struct member_wait {
        enum member_state state;
        uint64_t deadline;
        uint64_t sign_of_life; // of whom it is for
        uint64_t least_lacking;
    } wait;
    uint64_t doubts_since;
    uint64_t neighbour_count, lost_neighbour_at;
    unsigned trims_asked;
    unsigned shortages[ENTRY_GPUS]; // how often its wake has run out with all of its room

    uint64_t switch_time; // of its latest wake
    uint64_t turn_ends;
};

struct member_need {
    struct gpu_need on[ENTRY_GPUS];
    bool is_awake;
    bool is_restoring; // it can't give back what it has, and the others are waiting for its end
    bool could_give_back;
};

struct member_action {
    enum {
        STEP_WAIT,    // a wake may take `bytes` meanwhile
        STEP_RESERVE, // `bytes`, which is enough
        STEP_REFUSE,  // an allocation; a wake goes on waiting
    } kind;
    uint64_t bytes[ENTRY_GPUS];
    enum reason reason;
    int device;                  // that the reason is about
    const struct entry *subject; // whom the reason is about, or NULL

    // Who needs a notice, once the entry is published.
    bool tells_asked;
    bool tells_busy;
    bool tells_unconfirmed;
};

struct member_action member_step(struct member *member, const struct member_need *counted,
                                 const struct neighbours *neighbours);

// How soon the next step is due, unless a notice comes.
uint64_t member_step_interval(const struct member *member);
// Whether its figures may be out of date, while we doubt.
bool member_awaits_confirmation(const struct member *member, const struct entry *other, uint64_t now);

// Its wake had all of its room and still ran out on that device, so it may need more there.
void member_note_shortage(struct member *member, int device);
// Once it has its room. A turn that is running goes on.
void member_begin_turn(struct member *member, uint64_t ticket, bool was_awake, uint64_t now);
// Whenever it wants nothing. A promotion ends here with its turn.
void member_rest(struct member *member, bool is_awake, uint64_t now);

// Whether one that has yielded should come back unasked, since nobody else wants the room.
bool member_may_return(const struct member *member, const struct member_need *need,
                       const struct neighbours *neighbours);
