#include "share/membership.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "driver/checkpoint_support.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "gate/closing.h"
#include "ledger/contexts.h"
#include "ledger/record.h"
#include "reclaim/refresh.h"
#include "room/helper_client.h"
#include "room/meeting_folder.h"
#include "room/notices.h"
#include "share/arenas.h"
#include "share/figures.h"
#include "share/ladder.h"
#include "share/promises.h"
#include "share/yield.h"
#include "sleep/exiting.h"
#include "sleep/state.h"

#define UPDATE_INTERVAL (50 * MILLISECOND)
// In case a notice was lost.
#define LOOK_INTERVAL SECOND

static PER_PROCESS struct {
    bool is_active;
    bool has_work_left; // from the latest look
    int gpu_count;
    struct shared_gpu {
        uint64_t id;
        unsigned nvml_index;
    } gpus[ENTRY_GPUS];
    uint64_t last_look;
    bool was_idle;
    // As the worker last knew them, for any thread.
    uint64_t returnable, job;
} membership;

bool membership_is_active(void)
{
    return ATOMIC_GET(membership.is_active);
}

int membership_gpu_count(void)
{
    return membership.gpu_count;
}

bool membership_has_gpu(int device)
{
    return membership_is_active() && device >= 0 && device < membership.gpu_count;
}

bool membership_read_free(int slot, uint64_t *free_bytes)
{
    return helper_read_free(membership.gpus[slot - GPU_SLOT(0)].nvml_index, free_bytes);
}

static void publish_options(void)
{
    struct entry_body *own = &entries_own()->body;
    own->priority = own->set_priority = (uint32_t)options.priority;
    own->flags = (own->flags & ~MEMBER_HAS_SET_TURN) | (options.turn != UINT64_MAX ? MEMBER_HAS_SET_TURN : 0);
    entries_publish();
}

void membership_follow_options(void)
{
    figures_update();
    publish_options();
}

static const char *identify(int device)
{
    struct device_usage usage = nvml_usage(device);
    char uuid[96];
    if (!usage.known || !helper_start() ||
        nvml_load()->uuid(nvml_devices()->handles[usage.index], uuid, sizeof uuid))
        return "NVML does not work here";
    if (checkpoint_support(nvml_load(), nvml_devices()->handles[usage.index]) == CHECKPOINT_FAILS_UNDER_MIG)
        return "under MIG, NVML's figures are those of all instances together";
    membership.gpus[device] = (struct shared_gpu){.id = entry_resource_id(uuid), .nvml_index = usage.index};
    entries_own()->head.resources[GPU_SLOT(device)].id = membership.gpus[device].id;
    return NULL;
}

static const char *join(void)
{
    membership.gpu_count = (int)smaller((uint64_t)driver.visible_devices, ENTRY_GPUS);
    for (int device = 0; device < membership.gpu_count; device++) {
        const char *problem = identify(device);
        if (problem)
            return problem;
    }
    struct entry *own = entries_own();
    if (!meeting_folder() || !entries_publish())
        return "there is no writable folder to meet in: set VACATE_SHARE_DIR";
    if (!notices_start())
        return "no thread can be started";
    own->body.looked_at = own->body.busy_since = clock_now();
    own->body.flags |= MEMBER_SHARES;
    publish_options();
    return NULL;
}

void membership_start(void)
{
    if (!options.share)
        return;
    const char *problem = join();
    if (problem)
        log_warn("not sharing the GPU, because %s", problem);
    arenas_report();
    RECORD_SET(record.header->sleep_detail.shares, !problem);
    ATOMIC_SET(membership.returnable, figures_returnable());
    ATOMIC_SET(membership.is_active, !problem);
}

void membership_cancel(void)
{
    entries_remove_own_files();
    RECORD_SET(record.header->sleep_detail.shares, false);
    ATOMIC_SET(membership.is_active, false);
}

