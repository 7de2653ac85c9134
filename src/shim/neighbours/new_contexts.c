#include "neighbours/new_contexts.h"

#include "base/clock.h"
#include "base/units.h"
#include "neighbours/members.h"

// The call may hang in the driver, or its thread may never come back to say that it has ended.
#define LONGEST_CREATION (10 * SECOND)
#define POLL_INTERVAL (5 * MILLISECOND)

static bool makes_checkpoint(const struct entry_body *member, uint64_t now)
{
    (void)now;
    return member->flags & MEMBER_CHECKPOINTS;
}

static bool makes_context(const struct entry_body *member, uint64_t now)
{
    return member->context_begun_at && subtract_or_zero(now, member->context_begun_at) < LONGEST_CREATION;
}

static bool any_neighbour(uint64_t id, bool (*does)(const struct entry_body *member, uint64_t now))
{
    struct neighbours neighbours;
    bool is_found = false;
    members_read(&neighbours);
    FOR_EACH_NEIGHBOUR (other, &neighbours)
        is_found |= entry_shares(other, id) && !entry_is_silent(other, neighbours.read_at) &&
                    does(&other->body, neighbours.read_at);
    members_free(&neighbours);
    return is_found;
}

bool new_contexts_begin(uint64_t id, bool insists)
{
    // Otherwise several that keep trying could hold the checkpoint up between them.
    if (!insists && any_neighbour(id, makes_checkpoint))
        return false;
    members_note_new_context(true);
    if (insists || !any_neighbour(id, makes_checkpoint))
        return true;
    new_contexts_end();
    return false;
}

void new_contexts_end(void)
{
    members_note_new_context(false);
}

void new_contexts_hold_off(void)
{
    const struct entry *own = members_own_entry();
    if (!(own->body.flags & MEMBER_SHARES))
        return;
    members_set_flag(MEMBER_CHECKPOINTS, true);
    for (uint64_t deadline = clock_now() + LONGEST_CREATION;
         any_neighbour(own->head.resources[SHARED_SLOT].id, makes_context) && clock_now() < deadline;)
        clock_pause(POLL_INTERVAL);
}

void new_contexts_allow(void)
{
    members_set_flag(MEMBER_CHECKPOINTS, false);
}
