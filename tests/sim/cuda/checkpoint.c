/* Checkpointing one's own process. The bytes stay where they are, since no call can reach them meanwhile. */
#include "core.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

static CUresult require_support(int pid)
{
    REQUIRE(card_settings()->driver_version >= CHECKPOINT_SINCE && pid == getpid(), NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

static CUresult require_state(int pid, CUprocessState state)
{
    TRY(require_support(pid));
    REQUIRE(sim->state == state, ILLEGAL_STATE);
    return CUDA_SUCCESS;
}

static void set_state(CUprocessState state)
{
    sim->state = state;
    card_set_checkpointed(state == CU_PROCESS_STATE_CHECKPOINTED || state == CU_PROCESS_STATE_FAILED);
    pthread_cond_broadcast(&sim->progress);
}

/* NVIDIA's destructor crashes in some checkpointed processes. It is a DT_FINI function; this is both kinds.
 */
__attribute__((destructor)) void sim_tear_down(void)
{
    if (sim && sim->state == CU_PROCESS_STATE_CHECKPOINTED)
        card_abort("exit", "the driver's destructor ran in a checkpointed process");
}

/* A time-out of 0 means none. */
static bool drain(unsigned timeout_ms)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    const long nanoseconds = deadline.tv_nsec + timeout_ms * 1000000L;
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;
    while (!TAILQ_EMPTY(&sim->busy_streams)) {
        if (timeout_ms == 0)
            pthread_cond_wait(&sim->progress, &sim->lock);
        else if (pthread_cond_timedwait(&sim->progress, &sim->lock, &deadline) == ETIMEDOUT)
            return false;
    }
    return true;
}

API(cuCheckpointProcessGetState, int pid, CUprocessState *state)
{
    ENTER(WHILE_LOCKED);
    TRY(require_support(pid));
    *state = sim->state;
    return CUDA_SUCCESS;
}

API(cuCheckpointProcessLock, int pid, CUcheckpointLockArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    TRY(require_state(pid, CU_PROCESS_STATE_RUNNING));
    set_state(CU_PROCESS_STATE_LOCKED);
    if (drain(arguments ? arguments->timeoutMs : 0))
        return CUDA_SUCCESS;
    set_state(CU_PROCESS_STATE_RUNNING);
    return CUDA_ERROR_NOT_READY;
}

API(cuCheckpointProcessCheckpoint, int pid, CUcheckpointCheckpointArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    (void)arguments;
    TRY(require_state(pid, CU_PROCESS_STATE_LOCKED));
    REQUIRE(sim->managed_blocks == 0, NOT_SUPPORTED);
    for (int device = 0; device < card_settings()->devices; device++) {
        sim->devices[device].checkpointed_bytes = card_own_bytes(device);
        card_return(device, card_own_bytes(device));
    }
    set_state(CU_PROCESS_STATE_CHECKPOINTED);
    return CUDA_SUCCESS;
}

API(cuCheckpointProcessRestore, int pid, CUcheckpointRestoreArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    (void)arguments;
    TRY(require_state(pid, CU_PROCESS_STATE_CHECKPOINTED));
    for (int device = 0; device < card_settings()->devices; device++) {
        if (!card_take(device, sim->devices[device].checkpointed_bytes)) {
            set_state(CU_PROCESS_STATE_FAILED); /* for good */
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    set_state(CU_PROCESS_STATE_LOCKED);
    return CUDA_SUCCESS;
}

API(cuCheckpointProcessUnlock, int pid, CUcheckpointUnlockArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    (void)arguments;
    TRY(require_state(pid, CU_PROCESS_STATE_LOCKED));
    set_state(CU_PROCESS_STATE_RUNNING);
    return CUDA_SUCCESS;
}
