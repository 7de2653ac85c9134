/* A context's struct is never freed, so threads and marks may keep pointing at a destroyed one. */
#include "memory.h"

#define EMPTY_CONTEXT_BYTES (526 * MIB)
#define DEFAULT_STACK_BYTES 1024
/* What is left of it with no local memory at all. */
#define BARE_CONTEXT_BYTES (112 * MIB)
/* Local memory can't have the last of the device. */
#define LOCAL_MEMORY_SLACK (2 * MIB)

struct context *current_context(void)
{
    return this_thread.depth ? this_thread.stack[this_thread.depth - 1] : NULL;
}

CUresult require_context(void)
{
    REQUIRE(current_context(), INVALID_CONTEXT);
    REQUIRE(current_context()->active, CONTEXT_IS_DESTROYED);
    return current_context()->fault;
}

/* Every thread that the device can run at once gets a stack. */
static size_t footprint(size_t stack)
{
    const size_t threads = (size_t)MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR;
    return EMPTY_CONTEXT_BYTES - DEFAULT_STACK_BYTES * threads + ROUND_UP(stack * threads, 2 * MIB);
}

static CUresult resize_stack(struct context *context, size_t stack)
{
    const size_t before = context->bytes, after = footprint(stack);
    if (after <= before) {
        card_return(context->device, before - after);
    } else if (take_device_bytes(context->device, after - before + LOCAL_MEMORY_SLACK) == CUDA_SUCCESS) {
        card_return(context->device, LOCAL_MEMORY_SLACK);
    } else {
        /* The driver frees the old local memory before it asks for the new. */
        card_return(context->device, before - BARE_CONTEXT_BYTES);
        context->bytes = BARE_CONTEXT_BYTES;
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    context->bytes = after;
    context->limits[CU_LIMIT_STACK_SIZE] = stack;
    return CUDA_SUCCESS;
}

CUresult grow_stack(struct context *context, size_t frame)
{
    const size_t limit = context->limits[CU_LIMIT_STACK_SIZE];
    return resize_stack(context, frame > limit ? frame : limit);
}

static struct context *context_new(int device)
{
    struct context *context = NEW(context);
    context->handle = handle_new(CONTEXT, context);
    context->device = device;
    return context;
}

static CUresult activate(struct context *context)
{
    hold_while_asked("SIM_HOLD_CONTEXT");
    TRY(take_device_bytes(context->device, EMPTY_CONTEXT_BYTES));
    context->active = true;
    context->bytes = EMPTY_CONTEXT_BYTES;
    context->legacy_stream = stream_new(context, LEGACY);
    context->limits[CU_LIMIT_STACK_SIZE] = DEFAULT_STACK_BYTES;
    context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] = MIB;
    context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 * MIB;
    return CUDA_SUCCESS;
}

static void deactivate(struct context *context)
{
    const struct mark end = context_mark(context);
    wait_for(end);
    if (!context->active)
        return;
    context->active = false;
    context->fault = CUDA_SUCCESS;
    end_peer_access_of(context);
    context->synchronized_ticket = end.ticket;
    FOR_EACH (stream, stream, STREAM)
        if (stream->context == context)
            stream_destroy(stream);
    destroy_events_of(context);
    unload_modules_of(context);
    free_blocks_of(context);
    card_return(context->device, context->bytes);
}

static bool is_primary(const struct context *context)
{
    return sim->devices[context->device].primary == context;
}

static CUresult find_context(CUcontext handle, struct context **context)
{
    *context = handle_object(CONTEXT, handle);
    REQUIRE(*context && ((*context)->active || is_primary(*context)), INVALID_CONTEXT);
    return CUDA_SUCCESS;
}

static CUresult push(struct context *context)
{
    if (this_thread.depth == MAX_CONTEXT_DEPTH)
        card_abort("context stack", "too deep; a pop is missing");
    this_thread.stack[this_thread.depth++] = context;
    return CUDA_SUCCESS;
}

API(cuCtxCreate_v2, CUcontext *handle, unsigned flags, CUdevice device)
{
    ENTER(0);
    (void)flags;
    REQUIRE_DEVICE(device);
    struct context *context = context_new(device);
    TRY(activate(context));
    *handle = context->handle;
    return push(context);
}

API(cuCtxCreate_v3, CUcontext *handle, CUexecAffinityParam *affinities, int count, unsigned flags,
    CUdevice device)
{
    REQUIRE(!affinities || count == 0, NOT_SUPPORTED);
    return cuCtxCreate_v2(handle, flags, device);
}

struct CUctxCreateParams_st;

