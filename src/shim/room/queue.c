#include "room/queue.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "room/notices.h"
#include "room/precedence.h"
#include "room/waking_jobs.h"

#include <string.h>

static PER_PROCESS bool is_published;

bool queue_is_joined(enum queue queue)
{
    return entries_own()->body.queued_at[queue] != 0;
}

static struct result check_need(const struct neighbours *neighbours, const struct need *need)
{
    uint64_t free_bytes;
    if (!need->read_free(need->slot, &free_bytes))
        return (struct result){
            .outcome = OUTCOME_FAILED, .reason = REASON_FREE_UNKNOWN, .device = need->slot - 1};
    struct entry_body *own = &entries_own()->body;
    struct precedence others = precedence_over(own, neighbours, queue_of(need->slot), need->id, free_bytes);
    uint64_t for_job = need->bytes + waking_jobs_lack_of_other_ranks(own, neighbours, need->id);
    if (free_bytes < for_job + others.reserved)
        own->job_short_at = neighbours->read_at;
    struct kept_room kept = waking_jobs_kept_room(own, neighbours, need->id);
    bool waits_for_job = kept.rank && free_bytes < need->bytes + others.reserved + kept.bytes;
    if (waits_for_job)
        own->flags |= MEMBER_IS_BLOCKED;
    struct result result = result_done();
    if (free_bytes < need->bytes)
        result = result_failed(REASON_TOO_LITTLE_FREE,
                               others.largest_neighbour ? entry_label(others.largest_neighbour).text : NULL);
    else if (others.reserver && free_bytes < need->bytes + others.reserved)
        result =
            result_failed(entry_is_silent(others.reserver, neighbours->read_at) ? REASON_NEIGHBOUR_STOPPED
                                                                                : REASON_ROOM_RESERVED,
                          entry_label(others.reserver).text);
    else if (waits_for_job)
        result = result_failed(REASON_ROOM_RESERVED, entry_label(kept.rank).text);
    else if (others.first_ahead && free_bytes < need->bytes + others.reserved + others.wanted_ahead)
        result = result_failed(REASON_EARLIER_IN_QUEUE, entry_label(others.first_ahead).text);
    result.device = need->slot - 1;
    result.needed = need->bytes;
    result.available = free_bytes < need->bytes
                           ? free_bytes
                           : subtract_or_zero(free_bytes, others.reserved + others.wanted_ahead);
    return result;
}

static struct result publish_and_check(const struct need *needs, size_t count, bool reserves)
{
    struct entry *own = entries_own();
    for (const struct need *need = needs; need < needs + count; need++) {
        if (!queue_is_joined(queue_of(need->slot)))
            own->body.queued_at[queue_of(need->slot)] = clock_now();
        own->head.resources[need->slot].id = need->id;
        own->head.resources[need->slot].reserved = reserves ? need->bytes : 0;
        own->body.wanted[need->slot] = larger(need->bytes, need->wanted);
    }
    is_published = entries_publish();
    // The others see what this check finds when the next one publishes.
    if (!(own->body.flags & MEMBER_SHARES))
        own->body.flags &= ~MEMBER_IS_BLOCKED;

    struct neighbours neighbours;
    struct result result = entries_read(&neighbours) ? result_done() : result_few_descriptors();
    for (size_t i = 0; i < count && is_done(&result); i++)
        result = needs[i].bytes ? check_need(&neighbours, &needs[i]) : result;
    // The time is from after our reservation showed, so a job that we have not seen gets a later one.
    if (reserves && count && needs->slot != HOST_SLOT && own->body.job && is_done(&result)) {
        own->body.job_woke_at = waking_jobs_own_time(&own->body, &neighbours, neighbours.read_at);
        entries_publish();
    }
    // Their allocations leave it alone once they know.
    for (size_t i = 0; reserves && i < count && is_done(&result); i++)
        if (needs[i].bytes)
            notices_send_to_busy(&neighbours, needs[i].id);
    entries_free(&neighbours);
    return result;
}

struct result queue_check(const struct need *needs, size_t count)
{
    return publish_and_check(needs, count, false);
}

struct result queue_reserve(const struct need *needs, size_t count)
{
    struct result result = publish_and_check(needs, count, true);
    if (!is_done(&result))
        queue_withdraw(queue_of(needs->slot));
    return result;
}

bool queue_is_published(void)
{
    return is_published;
}

void queue_lower(int slot, uint64_t bytes)
{
    struct entry *own = entries_own();
    uint64_t taken = smaller(own->head.resources[slot].reserved, bytes);
    own->head.resources[slot].reserved -= taken;
    own->body.wanted[slot] = subtract_or_zero(own->body.wanted[slot], taken);
    own->body.held[slot] += taken;
    own->body.offers[slot].can_give += taken;
    entries_publish();
}

static bool clear_reservations(enum queue queue)
{
    struct entry *own = entries_own();
    bool had_any = false;
    for (int slot = 0; slot < ENTRY_RESOURCES; slot++) {
        if (queue_of(slot) == queue) {
            had_any |= own->head.resources[slot].reserved != 0;
            own->head.resources[slot].reserved = 0;
        }
    }
    return had_any;
}

void queue_withdraw(enum queue queue)
{
    if (clear_reservations(queue))
        entries_publish();
}

// The others look again by themselves, but only a few times a second.
static void notify_next_in_line(void)
{
    struct neighbours neighbours;
    entries_read(&neighbours);
    for (int device = 0; device < ENTRY_GPUS; device++) {
        const struct entry *next = precedence_next_member(&neighbours, entry_gpu_id(entries_own(), device));
        if (next)
            notices_send(next);
    }
    entries_free(&neighbours);
}

void queue_leave(enum queue queue)
{
    struct entry_body *own = &entries_own()->body;
    if (!queue_is_joined(queue))
        return;
    clear_reservations(queue);
    for (int slot = 0; slot < ENTRY_RESOURCES; slot++)
        own->wanted[slot] = queue_of(slot) == queue ? 0 : own->wanted[slot];
    own->queued_at[queue] = 0;
    if (queue == GPU_QUEUE) {
        own->flags &= ~MEMBER_QUEUE_FLAGS;
        memset(own->asks, 0, sizeof own->asks);
    }
    entries_publish();
    if (queue == GPU_QUEUE)
        notify_next_in_line();
}
