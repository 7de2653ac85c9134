#include "sleep/answers.h"

#include "base/units.h"
#include "driver/driver.h"
#include "ledger/record.h"
#include "mover/mover.h"
#include "mover/stack_limit.h"
#include "reclaim/releasable.h"
#include "sleep/remembered.h"
#include "sleep/state.h"
#include "sleep/wake_memory.h"

ASLEEP_HANDLER(asleep_succeed)
{
    return answer(result, CUDA_SUCCESS);
}

ASLEEP_HANDLER(asleep_context_is_idle)
{
    return answer(result, driver_current_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT);
}

ASLEEP_HANDLER(asleep_named_context_is_idle)
{
    return arguments[0] ? answer(result, CUDA_SUCCESS) : asleep_context_is_idle(slot, arguments, result);
}

ASLEEP_HANDLER(asleep_stream_is_idle)
{
    return answer(result,
                  stream_lacks_context((CUstream)arguments[0]) ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS);
}

ASLEEP_HANDLER(asleep_primary_state)
{
    struct remembered_context *context = remembered_context(contexts_find_primary((CUdevice)arguments[0]));
    if (!context || !arguments[1] || !arguments[2])
        return false;
    *(unsigned *)arguments[1] = context->primary_flags;
    *(int *)arguments[2] = RECORD_GET(context->references) > 0;
    return answer(result, CUDA_SUCCESS);
}

static bool answer_device(CUdevice *device, CUcontext handle, int *result)
{
    struct context *context = contexts_find(handle);
    if (!handle)
        return answer(result, CUDA_ERROR_INVALID_CONTEXT);
    if (!context || !device)
        return false;
    *device = context->device;
    return answer(result, CUDA_SUCCESS);
}

ASLEEP_HANDLER(asleep_context_device)
{
    return answer_device((CUdevice *)arguments[0], driver_current_context(), result);
}

ASLEEP_HANDLER(asleep_context_device_v2)
{
    return answer_device((CUdevice *)arguments[0],
                         arguments[1] ? (CUcontext)arguments[1] : driver_current_context(), result);
}

// What would be free with the process back as it left. While memory is on its way out or in, no figure is
// right.
static bool read_free_if_awake(int device, uint64_t *free_bytes)
{
    enum sleep_phase phase = sleep_phase();
    size_t now_free, total;
    if (phase != PHASE_ASLEEP && phase != PHASE_WAITING_FOR_ROOM)
        return false;
    if (sleep_context_place() == CONTEXTS_CHECKPOINTED)
        return wake_memory_free_after_restore(device, free_bytes) && sleep_phase() == phase;
    if (sleep_context_place() != CONTEXTS_RUNNING || driver.memory_info(&now_free, &total))
        return false;
    *free_bytes = now_free - mover_moved_on(device) - stack_limit_absent_on(device);
    return sleep_phase() == phase;
}

bool answer_memory_info(size_t *free_now, size_t *total, uint64_t obtainable, int *result)
{
    CUcontext handle = driver_current_context();
    struct context *context = contexts_find(handle);
    struct remembered_context *remembered = remembered_context(context);
    if (!remembered || !remembered_is_current())
        return !handle && answer(result, CUDA_ERROR_INVALID_CONTEXT);
    uint64_t free_bytes;
    if (read_free_if_awake(context->device, &free_bytes))
        RECORD_SET(remembered->free_bytes, free_bytes);
    // It can be below zero until what the server has freed since is added.
    int64_t sum =
        (int64_t)(RECORD_GET(remembered->free_bytes) + obtainable + remembered_freed_bytes(context->device) +
                  releasable_pool_bytes(context->device, false));
    *total = remembered->total_bytes;
    *free_now = smaller(sum < 0 ? 0 : (uint64_t)sum, *total);
    return answer(result, CUDA_SUCCESS);
}

static bool answer_pool(CUmemoryPool *pool, CUdevice device, bool is_default, int *result)
{
    const struct remembered_context *context = remembered_context_on(device);
    if (!pool || !context || !context->default_pool || !remembered_is_current())
        return false;
    *pool = is_default ? context->default_pool : context->current_pool;
    return answer(result, CUDA_SUCCESS);
}

static bool answer_pool_at(const uintptr_t arguments[6], bool is_default, int *result)
{
    const CUmemLocation *location = (const CUmemLocation *)arguments[1];
    return location && location->type == CU_MEM_LOCATION_TYPE_DEVICE &&
           (CUmemAllocationType)arguments[2] == CU_MEM_ALLOCATION_TYPE_PINNED &&
           answer_pool((CUmemoryPool *)arguments[0], location->id, is_default, result);
}

ASLEEP_HANDLER(asleep_default_pool)
{
    return answer_pool((CUmemoryPool *)arguments[0], (CUdevice)arguments[1], true, result);
}

ASLEEP_HANDLER(asleep_current_pool)
{
    return answer_pool((CUmemoryPool *)arguments[0], (CUdevice)arguments[1], false, result);
}

ASLEEP_HANDLER(asleep_default_pool_at)
{
    return answer_pool_at(arguments, true, result);
}

ASLEEP_HANDLER(asleep_current_pool_at)
{
    return answer_pool_at(arguments, false, result);
}

ASLEEP_HANDLER(asleep_pool_attribute)
{
    return remembered_pool_attribute((CUmemoryPool)arguments[0], (CUmemPool_attribute)arguments[1],
                                     (void *)arguments[2]) &&
           answer(result, CUDA_SUCCESS);
}

ASLEEP_HANDLER(asleep_not_capturing)
{
    if (!arguments[1])
        return false;
    if (stream_lacks_context((CUstream)arguments[0]))
        return answer(result, CUDA_ERROR_INVALID_CONTEXT);
    *(CUstreamCaptureStatus *)arguments[1] = CU_STREAM_CAPTURE_STATUS_NONE;
    return answer(result, CUDA_SUCCESS);
}
