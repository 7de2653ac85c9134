#include "neighbours/new_contexts.h"

#include "base/clock.h"
#include "base/units.h"
#include "neighbours/members.h"

// Twice an H100's. Too high a guess only costs a wait.
#define LARGEST_CONTEXT GIB
// Longer than a stopped member takes to count as silent.
#define PATIENCE (5 * SECOND)
#define POLL_INTERVAL (5 * MILLISECOND)

struct demand {
    uint64_t for_new_contexts, for_checkpoints;
};

// Whether there are new contexts and checkpoints at once, ours among them, and too little room for all.
static bool is_contested(struct demand demand, uint64_t id, bool (*read_free)(int, uint64_t *))
{
    struct neighbours neighbours;
    uint64_t reserved = 0, free_bytes;
    members_read(&neighbours);
    FOR_EACH_NEIGHBOUR (other, &neighbours) {
        if (!entry_shares(other, id) || entry_is_silent(other, neighbours.read_at))
            continue;
        demand.for_new_contexts += other->body.flags & MEMBER_MAKES_CONTEXT ? LARGEST_CONTEXT : 0;
        demand.for_checkpoints += other->body.checkpoint_room;
        reserved += other->head.resources[SHARED_SLOT].reserved;
    }
    members_free(&neighbours);
    return demand.for_new_contexts && demand.for_checkpoints &&
           (!read_free(SHARED_SLOT, &free_bytes) ||
            free_bytes < demand.for_new_contexts + demand.for_checkpoints + reserved);
}

bool new_contexts_begin(uint64_t id, bool (*read_free)(int slot, uint64_t *free_bytes))
{
    const struct demand demand = {.for_new_contexts = LARGEST_CONTEXT};
    // Otherwise several that keep trying could hold the checkpoint up between them.
    if (is_contested(demand, id, read_free))
        return false;
    members_count_new_contexts(1);
    if (!is_contested(demand, id, read_free))
        return true;
    new_contexts_end();
    return false;
}

void new_contexts_end(void)
{
    members_count_new_contexts(-1);
}

bool new_contexts_await_end(bool (*read_free)(int slot, uint64_t *free_bytes))
{
    const struct entry *own = members_own_entry();
    const struct demand demand = {.for_checkpoints = own->body.checkpoint_room};
    uint64_t deadline = clock_now() + PATIENCE;
    while (demand.for_checkpoints && is_contested(demand, own->head.resources[SHARED_SLOT].id, read_free)) {
        if (clock_now() >= deadline)
            return false;
        clock_pause(POLL_INTERVAL);
    }
    return true;
}
