// What a process tells the others that use its folder: one small file, which it rewrites as a whole.
// Whoever can write to the folder can put anything there, so a reader trusts none of it.
#pragma once

#include "ledger/ties.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ENTRY_SUFFIX ".member"
// A pipe beside it, for a member that shares: a byte there makes it read the entries.
#define NOTICE_SUFFIX ".notice"

enum {
    ENTRY_VERSION = 5,
    ENTRY_SIZE = 4096,
    ENTRY_GPUS = 32,
    ENTRY_RESOURCES = 1 + ENTRY_GPUS,
    ENTRY_ASKS = 32,
    HOST_SLOT = 0,
};

// Each process lists the GPUs by its own CUDA ordinals, so in another's entry a GPU is found by its id.
#define GPU_SLOT(device) ((device) + 1)

enum queue {
    HOST_QUEUE,
    GPU_QUEUE
};

static inline enum queue queue_of(int slot)
{
    return slot == HOST_SLOT ? HOST_QUEUE : GPU_QUEUE;
}

struct entry_head {
    char magic[8];
    uint64_t checksum; // of all that follows it, since a read can overlap a write
    uint64_t version;
    struct {
        uint64_t id;       // 0 for none
        uint64_t reserved; // what the process may be taking at this moment
    } resources[ENTRY_RESOURCES];
};

enum member_flag {
    MEMBER_SHARES = 1,        // it may be asked for room
    MEMBER_GATHERS = 2,       // room is being freed for it
    MEMBER_IS_BLOCKED = 4,    // it waits for more than a turn, so those behind it need not wait for it
    MEMBER_IS_TIED = 8,       // it has been asked to yield, and a capture or running work is in the way
    MEMBER_IS_COMPILING = 16, // meanwhile it neither updates its figures nor answers
    MEMBER_HAS_SET_TURN = 32, // by VACATE_TURN
    MEMBER_AWAITS_TURN = 64,
    MEMBER_NEEDS_LITTLE = 128,
    MEMBER_IS_YIELDING = 256,
    MEMBER_SLEEPS = 512,
    MEMBER_STAYS = 1024,     // it can't yield, and so neither can its job
    MEMBER_IS_CALLED = 2048, // it has a reason of its own to wake, so the other ranks wake too
    MEMBER_IS_BACK = 4096,   // it has all of its memory, and waits only for the other ranks
    MEMBER_IS_ENDING = 8192, // a rank that exits or is lost, so no room is kept for it
    MEMBER_STATE_FLAGS = MEMBER_GATHERS | MEMBER_IS_BLOCKED | MEMBER_AWAITS_TURN,
    MEMBER_QUEUE_FLAGS = MEMBER_STATE_FLAGS | MEMBER_NEEDS_LITTLE | MEMBER_IS_CALLED | MEMBER_IS_BACK,
};

// What one member asks of another, from the gentlest.
enum ask_step {
    ASK_TRIM,
    ASK_IDLE_MEMORY,
    ASK_IDLE_CONTEXT,
    ASK_BUSY_MEMORY,
    ASK_BUSY_CONTEXT,
    ASK_STEP_END,
};

struct ask {
    uint64_t of;  // a stamp, or 0
    uint64_t gpu; // its id
    uint64_t bytes;
    uint64_t step;
};

static inline bool ask_takes_context(const struct ask *ask)
{
    return ask->of && (ask->step == ASK_IDLE_CONTEXT || ask->step == ASK_BUSY_CONTEXT);
}

// Times are of the monotonic clock, which containers share. Only order and fairness rest on them.
struct entry_body {
    uint64_t heartbeat;
    uint64_t stamp; // with the pid, it names the member's files
    uint32_t pid;   // in its own namespace
    uint32_t flags;
    char name[64];

    uint64_t queued_at[2]; // for the host and for GPUs; 0 unless it is in that queue
    uint64_t wanted[ENTRY_RESOURCES];
    uint64_t held[ENTRY_RESOURCES];
    uint32_t priority;

