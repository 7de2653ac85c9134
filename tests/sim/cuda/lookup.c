/* cuGetProcAddress and the names of errors. */
#include "core.h"
#include "sim.h"

#include <string.h>

#undef cuGetProcAddress

extern const struct entry_point __start_entry_points[], __stop_entry_points[];

static int introduced_in(const char *symbol)
{
    static const struct {
        const char *prefix;
        int version;
    } newcomers[] = {
        {"cuCtxCreate_v3", 11040},
        {"cuDeviceGetUuid_v2", 11040},
        {"cuGetProcAddress_v2", 12000},
        {"cuStreamGetCaptureInfo_v3", 12030},
        {"cuFuncGetName", 12030},
        {"cuCtxCreate_v4", 12050},
        {"cuCtxRecordEvent", CONTEXT_EVENTS_SINCE},
        {"cuCtxWaitEvent", CONTEXT_EVENTS_SINCE},
        {"cuGraphExecUpdate_v2", 12000},
        {"cuEventElapsedTime_v2", 12080},
        {"cuCheckpoint", CHECKPOINT_SINCE},
        {"cuMemcpyBatchAsync_v2", BATCHES_SINCE},
        {"cuMemcpy3DBatchAsync_v2", BATCHES_SINCE},
        {"cuMemcpyBatchAsync", 12080},
        {"cuMemcpy3DBatchAsync", 12080},
        {"cuMemcpyWithAttributesAsync", 13020},
        {"cuMemcpy3DWithAttributesAsync", 13020},
        {"cuGraphAddNode_v2", 12030},
        {"cuGraphAddNode", 12020},
        {"cuGraphNodeSetParams", 12020},
        {"cuGraphExecNodeSetParams", 12020},
        {"cuCtxGetDevice_v2", 13000},
        {"cuCtxSynchronize_v2", 13000},
        {"cuGreenCtxStreamCreate", GREEN_STREAMS_SINCE},
        {"cuGreenCtx", 12040},
        {"cuMemGetDefaultMemPool", HOST_POOLS_SINCE},
        {"cuMulticastBindMem_v2", 13010},
        {"cuMulticastBindAddr_v2", 13010},
        {"cuMulticast", 12010},
        {"cuStreamBeginCaptureToCig", 13010},
        {"cuStreamEndCaptureToCig", 13010},
        {"cuStreamBeginRecaptureToGraph", 13030},
        {"cuLogicalEndpoint", 13030},
        {"cuMemAlloc_v9", FUTURE_DRIVER_VERSION},
    };
    for (size_t i = 0; i < sizeof newcomers / sizeof *newcomers; i++)
        if (strncmp(symbol, newcomers[i].prefix, strlen(newcomers[i].prefix)) == 0)
            return newcomers[i].version;
    return 0;
}

/* The newest revision wins, and within it the per-thread twin. */
static int rank(const char *symbol)
{
    const char *revision = strstr(symbol, "_v");
    return 2 * (revision ? revision[2] - '0' : 1) + (strstr(symbol, "_pt") != NULL);
}

static CUdriverProcAddressQueryResult find(const char *name, void **function, int version, cuuint64_t flags)
{
    const size_t length = strlen(name);
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    int best = 0;
    *function = NULL;
    for (const struct entry_point *entry = __start_entry_points; entry < __stop_entry_points; entry++) {
        const char *symbol = entry->symbol;
        if (card_base_length(symbol) != length || strncmp(symbol, name, length) != 0)
            continue;
        if (strstr(symbol, "_pt") && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
            continue;
        if (introduced_in(symbol) > card_settings()->driver_version)
            continue;
        status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (introduced_in(symbol) <= version && rank(symbol) > best) {
            best = rank(symbol);
            *function = entry->address;
        }
    }
    return best ? CU_GET_PROC_ADDRESS_SUCCESS : status;
}

API(cuGetProcAddress_v2, const char *name, void **function, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult *status)
{
    ENTER(BEFORE_INIT | WHILE_LOCKED);
    REQUIRE(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, INVALID_VALUE);
    REQUIRE(version <= card_settings()->driver_version, INVALID_VALUE);
    const CUdriverProcAddressQueryResult found = find(name, function, version, flags);
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

API(cuGetProcAddress, const char *name, void **function, int version, cuuint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#define NAMED(result)                                                                                        \
    case result:                                                                                             \
        *name = #result;                                                                                     \
        return CUDA_SUCCESS

API(cuGetErrorName, CUresult error, const char **name)
{
    switch (error) {
        NAMED(CUDA_SUCCESS);
        NAMED(CUDA_ERROR_INVALID_VALUE);
        NAMED(CUDA_ERROR_OUT_OF_MEMORY);
        NAMED(CUDA_ERROR_NOT_INITIALIZED);
        NAMED(CUDA_ERROR_DEINITIALIZED);
        NAMED(CUDA_ERROR_NO_DEVICE);
        NAMED(CUDA_ERROR_INVALID_DEVICE);
        NAMED(CUDA_ERROR_INVALID_CONTEXT);
        NAMED(CUDA_ERROR_UNSUPPORTED_LIMIT);
        NAMED(CUDA_ERROR_OPERATING_SYSTEM);
        NAMED(CUDA_ERROR_INVALID_HANDLE);
        NAMED(CUDA_ERROR_ILLEGAL_STATE);
        NAMED(CUDA_ERROR_NOT_FOUND);
        NAMED(CUDA_ERROR_NOT_READY);
        NAMED(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED);
        NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        NAMED(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        NAMED(CUDA_ERROR_NOT_PERMITTED);
        NAMED(CUDA_ERROR_NOT_SUPPORTED);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_MERGE);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        NAMED(CUDA_ERROR_CAPTURED_EVENT);
        NAMED(CUDA_ERROR_TIMEOUT);
        NAMED(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
        NAMED(CUDA_ERROR_UNKNOWN);
    default:
        *name = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

API(cuGetErrorString, CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}
