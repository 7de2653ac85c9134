#include "sleep/wake_memory.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "driver/nvml.h"
#include "ledger/contexts.h"
#include "ledger/record.h"
#include "mover/mover.h"
#include "mover/stack_limit.h"
#include "reclaim/footprint.h"
#include "room/helper_client.h"
#include "room/meeting_folder.h"
#include "room/queue.h"
#include "sleep/checkpoint.h"
#include "sleep/held_requests.h"
#include "sleep/state.h"

#include <stdio.h>
#include <string.h>

#define MARGIN (256 * MIB)
// For what we can't attribute, such as loaded kernels, when NVML does not give the process's size.
#define UNSEEN_ALLOWANCE (512 * MIB)
// Any user of the GPU can take that lock, and keep it.
#define LOCK_PATIENCE (15 * SECOND)

_Static_assert((int)ENTRY_GPUS == RECORD_MAX_DEVICES, "a slot for each device");

static PER_PROCESS struct {
    struct gpu {
        struct device_usage awake; // unknown for one that is not in use
        uint64_t id;
        uint64_t size;       // of the whole process, as nearly as we know
        uint64_t to_restore; // the most that the checkpoint holds, with the margin
        uint64_t margin;     // what that has beyond its size
        uint64_t absent;     // when it was measured
        uint64_t reserved;   // for the wake that is under way
        bool is_estimate;
    } gpus[RECORD_MAX_DEVICES];
    bool holds_locks;
    uint64_t locked_out_at;
    uint64_t published_need[RECORD_MAX_DEVICES];
} wake;

static uint64_t absent_from(const struct gpu *gpu)
{
    CUdevice device = (CUdevice)(gpu - wake.gpus);
    return mover_absent_on(device) + stack_limit_absent_on(device);
}

static bool read_free(int slot, uint64_t *free_bytes)
{
    return helper_read_free(wake.gpus[slot - 1].awake.index, free_bytes);
}

static bool is_in_use(int device)
{
    return contexts_find_on(device) || RECORD_GET(record.header->devices[device].committed);
}

static bool measure(int device)
{
    uint64_t listed = footprint_held_on(device), known = footprint_known_on(device);
    struct gpu gpu = {.awake = nvml_usage(device)};
    char uuid[96];
    uint64_t free_bytes;
    if (!gpu.awake.known || !helper_read_free(gpu.awake.index, &free_bytes) ||
        nvml_load()->uuid(nvml_devices()->handles[gpu.awake.index], uuid, sizeof uuid) != NVML_OK)
        return false;
    gpu.id = entry_resource_id(uuid);
    // In a container NVML lists the host's pids, so a figure below what we know of is a stranger's.
    gpu.is_estimate = !gpu.awake.lists_us || listed + MARGIN < known;
    gpu.absent = absent_from(&wake.gpus[device]);
    gpu.size = (gpu.is_estimate ? known : gpu.awake.ours) + gpu.absent;
    wake.gpus[device] = gpu;
    return true;
}

// Before it frees anything, or another job could take that room while the rest of ours is awake.
static void keep_room_for_job(void)
{
    struct entry *own = entries_own();
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        if (wake.gpus[device].awake.known) {
            own->head.resources[GPU_SLOT(device)].id = wake.gpus[device].id;
            own->body.lacks[GPU_SLOT(device)] = wake.gpus[device].size;
        }
    }
    entries_publish();
}

bool wake_memory_measure_awake(void)
{
    memset(wake.gpus, 0, sizeof wake.gpus);
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        if (is_in_use(device) && !measure(device))
            return false;
    if (entries_own()->body.job)
        keep_room_for_job();
    return true;
}

uint64_t wake_memory_least_free(void)
{
    uint64_t least = UINT64_MAX, free_bytes;
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        if (wake.gpus[device].awake.known && read_free(GPU_SLOT(device), &free_bytes))
            least = smaller(least, free_bytes);
    return least;
}