uint64_t membership_obtainable(int device)
{
    if (!membership_has_gpu(device) || options.share_free != SHARE_FREE_OBTAINABLE)
        return 0;
    struct thread_state before;
    process_defer_interruptions(&before);
    struct neighbours neighbours;
    entries_read(&neighbours);
    uint64_t bytes =
        ladder_obtainable(&neighbours, membership.gpus[device].id, (uint32_t)RECORD_GET(options.priority),
                          ATOMIC_GET(membership.returnable), ATOMIC_GET(membership.job));
    entries_free(&neighbours);
    process_resume_interruptions(&before);
    return bytes;
}

static void refresh_footprint(uint64_t interval)
{
    if (sleep_phase() == PHASE_AWAKE && !exiting_is_known())
        refresh_if_stale(interval);
}

void membership_note_compiling(bool is_compiling)
{
    if (!is_compiling) {
        refresh_footprint(0);
        figures_update();
    }
    entries_set_flag(MEMBER_IS_COMPILING, is_compiling);
}

static uint64_t promised_to_others(uint64_t gpu, const struct neighbours *neighbours)
{
    uint64_t bytes = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        int slot = entry_find(other, gpu);
        bool gathers = other->body.flags & MEMBER_GATHERS && !entry_is_silent(other, neighbours->read_at);
        if (slot >= 0)
            bytes += larger(precedence_reserved_by(other, slot, &entries_own()->body, neighbours->read_at),
                            gathers ? other->body.wanted[slot] : 0);
    }
    return bytes;
}

static void note_promises(const struct neighbours *neighbours)
{
    uint64_t bytes[ENTRY_GPUS] = {0};
    for (int device = 0; device < membership.gpu_count; device++)
        bytes[device] = promised_to_others(membership.gpus[device].id, neighbours);
    promises_set(bytes);
}

static bool is_anyone_blocked(const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_shares_with(other, entries_own()) && other->body.flags & MEMBER_IS_BLOCKED)
            return true;
    return false;
}

// Its allocation is about to fail on the strength of our figures.
static void confirm_figures(void)
{
    uint64_t began = clock_now();
    // What such a call has taken is in no figure yet. We are asked again.
    if (contexts_next(NULL) ? gate_has_allocation_in_flight() : gate_has_taker_in_flight())
        return;
    refresh_footprint(0);
    figures_update();
    entries_own()->body.confirmed_at = began;
    entries_publish();
}

static void look(bool has_notice)
{
    struct neighbours neighbours;
    membership.last_look = clock_now();
    if (entries_read(&neighbours))
        entries_note_look(neighbours.read_at);
    note_promises(&neighbours);
    figures_note_ranks(&neighbours);
    bool owes_room = yield_if_asked(&neighbours);
    if (has_notice && is_anyone_blocked(&neighbours))
        confirm_figures();
    entries_free(&neighbours);
    membership.has_work_left = owes_room;
}

uint64_t membership_last_look(void)
{
    return membership.last_look;
}

uint64_t membership_attend(void)
{
    if (!membership_is_active())
        return NEVER;
    bool is_awake = sleep_phase() == PHASE_AWAKE;
    uint64_t interval = membership.has_work_left     ? 0
                        : promises_exist && is_awake ? UPDATE_INTERVAL
                                                     : LOOK_INTERVAL;
    bool has_notice = notices_take();
    if (has_notice || clock_now() - membership.last_look >= interval)
        look(has_notice);
    refresh_footprint(UPDATE_INTERVAL);
    promises_note_idle_pools();
    ATOMIC_SET(membership.job, entries_own()->body.job);
    figures_update();
    ATOMIC_SET(membership.returnable, figures_returnable());
    // An idle member gets no notice of reservations, and the loading of our kernels may come next.
    bool is_idle = entries_own()->body.idle_since;
    if (membership.was_idle && !is_idle)
        look(false);
    membership.was_idle = is_idle;
    return membership.has_work_left       ? 2 * MILLISECOND
           : sleep_phase() == PHASE_AWAKE ? UPDATE_INTERVAL
                                          : LOOK_INTERVAL;
}
