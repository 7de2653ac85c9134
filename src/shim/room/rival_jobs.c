#include "room/rival_jobs.h"

#include "base/units.h"

// 0 for one that these rules leave out.
static uint64_t job_of(const struct entry *entry)
{
    return entry->body.flags & (MEMBER_SHARES | MEMBER_IS_ENDING) ? 0 : entry->body.lockstep;
}

static bool is_rival(const struct entry *other, const struct entry *own)
{
    return job_of(own) && job_of(other) && job_of(other) != job_of(own);
}

static bool is_up(const struct entry *rank)
{
    return !(rank->body.flags & MEMBER_SLEEPS) || entry_has_reserved_gpu(rank);
}

static bool is_queued(const struct entry *rank)
{
    return rank->body.queued_at[GPU_QUEUE] && !entry_has_reserved_gpu(rank);
}

static bool any_rank(const struct entry *rank, const struct neighbours *neighbours,
                     bool (*is_so)(const struct entry *))
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (job_of(other) == job_of(rank) && is_so(other))
            return true;
    return false;
}

// What it needs before it can go on.
static uint64_t lack_of(const struct entry *rank, int slot)
{
    return rank->body.lacks[slot] + (rank->body.growth.slot == (uint64_t)slot ? rank->body.growth.bytes : 0);
}

static uint64_t unreserved_lack(const struct entry *rank, int slot)
{
    return subtract_or_zero(lack_of(rank, slot), rank->head.resources[slot].reserved);
}

bool rivals_job_has_begun(const struct entry *own, const struct neighbours *neighbours)
{
    return job_of(own) && any_rank(own, neighbours, is_up);
}

struct rivals rivals_on(uint64_t id, const struct entry *own, const struct neighbours *neighbours)
{
    struct rivals rivals = {0};
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        int slot = entry_find(other, id);
        if (slot <= HOST_SLOT || !is_rival(other, own))
            continue;
        if (unreserved_lack(other, slot) && any_rank(other, neighbours, is_up)) {
            rivals.lack += unreserved_lack(other, slot);
            rivals.sleeper = other;
        }
        if (is_up(other) && !is_queued(other) && any_rank(other, neighbours, is_queued))
            rivals.occupant = other;
    }
    return rivals;
}

// NULL if none is up there.
static const struct entry *rival_up_on(uint64_t id, const struct entry *own,
                                       const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_find(other, id) >= 0 && is_rival(other, own) && is_up(other))
            return other;
    return NULL;
}

static uint64_t room_for_job_on(uint64_t id, const struct entry *own, const struct neighbours *neighbours)
{
    int slot = entry_find(own, id);
    uint64_t bytes = slot < 0 ? 0 : lack_of(own, slot);
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        if ((slot = entry_find(other, id)) < 0)
            continue;
        bytes += other->head.resources[slot].reserved;
        bytes += job_of(other) == job_of(own) ? unreserved_lack(other, slot) : 0;
    }
    return bytes;
}

uint64_t rivals_fingerprint(const struct entry *rank, const struct neighbours *neighbours)
{
    uint64_t sum = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        for (int device = 0; is_rival(other, rank) && device < ENTRY_GPUS; device++) {
            int slot = entry_find(other, entry_gpu_id(rank, device));
            if (slot > HOST_SLOT)
                sum += entry_mix(entry_mix(other->body.stamp, other->body.lacks[slot]),
                                 other->head.resources[slot].reserved);
        }
    }
    return sum | 1;
}

bool rivals_leave_room_here(const struct entry *own, const struct neighbours *neighbours,
                            bool (*read_free)(uint64_t id, uint64_t *free_bytes))
{
    for (int slot = GPU_SLOT(0); slot < ENTRY_RESOURCES; slot++) {
        uint64_t id = own->head.resources[slot].id, free_bytes;
        if (lack_of(own, slot) &&
            (!read_free(id, &free_bytes) || free_bytes < room_for_job_on(id, own, neighbours)))
            return false;
    }
    return true;
}

static bool vouches(const struct entry *rank, const struct neighbours *neighbours)
{
    return !entry_is_silent(rank, neighbours->read_at) &&
           rank->body.fits_beside == rivals_fingerprint(rank, neighbours);
}

// A rank's reservation may yet be withdrawn, for as long as it lacks that room.
static bool has_room_for(const struct entry *rank, const struct entry *own,
                         const struct neighbours *neighbours, bool is_stalemate,
                         bool (*read_free)(uint64_t id, uint64_t *free_bytes))
{
    for (int slot = GPU_SLOT(0); slot < ENTRY_RESOURCES; slot++) {
        uint64_t id = rank->head.resources[slot].id, free_bytes;
        if (!lack_of(rank, slot))
            continue;
        bool has_rival = rival_up_on(id, own, neighbours) != NULL;
        if (is_stalemate && !has_rival)
            continue;
        // A container may hide the GPU. If no other job is awake there, none is in our way.
        if (read_free(id, &free_bytes) ? free_bytes < room_for_job_on(id, own, neighbours)
                                       : has_rival && !vouches(rank, neighbours))
            return false;
    }
    return true;
}

bool rivals_leave_room(const struct entry *own, const struct neighbours *neighbours, bool is_stalemate,
                       bool (*read_free)(uint64_t id, uint64_t *free_bytes))
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (job_of(other) == job_of(own) && !has_room_for(other, own, neighbours, is_stalemate, read_free))
            return false;
    return !own->body.growth.bytes || has_room_for(own, own, neighbours, is_stalemate, read_free);
}

static bool lacks_any(const struct entry *rank)
{
    for (int slot = GPU_SLOT(0); slot < ENTRY_RESOURCES; slot++)
        if (lack_of(rank, slot))
            return true;
    return false;
}

bool rivals_may_hold_growth(uint64_t id, const struct entry *own, const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_find(other, id) >= 0 && is_rival(other, own))
            return any_rank(own, neighbours, lacks_any);
    return false;
}

static uint64_t reserved_by_ranks(uint64_t id, const struct neighbours *neighbours)
{
    uint64_t bytes = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        int slot = entry_find(other, id);
        bytes += slot >= 0 && job_of(other) ? other->head.resources[slot].reserved : 0;
    }
    return bytes;
}

const struct entry *rivals_holding_growth(const struct entry *own, const struct neighbours *neighbours,
                                          bool (*read_free)(uint64_t id, uint64_t *free_bytes))
{
    int slot = (int)own->body.growth.slot;
    uint64_t id = own->head.resources[slot].id, free_bytes;
    struct rivals rivals = rivals_on(id, own, neighbours);
    const struct entry *rival = rivals.sleeper ? rivals.sleeper : rival_up_on(id, own, neighbours);
    bool takes_its_room = rival && read_free(id, &free_bytes) &&
                          free_bytes < lack_of(own, slot) + rivals.lack + reserved_by_ranks(id, neighbours);
    return takes_its_room && !rivals_leave_room(own, neighbours, true, read_free) ? rival : NULL;
}

bool rivals_lack_has_grown(const struct neighbours *earlier, const struct neighbours *later)
{
    FOR_EACH_NEIGHBOUR (rank, later) {
        const struct entry *before = entry_with_stamp(earlier, rank->body.stamp);
        for (int slot = GPU_SLOT(0); before && job_of(rank) && slot < ENTRY_RESOURCES; slot++)
            if (rank->body.lacks[slot] > before->body.lacks[slot])
                return true;
    }
    return false;
}
