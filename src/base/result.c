#include "base/result.h"

#include "base/options.h"
#include "base/units.h"

#include <stdio.h>

struct result result_refused(enum reason reason, const char *subject)
{
    struct result result = {.outcome = OUTCOME_REFUSED, .reason = reason};
    snprintf(result.subject, sizeof result.subject, "%s", subject ? subject : "");
    return result;
}

struct result result_failed(enum reason reason, const char *subject)
{
    struct result result = result_refused(reason, subject);
    result.outcome = OUTCOME_FAILED;
    return result;
}

#define NEWER_HEADERS "building vacate with the server's CUDA headers may help"
#define SAY(...) snprintf(explanation.text, sizeof explanation.text, __VA_ARGS__)
#define CASE(reason, ...)                                                                                    \
    case reason:                                                                                             \
        SAY(__VA_ARGS__);                                                                                    \
        break

struct explanation result_explain(const struct result *result)
{
    struct explanation explanation = {""};
    const char *subject = result->subject;
    int gpu = result->device;
    switch (result->reason) {
    case REASON_NONE:
        break;
        // clang-format off
    CASE(REASON_OBSERVING, "VACATE_MODE=observe changes nothing");
    CASE(REASON_PINNED, "VACATE_PIN is set");
    CASE(REASON_RANK_STAYS, "%s, another rank of its job, does not share or can't yield", subject);
    CASE(REASON_EXITING, "the server is exiting");
    CASE(REASON_WAKE_UNDER_WAY, "a wake is under way");
    CASE(REASON_NO_CONTEXT, "the server has no CUDA context to put to sleep");
    CASE(REASON_LINKED_PAST_GATE, "%s is linked to %s directly, not through vacate, so a call to it could not "
         "wake the server; " NEWER_HEADERS, result->detail, subject);
    CASE(REASON_LOOKED_UP_PAST_GATE, "%s was looked up in a way that vacate can't follow, so a call to it "
         "could not wake the server; " NEWER_HEADERS, subject);
    CASE(REASON_UNKNOWN_VERSION, "the server has called a version of %s that vacate does not know; a newer "
         "vacate may help", subject);
    CASE(REASON_SHARED_MEMORY, "the server has called %s, so its memory may be shared with another process "
         "or device", subject);
    CASE(REASON_RDMA_DEVICE, "the server has an RDMA device open, which may be using its GPU memory");
    CASE(REASON_UNKNOWN_CONTEXT, "the server uses a green context, or one whose creation vacate did not see");
    CASE(REASON_CAPTURE_OPEN, "the server is busy: a stream capture is open");
    CASE(REASON_WORK_RUNNING, "the server is busy: its GPU work did not drain in time");
    CASE(REASON_MAKING_CALLS, "the server is busy: it keeps making CUDA calls");
    CASE(REASON_HOST_MEMORY, "sleep needs %s of host memory, and %s has %s to spare",
         SIZE_TEXT(result->needed), subject, SIZE_TEXT(result->available));
    CASE(REASON_HOST_LIMIT, "sleep needs %s of host memory, and VACATE_HOST_LIMIT is %s (VACATE_SLEEP_DIR would "
         "take the rest)", SIZE_TEXT(result->needed), SIZE_TEXT(options.host_limit));
    CASE(REASON_SLEEP_FILE, "sleep needs a file of %s in %.256s: %s", SIZE_TEXT(result->needed),
         options.sleep_dir, subject);
    CASE(REASON_FEW_DESCRIPTORS, "the server has too few file descriptors to spare for a safe wake");
    CASE(REASON_NO_GAIN, "nothing would leave the GPU: %.256s, and vacate has no blocks to unmap%s",
         EXPLAIN(&(struct result){.reason = result->cause}),
         options.fast_sleep ? "" : " (VACATE_FAST_SLEEP makes blocks movable)");

    CASE(REASON_KEEP_OPTION, "VACATE_SLEEP_CONTEXT is keep");
    CASE(REASON_ONLY_SHORTFALL, "a neighbour needed only part of its memory");
    CASE(REASON_OLD_DRIVER, "the driver can't checkpoint before version 570");
    CASE(REASON_MANAGED_MEMORY, "the driver can't checkpoint managed memory");
    CASE(REASON_HOST_LOCATED_MEMORY, "the driver's checkpoint mishandles VMM and pool memory that is on the host");
    CASE(REASON_FRAGILE_HOST_MEMORY, "the driver's checkpoint is unsafe with registered or write-combined host "
         "memory");
    CASE(REASON_PER_THREAD_STREAM, "a thread has used its per-thread stream, and the driver crashes if such a "
         "thread ends during a checkpoint");
    CASE(REASON_NEW_IDENTITY, "the driver can't checkpoint after a change of user, group or root folder");
    CASE(REASON_MAIN_THREAD_ENDED, "the driver can't restore a process whose main thread has ended");
    CASE(REASON_RECORD_CUT, "its record was cut short, so vacate can't tell whether a checkpoint is safe");
    CASE(REASON_OPEN_ELSEWHERE, "memory or an event is shared with another process or a device");
    CASE(REASON_PEER_ACCESS, "one of the server's GPUs has access to the memory of another");
    CASE(REASON_MIG, "the driver can't checkpoint under MIG");
    CASE(REASON_HIDDEN_GPUS, "before version 575 the driver can't restore in a container that has part of the "
         "host's GPUs");
    CASE(REASON_NO_HELPER, "NVML does not work in a helper process, so a wake could not check for room");
    CASE(REASON_CANNOT_WAIT, "vacate can't make this driver's restore wait for room");
    CASE(REASON_CHECKPOINT_DECLINED, "the driver can't checkpoint this process");
    CASE(REASON_GPU_TOO_FULL, "the GPU is too full for the driver's checkpoint");
    CASE(REASON_CHECKPOINT_RAN_OUT, "the driver's checkpoint ran out of memory, and never works again after that");

    CASE(REASON_DRAIN_FAILED, "could not wait for the GPU: %s", subject);
    CASE(REASON_MOVE_FAILED, "could not move memory to the host: %s", subject);
    CASE(REASON_CHECKPOINT_FAILED, "the driver's checkpoint failed: %s", subject);
    CASE(REASON_WRITE_FAILED, "could not write to %.256s: %s", options.sleep_dir, subject);

    CASE(REASON_TOO_LITTLE_FREE, "room on GPU %d: %s needed, %s free%s%s", gpu, SIZE_TEXT(result->needed),
         SIZE_TEXT(result->available), *subject ? "; the largest holder known is " : "", subject);
    CASE(REASON_ROOM_RESERVED, "room on GPU %d that is reserved for %s", gpu, subject);
    CASE(REASON_EARLIER_IN_QUEUE, "room on GPU %d, behind %s", gpu, subject);
    CASE(REASON_TURN, "its turn on GPU %d, after %s", gpu, subject);
    CASE(REASON_YIELD_UNDER_WAY, "%s to give up room on GPU %d", subject, gpu);
    CASE(REASON_NEIGHBOUR_STOPPED, "room on GPU %d that is held by %s, which is stopped", gpu, subject);
    CASE(REASON_NEIGHBOUR_TIED, "room on GPU %d that is held by %s, which has a capture open or work that does not end",
         gpu, subject);
    CASE(REASON_NEIGHBOUR_CANNOT_YIELD, "room on GPU %d that is held by %s, which can't give it up: its 'vacate "
         "status' says why", gpu, subject);
    CASE(REASON_NEIGHBOUR_WAITS, "room on GPU %d that is reserved for %s, whose restore is waiting too", gpu, subject);
    CASE(REASON_NEIGHBOUR_DOES_NOT_ANSWER, "room on GPU %d that is held by %s, which does not answer", gpu, subject);
    CASE(REASON_NEIGHBOUR_IS_ABOVE, "room on GPU %d that is held by %s, which has a higher priority and could not "
         "get it back", gpu, subject);
    CASE(REASON_RIVAL_WAITS, "room on GPU %d that is held by %s, whose job is waiting too; if the two jobs wait for "
         "each other, end one, and use --share for jobs that don't fit together", gpu, subject);
    CASE(REASON_RANK_WAITS, "room for %s, another rank of its job, whose 'vacate status' says who holds that", subject);
    CASE(REASON_REST_OF_ROOM, "the rest of its room");
    CASE(REASON_ANOTHER_WAKE, "another process to finish waking on GPU %d", gpu);
    CASE(REASON_FREE_UNKNOWN, "NVML to say how much of GPU %d is free", gpu);
    CASE(REASON_ROOM_TAKEN, "room on the GPU");
    CASE(REASON_RESTORE_WAITS, "room that was taken in the middle of its restore: about %s more",
         SIZE_TEXT(result->needed));
    CASE(REASON_DESCRIPTORS, "%u free file descriptors", (unsigned)result->needed);
    CASE(REASON_ADDRESS_SPACE, "%s of free address space", SIZE_TEXT(result->needed));
    CASE(REASON_THREADS, "the host to allow another thread");
    CASE(REASON_WAKE_RETRY, "another try after %s", subject);
    CASE(REASON_HOST_SHORTAGE, "the end of a shortage on the host (%s)", subject);

    CASE(REASON_BEYOND_REPAIR, "a restart: the wake failed beyond repair with %s", subject);
    CASE(REASON_ITS_EXIT, "its exit");
        // clang-format on
    }
    return explanation;
}