API(cuCtxCreate_v4, CUcontext *handle, struct CUctxCreateParams_st *parameters, unsigned flags,
    CUdevice device)
{
    (void)parameters;
    return cuCtxCreate_v2(handle, flags, device);
}

API(cuCtxDestroy_v2, CUcontext handle)
{
    ENTER(0);
    struct context *context;
    TRY(find_context(handle, &context));
    REQUIRE(!is_primary(context), INVALID_CONTEXT);
    deactivate(context);
    if (current_context() == context)
        this_thread.depth--;
    return CUDA_SUCCESS;
}

static CUresult find_primary(CUdevice device, struct context **context)
{
    REQUIRE_DEVICE(device);
    if (!sim->devices[device].primary)
        sim->devices[device].primary = context_new(device);
    *context = sim->devices[device].primary;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRetain, CUcontext *handle, CUdevice device)
{
    ENTER(0);
    struct context *context;
    TRY(find_primary(device, &context));
    if (!context->active)
        TRY(activate(context));
    context->retains++;
    *handle = context->handle;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxRelease_v2, CUdevice device)
{
    ENTER(0);
    struct context *context;
    TRY(find_primary(device, &context));
    REQUIRE(context->retains > 0, INVALID_CONTEXT);
    if (--context->retains == 0)
        deactivate(context);
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxReset_v2, CUdevice device)
{
    ENTER(0);
    struct context *context;
    TRY(find_primary(device, &context));
    deactivate(context);
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxGetState, CUdevice device, unsigned *flags, int *active)
{
    ENTER(0);
    struct context *context;
    TRY(find_primary(device, &context));
    *flags = 0;
    *active = context->active;
    return CUDA_SUCCESS;
}

API(cuCtxGetCurrent, CUcontext *handle)
{
    ENTER(WHILE_LOCKED);
    *handle = current_context() ? current_context()->handle : NULL;
    return CUDA_SUCCESS;
}

API(cuCtxSetCurrent, CUcontext handle)
{
    ENTER(WHILE_LOCKED);
    struct context *context = NULL;
    if (handle)
        TRY(find_context(handle, &context));
    if (this_thread.depth)
        this_thread.depth--;
    return context ? push(context) : CUDA_SUCCESS;
}

API(cuCtxPushCurrent_v2, CUcontext handle)
{
    ENTER(WHILE_LOCKED);
    struct context *context;
    TRY(find_context(handle, &context));
    return push(context);
}

API(cuCtxPopCurrent_v2, CUcontext *handle)
{
    ENTER(WHILE_LOCKED);
    REQUIRE(current_context(), INVALID_CONTEXT);
    if (handle)
        *handle = current_context()->handle;
    this_thread.depth--;
    return CUDA_SUCCESS;
}

static CUresult given_or_current(CUcontext handle, struct context **context)
{
    if (handle)
        return find_context(handle, context);
    *context = current_context();
    return require_context();
}

API(cuCtxGetDevice_v2, CUdevice *device, CUcontext handle)
{
    ENTER(WHILE_LOCKED);
    struct context *context;
    TRY(given_or_current(handle, &context));
    *device = context->device;
    return CUDA_SUCCESS;
}

API(cuCtxGetDevice, CUdevice *device)
{
    return cuCtxGetDevice_v2(device, NULL);
}

API(cuCtxSynchronize_v2, CUcontext handle)
{
    ENTER(0);
    struct context *context;
    TRY(given_or_current(handle, &context));
    TRY(refuse_during_capture(context));
    synchronize(context_mark(context));
    return context->fault;
}

API(cuCtxSynchronize, void)
{
    return cuCtxSynchronize_v2(NULL);
}

API(cuCtxGetFlags, unsigned *flags)
{
    ENTER(NEEDS_CONTEXT);
    *flags = current_context()->flags;
    return CUDA_SUCCESS;
}

API(cuCtxSetFlags, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    current_context()->flags = flags;
    return CUDA_SUCCESS;
}

API(cuCtxGetLimit, size_t *value, CUlimit limit)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(limit < CU_LIMIT_MAX, UNSUPPORTED_LIMIT);
    *value = current_context()->limits[limit];
    return CUDA_SUCCESS;
}

API(cuCtxSetLimit, CUlimit limit, size_t value)
{
    ENTER(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    REQUIRE(limit < CU_LIMIT_MAX, UNSUPPORTED_LIMIT);
    struct context *context = current_context();
    if (limit != CU_LIMIT_STACK_SIZE) {
        context->limits[limit] = value;
        return CUDA_SUCCESS;
    }
    REQUIRE(value <= MIB / 2, INVALID_VALUE);
    if (value != context->limits[limit])
        wait_for(context_mark(context));
    TRY(require_context());
    return resize_stack(context, value);
}
