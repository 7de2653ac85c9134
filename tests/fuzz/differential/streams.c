/* Verbs for streams and events, and for waiting. */
#include "interpreter.h"

#include <unistd.h>

static CUstream streams[SLOTS] = {[LEGACY_STREAM] = NULL, [OWN_STREAM] = CU_STREAM_PER_THREAD};
static CUevent events[SLOTS];
static size_t stream_gpus[SLOTS], event_gpus[SLOTS];

CUstream stream_at(size_t slot)
{
    use_device(stream_gpus[slot]);
    return streams[slot];
}

size_t gpu_of_stream(size_t slot)
{
    return stream_gpus[slot];
}

const struct kernels *kernels_for(size_t stream_slot)
{
    return stream_gpus[stream_slot] == FAR ? &far_kernels : &kernels;
}

bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    CALL(cuStreamIsCapturing(stream, &status));
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

VERB(stream)
{
    use_device(stream_gpus[given[0]] = given[3]);
    CALL(cuStreamCreateWithPriority(&streams[given[0]], given[1], -(int)given[2]));
}

VERB(destroy_stream)
{
    CALL(cuStreamDestroy(streams[given[0]]));
    streams[given[0]] = NULL;
}

VERB(destroy_event)
{
    CALL(cuEventDestroy(events[given[0]]));
    events[given[0]] = NULL;
}

/* An event can only be recorded in its own context. */
VERB(record)
{
    CUstream stream = stream_at(given[1]);
    CUevent *event = &events[given[0]];
    if (*event && event_gpus[given[0]] != stream_gpus[given[1]])
        verb_destroy_event(given);
    event_gpus[given[0]] = stream_gpus[given[1]];
    if (!*event)
        CALL(cuEventCreate(event, given[0] % 2 ? CU_EVENT_DISABLE_TIMING : CU_EVENT_DEFAULT));
    CALL(cuEventRecord(*event, stream));
}

VERB(wait_event)
{
    CALL(cuStreamWaitEvent(streams[given[0]], events[given[1]], 0));
}

VERB(sync_stream)
{
    CALL(cuStreamSynchronize(streams[given[0]]));
}

VERB(sync_event)
{
    CALL(cuEventSynchronize(events[given[0]]));
}

void synchronize_contexts(void)
{
    for (int gpu = far_context ? FAR : NEAR; gpu >= NEAR; gpu--) {
        use_device(gpu);
        CALL(cuCtxSynchronize());
    }
}

VERB(sync_context)
{
    synchronize_contexts();
}

VERB(poll_stream)
{
    CUresult query;
    while ((query = cuStreamQuery(streams[given[0]])) == CUDA_ERROR_NOT_READY)
        usleep(200);
    CALL(query);
}

VERB(poll_event)
{
    CUresult query;
    while ((query = cuEventQuery(events[given[0]])) == CUDA_ERROR_NOT_READY)
        usleep(200);
    CALL(query);
}

VERB(query_held)
{
    note("%d", cuStreamQuery(streams[given[0]]));
}

static void await_flag(void *flag)
{
    while (!__atomic_load_n((uint32_t *)flag, __ATOMIC_ACQUIRE))
        usleep(200);
}

VERB(hold)
{
    CUstream stream = streams[given[0]];
    uint32_t *flag = lower_flag(given[1]);
    if (given[2] == KERNEL)
        CALL(launch_fill_after_flag(&kernels, stream, 0, 0, 0, flag));
    else if (given[2] == VALUE)
        CALL(cuStreamWaitValue32(stream, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    else
        CALL(cuLaunchHostFunc(stream, await_flag, flag));
}

static void nap(void *milliseconds)
{
    sleep_ms((uintptr_t)milliseconds);
}

VERB(delay)
{
    CUstream stream = stream_at(given[0]);
    if (given[2] == KERNEL)
        CALL(launch_fill_after_delay(kernels_for(given[0]), stream, 0, 0, 0, given[1]));
    else
        CALL(cuLaunchHostFunc(stream, nap, (void *)given[1]));
}

void destroy_streams_and_events(void)
{
    for (size_t slot = 0; slot < SLOTS; slot++) {
        if (slot > OWN_STREAM && streams[slot])
            verb_destroy_stream(&slot);
        if (events[slot])
            verb_destroy_event(&slot);
    }
}
