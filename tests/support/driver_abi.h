/* cuda.h, and the entry points that the older headers we build with do not declare. */
#pragma once

#include <cuda.h>

#define CONTEXT_EVENTS_SINCE 12050
#define CHECKPOINT_SINCE 12080

#if CUDA_VERSION < CONTEXT_EVENTS_SINCE
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
#endif

#if CUDA_VERSION < CHECKPOINT_SINCE
typedef enum {
    CU_PROCESS_STATE_RUNNING,
    CU_PROCESS_STATE_LOCKED,
    CU_PROCESS_STATE_CHECKPOINTED,
    CU_PROCESS_STATE_FAILED,
} CUprocessState;

typedef struct {
    unsigned timeoutMs, reserved[15];
} CUcheckpointLockArgs;

typedef struct {
    cuuint64_t reserved[8];
} CUcheckpointCheckpointArgs, CUcheckpointRestoreArgs, CUcheckpointUnlockArgs;

CUresult cuCheckpointProcessGetState(int pid, CUprocessState *state);
CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *arguments);
CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *arguments);
CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *arguments);
CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs *arguments);
#endif
