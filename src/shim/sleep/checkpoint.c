#include "sleep/checkpoint.h"

#include "base/options.h"
#include "base/process.h"
#include "driver/checkpoint_support.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/pools.h"
#include "ledger/vmm.h"
#include "mover/ipc_events.h"
#include "mover/ipc_export.h"
#include "mover/ipc_import.h"
#include "sleep/destructors.h"
#include "sleep/host_reserve.h"
#include "sleep/state.h"

#include <unistd.h>

enum {
    LOCK_TIMEOUT_MS = 5000,
    PROCESS_STATE_FAILED = 3, // headers before 12.8 lack it
};

static PER_PROCESS bool has_run_out;

static bool has_host_vmm_memory(void)
{
    bool found = false;
    vmm_lock();
    for (struct vmm_allocation *allocation = vmm_first(); allocation; allocation = allocation->next)
        found |= allocation->properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE;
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
    return blocks_totals().managed_blocks ? REASON_MANAGED_MEMORY : REASON_NONE;
}

enum reason checkpoint_obstacle(void)
{
    enum reason evident = checkpoint_evident_obstacle();
    if (evident)
        return evident;
    if (record_check_for_cut())
        return REASON_RECORD_CUT;
    if (ipc_exports_are_open() || ipc_imports_are_open() || ipc_events_exist())
        return REASON_OPEN_ELSEWHERE;
    // The first would vanish under the processor's next read, and with the second the checkpoint never
    // returns.
    if (has_host_vmm_memory() || has_host_pool_memory())
        return REASON_HOST_LOCATED_MEMORY;
    FOR_EACH_CONTEXT (context) {
        enum reason reason = obstacle_of_device(context->device);
        if (reason)
            return reason;
    }
    return REASON_NONE;
}

static CUresult step(CUresult (*call)(int, struct checkpoint_arguments *), unsigned timeout_ms,
                     enum context_place after)
{
    CUresult result = call(getpid(), &(struct checkpoint_arguments){.timeout_ms = timeout_ms});
    if (!result) {
        sleep_set_context_place(after);
        destructors_enable(after == CONTEXTS_RUNNING);
    }
    return result;
}

CUresult checkpoint_save(void)
{
    CUresult result = step(driver.checkpoint_lock, LOCK_TIMEOUT_MS, CONTEXTS_LOCKED);
    if (!result && !(result = step(driver.checkpoint_save, 0, CONTEXTS_CHECKPOINTED)))
        host_reserve_complete();
    has_run_out |= result == CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

CUresult checkpoint_cancel(void)
{
    return sleep_context_place() == CONTEXTS_LOCKED ? step(driver.checkpoint_unlock, 0, CONTEXTS_RUNNING)
                                                    : CUDA_SUCCESS;
}

CUresult checkpoint_restore(void)
{
    CUresult result = CUDA_SUCCESS;
    if (sleep_context_place() == CONTEXTS_CHECKPOINTED) {
        host_reserve_release();
        result = step(driver.checkpoint_restore, 0, CONTEXTS_LOCKED);
    }
    return result ? result : checkpoint_cancel();
}

bool checkpoint_has_failed(void)
{
    int state;
    return sleep_context_place() != CONTEXTS_RUNNING && !driver.checkpoint_state(getpid(), &state) &&
           state == PROCESS_STATE_FAILED;
}
