#include "reclaim/drain.h"

#include "base/clock.h"
#include "driver/driver.h"
#include "reclaim/claim.h"
#include "reclaim/synchronizer.h"

#define CLAIM_PATIENCE (50 * MILLISECOND)

CUresult drain_mark(struct context *context)
{
    CUevent event;
    if (!context->own_event) {
        CUresult result = driver.event_create(&event, CU_EVENT_DISABLE_TIMING);
        if (result)
            return result;
        context->own_event = event;
    }
    return driver.context_record_event(context->handle, context->own_event);
}

static CUresult in_each_context(CUresult (*step)(struct context *))
{
    CUresult first_error = CUDA_SUCCESS;
    FOR_EACH_CONTEXT (context) {
        CUresult result = driver.context_push(context->handle);
        if (!result) {
            result = step(context);
            driver_pop_context();
        }
        first_error = first_error ? first_error : result;
    }
    return first_error;
}

static CUresult query(struct context *context)
{
    if (!driver.can_record_context)
        return synchronizer_query(context);
    return context->own_event ? driver.event_query(context->own_event) : CUDA_SUCCESS;
}

static CUresult synchronize(struct context *context)
{
    (void)context;
    return driver.context_synchronize();
}

CUresult drain_synchronize(void)
{
    return in_each_context(synchronize);
}

enum drain_result drain_and_claim(uint64_t deadline, CUresult *error)
{
    if (!claim_wait(clock_now() + CLAIM_PATIENCE))
        return DRAIN_UNCLAIMED;
    *error = in_each_context(driver.can_record_context ? drain_mark : synchronizer_start);
    while (!*error && (*error = in_each_context(query)) == CUDA_ERROR_NOT_READY) {
        if (clock_now() >= deadline)
            return DRAIN_BUSY;
        *error = CUDA_SUCCESS;
        claim_release();
        clock_pause(MILLISECOND);
        if (!claim_wait(clock_now() + CLAIM_PATIENCE))
            return DRAIN_UNCLAIMED;
    }
    return *error ? DRAIN_FAILED : DRAIN_DONE;
}
