#include "share/ranks.h"

bool ranks_is_peer(const struct entry *other, const struct entry *rank, uint64_t now)
{
    return entry_is_of_job(other, &rank->body) && entry_is_live_member(other, now);
}

bool ranks_wakes_with(const struct entry *other, const struct entry *own, uint64_t now)
{
    return ranks_is_peer(other, own, now) && own->body.flags & other->body.flags & MEMBER_SLEEPS &&
           !entry_is_deaf(other, now);
}

static bool waits_with(const struct entry *other, const struct entry *own,
                       const struct neighbours *neighbours)
{
    return ranks_wakes_with(other, own, neighbours->read_at) && other->body.queued_at[GPU_QUEUE];
}

void ranks_share_place(struct entry *own, const struct neighbours *neighbours)
{
    struct entry_body *body = &own->body;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        if (!waits_with(other, own, neighbours))
            continue;
        body->queued_at[GPU_QUEUE] = smaller(body->queued_at[GPU_QUEUE], other->body.queued_at[GPU_QUEUE]);
        body->priority = (uint32_t)larger(body->priority, other->body.priority);
        body->flags &= other->body.flags | ~MEMBER_NEEDS_LITTLE;
    }
}

// With one place, they are in the order of their stamps.
struct lack ranks_lack_behind(const struct entry *own, uint64_t gpu, const struct neighbours *neighbours)
{
    struct lack lack = {0};
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        if (!waits_with(other, own, neighbours) || other->body.stamp < own->body.stamp ||
            !entry_shares(other, gpu))
            continue;
        int slot = entry_find(other, gpu);
        uint64_t wanted = subtract_or_zero(other->body.wanted[slot], other->head.resources[slot].reserved);
        lack.least += subtract_or_zero(wanted, WAKE_MARGIN);
        lack.wanted += wanted;
    }
    return lack;
}

const struct entry *ranks_find_asking(const struct entry *own, uint64_t gpu,
                                      const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        if (!waits_with(other, own, neighbours) || other->body.stamp > own->body.stamp ||
            !(other->body.flags & MEMBER_GATHERS))
            continue;
        for (const struct ask *ask = other->body.asks; ask < other->body.asks + ENTRY_ASKS; ask++)
            if (ask->of && ask->gpu == gpu)
                return other;
    }
    return NULL;
}

// The one that called may have opened its gate already.
bool ranks_want_wake(const struct entry *own, const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (ranks_is_peer(other, own, neighbours->read_at) &&
            (other->body.flags & MEMBER_SLEEPS ? other->body.flags & MEMBER_IS_CALLED
                                               : own->body.flags & MEMBER_IS_BACK))
            return true;
    return false;
}

// We say that we are back before we open, since that is what keeps the others from yielding again. One that
// is yielding may be asleep already.
bool ranks_allow_opening(const struct entry *own, const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        if (ranks_is_peer(other, own, neighbours->read_at) && other->body.flags & MEMBER_IS_YIELDING)
            return false;
        if (ranks_wakes_with(other, own, neighbours->read_at) &&
            !(own->body.flags & other->body.flags & MEMBER_IS_BACK))
            return false;
    }
    return true;
}

// One that does not share sends no heartbeat.
const struct entry *ranks_find_staying(const struct entry *own, const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        uint32_t flags = other->body.flags;
        if (entry_is_of_job(other, &own->body) &&
            (!(flags & MEMBER_SHARES) || (flags & (MEMBER_STAYS | MEMBER_SLEEPS)) == MEMBER_STAYS))
            return other;
    }
    return NULL;
}
