#include "hooks/tracking.h"

#include "base/lock.h"
#include "base/options.h"
#include "base/units.h"
#include "blocks/movable.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "ledger/threads.h"
#include "ledger/timeline.h"
#include "process/failures.h"
#include "reclaim/caches.h"
#include "reclaim/limit.h"
#include "reclaim/rescue.h"
#include "stacks/sites.h"

#include <pthread.h>

static PER_PROCESS pthread_mutex_t describing_device;
uint64_t track_era = 1;

CUstream track_explicit_stream(CUstream stream)
{
    return stream ? stream : gate_current.slot->per_thread_stream ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

static void describe_device(CUdevice device)
{
    struct record_device entry = {0};
    CUuuid uuid;
    size_t total = 0;
    driver.device_name(entry.name, sizeof entry.name, device);
    driver.device_total(&total, device);
    entry.total_bytes = total;
    if (driver.device_uuid(&uuid, device) == CUDA_SUCCESS)
        format_gpu_uuid(uuid.bytes, entry.uuid);
    record_add_device((unsigned)device, &entry);
}

bool track_device(CUdevice device)
{
    if (device < 0 || device >= RECORD_MAX_DEVICES || device >= driver.visible_devices)
        return false;
    struct record_device *entry = &record.header->devices[device];
    lock_take(&describing_device, LOCK_LEAF);
    if (!entry->committed)
        describe_device(device);
    lock_release(&describing_device, LOCK_LEAF);
    return true;
}

// A primary context that was reset keeps its handle, and can come back into use without a retain.
static bool was_primary(CUcontext handle, CUdevice device)
{
    for (uint32_t id = record_count(TABLE_CONTEXTS); id; id--) {
        const struct record_context *earlier = record_entry(TABLE_CONTEXTS, id);
        if (RECORD_GET(earlier->committed) && earlier->handle == (uintptr_t)handle)
            return RECORD_GET(earlier->flags) & CONTEXT_PRIMARY && earlier->device == (uint32_t)device;
    }
    return false;
}

RARE static struct context *adopt(CUcontext handle)
{
    CUdevice device;
    if (driver.context_push(handle))
        return NULL;
    CUresult result = driver.context_device(&device);
    driver_pop_context();
    if (result || !track_device(device))
        return NULL;
    unsigned flags;
    int is_active = 0;
    if (was_primary(handle, device) && (driver.primary_state(device, &flags, &is_active) || !is_active))
        return NULL;
    return contexts_add(&(struct record_context){.flags = is_active ? CONTEXT_PRIMARY : CONTEXT_FOREIGN,
                                                 .handle = (uintptr_t)handle,
                                                 .device = (uint32_t)device,
                                                 .thread = threads_self()->id,
                                                 .time = record_now()},
                        driver_resident_threads(device));
}

struct context *track_context(CUcontext handle)
{
    struct context *context = contexts_find(handle);
    return context || !handle ? context : adopt(handle);
}

struct context *track_current_context(void)
{
    return track_context(driver_current_context());
}

int track_current_device(void)
{
    const struct context *context = track_current_context();
    return context ? context->device : -1;
}

struct context *track_stream_context(CUstream stream)
{
    CUcontext handle;
    if (stream_is_implicit(stream))
        return track_current_context();
    return driver.stream_context(stream, &handle) ? NULL : track_context(handle);
}

void track_forget_handles(void)
{
    __atomic_fetch_add(&track_era, 1, __ATOMIC_RELEASE);
}

void track_describe(struct record_block *block, enum block_kind kind, uint64_t address, uint64_t size,
                    const struct context *context)
{
    *block = (struct record_block){
        .address = address,
        .size = size,
        .thread = threads_self()->id,
        .context = context ? context->id : 0,
        .kind = (uint8_t)kind,
        .device = context && block_kind_is_on_device(kind) ? (uint8_t)context->device : RECORD_NO_DEVICE,
    };
    sites_attribute(block, gate_current.caller);
}

bool track_add(struct record_block *block)
{
    block->time = RECORD_GET(timeline_latest);
    THREAD_COUNT(allocations);
    return blocks_add(block);
}

RARE void track_failed_allocation(CUresult result, enum block_kind kind, uint64_t size, int device)
{
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        failures_note_refusal(kind, size, device);
}

CUresult track_allocation(CUresult result, enum block_kind kind, uint64_t address, uint64_t size,
                          unsigned flags)
{
    if (result)
        limit_settle();
    if (result && result != CUDA_ERROR_OUT_OF_MEMORY)
        return result;
    struct context *context = track_current_context();
    if (result) {
        track_failed_allocation(result, kind, size, context ? context->device : RECORD_NO_DEVICE);
    } else if (address) {
        struct record_block block;
        track_describe(&block, kind, address, size, context);
        block.flags |= flags;
        track_add(&block);
    }
    limit_settle();
    return result;
}

RARE static CUresult after_failed_free(CUresult result, const struct record_block *block, uint64_t address,
                                       CUstream stream, enum free_style style)
{
    if (result == CUDA_ERROR_INVALID_CONTEXT && stream_is_implicit(stream) && !driver_current_context()) {
        if (rescue_caller_retries) {
            if (block)
                blocks_add(block);
            return result;
        }
        // An allocation of no bytes gives address 0, and with a context its free succeeds.
        if (block ? rescue(block, style, result) : !address && options.mode == MODE_ON)
            return CUDA_SUCCESS;
    }
    // Destructors that run after the driver has shut down free their blocks in vain, and harmlessly.
    if (address && result != CUDA_ERROR_DEINITIALIZED)
        rescue_count_failure(block, result);
    return result;
}

static CUresult free_plain(uint64_t address, CUstream stream)
{
    (void)stream;
    return movable_free(address);
}

static CUresult free_plain_in_order(uint64_t address, CUstream stream)
{
    return movable_free_in_order(address, track_explicit_stream(stream));
}

// The ledger may be full or cut short, and `block` NULL, but the driver can't free what we made from VMM.
__attribute__((noinline)) static CUresult free_among_movables(free_function *call, enum block_space space,
                                                              const struct record_block *block,
                                                              uint64_t address, CUstream stream,
                                                              enum free_style style)
{
    bool is_plain =
        block ? block->flags & BLOCK_MOVABLE : space == SPACE_DEVICE && movable_find(address).address;
    if (is_plain)
        call = style == FREE_ORDERED ? free_plain_in_order : free_plain;
    if (style == FREE_ORDERED && block && (is_plain || pool_blocks_contain(address)))
        return frees_in_order(call, block, track_explicit_stream(stream));
    if (style == FREE_ORDERED || !address || (block && block->kind == BLOCK_POOL))
        return call(address, stream);
    frees_begin_wait();
    CUresult result = call(address, stream);
    frees_end_wait();
    return result;
}

CUresult track_free(free_function *call, enum block_space space, uint64_t address, CUstream stream,
                    enum free_style style)
{
    struct record_block block;
    enum block_lookup found = blocks_take(space, address, &block);
    CUresult result;
    if (SELDOM(found == BLOCK_IS_QUEUED))
        result = CUDA_ERROR_INVALID_VALUE;
    else if (SELDOM(caches_is_own_thread) && found == BLOCK_FOUND && style == FREE_BLOCKING &&
             block.kind != BLOCK_REGISTERED && caches_free(&block))
        result = CUDA_SUCCESS;
    else if (SELDOM(options.fast_sleep))
        result =
            free_among_movables(call, space, found == BLOCK_FOUND ? &block : NULL, address, stream, style);
    else
        result = call(address, stream);

    if (result)
        return after_failed_free(result, found == BLOCK_FOUND ? &block : NULL, address, stream, style);
    if (found == BLOCK_FOUND)
        THREAD_COUNT(frees);
    return result;
}
