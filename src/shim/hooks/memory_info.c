#include "hooks/memory_info.h"

#include "base/units.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/tracking.h"
#include "ledger/pools.h"
#include "reclaim/limit.h"
#include "reclaim/releasable.h"
#include "share/membership.h"
#include "sleep/answers.h"

static void tell(uint64_t free_now, uint64_t total, size_t *free_bytes, size_t *total_bytes)
{
    if (free_bytes)
        *free_bytes = free_now;
    if (total_bytes)
        *total_bytes = total;
}

CUresult hook_memory_info(size_t *free_bytes, size_t *total_bytes)
{
    if (options.mode != MODE_ON || (!free_bytes && !total_bytes))
        return REAL(hook_memory_info)(free_bytes, total_bytes);
    // The pools come last, so that a piece which goes in between is left out and not counted twice.
    size_t free_now, total;
    CUresult result = REAL(hook_memory_info)(&free_now, &total);
    if (result)
        return result;
    struct context *context =
        pools_next(0) || limit_is_set() || membership_is_active() ? track_current_context() : NULL;
    int device = context ? context->device : -1;
    if (context)
        free_now += releasable_pool_bytes(device, true);
    // A neighbour's figures can be behind what it has just freed.
    free_now = smaller(free_now + membership_obtainable(device), total);
    limit_apply(device, true, &free_now, &total);
    tell(free_now, total, free_bytes, total_bytes);
    return result;
}

ASLEEP_HANDLER(asleep_memory_info)
{
    size_t free_now, total;
    const struct context *context = contexts_find(driver_current_context());
    int device = context ? context->device : -1;
    if (!answer_memory_info(&free_now, &total, membership_obtainable(device), result))
        return false;
    if (!*result) {
        limit_apply(device, false, &free_now, &total);
        tell(free_now, total, (size_t *)arguments[0], (size_t *)arguments[1]);
    }
    return true;
}

CUresult hook_total_memory(size_t *bytes, CUdevice device)
{
    CUresult result = REAL(hook_total_memory)(bytes, device);
    if (!result)
        limit_apply(-1, false, &(uint64_t){0}, bytes);
    return result;
}
