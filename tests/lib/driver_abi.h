/* cuda.h, and the entry points that the older headers we build with do not declare. */
#pragma once

#include <cuda.h>

#define CONTEXT_EVENTS_SINCE 12050
#define GREEN_STREAMS_SINCE 12050
#define CHECKPOINT_SINCE 12080
#define HOST_POOLS_SINCE 13000
#define BATCHES_SINCE 13000 /* in their present form */

/* CU_MEM_LOCATION_TYPE_HOST_NUMA, and node 0. */
#define HOST_LOCATION ((CUmemLocation){.type = (CUmemLocationType)3})
/* CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN of CUDA 13.5. The id's low byte is the device, and the next the
 * domain. */
#define LOCALITY_DOMAIN_TYPE ((CUmemLocationType)6)

/* CUmulticastObjectProp of CUDA 12.1. */
struct multicast_properties {
    unsigned devices;
    size_t size;
    unsigned long long handle_types, flags;
};

#if CUDA_VERSION < HOST_POOLS_SINCE
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type);
#endif

#if CUDA_VERSION < 12040
typedef struct CUgreenCtx_st *CUgreenCtx;
typedef struct CUdevResourceDesc_st *CUdevResourceDesc;
typedef enum {
    CU_DEV_RESOURCE_TYPE_SM = 1
} CUdevResourceType;
typedef struct {
    CUdevResourceType type;
    unsigned char rest[140];
} CUdevResource;
enum {
    CU_GREEN_CTX_DEFAULT_STREAM = 1
};

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type);
CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned *count, const CUdevResource *whole,
                                     CUdevResource *rest, unsigned flags, unsigned least);
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *description, CUdevResource *resources, unsigned count);
CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc description, CUdevice device, unsigned flags);
CUresult cuGreenCtxDestroy(CUgreenCtx green);
#endif

#if CUDA_VERSION < GREEN_STREAMS_SINCE
CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority);
#endif

#if CUDA_VERSION < CONTEXT_EVENTS_SINCE
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
CUresult cuCtxWaitEvent(CUcontext context, CUevent event);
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
