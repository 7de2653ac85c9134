#include "sleep/checkpoint.h"

#include "arch/x86_64/arch.h"
#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include "base/process.h"
#include "blocks/ipc_anchors.h"
#include "blocks/peers.h"
#include "driver/checkpoint_support.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "gate/gate.h"
#include "gate/worker_wakeup.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/pools.h"
#include "ledger/vmm.h"
#include "sleep/destructors.h"
#include "sleep/held_requests.h"
#include "sleep/host_reserve.h"
#include "sleep/identity.h"
#include "sleep/state.h"
#include "sleep/thread_ends.h"

#include <unistd.h>

enum {
    LOCK_TIMEOUT_MS = 5000,
    PROCESS_STATE_FAILED = 3, // headers before 12.8 lack it
};

static PER_PROCESS bool has_run_out;

// It has a thread of its own, so that the worker can go on answering while it waits.
static PER_PROCESS struct {
    bool is_under_way;
    pthread_t thread;
    unsigned has_ended;
    CUresult result;
} restore;

static bool has_host_vmm_memory(void)
{
    bool found = false;
    vmm_lock();
    for (struct vmm_allocation *allocation = vmm_first(); allocation; allocation = allocation->next)
        found |= location_device(&allocation->properties.location) < 0;
    vmm_unlock();
    return found;
}

static bool find_host_pool_block(const struct record_block *block, void *found)
{
    *(bool *)found |= block->kind == BLOCK_POOL && block->device == RECORD_NO_DEVICE;
    return false;
}

static bool has_host_pool_memory(void)
{
    bool has_host_pool = false, found = false;
    for (uint32_t id = record_count(TABLE_POOLS); id; id--) {
        const struct record_pool *pool = pools_entry(id);
        if (!RECORD_GET(pool->committed) || pool->device != RECORD_NO_DEVICE)
            continue;
        has_host_pool = true;
        cuuint64_t reserved = 0;
        if (!(RECORD_GET(pool->flags) & POOL_DESTROYED) && !driver.pool_trim((CUmemoryPool)pool->handle, 0))
            driver.pool_attribute((CUmemoryPool)pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                  &reserved);
        found |= reserved != 0;
    }
    // Blocks can outlive their pool.
    if (has_host_pool && !found)
        blocks_sweep(find_host_pool_block, &found);
    return found;
}

static enum reason obstacle_of_device(int device)
{
    struct device_usage usage = nvml_usage(device);
    if (!usage.known)
        return REASON_NO_HELPER;
    enum checkpoint_support support = checkpoint_support(nvml_load(), nvml_devices()->handles[usage.index]);
    return support == CHECKPOINT_FAILS_UNDER_MIG          ? REASON_MIG
           : support == CHECKPOINT_FAILS_WITH_HIDDEN_GPUS ? REASON_HIDDEN_GPUS
                                                          : REASON_NONE;
}

enum reason checkpoint_evident_obstacle(void)
{
    if (options.sleep_context == SLEEP_CONTEXT_KEEP)
        return REASON_KEEP_OPTION;
    if (!driver.can_checkpoint)
        return REASON_OLD_DRIVER;
    if (has_run_out)
        return REASON_CHECKPOINT_RAN_OUT;
    if (ipc_anything_is_shared())
        return REASON_OPEN_ELSEWHERE;
    // NVIDIA does not say that a restore brings it back.
    if (peers_exist())
        return REASON_PEER_ACCESS;
    // The processor can't use write-combined memory during a checkpoint. A restore fails if registered memory
    // has been unmapped or made read-only, which we can't see.
    struct block_totals totals = blocks_totals();
    return totals.managed_blocks        ? REASON_MANAGED_MEMORY
           : totals.fragile_host_blocks ? REASON_FRAGILE_HOST_MEMORY
                                        : REASON_NONE;
}

