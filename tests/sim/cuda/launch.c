/* Modules, host callbacks, and host twins of the kernels in tests/lib/kernels.c. */
#include "bulk.h"
#include "mover/digest_kernel.h"
#include "mover/packing_kernels.h"
#include "mover/page_hash.h"
#include "packing_on_host.h"
#include "work.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

static void fill(const struct task *task)
{
    if (!task->count)
        return;
    use_huge_pages(task->target, task->count * sizeof(uint32_t));
    WRITING({
        *(uint32_t *)task->target = task->value;
        bulk_repeat(task->target, sizeof(uint32_t), task->count * sizeof(uint32_t));
    });
}

static void add(const struct task *task)
{
    uint32_t *words = task->target;
    WRITING({
        for (size_t i = 0; i < task->count; i++)
            words[i] += task->value;
    });
}

static void fill_after_delay(const struct task *task)
{
    const uint64_t second = 1000000000;
    nanosleep(&(struct timespec){(time_t)(task->extra / second), (long)(task->extra % second)}, NULL);
    fill(task);
}

static void fill_after_flag(const struct task *task)
{
    while (!__atomic_load_n((const uint32_t *)task->extra, __ATOMIC_ACQUIRE))
        usleep(200);
    fill(task);
}

/* The shim's own kernels. */
static void digest(const struct task *task)
{
    struct page_digest *digests = task->target;
    for (size_t i = 0; i < task->count; i++) {
        const uint64_t *page = (const uint64_t *)digests[i].address;
        use_huge_pages(page, HASHED_PAGE_BYTES);
        UNWATCHED(digests[i] = page_digest_on_host(page, HASHED_PAGE_BYTES, task->source));
    }
}

static void survey(const struct task *task)
{
    struct page_survey *surveys = task->target;
    for (size_t i = 0; i < task->count; i++)
        UNWATCHED(surveys[i].patches_needed += survey_on_host((const uint16_t *)surveys[i].address));
}

static void change_batch(const struct task *task, void (*change)(void *page))
{
    const struct page_batch *batch = task->owned;
    for (size_t i = 0; i < task->count; i++)
        WRITING(UNWATCHED(change((void *)batch->addresses[i])));
}

static void pack(const struct task *task)
{
    change_batch(task, pack_on_host);
}

static void unpack(const struct task *task)
{
    change_batch(task, unpack_on_host);
}

static const struct kernel {
    const char *name;
    void (*run)(const struct task *task);
    size_t frame;
} kernels[] = {
    {"fill", fill, 0},
    {"add", add, 0},
    {"fill_after_delay", fill_after_delay, 0},
    {"fill_after_flag", fill_after_flag, 0},
    {"fill_with_large_frame", fill, 16384},
    {DIGEST_KERNEL_NAME, digest, 0},
    {SURVEY_KERNEL_NAME, survey, 0},
    {PACK_KERNEL_NAME, pack, 0},
    {UNPACK_KERNEL_NAME, unpack, 0},
};
#define KERNEL_COUNT (sizeof kernels / sizeof *kernels)

struct function {
    CUfunction handle;
    const struct kernel *kernel;
    const struct context *context;
};

struct module {
    CUmodule handle;
    struct context *context;
    struct function functions[KERNEL_COUNT];
};

static void unload(struct module *module)
{
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        handle_drop(FUNCTION, module->functions[i].handle);
    handle_drop(MODULE, module->handle);
    free(module);
}

void unload_modules_of(const struct context *context)
{
    FOR_EACH (module, module, MODULE)
        if (module->context == context)
            unload(module);
}

/* Whatever the image, a module holds the test kernels. */
API(cuModuleLoadData, CUmodule *handle, const void *image)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(image, INVALID_VALUE);
    hold_while_asked("SIM_HOLD_LOAD");
    wait_for(context_mark(current_context()));
    struct module *module = NEW(module);
    module->context = current_context();
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        struct function *function = &module->functions[i];
        *function = (struct function){handle_new(FUNCTION, function), &kernels[i], module->context};
    }
    *handle = module->handle = handle_new(MODULE, module);
    return CUDA_SUCCESS;
}

