#include "mover/stack_limit.h"

#include "base/atomic.h"
#include "base/process.h"
#include "base/units.h"
#include "driver/driver.h"
#include "ledger/contexts.h"
#include "ledger/record.h"

static PER_PROCESS struct {
    struct lowered {
        CUcontext context;
        CUdevice device;
        size_t limit_before, limit;
        uint64_t bytes;
    } lowered[MAX_LIVE_CONTEXTS];
    size_t count;
    uint64_t absent[RECORD_MAX_DEVICES];
} stacks;

// The driver takes limits in steps of this.
#define LIMIT_STEP 16

static struct lowered *find_lowered(const struct context *context)
{
    for (size_t i = 0; i < stacks.count; i++)
        if (stacks.lowered[i].context == context->handle)
            return &stacks.lowered[i];
    return NULL;
}

static size_t limit_that_keeps(const struct context *context, uint64_t bytes)
{
    size_t threads = larger(context->resident_threads, 1);
    return round_up((bytes + threads - 1) / threads, LIMIT_STEP);
}

static void change_absent(CUdevice device, uint64_t change)
{
    uint64_t absent = ATOMIC_ADD(stacks.absent[device], change) + change;
    RECORD_SET(record.header->devices[device].released_stack_mib, (uint32_t)((absent + MIB - 1) / MIB));
}

// False if the driver refuses.
static bool lower_current(const struct context *context, size_t new_limit)
{
    // It is read now, because a launch raises it without telling anyone.
    size_t limit;
    if (!context->resident_threads || driver.context_get_limit(&limit, CU_LIMIT_STACK_SIZE))
        return false;
    if (limit <= new_limit)
        return true;
    if (driver.context_set_limit(CU_LIMIT_STACK_SIZE, new_limit))
        return false;
    struct lowered *lowered = find_lowered(context);
    if (!lowered) {
        lowered = &stacks.lowered[stacks.count++];
        *lowered = (struct lowered){context->handle, context->device, .limit_before = limit};
    }
    lowered->limit = new_limit;
    uint64_t bytes = subtract_or_zero(lowered->limit_before, new_limit) * context->resident_threads;
    change_absent(context->device, bytes - lowered->bytes);
    lowered->bytes = bytes;
    return true;
}

void stack_limit_lower(CUdevice device, uint64_t kept)
{
    FOR_EACH_CONTEXT (context) {
        if (context->device != device)
            continue;
        bool is_lowered = false;
        if (driver.context_push(context->handle) == CUDA_SUCCESS) {
            is_lowered = lower_current(context, limit_that_keeps(context, kept));
            driver_pop_context();
        }
        context->keeps_stacks = !is_lowered;
    }
}

uint64_t stack_limit_spare_on(CUdevice device, uint64_t kept)
{
    uint64_t bytes = 0;
    FOR_EACH_CONTEXT (context)
        if (context->device == device && !context->keeps_stacks && !find_lowered(context))
            bytes +=
                subtract_or_zero(RECORD_GET(context->entry->stack_limit), limit_that_keeps(context, kept)) *
                context->resident_threads;
    return bytes;
}

CUresult stack_limit_restore(CUdevice *device)
{
    for (; stacks.count; stacks.count--) {
        const struct lowered *lowered = &stacks.lowered[stacks.count - 1];
        *device = lowered->device;
        CUresult result = driver.context_push(lowered->context);
        if (result)
            return result;
        result = driver.context_set_limit(CU_LIMIT_STACK_SIZE, lowered->limit_before);
        // A refusal drops all of the context's local memory. Others would take that room, which we don't
        // count as needed.
        if (result)
            driver.context_set_limit(CU_LIMIT_STACK_SIZE, lowered->limit);
        driver_pop_context();
        if (result)
            return result;
        change_absent(lowered->device, -lowered->bytes);
    }
    return CUDA_SUCCESS;
}

uint64_t stack_limit_absent_on(CUdevice device)
{
    return ATOMIC_GET(stacks.absent[device]);
}

uint64_t stack_limit_absent_bytes(void)
{
    uint64_t bytes = 0;
    for (CUdevice device = 0; device < RECORD_MAX_DEVICES; device++)
        bytes += stack_limit_absent_on(device);
    return bytes;
}