enum reason checkpoint_obstacle(void)
{
    enum reason evident = checkpoint_evident_obstacle();
    if (evident)
        return evident;
    if (thread_ends_are_a_risk())
        return REASON_PER_THREAD_STREAM;
    if (identity_lacks_main_thread())
        return REASON_MAIN_THREAD_ENDED;
    if (identity_has_changed())
        return REASON_NEW_IDENTITY;
    if (record_check_for_cut())
        return REASON_RECORD_CUT;
    // The first would vanish under the processor's next read, and with the second the checkpoint never
    // returns.
    if (has_host_vmm_memory() || has_host_pool_memory())
        return REASON_HOST_LOCATED_MEMORY;
    FOR_EACH_CONTEXT (context) {
        enum reason reason = obstacle_of_device(context->device);
        if (reason)
            return reason;
    }
    bool can_wait = held_requests_are_possible(contexts_next(NULL)->device);
    return can_wait || options.sleep_context == SLEEP_CONTEXT_RELEASE ? REASON_NONE : REASON_CANNOT_WAIT;
}

static CUresult note_step(CUresult result, enum context_place after)
{
    if (!result) {
        sleep_set_context_place(after);
        destructors_enable(after == CONTEXTS_RUNNING);
    }
    return result;
}

CUresult checkpoint_save(void)
{
    struct checkpoint_arguments lock = {.timeout_ms = LOCK_TIMEOUT_MS}, none = {0};
    if (!held_requests_begin() && options.sleep_context != SLEEP_CONTEXT_RELEASE)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = note_step(driver.checkpoint_lock(getpid(), &lock), CONTEXTS_LOCKED);
    held_requests_set_step(HOLD_CHECKPOINT);
    if (!result && !(result = note_step(driver.checkpoint_save(getpid(), &none), CONTEXTS_CHECKPOINTED)))
        host_reserve_complete();
    held_requests_set_step(HOLD_NOTHING);
    if (result)
        held_requests_end();
    has_run_out |= result == CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

CUresult checkpoint_cancel(void)
{
    if (sleep_context_place() != CONTEXTS_LOCKED)
        return CUDA_SUCCESS;
    return note_step(driver.checkpoint_unlock(getpid(), &(struct checkpoint_arguments){0}), CONTEXTS_RUNNING);
}

static void *run_restore(void *unused)
{
    gate_exempt_thread();
    restore.result = driver.checkpoint_restore(getpid(), &(struct checkpoint_arguments){0});
    __atomic_store_n(&restore.has_ended, true, __ATOMIC_RELEASE);
    arch_wake_waiters(&restore.has_ended);
    worker_wakeup_send();
    return unused;
}

static bool begin_restore(void)
{
    host_reserve_release();
    held_requests_set_step(HOLD_RESTORE);
    restore.has_ended = false;
    restore.is_under_way = spawn_thread(&restore.thread, "vacate-restore", run_restore, NULL);
    return restore.is_under_way;
}

static CUresult end_restore(void)
{
    pthread_join(restore.thread, NULL);
    restore.is_under_way = false;
    held_requests_set_step(HOLD_NOTHING);
    if (!restore.result)
        held_requests_end();
    if (held_requests_time_waited())
        log_info("the restore waited %u ms for room that was taken in its middle",
                 (unsigned)(held_requests_time_waited() / MILLISECOND));
    return note_step(restore.result, CONTEXTS_LOCKED);
}

CUresult checkpoint_restore(void)
{
    if (sleep_context_place() != CONTEXTS_CHECKPOINTED)
        return checkpoint_cancel();
    if (!restore.is_under_way && !begin_restore())
        return CUDA_ERROR_NOT_READY;
    while (!__atomic_load_n(&restore.has_ended, __ATOMIC_ACQUIRE)) {
        if (held_requests_are_waiting())
            return CUDA_ERROR_NOT_READY;
        arch_wait_while(&restore.has_ended, false, 10 * MILLISECOND);
    }
    CUresult result = end_restore();
    return result ? result : checkpoint_cancel();
}

bool checkpoint_is_restoring(void)
{
    return restore.is_under_way;
}

bool checkpoint_has_failed(void)
{
    int state;
    return sleep_context_place() != CONTEXTS_RUNNING && !driver.checkpoint_state(getpid(), &state) &&
           state == PROCESS_STATE_FAILED;
}