API(cuModuleUnload, CUmodule handle)
{
    ENTER(0);
    struct module *module = handle_object(MODULE, handle);
    REQUIRE(module, INVALID_HANDLE);
    wait_for(context_mark(module->context));
    REQUIRE(handle_object(MODULE, handle), INVALID_HANDLE);
    unload(module);
    return CUDA_SUCCESS;
}

API(cuModuleGetFunction, CUfunction *function, CUmodule handle, const char *name)
{
    ENTER(0);
    const struct module *module = handle_object(MODULE, handle);
    REQUIRE(module, INVALID_HANDLE);
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        if (strcmp(kernels[i].name, name) == 0) {
            *function = module->functions[i].handle;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

API(cuFuncGetName, const char **name, CUfunction handle)
{
    ENTER(0);
    const struct function *function = handle_object(FUNCTION, handle);
    REQUIRE(function, INVALID_HANDLE);
    *name = function->kernel->name;
    return CUDA_SUCCESS;
}

static CUresult launch(CUfunction handle, unsigned blocks, CUstream stream_handle, void **parameters)
{
    struct stream *stream;
    TRY(use_stream(stream_handle, &stream));
    const struct function *function = handle_object(FUNCTION, handle);
    REQUIRE(function && function->context == stream->context, INVALID_HANDLE);
    REQUIRE(parameters, INVALID_VALUE);
    TRY(grow_stack(stream->context, function->kernel->frame));
    struct task task = {.kind = KERNEL_TASK, .run = function->kernel->run, .count = blocks};
    memcpy(&task.target, parameters[0], sizeof task.target);
    if (task.run == digest) {
        memcpy(&task.source, parameters[1], sizeof task.source);
    } else if (task.run == pack || task.run == unpack) {
        task.owned = memcpy(allocate(sizeof(struct page_batch)), parameters[0], sizeof(struct page_batch));
    } else if (task.run != survey) {
        memcpy(&task.count, parameters[1], sizeof task.count);
        memcpy(&task.value, parameters[2], sizeof task.value);
        memcpy(&task.extra, parameters[3], sizeof task.extra);
    }
    submit(stream, task);
    return CUDA_SUCCESS;
}

STREAM_API(cuLaunchKernel, _ptsz,
           (function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, parameters,
            extra),
           CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
           unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
           void **extra)
{
    ENTER(BEHIND_FREES);
    REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z, INVALID_VALUE);
    REQUIRE(shared_bytes <= 48 * 1024 && !extra, INVALID_VALUE);
    return launch(function, grid_x, stream, parameters);
}

STREAM_API(cuLaunchKernelEx, _ptsz, (configuration, function, parameters, extra),
           const CUlaunchConfig *configuration, CUfunction function, void **parameters, void **extra)
{
    ENTER(BEHIND_FREES);
    REQUIRE(configuration && !extra, INVALID_VALUE);
    return launch(function, configuration->gridDimX, configuration->hStream, parameters);
}

static void call_host(const struct task *task)
{
    ((CUhostFn)task->extra)(task->target);
}

STREAM_API(cuLaunchHostFunc, _ptsz, (handle, function, data), CUstream handle, CUhostFn function, void *data)
{
    ENTER(0);
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    REQUIRE(function, INVALID_VALUE);
    submit(stream,
           (struct task){.kind = HOST_TASK, .run = call_host, .target = data, .extra = (uintptr_t)function});
    return CUDA_SUCCESS;
}

static void call_back(const struct task *task)
{
    ((CUstreamCallback)task->extra)((CUstream)task->source, CUDA_SUCCESS, task->target);
}

STREAM_API(cuStreamAddCallback, _ptsz, (handle, callback, data, flags), CUstream handle,
           CUstreamCallback callback, void *data, unsigned flags)
{
    ENTER(0);
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    TRY(refuse_on_capturing_stream(stream));
    REQUIRE(callback && flags == 0, INVALID_VALUE);
    enqueue(stream,
            (struct task){.run = call_back, .target = data, .source = handle, .extra = (uintptr_t)callback});
    return CUDA_SUCCESS;
}
