#include "room/waking_jobs.h"

#include "base/clock.h"
#include "base/units.h"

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

uint64_t waking_jobs_own_time(const struct entry_body *own, const struct neighbours *neighbours,
                              uint64_t otherwise)
{
    return smaller(time_of(own, neighbours), otherwise);
}

// It may have passed its check already, without seeing us.
static bool is_beginning(const struct entry_body *rank, const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_is_of_job(other, rank) && !other->body.job_woke_at && entry_has_reserved_gpu(other))
            return true;
    return false;
}

bool waking_jobs_is_later(const struct entry *other, const struct entry_body *own,
                          const struct neighbours *neighbours)
{
    return are_rivals(other, own) && time_of(own, neighbours) < time_of(&other->body, neighbours);
}

struct kept_room waking_jobs_kept_room(const struct entry_body *own, const struct neighbours *neighbours,
                                       uint64_t id)
{
    struct kept_room kept = {0};
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        int slot = are_rivals(other, own) ? entry_find(other, id) : -1;
        uint64_t bytes =
            slot < 0 ? 0 : subtract_or_zero(other->body.lacks[slot], other->head.resources[slot].reserved);
        if (bytes && (time_of(&other->body, neighbours) < time_of(own, neighbours) ||
                      is_beginning(&other->body, neighbours)))
            kept = (struct kept_room){kept.bytes + bytes, other};
    }
    return kept;
}
