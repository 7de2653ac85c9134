#include "room/queue.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "room/helper_client.h"
#include "room/notices.h"
#include "room/precedence.h"
#include "room/rival_jobs.h"

#include <string.h>

#define RIVAL_PATIENCE (5 * SECOND)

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
    struct entry *own = entries_own();
    enum queue queue = queue_of(need->slot);
    struct precedence others = precedence_over(&own->body, neighbours, queue, need->id, free_bytes);
    struct rivals rivals = rivals_on(need->id, own, neighbours);
    // Those ahead of such a job may need what it holds, which it can't give up while its ranks wait for us.
    bool has_begun = queue == GPU_QUEUE && rivals_job_has_begun(own, neighbours);
    bool is_stalemate = has_begun && free_bytes < rivals.lack;
    bool waits_for_rival = rivals.sleeper && free_bytes < need->bytes + others.reserved + rivals.lack &&
                           !rivals_leave_room(own, neighbours, is_stalemate, helper_read_free_by_id);
    if (waits_for_rival)
        own->body.flags |= MEMBER_IS_BLOCKED;
    struct result result = result_done();
    if (has_begun && rivals.occupant && (free_bytes < need->bytes || waits_for_rival))
        result = result_failed(REASON_RIVAL_WAITS, entry_label(rivals.occupant).text);
    else if (free_bytes < need->bytes)
        result = result_failed(REASON_TOO_LITTLE_FREE,
                               others.largest_neighbour ? entry_label(others.largest_neighbour).text : NULL);
    else if (others.reserver && free_bytes < need->bytes + others.reserved)
        result =
            result_failed(entry_is_silent(others.reserver, neighbours->read_at) ? REASON_NEIGHBOUR_STOPPED
                                                                                : REASON_ROOM_RESERVED,
                          entry_label(others.reserver).text);
    else if (waits_for_rival)
        result = result_failed(REASON_ROOM_RESERVED, entry_label(rivals.sleeper).text);
    else if (others.first_ahead && !has_begun &&
             free_bytes < need->bytes + others.reserved + others.wanted_ahead)
        result = result_failed(REASON_EARLIER_IN_QUEUE, entry_label(others.first_ahead).text);
    result.device = need->slot - 1;
    result.needed = need->bytes;
    result.available = free_bytes < need->bytes
                           ? free_bytes
                           : subtract_or_zero(free_bytes, others.reserved + others.wanted_ahead);
    return result;
}

// What we found free may include room that a rank has left since we read its entry, and will need again.
static bool lacks_are_current(const struct neighbours *neighbours)
{
    struct neighbours later;
    bool is_current = entries_read(&later) && !rivals_lack_has_grown(neighbours, &later);
    entries_free(&later);
    return is_current;
}

static struct result grant_to_rank(const struct need *needs, size_t count,
                                   const struct neighbours *neighbours)
{
    if (!lacks_are_current(neighbours))
        return result_failed(REASON_REST_OF_ROOM, NULL);
    for (const struct need *need = needs; need < needs + count; need++)
        entries_own()->body.lacks[need->slot] = 0;
    entries_publish();
    return result_done();
}

// Jobs that have taken each other's room in ways that we can't hold back wait until one of them is ended.
static void warn_of_lasting_rival(const struct result *result)
{
    static PER_PROCESS uint64_t since;
    since = result->reason != REASON_RIVAL_WAITS ? 0 : since ? since : clock_now();
    if (since && clock_now() - since > RIVAL_PATIENCE)
        log_warn_once("the wake is waiting for %s", EXPLAIN(result));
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
    if (reserves && count && needs->slot != HOST_SLOT && own->body.job &&
        !(own->body.flags & MEMBER_SHARES) && is_done(&result))
        result = grant_to_rank(needs, count, &neighbours);
    warn_of_lasting_rival(&result);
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

void queue_vouch_for_job(bool is_needed)
{
    struct entry *own = entries_own();
    struct neighbours neighbours = {0};
    bool fits = is_needed && entries_read(&neighbours) &&
                rivals_leave_room_here(own, &neighbours, helper_read_free_by_id) &&
                lacks_are_current(&neighbours);
    uint64_t fingerprint = fits ? rivals_fingerprint(own, &neighbours) : 0;
    entries_free(&neighbours);
    if (own->body.fits_beside == fingerprint)
        return;
    own->body.fits_beside = fingerprint;
    entries_publish();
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
