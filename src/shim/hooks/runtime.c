#include "hooks/runtime.h"

#include "base/options.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/tracking.h"
#include "ledger/record.h"
#include "reclaim/claim.h"
#include "reclaim/rescue.h"

enum {
    RUNTIME_SUCCESS = 0,
    RUNTIME_INVALID_VALUE = 1
};

static bool would_create_context(const void *address)
{
    return address && options.mode == MODE_ON && !contexts_find_primary(0) && gate_hooks_are_enabled() &&
           !driver_current_context();
}

// Returns false to leave the free to cudart.
static bool free_without_runtime(void *address, enum free_style style, int *result)
{
    struct record_block block;
    enum block_lookup found = blocks_take(SPACE_DEVICE, (uintptr_t)address, &block);
    *result = found == BLOCK_FOUND ? RUNTIME_SUCCESS : RUNTIME_INVALID_VALUE;
    if (found == BLOCK_IS_QUEUED)
        rescue_count_failure(NULL, CUDA_ERROR_INVALID_VALUE);
    if (found != BLOCK_FOUND)
        return found == BLOCK_IS_QUEUED;
    if (rescue(&block, style, CUDA_SUCCESS))
        return true;
    blocks_add(&block);
    return false;
}

// Makes the block's context current. Returns whether it did.
static bool lend_context(const void *address)
{
    struct record_block block;
    struct context *owner =
        blocks_find(SPACE_DEVICE, (uintptr_t)address, &block) ? contexts_find_for(&block) : NULL;
    return owner && driver.context_set_current(owner->handle) == CUDA_SUCCESS;
}

int hook_runtime_free(void *address)
{
    __typeof__(&hook_runtime_free) real = REAL(hook_runtime_free);
    int result;
    if (!would_create_context(address))
        return real(address);
    // During a capture a rescue would be put off, but the server counts on the wait.
    if (!claim_capture_is_open() || !lend_context(address))
        return free_without_runtime(address, FREE_BLOCKING, &result) ? result : real(address);
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    result = real(address);
    driver_restore_capture_mode(mode);
    driver.context_set_current(NULL);
    return result;
}

int hook_runtime_free_async(void *address, CUstream stream)
{
    __typeof__(&hook_runtime_free_async) real = REAL(hook_runtime_free_async);
    int result;
    if (!would_create_context(address)) {
        // In case this cudart was not recognised by its look-ups.
        rescue_caller_retries = true;
        result = real(address, stream);
        rescue_caller_retries = false;
        return result;
    }
    if (stream_is_implicit(stream))
        return free_without_runtime(address, FREE_ORDERED, &result) ? result : real(address, stream);

    // A created stream orders the free by itself, and may be capturing it, so only the context is lent.
    bool is_lent = lend_context(address);
    result = real(address, stream);
    if (is_lent)
        driver.context_set_current(NULL);
    return result;
}

CUresult hook_free_async_for_runtime(CUdeviceptr address, CUstream stream)
{
    bool was_set = rescue_caller_retries;
    rescue_caller_retries = true;
    CUresult result = hook_free_async(address, stream);
    rescue_caller_retries = was_set;
    return result;
}
