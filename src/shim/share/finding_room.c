#include "share/finding_room.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/units.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "gate/gate.h"
#include "ledger/contexts.h"
#include "ledger/timeline.h"
#include "reclaim/caches.h"
#include "reclaim/claim.h"
#include "reclaim/limit.h"
#include "reclaim/shortage.h"
#include "share/membership.h"
#include "share/promises.h"
#include "share/room_request.h"
#include "sleep/exiting.h"

#include <errno.h>

// Smaller blocks mostly come out of memory that the process has already.
#define LEAST_SIZE_TO_CHECK (2 * MIB)
// The driver needs more than the block, by an amount that we can only find by trying.
#define FIRST_MARGIN (32 * MIB)
#define LARGEST_MARGIN (512 * MIB)
#define FIRST_GUESS (256 * MIB)
#define LARGEST_NEED (UINT64_C(1) << 46)
// Other threads may take what comes back.
#define MOST_RELIEFS 4

// GPU_SLOT of the device that a hook has named for this thread's call, or 0.
static PER_THREAD int named_slot;

// The driver tells a thread's context even while the process sleeps. A call with none, such as the load of a
// library, can only take memory where there is one.
static int or_current(int device)
{
    if (device >= 0)
        return device;
    const struct context *context = contexts_find(driver_current_context());
    context = context ? context : contexts_next(NULL);
    return context ? (int)context->device : 0;
}

// The driver only tells what is free there.
static bool is_current(int device)
{
    const struct context *context = contexts_find(driver_current_context());
    return context && (int)context->device == device;
}

// Each attempt must get more than the last, so they end when the neighbours have no more to give.
static bool ask_neighbours(int device, struct attempts *attempts, const char *call)
{
    uint64_t margin = FIRST_MARGIN << attempts->count,
             least = larger(attempts->size, attempts->granted + MIB);
    uint64_t wanted = attempts->size ? attempts->size + margin : larger(FIRST_GUESS, 2 * attempts->granted);
    if (wanted > LARGEST_NEED || (attempts->size && margin > LARGEST_MARGIN))
        return false;
    attempts->count += attempts->size != 0;
    int saved_errno = errno;
    uint64_t began = clock_now(), granted = room_request_wait(device, least, larger(least, wanted), call);
    timeline_count_wait(clock_now() - began);
    errno = saved_errno;
    attempts->granted = larger(attempts->granted, granted);
    return granted;
}

// `otherwise` is for a call that can't wait.
static CUresult ask_from_hook(int device, struct attempts *attempts, CUresult otherwise)
{
    struct gate_step step;
    if (claim_is_ours() || !gate_step_out(&step))
        return otherwise;
    bool has_room = ask_neighbours(device, attempts, step.call.slot->name);
    // An exit ends the wait, and the rules for jobs leave out a rank that exits.
    has_room |= !membership_is_active() && exiting_is_known();
    return gate_step_in(&step, has_room ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

static bool may_ask_worker(struct attempts *attempts)
{
    return !claim_is_ours() && shortage_may_be_relieved() && attempts->reliefs < MOST_RELIEFS;
}

// The call is made again whatever the answer, since a trim may have come first.
static void ask_worker(struct attempts *attempts)
{
    attempts->reliefs = shortage_ask() ? attempts->reliefs + 1 : MOST_RELIEFS;
}

CUresult finding_room_for_hook(int device, struct attempts *attempts)
{
    // The worker is waiting for that thread.
    if (caches_is_own_thread)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (pool_blocks_release_idle())
        return CUDA_SUCCESS;
    device = or_current(device);
    struct gate_step step;
    if (may_ask_worker(attempts) &&
        !(is_current(device) &&
          shortage_is_hopeless(subtract_or_zero(attempts->size, membership_obtainable(device)))) &&
        gate_step_out(&step)) {
        ask_worker(attempts);
        return gate_step_in(&step, CUDA_SUCCESS);
    }
    return membership_has_gpu(device) ? ask_from_hook(device, attempts, CUDA_ERROR_OUT_OF_MEMORY)
                                      : CUDA_ERROR_OUT_OF_MEMORY;
}

static bool read_free(int device, uint64_t *free_bytes)
{
    if (is_current(device))
        return driver.memory_info(free_bytes, &(size_t){0}) == CUDA_SUCCESS;
    struct device_usage usage = nvml_usage(device);
    *free_bytes = usage.free;
    return usage.known;
}

CUresult finding_room_honour_promises(int device, struct attempts *attempts)
{
    // A captured allocation takes nothing yet, and idle pools are used first.
    if (claim_capture_is_open() || attempts->size < LEAST_SIZE_TO_CHECK)
        return CUDA_SUCCESS;
    device = or_current(device);
    uint64_t free_bytes, promised = promises_against(device, attempts->size);
    if (!promised || !read_free(device, &free_bytes) || free_bytes >= attempts->size + promised ||
        free_bytes < attempts->size)
        return CUDA_SUCCESS;
    return ask_from_hook(device, attempts, CUDA_SUCCESS);
}

void finding_room_end(void)
{
    room_request_end();
}

void finding_room_note_device(int device)
{
    named_slot = GPU_SLOT(device);
}

bool finding_room_after_attempt(const struct gate_slot *slot, int result, unsigned retries)
{
    static PER_THREAD struct attempts attempts;
    if (!retries)
        attempts = (struct attempts){0};
    int device = named_slot - GPU_SLOT(0);
    named_slot = 0;
    bool lacks_room = result == CUDA_ERROR_OUT_OF_MEMORY && !limit_has_refused(slot);
    if (lacks_room && may_ask_worker(&attempts)) {
        ask_worker(&attempts);
        return true;
    }
    // A call that fails during a capture may have broken it.
    if (lacks_room && !claim_capture_is_open()) {
        device = or_current(device);
        if (membership_has_gpu(device) && ask_neighbours(device, &attempts, slot->name))
            return true;
    }
    room_request_end();
    return false;
}