void wake_memory_measure_checkpoint(void)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        struct gpu *gpu = &wake.gpus[device];
        uint64_t most = gpu->size, free_bytes;
        if (gpu->is_estimate) {
            uint64_t freed = read_free(GPU_SLOT(device), &free_bytes)
                                 ? subtract_or_zero(free_bytes, gpu->awake.free) + gpu->absent
                                 : 0;
            most = larger(gpu->size + UNSEEN_ALLOWANCE, freed);
            RECORD_SET(gpu->size, larger(gpu->size, smaller(freed, gpu->size + UNSEEN_ALLOWANCE)));
        }
        // Never more than there was: a process that had filled the GPU must be able to come back.
        most = smaller(most, gpu->awake.used + gpu->absent) +
               smaller(MARGIN, subtract_or_zero(gpu->awake.free, gpu->absent) / 2);
        gpu->to_restore = subtract_or_zero(most, absent_from(gpu));
        gpu->margin = subtract_or_zero(most, gpu->size);
    }
}

static uint64_t needed_on(const struct gpu *gpu)
{
    return (sleep_context_place() == CONTEXTS_CHECKPOINTED ? gpu->to_restore : 0) + absent_from(gpu);
}

static uint64_t left_to_restore(void)
{
    uint64_t bytes = 0;
    for (int device = 0; sleep_context_place() == CONTEXTS_CHECKPOINTED && device < RECORD_MAX_DEVICES;
         device++)
        bytes += wake.gpus[device].awake.known ? wake.gpus[device].to_restore : 0;
    return subtract_or_zero(bytes, checkpoint_is_restoring() ? held_requests_bytes_taken() : 0);
}

uint64_t wake_memory_needed(void)
{
    return left_to_restore() + mover_absent_bytes() + stack_limit_absent_bytes();
}

// We can't tell on which devices a restore has taken what it has.
uint64_t wake_memory_needed_by_contexts(int device)
{
    const struct gpu *gpu = &wake.gpus[device];
    return (gpu->awake.known ? smaller(gpu->to_restore, left_to_restore()) : 0) +
           stack_limit_absent_on(device);
}

uint64_t wake_memory_needed_on(int device)
{
    return wake_memory_needed_by_contexts(device) + mover_absent_on(device);
}

uint64_t wake_memory_least_on(int device)
{
    bool is_to_restore = sleep_context_place() == CONTEXTS_CHECKPOINTED && !checkpoint_is_restoring();
    return wake_memory_needed_on(device) -
           smaller(is_to_restore ? wake.gpus[device].margin : 0, mover_absent_on(device));
}

uint64_t wake_memory_published_need(int device)
{
    return ATOMIC_GET(wake.published_need[device]);
}

static void publish_on(struct entry_body *own, int slot, const struct gpu *gpu)
{
    uint64_t held =
        sleep_context_place() == CONTEXTS_CHECKPOINTED ? 0 : subtract_or_zero(gpu->size, absent_from(gpu));
    // What has come back can leave again. Until the next figures it would seem to be beyond anyone's reach.
    uint64_t returned = subtract_or_zero(held, own->held[slot]);
    own->offers[slot].can_move += returned;
    own->offers[slot].can_give += returned;
    own->held[slot] = held;
    // Another rank may ask for what we want, and would ask again for what has come back.
    own->wanted[slot] = smaller(own->wanted[slot], needed_on(gpu));
}

void wake_memory_publish(void)
{
    struct entry *own = entries_own();
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        const struct gpu *gpu = &wake.gpus[device];
        ATOMIC_SET(wake.published_need[device], wake_memory_needed_on(device));
        own->body.lacks[GPU_SLOT(device)] = needed_on(gpu);
        if (!gpu->awake.known)
            continue;
        publish_on(&own->body, GPU_SLOT(device), gpu);
        own->head.resources[GPU_SLOT(device)].id = gpu->id;
    }
    // From the end of a sleep until anything comes back. A member says so among its figures.
    if (!(own->body.flags & MEMBER_SHARES) && sleep_phase() == PHASE_FALLING_ASLEEP)
        own->body.flags |= MEMBER_SLEEPS;
    if (!(own->body.flags & MEMBER_SHARES) && sleep_phase() == PHASE_WAKING)
        own->body.flags &= ~MEMBER_SLEEPS;
    RECORD_SET(record.header->sleep_detail.wake_bytes, wake_memory_needed());
    entries_publish();
}

