/* Verbs about the whole process: its context, its libraries, its memory and its sleeps. */
#include "interpreter.h"
#include "vacate.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#define DEFAULT_STACK_BYTES 1024

CUcontext context;
struct kernels kernels;

static size_t memory_at_start;
static unsigned sleeps_done;

/* The first use of a kernel may load it, which would wait for a held stream. */
static void warm_up(void)
{
    CUdeviceptr words;
    CALL(cuMemAlloc(&words, 2 * WINDOW_BYTES));
    CALL(cuMemsetD32Async(words, 1, WINDOW_WORDS, NULL));
    CALL(cuMemcpyAsync(words + WINDOW_BYTES, words, WINDOW_BYTES, NULL));
    CALL(launch_fill(&kernels, NULL, words, 1, 1));
    CALL(launch_add(&kernels, NULL, words, 1, 1));
    CALL(launch_fill_after_delay(&kernels, NULL, words, 0, 0, 0));
    uint32_t *flag = lower_flag(0);
    raise_flag(flag);
    CALL(launch_fill_after_flag(&kernels, NULL, words, 0, 0, flag));
    CALL(cuCtxSynchronize());
    CALL(cuMemFree(words));
}

void open_context(void)
{
    context = use_primary_context(0);
    kernels = load_kernels();
    allocate_flags();
    warm_up();
}

VERB(reset)
{
    destroy_graphs();
    destroy_streams_and_events();
    forget_flags();
    CALL(cuDevicePrimaryCtxReset(0));
    forget_blocks_of_context(NEAR);
    open_context();
}

VERB(capture_mode)
{
    CUstreamCaptureMode mode = (CUstreamCaptureMode)given[0];
    CALL(cuThreadExchangeStreamCaptureMode(&mode));
    note("was %d", mode);
}

VERB(plugin)
{
    char name[PATH_MAX];
    const int folder_length = (int)(program_invocation_short_name - program_invocation_name);
    snprintf(name, sizeof name, "%.*slibplugin_%zu.so", folder_length, program_invocation_name, given[0]);
    void *library = dlopen(name, RTLD_NOW);
    EXPECT(library);
    CUresult (*serve)(void) = (CUresult(*)(void))dlsym(library, "serve");
    CALL(serve());
    dlclose(library);
}

VERB(pause)
{
    sleep_ms(given[0]);
}

VERB(sleep)
{
    struct vacate_result result;
    if (sleeps_done >= setting.sleeps)
        return;
    const bool is_done = vacate_sleep(&result) == VACATE_DONE;
    sleeps_done += is_done;
    note("sleep: %s", !is_done            ? result.message
                      : result.held_after ? "kept the context"
                                          : "released the context");
}

/* Neither figure depends on what other processes do with the GPU. */
static size_t own_memory(void)
{
    return setting.can_see_own_memory ? device_bytes_used() : reserved_by_pools();
}

void start_measuring(void)
{
    memory_at_start = own_memory();
}

VERB(measure)
{
    note("memory: %lld", ((long long)own_memory() - (long long)memory_at_start) / (long long)MIB);
}

/* What is called free can be had. */
VERB(take_free_memory)
{
    size_t free_bytes, total;
    CUdeviceptr block;
    CALL(cuMemGetInfo(&free_bytes, &total));
    if (free_bytes < 8 * MIB)
        return;
    CALL(cuMemAlloc(&block, free_bytes - 4 * MIB));
    CALL(cuMemFree(block));
}

void finish_process_state(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CALL(cuThreadExchangeStreamCaptureMode(&mode));
    CALL(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, DEFAULT_STACK_BYTES));
    sleeps_done = 0;
}
