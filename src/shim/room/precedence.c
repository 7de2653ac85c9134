#include "room/precedence.h"

#include "base/units.h"

static uint64_t place_of(const struct entry_body *body, enum queue queue)
{
    bool has_head_start = queue == GPU_QUEUE && body->flags & MEMBER_NEEDS_LITTLE;
    return subtract_or_zero(body->queued_at[queue], has_head_start ? SMALL_NEEDS_HEAD_START : 0);
}

static bool goes_before(const struct entry_body *one, const struct entry_body *other, enum queue queue)
{
    if (one->priority != other->priority)
        return one->priority > other->priority;
    uint64_t place = place_of(one, queue), other_place = place_of(other, queue);
    return place != other_place ? place < other_place : one->stamp < other->stamp;
}

static bool is_waiting(const struct entry *other, enum queue queue, uint64_t now)
{
    return other->body.queued_at[queue] && !entry_is_silent(other, now) &&
           !(queue == GPU_QUEUE && (other->body.flags & MEMBER_IS_BLOCKED || entry_is_deaf(other, now)));
}

// Nothing is being freed for the large one yet, and whoever passes it has no turn against it.
static bool passes_for_nothing(const struct entry_body *own, const struct entry_body *other)
{
    return own->flags & MEMBER_NEEDS_LITTLE && own->priority == other->priority &&
           (other->flags & (MEMBER_NEEDS_LITTLE | MEMBER_AWAITS_TURN)) == MEMBER_AWAITS_TURN;
}

bool precedence_is_ahead(const struct entry *other, const struct entry_body *own, uint64_t now)
{
    return other->body.flags & MEMBER_SHARES && is_waiting(other, GPU_QUEUE, now) &&
           goes_before(&other->body, own, GPU_QUEUE) && !passes_for_nothing(own, &other->body);
}

// `obtainable` is what would be free if all of the others slept.
static bool defers_to(const struct entry_body *own, const struct entry *other, int slot, uint64_t free_bytes,
                      uint64_t obtainable, uint64_t now)
{
    enum queue queue = queue_of(slot);
    if (queue == GPU_QUEUE && own->flags & other->body.flags & MEMBER_SHARES)
        return precedence_is_ahead(other, own, now);
    if (!is_waiting(other, queue, now) || !goes_before(&other->body, own, queue))
        return false;
    if (queue == GPU_QUEUE && own->flags & MEMBER_SHARES)
        return other->body.wanted[slot] <= free_bytes;
    // One that would not fit even then must not hold up the rest.
    return other->body.wanted[slot] <= obtainable - other->body.held[slot] &&
           now - own->queued_at[queue] <= LONGEST_DEFERENCE;
}

// A member that is stopped asks for its room again when it continues, so the other members may use it.
uint64_t precedence_reserved_by(const struct entry *other, int slot, const struct entry_body *own,
                                uint64_t now)
{
    bool are_members = own->flags & other->body.flags & MEMBER_SHARES;
    return slot != HOST_SLOT && are_members && entry_is_silent(other, now)
               ? 0
               : other->head.resources[slot].reserved;
}

struct precedence precedence_over(const struct entry_body *own, const struct neighbours *neighbours,
                                  enum queue queue, uint64_t id, uint64_t free_bytes)
{
    struct precedence precedence = {0};
    uint64_t obtainable = free_bytes, most_held = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        int slot = entry_find(other, id);
        if (slot < 0)
            continue;
        obtainable += other->body.held[slot];
        if (other->body.held[slot] > most_held) {
            most_held = other->body.held[slot];
            precedence.largest_neighbour = other;
        }
        uint64_t reserved = precedence_reserved_by(other, slot, own, neighbours->read_at);
        precedence.reserved += reserved;
        if (reserved && (!precedence.reserver || entry_is_silent(precedence.reserver, neighbours->read_at)))
            precedence.reserver = other;
    }
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        int slot = entry_find(other, id);
        uint64_t more =
            slot < 0 ? 0 : subtract_or_zero(other->body.wanted[slot], other->head.resources[slot].reserved);
        if (!more || !defers_to(own, other, slot, free_bytes, obtainable, neighbours->read_at))
            continue;
        precedence.wanted_ahead += more;
        if (!precedence.first_ahead || goes_before(&other->body, &precedence.first_ahead->body, queue))
            precedence.first_ahead = other;
    }
    return precedence;
}

const struct entry *precedence_next_member(const struct neighbours *neighbours, uint64_t id)
{
    const struct entry *next = NULL;
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_shares(other, id) && other->body.wanted[entry_find(other, id)] &&
            is_waiting(other, GPU_QUEUE, neighbours->read_at) &&
            (!next || goes_before(&other->body, &next->body, GPU_QUEUE)))
            next = other;
    return next;
}
