#include "room/waking_jobs.h"

#include "base/clock.h"
#include "base/units.h"
#include "room/precedence.h"

static bool are_rivals(const struct entry *other, const struct entry_body *own)
{
    return own->job && other->body.job && other->body.job != own->job &&
           !((own->flags | other->body.flags) & MEMBER_SHARES);
}

// NEVER while it sleeps.
static uint64_t time_of(const struct entry_body *rank, const struct neighbours *neighbours)
{
    uint64_t time = rank->job_woke_at ? rank->job_woke_at : NEVER;
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_is_of_job(other, rank) && other->body.job_woke_at)
            time = smaller(time, other->body.job_woke_at);
    return time;
}

// No rank can judge another's GPU, so each has this long to be called and to say that it is short.
static bool has_long_fitted(const struct entry_body *own, const struct neighbours *neighbours)
{
    uint64_t since = larger(own->queued_at[GPU_QUEUE], own->job_short_at);
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_is_of_job(other, own))
            since = larger(since, other->body.job_short_at);
    return subtract_or_zero(neighbours->read_at, since) > LONGEST_DEFERENCE;
}

uint64_t waking_jobs_own_time(const struct entry_body *own, const struct neighbours *neighbours,
                              uint64_t otherwise)
{
    uint64_t time = smaller(time_of(own, neighbours), otherwise);
    if (has_long_fitted(own, neighbours))
        FOR_EACH_NEIGHBOUR (other, neighbours)
            if (are_rivals(other, own) && other->body.job_woke_at)
                time = smaller(time, other->body.job_woke_at - 1);
    return time;
}

// It may have passed its check already, without seeing us.
static bool is_beginning(const struct entry_body *rank, const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_is_of_job(other, rank) && !other->body.job_woke_at && entry_has_reserved_gpu(other))
            return true;
    return false;
}

static uint64_t unreserved_lack(const struct entry *rank, uint64_t id)
{
    int slot = entry_find(rank, id);
    return slot < 0 ? 0 : subtract_or_zero(rank->body.lacks[slot], rank->head.resources[slot].reserved);
}

uint64_t waking_jobs_lack_of_other_ranks(const struct entry_body *own, const struct neighbours *neighbours,
                                         uint64_t id)
{
    uint64_t bytes = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours)
        bytes += entry_is_of_job(other, own) ? unreserved_lack(other, id) : 0;
    return bytes;
}

struct kept_room waking_jobs_kept_room(const struct entry_body *own, const struct neighbours *neighbours,
                                       uint64_t id)
{
    struct kept_room kept = {0};
    uint64_t own_time = waking_jobs_own_time(own, neighbours, NEVER);
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        uint64_t bytes = are_rivals(other, own) ? unreserved_lack(other, id) : 0;
        if (bytes && (time_of(&other->body, neighbours) < own_time || is_beginning(&other->body, neighbours)))
            kept = (struct kept_room){kept.bytes + bytes, other};
    }
    return kept;
}
