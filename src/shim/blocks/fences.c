#include "blocks/fences.h"

#include "base/lock.h"
#include "driver/driver.h"
#include "ledger/contexts.h"

#include <stdlib.h>

static PER_PROCESS pthread_mutex_t lock;
static PER_PROCESS struct fence *spares;
static PER_PROCESS uint64_t last_serial;
static PER_PROCESS int teardowns;

void fences_lock(void)
{
    lock_take(&lock, LOCK_MOVABLE);
}

void fences_unlock(void)
{
    lock_release(&lock, LOCK_MOVABLE);
}

RARE static struct fence *create(CUcontext handle)
{
    struct fence *fence = calloc(1, sizeof *fence);
    if (fence && driver.context_push(handle) == CUDA_SUCCESS) {
        fence->context = driver.event_create(&fence->event, CU_EVENT_DISABLE_TIMING) ? NULL : handle;
        driver_pop_context();
    }
    if (fence && fence->context)
        return fence;
    free(fence);
    return NULL;
}

// -1 if it can't be told.
static CUdevice device_of(CUcontext handle)
{
    CUdevice device = -1;
    if (driver.context_push(handle) == CUDA_SUCCESS) {
        driver.context_device(&device);
        driver_pop_context();
    }
    return device;
}

// A foreign context could end unseen. Mostly it is a green one, whose streams take the primary's events.
static CUcontext context_for_events(CUstream stream)
{
    CUcontext handle;
    if (driver.stream_context(stream, &handle))
        return NULL;
    const struct context *context = contexts_find(handle);
    if (!context || context->flags & CONTEXT_FOREIGN)
        context = contexts_find_primary(device_of(handle));
    return context ? context->handle : NULL;
}

// The stream's own latest fence is usually first, and saves asking for its context.
static struct fence *take_spare(CUstream stream, stream_id id)
{
    struct fence **link = &spares, *fence = spares;
    if (!fence || fence->stream != id) {
        CUcontext context = context_for_events(stream);
        if (!context)
            return NULL;
        while ((fence = *link) && fence->context != context)
            link = &fence->next_spare;
        if (!fence)
            return create(context);
    }
    *link = fence->next_spare;
    return fence;
}

CUresult fence_record(CUstream stream, stream_id id, struct fence **fence)
{
    if ((*fence = take_spare(stream, id))) {
        (*fence)->stream = id;
        (*fence)->serial = ++last_serial;
        if (driver.event_record((*fence)->event, stream) == CUDA_SUCCESS)
            return CUDA_SUCCESS;
    }
    fence_recycle(*fence);
    *fence = NULL;
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    CUresult result = driver.stream_synchronize(stream);
    driver_restore_capture_mode(mode);
    return result;
}

bool fence_is_passed(const struct fence *fence)
{
    return driver.event_query(fence->event) == CUDA_SUCCESS;
}

void fence_recycle(struct fence *fence)
{
    if (fence) {
        fence->next_spare = spares;
        spares = fence;
    }
}

void fences_count_teardowns(int change)
{
    teardowns += change;
}

bool fences_may_be_ending(void)
{
    return teardowns;
}

void fence_drop_if_in(struct fence **fence, CUcontext context)
{
    if (*fence && (*fence)->context == context) {
        fence_recycle(*fence);
        *fence = NULL;
    }
}

void fences_forget_context(CUcontext context)
{
    for (struct fence **link = &spares, *fence; (fence = *link);) {
        if (fence->context == context) {
            *link = fence->next_spare;
            free(fence);
        } else {
            link = &fence->next_spare;
        }
    }
}
