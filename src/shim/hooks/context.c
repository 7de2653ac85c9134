// The start of CUDA, and the lives of contexts. Which one is current is not tracked but asked of the driver,
// which is as cheap and can't go stale.
#include "base/lock.h"
#include "base/options.h"
#include "blocks/ipc_import.h"
#include "blocks/movable.h"
#include "blocks/peers.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/stream.h"
#include "hooks/tracking.h"
#include "ledger/threads.h"
#include "process/lifecycle.h"
#include "reclaim/caches.h"
#include "reclaim/claim.h"
#include "reclaim/synchronizer.h"
#include "share/finding_room.h"
#include "sleep/refusals.h"
#include "sleep/thread_ends.h"
#include "stacks/modules.h"
#include "stacks/sites.h"

// Held while a context begins or ends: a handle can be reused at once, and costs must not be mixed up.
static PER_PROCESS pthread_mutex_t lifetimes;

CUresult hook_init(unsigned flags)
{
    if (options.mode == MODE_ON)
        thread_ends_watch();
    CUresult result = REAL(hook_init)(flags);
    track_forget_handles(); // in a forked child, those of the parent
    if (!result)
        lifecycle_start();
    // A plugin begins with this call, and may lie where an unloaded one was.
    if (gate_hooks_are_enabled())
        modules_update();
    return result;
}

static struct device_usage begin_creation(CUdevice device)
{
    nvml_load(); // takes the loader's lock, so not under ours
    lock_take(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    return nvml_usage(device);
}

static struct context *record_creation(CUcontext handle, CUdevice device, unsigned flags,
                                       const struct device_usage *before)
{
    struct record_context entry = {.flags = flags,
                                   .handle = (uintptr_t)handle,
                                   .device = (uint32_t)device,
                                   .site = sites_here(gate_current.caller),
                                   .thread = threads_self()->id,
                                   .time = record_now()};
    entry.own_bytes = nvml_cost_since(device, before);
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    size_t limit = 0;
    if (driver.context_push(handle) == CUDA_SUCCESS) {
        driver.context_get_limit(&limit, CU_LIMIT_STACK_SIZE);
        driver_pop_context();
    }
    driver_restore_capture_mode(mode);
    entry.stack_limit = limit;
    return contexts_add(&entry, driver_resident_threads(device));
}

static CUresult end_creation(CUresult result, const CUcontext *handle, CUdevice device, unsigned flags,
                             const struct device_usage *before)
{
    if (!result && track_device(device)) {
        struct context *context = contexts_find(*handle);
        // A foreign context ends unseen, and its handle may now be this one's.
        if (context && context->flags & CONTEXT_FOREIGN) {
            peers_forget_context(context);
            contexts_remove(context);
            track_forget_handles();
            context = NULL;
        }
        if (context || (context = record_creation(*handle, device, flags, before)))
            context->references++;
    }
    lock_release(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        finding_room_note_device(device);
    return result;
}

CUresult hook_create_context_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    struct device_usage before = begin_creation(device);
    return end_creation(REAL(hook_create_context_v2)(context, flags, device), context, device, 0, &before);
}

CUresult hook_create_context_v3(CUcontext *context, void *affinities, int count, unsigned flags,
                                CUdevice device)
{
    struct device_usage before = begin_creation(device);
    return end_creation(REAL(hook_create_context_v3)(context, affinities, count, flags, device), context,
                        device, 0, &before);
}

CUresult hook_create_context_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device)
{
    struct device_usage before = begin_creation(device);
    return end_creation(REAL(hook_create_context_v4)(context, parameters, flags, device), context, device, 0,
                        &before);
}

CUresult hook_retain_primary(CUcontext *context, CUdevice device)
{
    // Most calls only add a reference, and NVML is too slow to ask each time.
    struct device_usage before = {0};
    if (contexts_find_primary(device))
        lock_take(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    else if (caches_is_own_thread) // a framework that visits every GPU must not leave a context on each
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    else
        before = begin_creation(device);
    return end_creation(REAL(hook_retain_primary)(context, device), context, device, CONTEXT_PRIMARY,
                        &before);
}

CUresult hook_attach_context(CUcontext *handle, unsigned flags)
{
    lock_take(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    CUresult result = REAL(hook_attach_context)(handle, flags);
    struct context *context = result ? NULL : contexts_find(*handle);
    if (context)
        context->references++;
    lock_release(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    return result;
}

// `context` is the one that the call will end, if any.
static void begin_teardown(struct context *context)
{
    if (context)
        frees_try_flush();
    track_forget_handles();
    claim_exclude();
    lock_take(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    if (context)
        synchronizer_finish(context);
    pool_blocks_begin_teardown();
}

static CUresult end_teardown(CUresult result, struct context *ended)
{
    pool_blocks_end_teardown(ended ? ended->handle : NULL);
    if (ended) {
        ipc_import_close_context(ended->handle);
        stream_forget_context(ended->handle);
        movable_free_context(ended->handle);
        peers_forget_context(ended);
        contexts_remove(ended);
        track_forget_handles();
    }
    lock_release(&lifetimes, LOCK_CONTEXT_LIFETIMES);
    claim_allow();
    return result;
}

static struct context *if_last_reference(struct context *context)
{
    return context && context->references <= 1 ? context : NULL;
}

CUresult hook_destroy_context(CUcontext handle)
{
    begin_teardown(contexts_find(handle));
    CUresult result = REAL(hook_destroy_context)(handle);
    return end_teardown(result, result ? NULL : contexts_find(handle));
}

CUresult hook_detach_context(CUcontext handle)
{
    begin_teardown(if_last_reference(contexts_find(handle)));
    CUresult result = REAL(hook_detach_context)(handle);
    struct context *context = result ? NULL : contexts_find(handle);
    bool has_ended = context && !(context->flags & CONTEXT_PRIMARY) && context->references-- <= 1;
    return end_teardown(result, has_ended ? context : NULL);
}

CUresult hook_release_primary(CUdevice device)
{
    begin_teardown(if_last_reference(contexts_find_primary(device)));
    CUresult result = REAL(hook_release_primary)(device);
    unsigned flags;
    int is_active = 1;
    if (!result)
        driver.primary_state(device, &flags, &is_active);
    struct context *context = result ? NULL : contexts_find_primary(device);
    if (context && context->references)
        context->references--;
    return end_teardown(result, is_active ? NULL : context);
}

CUresult hook_reset_primary(CUdevice device)
{
    begin_teardown(contexts_find_primary(device));
    CUresult result = REAL(hook_reset_primary)(device);
    return end_teardown(result, result ? NULL : contexts_find_primary(device));
}

CUresult hook_set_limit(CUlimit limit, size_t value)
{
    claim_exclude();
    CUresult result = REAL(hook_set_limit)(limit, value);
    struct context *context = !result && limit == CU_LIMIT_STACK_SIZE ? track_current_context() : NULL;
    if (context) {
        // The driver rounds it up.
        driver.context_get_limit(&value, limit);
        context->wanted_stack_limit = value;
    }
    claim_allow();
    return result;
}

CUresult hook_create_green_context(void *context, void *resources, CUdevice device, unsigned flags)
{
    CUresult result = REAL(hook_create_green_context)(context, resources, device, flags);
    if (!result)
        refusals_count_green_contexts(1);
    return result;
}

CUresult hook_destroy_green_context(void *context)
{
    CUresult result = REAL(hook_destroy_green_context)(context);
    if (!result)
        refusals_count_green_contexts(-1);
    return result;
}
