/* Copies and memsets. */
#include "bulk.h"
#include "memory.h"

#include <string.h>

static bool is_accessible(CUdeviceptr start, size_t size, struct context *user)
{
    while (size > 0) {
        const struct block *block = block_around(start);
        if (!block || !can_reach(user, block))
            return false;
        if (block->kind != MAPPED_BLOCK)
            return range_contains(&block->range, start, size);
        /* Only mappings may be crossed in one go. */
        const size_t rest = block->range.start + block->range.size - start;
        size -= rest < size ? rest : size;
        start += rest;
    }
    return true;
}

/* The context that reads or writes an end of a copy: its own, the one that is named, or the stream's. */
static struct context *context_of_end(CUdeviceptr address, struct context *named, struct context *user)
{
    const struct block *block = block_around(address);
    if (!block || is_host_block(block) || block->kind == MANAGED_BLOCK)
        return user;
    return block->context ? block->context : named ? named : user;
}

static void run_copy(const struct task *task)
{
    if (task->extra & FROM_DEVICE)
        use_huge_pages(task->source, task->count);
    if (task->extra & TO_DEVICE)
        use_huge_pages(task->target, task->count);
    WRITING(bulk_copy(task->target, task->source, task->count));
}

CUresult copy_task(CUdeviceptr target, CUdeviceptr source, size_t size, struct context *context,
                   struct task *task)
{
    REQUIRE(!block_around(target) || is_accessible(target, size, context_of_end(target, NULL, context)),
            INVALID_VALUE);
    REQUIRE(!block_around(source) || is_accessible(source, size, context_of_end(source, NULL, context)),
            INVALID_VALUE);
    *task = (struct task){.kind = COPY_TASK,
                          .run = run_copy,
                          .context = context,
                          .target = (void *)target,
                          .source = (void *)source,
                          .count = size};
    return CUDA_SUCCESS;
}

/* A copy that blocks starts after the legacy streams of its ends' devices. */
static void follow_other_device(struct stream *stream, const struct context *end)
{
    if (end->device != stream->context->device && end->active)
        enqueue(stream, (struct task){.after = stream_mark(end->legacy_stream)});
}

CUresult submit_copy(struct copy copy)
{
    struct stream *stream;
    TRY(use_stream(copy.stream, &stream));
    if (copy.blocks || copy.target_context)
        TRY(refuse_on_capturing_stream(stream));
    if (copy.size == 0)
        return CUDA_SUCCESS;
    struct context *writer = context_of_end(copy.target, copy.target_context, stream->context),
                   *reader = context_of_end(copy.source, copy.source_context, stream->context);
    const bool pageable_target = !(copy.direction & TO_DEVICE) && !block_around(copy.target);
    const bool pageable_source = !(copy.direction & FROM_DEVICE) && !block_around(copy.source);
    REQUIRE(pageable_target || is_accessible(copy.target, copy.size, writer), INVALID_VALUE);
    REQUIRE(pageable_source || is_accessible(copy.source, copy.size, reader), INVALID_VALUE);

    struct task task = {.kind = COPY_TASK,
                        .run = run_copy,
                        .names_contexts = copy.target_context,
                        .target = (void *)copy.target,
                        .source = (void *)copy.source,
                        .count = copy.size,
                        .extra = copy.direction};
    /* The caller may reuse pageable memory as soon as the call returns. */
    if (pageable_source && !copy.blocks && !stream->capture)
        task.source = task.owned = memcpy(allocate(copy.size), task.source, copy.size);
    if (copy.blocks) {
        follow_other_device(stream, writer);
        follow_other_device(stream, reader);
    }
    submit(stream, task);
    if (pageable_target && !stream->capture) {
        copy_lock_take();
        wait_for(stream_mark(stream));
        copy_lock_release();
    } else if (copy.blocks) {
        wait_for(stream_mark(stream));
    }
    return CUDA_SUCCESS;
}

CUresult copy_and_wait(CUdeviceptr target, CUdeviceptr source, size_t size)
{
    return submit_copy((struct copy){.target = target, .source = source, .size = size, .blocks = true});
}

#define COPY_API(name, async_name, target_type, source_type, way)                                            \
    STREAM_API(name, _ptds, (target, source, size), target_type target, source_type source, size_t size)     \
    {                                                                                                        \
        ENTER(0);                                                                                            \
        return submit_copy(                                                                                  \
            (struct copy){(CUdeviceptr)target, (CUdeviceptr)source, size, way, .blocks = true});             \
    }                                                                                                        \
    STREAM_API(async_name, _ptsz, (target, source, size, stream), target_type target, source_type source,    \
               size_t size, CUstream stream)                                                                 \
    {                                                                                                        \
        ENTER(0);                                                                                            \
        return submit_copy(                                                                                  \
            (struct copy){(CUdeviceptr)target, (CUdeviceptr)source, size, way, .stream = stream});           \
    }

COPY_API(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, ANY_DIRECTION)
COPY_API(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, TO_DEVICE)
COPY_API(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, FROM_DEVICE)
COPY_API(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, FROM_DEVICE | TO_DEVICE)

static void run_memset(const struct task *task)
{
    use_huge_pages(task->target, task->count * task->extra);
    WRITING({
        memcpy(task->target, &task->value, task->extra);
        bulk_repeat(task->target, task->extra, task->count * task->extra);
    });
}

static struct task setting(CUdeviceptr target, uint32_t value, size_t width, size_t count)
{
    return (struct task){.kind = MEMSET_TASK,
                         .run = run_memset,
                         .target = (void *)target,
                         .count = count,
                         .value = value,
                         .extra = width};
}

CUresult memset_task(CUdeviceptr target, uint32_t value, size_t width, size_t count, struct task *task)
{
    REQUIRE(count > 0 && is_accessible(target, count * width, current_context()), INVALID_VALUE);
    *task = setting(target, value, width, count);
    return CUDA_SUCCESS;
}

/* Even the variants without a stream return before the memory is set. */
static CUresult set(CUdeviceptr target, uint32_t value, size_t width, size_t count, CUstream handle)
{
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    REQUIRE(target % width == 0 && is_accessible(target, count * width, stream->context), INVALID_VALUE);
    if (count > 0)
        submit(stream, setting(target, value, width, count));
    return CUDA_SUCCESS;
}

#define MEMSET_API(name, async_name, type)                                                                   \
    STREAM_API(name, _ptds, (target, value, count), CUdeviceptr target, type value, size_t count)            \
    {                                                                                                        \
        ENTER(0);                                                                                            \
        return set(target, value, sizeof value, count, NULL);                                                \
    }                                                                                                        \
    STREAM_API(async_name, _ptsz, (target, value, count, stream), CUdeviceptr target, type value,            \
               size_t count, CUstream stream)                                                                \
    {                                                                                                        \
        ENTER(0);                                                                                            \
        return set(target, value, sizeof value, count, stream);                                              \
    }

MEMSET_API(cuMemsetD8_v2, cuMemsetD8Async, unsigned char)
MEMSET_API(cuMemsetD16_v2, cuMemsetD16Async, unsigned short)
MEMSET_API(cuMemsetD32_v2, cuMemsetD32Async, unsigned)