    // The rest is about a member that shares.
    uint32_t set_priority; // before any promotion
    uint64_t idle_since;   // 0 while it is busy
    uint64_t turn_began, turn_length;
    struct offer {
        uint64_t can_trim, can_move, can_give; // each includes the one before, and the last its contexts
        uint64_t stacks;                       // the part of its contexts that can go while they stay
    } offers[ENTRY_RESOURCES];
    uint64_t turn_ticket; // the place in the queue that won the turn
    uint64_t looked_at;   // when its worker last read the entries
    uint64_t busy_since;
    uint64_t use;  // how long it has lately been busy
    uint64_t size; // on all GPUs, with all that has left them
    // How much more could leave without overfilling the host, the part of that which is set aside for it, and
    // what the host has to spare for all members together.
    uint64_t host_room, host_room_kept, host_spare;
    uint64_t ask_serial;
    struct ask asks[ENTRY_ASKS];
    struct answered_ask {
        uint64_t asker, serial;
        uint64_t bytes; // that it gave
    } answered;
    // When its figures were last known to be right. It is kept up only while another member is blocked.
    uint64_t confirmed_at;

    uint64_t job;                    // the same in all ranks of a job, and 0 for a process that is alone
    uint64_t lacks[ENTRY_RESOURCES]; // what its next wake needs, and has not been granted
    uint64_t outlook;                // the state in which it would wait for room, if it were the only rank
    // How ranks find each other and stop together. Any value is safe.
    struct rank_note {
        uint64_t ties[2][TIES_OF_A_SIDE];
        uint32_t hold, hold_serial;
    } rank;
    uint64_t fits_beside; // the rivals_fingerprint with which its job last fitted on its GPUs, or 0
    uint64_t lockstep;    // the same in the ranks that may wait for each other on the GPU, or 0
    // The allocation that a rank which does not share is waiting to make.
    struct growth {
        uint64_t slot, bytes;
    } growth;
};

struct entry {
    struct entry_head head;
    struct entry_body body;
};

struct neighbours {
    struct entry *entries, *end;
    uint64_t read_at;
};

#define FOR_EACH_NEIGHBOUR(other, neighbours)                                                                \
    for (const struct entry *(other) = (neighbours)->entries; (other) != (neighbours)->end; (other)++)

// NULL if there is none.
const struct entry *entry_with_stamp(const struct neighbours *neighbours, uint64_t stamp);

uint64_t entry_mix(uint64_t hash, uint64_t word);
uint64_t entry_resource_id(const char *name);

void entry_encode(const struct entry *entry, char bytes[ENTRY_SIZE]);
// False if it is damaged, or of another version. Figures come out small enough to add.
bool entry_decode(const char *bytes, size_t size, struct entry *entry);

// Whether its process has not been heard from for seconds, and so is stopped or frozen.
bool entry_is_silent(const struct entry *entry, uint64_t now);
// Whether it shares, and is not silent.
bool entry_is_live_member(const struct entry *entry, uint64_t now);
// Whether it is a member whose worker has stopped reading the entries, with no long job to excuse that.
bool entry_is_deaf(const struct entry *entry, uint64_t now);

static inline uint64_t entry_gpu_id(const struct entry *entry, int device)
{
    return entry->head.resources[GPU_SLOT(device)].id;
}

bool entry_has_reserved_gpu(const struct entry *entry);

// Whether it is a member that sees this GPU.
bool entry_shares(const struct entry *entry, uint64_t id);
// The same for any of our GPUs.
bool entry_shares_with(const struct entry *entry, const struct entry *own);

static inline bool entry_is_of_job(const struct entry *entry, const struct entry_body *rank)
{
    return rank->job && entry->body.job == rank->job;
}

// The entry's slot for a resource, or -1.
int entry_find(const struct entry *entry, uint64_t id);