bool wake_memory_free_after_restore(int device, uint64_t *free_bytes)
{
    if (!read_free(GPU_SLOT(device), free_bytes))
        return false;
    *free_bytes -= ATOMIC_GET(wake.gpus[device].size);
    return true;
}

static struct result lock_devices(const struct need *needs, size_t count)
{
    struct helper_message lock = {.operation = HELPER_LOCK};
    snprintf(lock.text, sizeof lock.text, "%s", queue_is_published() ? meeting_folder() : "");
    for (size_t i = 0; i < count; i++) {
        if (!needs[i].bytes)
            continue;
        wake.holds_locks = true;
        int device = needs[i].slot - 1;
        lock.arguments[0].value = wake.gpus[device].awake.index;
        if (helper_ask(&lock) == NVML_OK)
            continue;
        wake.locked_out_at = wake.locked_out_at ? wake.locked_out_at : clock_now();
        if (clock_now() - wake.locked_out_at < LOCK_PATIENCE)
            return (struct result){
                .outcome = OUTCOME_FAILED, .reason = REASON_ANOTHER_WAKE, .device = device};
    }
    return result_done();
}

struct result wake_memory_reserve(const uint64_t *most)
{
    struct need needs[RECORD_MAX_DEVICES];
    size_t count = 0;
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        if (wake.gpus[device].awake.known) {
            struct gpu *gpu = &wake.gpus[device];
            gpu->reserved = smaller(needed_on(gpu), most ? most[device] : UINT64_MAX);
            needs[count++] =
                (struct need){GPU_SLOT(device), gpu->id, gpu->reserved, needed_on(gpu), read_free};
        }

    // Reserved under the locks, when no wake of another folder can be taking memory. A member has just made
    // the first check itself.
    bool is_checked = entries_own()->body.flags & MEMBER_GATHERS && queue_is_published();
    struct result result = is_checked ? result_done() : queue_check(needs, count);
    if (is_done(&result))
        result = lock_devices(needs, count);
    if (is_done(&result))
        result = queue_reserve(needs, count);
    if (result.reason != REASON_ANOTHER_WAKE)
        wake.locked_out_at = 0;
    if (!is_done(&result))
        wake_memory_release(true);
    // Without a checkpoint, trying does no harm.
    if (result.reason == REASON_FREE_UNKNOWN && sleep_context_place() != CONTEXTS_CHECKPOINTED)
        return result_done();
    return result;
}

// Of what the wake still needs, only half is asked for. The driver takes some memory that we can't count, and
// a restore that had just enough room must not wait for that.
bool wake_memory_is_ample(uint64_t bytes_taken)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        const struct gpu *gpu = &wake.gpus[device];
        uint64_t free_bytes, needed = subtract_or_zero(gpu->reserved, smaller(bytes_taken, gpu->to_restore));
        if (gpu->awake.known && (!read_free(GPU_SLOT(device), &free_bytes) || free_bytes < needed / 2))
            return false;
    }
    return true;
}

void wake_memory_note_restore(void)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        if (wake.gpus[device].awake.known)
            queue_lower(GPU_SLOT(device), wake.gpus[device].to_restore);
}

void wake_memory_release(bool keeps_place)
{
    if (wake.holds_locks)
        helper_ask(&(struct helper_message){.operation = HELPER_UNLOCK_ALL});
    wake.holds_locks = false;
    if (keeps_place) {
        queue_withdraw(GPU_QUEUE);
    } else {
        wake.locked_out_at = 0;
        queue_leave(GPU_QUEUE);
    }
}
