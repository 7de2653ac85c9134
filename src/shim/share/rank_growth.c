#include "share/rank_growth.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/process.h"
#include "base/units.h"
#include "reclaim/footprint.h"
#include "reclaim/refresh.h"
#include "room/helper_client.h"
#include "room/queue.h"
#include "room/rival_jobs.h"
#include "share/membership.h"
#include "share/promises.h"
#include "share/room_request.h"
#include "sleep/state.h"

#define RETRY_INTERVAL (20 * MILLISECOND)
// A rival may wake between two looks, so no smaller figure is safe.
#define ALL_ROOM (UINT64_MAX / 2)

static PER_PROCESS uint64_t last_look;

static void note_promises(void)
{
    const struct entry *own = entries_own();
    struct neighbours neighbours = {0};
    uint64_t bytes[ENTRY_GPUS] = {0};
    last_look = clock_now();
    if (own->body.lockstep && entries_read(&neighbours))
        for (int device = 0; device < ENTRY_GPUS; device++)
            bytes[device] =
                rivals_may_hold_growth(entry_gpu_id(own, device), own, &neighbours) ? ALL_ROOM : 0;
    entries_free(&neighbours);
    promises_set(bytes);
    promises_note_idle_pools();
}

// If the entries can't be read, the call goes on as it would without us.
static struct result check_growth(void)
{
    struct neighbours neighbours = {0};
    if (entries_own()->body.growth.bytes)
        entries_read(&neighbours);
    const struct entry *rival = rivals_holding_growth(entries_own(), &neighbours, helper_read_free_by_id);
    struct result result =
        rival ? result_failed(REASON_ROOM_RESERVED, entry_label(rival).text) : result_done();
    result.device = (int)entries_own()->body.growth.slot - GPU_SLOT(0);
    entries_free(&neighbours);
    return result;
}

// `why` is NULL if no call is held.
static void publish_wait(const struct result *why)
{
    struct entry_body *own = &entries_own()->body;
    own->growth = why ? own->growth : (struct growth){0};
    // A rank on a GPU that we can't see then says whether the job fits there.
    own->flags = (own->flags & ~MEMBER_IS_BLOCKED) | (why ? MEMBER_IS_BLOCKED : 0);
    entries_publish();
    sleep_note_call_waiting(why);
}

// Idle pools are used first. The caller judged by figures that may be a second old.
static struct growth growth_for(const struct room_request *request)
{
    if (rank_growth_is_held() && sleep_phase() == PHASE_AWAKE)
        refresh_if_stale(RETRY_INTERVAL);
    return (struct growth){GPU_SLOT(request->device),
                           subtract_or_zero(request->least, footprint_recorded_on(request->device).idle)};
}

static bool try_to_grant(const struct room_request *request)
{
    struct entry *own = entries_own();
    own->body.growth = growth_for(request);
    struct result result = check_growth();
    // Checked again after reserving, so that of two that grow at once at least one sees the other.
    if (is_done(&result)) {
        own->head.resources[GPU_SLOT(request->device)].reserved = own->body.growth.bytes;
        entries_publish();
        result = check_growth();
    }
    if (!is_done(&result)) {
        queue_withdraw(GPU_QUEUE);
        publish_wait(&result);
        return false;
    }
    publish_wait(NULL);
    room_request_answer(request, request->least);
    return true;
}

// A wake for a call that would be held again only leads to another sleep.
static bool may_wake_for(const struct room_request *request)
{
    entries_own()->body.growth = growth_for(request);
    struct result result = check_growth();
    publish_wait(is_done(&result) ? NULL : &result);
    return is_done(&result);
}

bool rank_growth_is_held(void)
{
    return entries_own()->body.growth.bytes != 0;
}

uint64_t rank_growth_attend(void)
{
    if (membership_is_active() || options.mode != MODE_ON)
        return NEVER;
    if ((entries_own()->body.lockstep || promises_exist) && clock_now() - last_look >= RETRY_INTERVAL)
        note_promises();
    struct room_request request = room_request_read();
    // In the queue, the reservation is a wake's.
    if (request.state != REQUEST_GRANTED && !queue_is_joined(GPU_QUEUE))
        queue_withdraw(GPU_QUEUE);
    if (request.state == REQUEST_WAITING && sleep_phase() == PHASE_AWAKE)
        return try_to_grant(&request) ? NEVER : RETRY_INTERVAL;
    if (request.state == REQUEST_WAITING && sleep_phase() == PHASE_ASLEEP)
        return may_wake_for(&request) ? NEVER : RETRY_INTERVAL;
    if (request.state != REQUEST_WAITING && rank_growth_is_held())
        publish_wait(NULL);
    return NEVER;
}
