#include "share/demand.h"

#include "share/ranks.h"

bool demand_is_answered(const struct entry_body *giver, const struct entry_body *asker)
{
    return giver->answered.asker == asker->stamp && giver->answered.serial == asker->ask_serial;
}

// Whether another rank is asked for memory, and can't give it unless we stop too.
static bool stops_job(const struct ask *ask, const struct entry *asker, const struct entry *own,
                      const struct neighbours *neighbours)
{
    if (!own->body.job || own->body.flags & MEMBER_SLEEPS || ask->step == ASK_TRIM)
        return false;
    const struct entry *giver = entry_with_stamp(neighbours, ask->of);
    return giver && ranks_is_peer(giver, own, neighbours->read_at) && !(giver->body.flags & MEMBER_SLEEPS) &&
           !demand_is_answered(&giver->body, &asker->body);
}

static struct demand demand_of(const struct entry *asker, const struct entry *own,
                               const struct neighbours *neighbours)
{
    struct demand demand = {.is_trim = true};
    for (const struct ask *ask = asker->body.asks; ask < asker->body.asks + ENTRY_ASKS; ask++) {
        bool is_ours = ask->of == own->body.stamp && entry_shares(own, ask->gpu);
        if (!ask->of || (!is_ours && !stops_job(ask, asker, own, neighbours)))
            continue;
        demand.asker = asker;
        demand.is_trim &= ask->step == ASK_TRIM;
        demand.is_of_busy |= ask->step >= ASK_BUSY_MEMORY;
        demand.takes_context |= is_ours && ask_takes_context(ask);
        for (int device = 0; is_ours && device < ENTRY_GPUS; device++)
            demand.bytes[device] += entry_gpu_id(own, device) == ask->gpu ? ask->bytes : 0;
    }
    return demand;
}

struct demand demand_find(const struct entry *own, const struct neighbours *neighbours)
{
    struct demand first = {0};
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        const struct entry_body *body = &other->body;
        if (demand_is_answered(&own->body, body) || !entry_is_live_member(other, neighbours->read_at) ||
            (first.asker && body->queued_at[GPU_QUEUE] >= first.asker->body.queued_at[GPU_QUEUE]))
            continue;
        struct demand demand = demand_of(other, own, neighbours);
        if (demand.asker)
            first = demand;
    }
    return first;
}
