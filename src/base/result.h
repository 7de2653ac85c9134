// How a step of a sleep or a wake went, and why. Only result_explain turns that into English.
#pragma once

#include "base/protocol.h"

enum reason {
    REASON_NONE,

    // Why a sleep is refused.
    REASON_OBSERVING,
    REASON_EXITING,
    REASON_PINNED,     // only a yield
    REASON_RANK_STAYS, // only a yield
    REASON_WAKE_UNDER_WAY,
    REASON_NO_CONTEXT,
    REASON_LINKED_PAST_GATE,    // subject: the function; detail: the module
    REASON_LOOKED_UP_PAST_GATE, // subject: the function, like the next two
    REASON_UNKNOWN_VERSION,
    REASON_SHARED_MEMORY,
    REASON_RDMA_DEVICE,
    REASON_UNKNOWN_CONTEXT,
    REASON_CAPTURE_OPEN,
    REASON_WORK_RUNNING,
    REASON_MAKING_CALLS,
    REASON_HOST_MEMORY, // needed, available; subject: "the host" or "the cgroup"
    REASON_HOST_LIMIT,  // needed
    REASON_SLEEP_FILE,  // needed; subject: the system's error
    REASON_FEW_DESCRIPTORS,
    REASON_NO_GAIN, // cause: why the contexts stay

    // Why the contexts stay on the GPU.
    REASON_KEEP_OPTION,
    REASON_ONLY_SHORTFALL,
    REASON_OLD_DRIVER,
    REASON_MANAGED_MEMORY,
    REASON_HOST_LOCATED_MEMORY,
    REASON_FRAGILE_HOST_MEMORY,
    REASON_PER_THREAD_STREAM,
    REASON_NEW_IDENTITY,
    REASON_MAIN_THREAD_ENDED,
    REASON_RECORD_CUT,
    REASON_OPEN_ELSEWHERE,
    REASON_PEER_ACCESS,
    REASON_MIG,
    REASON_HIDDEN_GPUS,
    REASON_NO_HELPER,
    REASON_CANNOT_WAIT,
    REASON_CHECKPOINT_DECLINED,
    REASON_GPU_TOO_FULL,
    REASON_CHECKPOINT_RAN_OUT,

    // Why a sleep failed. The subject is the driver's error.
    REASON_DRAIN_FAILED,
    REASON_MOVE_FAILED,
    REASON_CHECKPOINT_FAILED,
    REASON_WRITE_FAILED, // subject: the system's error

    // What a wake waits for.
    REASON_TOO_LITTLE_FREE, // device, needed, available; subject: the largest holder, or empty
    REASON_ROOM_RESERVED,   // device; subject: by whom, like the next
    REASON_EARLIER_IN_QUEUE,
    REASON_TURN, // the same
    REASON_YIELD_UNDER_WAY,
    REASON_NEIGHBOUR_STOPPED,
    REASON_NEIGHBOUR_TIED,
    REASON_NEIGHBOUR_CANNOT_YIELD,
    REASON_NEIGHBOUR_WAITS,
    REASON_NEIGHBOUR_DOES_NOT_ANSWER,
    REASON_NEIGHBOUR_IS_ABOVE,
    REASON_RIVAL_WAITS,
    REASON_RANK_WAITS,
    REASON_REST_OF_ROOM,
    REASON_ANOTHER_WAKE, // device, like the next
    REASON_FREE_UNKNOWN,
    REASON_ROOM_TAKEN,
    REASON_RESTORE_WAITS, // needed
    REASON_DESCRIPTORS,   // needed
    REASON_ADDRESS_SPACE,
    REASON_THREADS,
    REASON_WAKE_RETRY, // subject: the driver's error, like the next two
    REASON_HOST_SHORTAGE,

    // Why a server is lost.
    REASON_BEYOND_REPAIR,
    REASON_ITS_EXIT,
};

struct result {
    enum outcome outcome;
    enum reason reason;
    enum reason cause;
    int device;
    uint64_t needed, available;
    char subject[96], detail[96];
};

static inline struct result result_done(void)
{
    return (struct result){.outcome = OUTCOME_DONE};
}

static inline bool is_done(const struct result *result)
{
    return result->outcome == OUTCOME_DONE;
}

// `subject` may be NULL.
struct result result_refused(enum reason reason, const char *subject);
struct result result_failed(enum reason reason, const char *subject);

// For a step that needs a descriptor or two for a moment.
static inline struct result result_few_descriptors(void)
{
    return (struct result){.outcome = OUTCOME_FAILED, .reason = REASON_DESCRIPTORS, .needed = 2};
}

struct explanation {
    char text[512];
};

// The reason as a clause; for what a wake waits for, as words to follow "waiting for". The text lasts until
// the end of the calling expression.
struct explanation result_explain(const struct result *result);
#define EXPLAIN(result) (result_explain(result).text)
