#include "work.h"

struct stream *stream_new(struct context *context, enum scope scope)
{
    struct stream *stream = NEW(stream);
    stream->handle = handle_new(STREAM, stream);
    stream->context = context;
    stream->scope = scope;
    STAILQ_INIT(&stream->tasks);
    return stream;
}

void stream_destroy(struct stream *stream)
{
    abandon_capture(stream);
    handle_drop(STREAM, stream->handle);
    stream->destroyed = true;
    if (STAILQ_EMPTY(&stream->tasks))
        free(stream);
}

static pthread_key_t thread_exit_key;

static void destroy_own_streams(void *thread_id)
{
    pthread_mutex_lock(&sim->lock);
    if (sim->state == CU_PROCESS_STATE_CHECKPOINTED)
        card_abort("pthread_exit", "a per-thread stream was destroyed in a checkpointed process");
    FOR_EACH (stream, stream, STREAM)
        if (stream->thread_id == (uintptr_t)thread_id)
            stream_destroy(stream);
    pthread_mutex_unlock(&sim->lock);
}

/* NVIDIA's library makes its key in cuInit. */
void watch_thread_exits(void)
{
    static bool has_key;
    has_key = has_key || pthread_key_create(&thread_exit_key, destroy_own_streams) == 0;
}

__attribute__((constructor)) static void watch_early_if_asked(void)
{
    if (getenv("SIM_EARLY_THREAD_KEY"))
        watch_thread_exits();
}

static struct stream *per_thread_stream(struct context *context)
{
    struct stream *own = handle_object(STREAM, this_thread.own_stream);
    if (own && own->context == context)
        return own;
    FOR_EACH (stream, stream, STREAM)
        if (stream->thread_id == this_thread.id && stream->context == context)
            return stream;
    own = stream_new(context, BLOCKING);
    own->thread_id = this_thread.id;
    pthread_setspecific(thread_exit_key, (void *)(uintptr_t)this_thread.id);
    return own;
}

CUresult find_stream(CUstream handle, struct stream **stream)
{
    if (!handle)
        handle = this_thread.null_is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (handle == CU_STREAM_LEGACY) {
        TRY(require_context());
        *stream = current_context()->legacy_stream;
    } else if (handle == CU_STREAM_PER_THREAD) {
        TRY(require_context());
        *stream = per_thread_stream(current_context());
        this_thread.own_stream = (*stream)->handle;
    } else {
        *stream = handle_object(STREAM, handle);
    }
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult use_stream(CUstream handle, struct stream **stream)
{
    TRY(find_stream(handle, stream));
    REQUIRE(!(*stream)->capture || !(*stream)->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    return refuse_implicit_dependency(*stream);
}

API(cuStreamCreate, CUstream *handle, unsigned flags)
{
    ENTER(NEEDS_CONTEXT | BEHIND_FREES);
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    TRY(require_address_space(2 * MIB));
    *handle = stream_new(current_context(), flags ? NON_BLOCKING : BLOCKING)->handle;
    return CUDA_SUCCESS;
}

API(cuStreamCreateWithPriority, CUstream *handle, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(handle, flags);
}

API(cuStreamDestroy_v2, CUstream handle)
{
    ENTER(0);
    struct stream *stream = handle_object(STREAM, handle);
    REQUIRE(stream, INVALID_HANDLE);
    stream_destroy(stream);
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamGetCtx, _ptsz, (handle, context), CUstream handle, CUcontext *context)
{
    ENTER(0);
    struct stream *stream;
    TRY(find_stream(handle, &stream));
    *context = stream->context->handle;
    return CUDA_SUCCESS;
}

STREAM_API(cuStreamGetFlags, _ptsz, (handle, flags), CUstream handle, unsigned *flags)
{
    ENTER(0);
    struct stream *stream;
    TRY(find_stream(handle, &stream));
    *flags = stream->scope == NON_BLOCKING ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
    return CUDA_SUCCESS;
}

static CUresult mark_for_host(CUstream handle, struct mark *mark)
{
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    TRY(refuse_on_capturing_stream(stream));
    *mark = stream_mark(stream);
    return refuse_unsafe_call();
}

STREAM_API(cuStreamQuery, _ptsz, (handle), CUstream handle)
{
    ENTER(0);
    struct mark mark;
    TRY(mark_for_host(handle, &mark));
    return is_reached(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

STREAM_API(cuStreamSynchronize, _ptsz, (handle), CUstream handle)
{
    ENTER(0);
    struct mark mark;
    TRY(mark_for_host(handle, &mark));
    synchronize(mark);
    return mark.context->fault;
}

STREAM_API(cuStreamGetId, _ptsz, (handle, id), CUstream handle, unsigned long long *id)
{
    ENTER(0);
    struct stream *stream;
    TRY(find_stream(handle, &stream));
    *id = stream->id = stream->id ? stream->id : ++sim->buffer_ids;
    return CUDA_SUCCESS;
}
