#include "frameworks/holders/garbage.h"

#include "frameworks/holders/time_limit.h"

#include <stdlib.h>

enum {
    GENERATIONS = 3,
    LINK_FLAGS = 3,
    OBJECTS_PER_LOOK_AT_CLOCK = 1024,
    // Each costs the later steps a microsecond at most.
    MOST_SUSPECTS = 1 << 17,
};

// PyGC_Head, which precedes each object that the collector knows.
struct link {
    uintptr_t next, previous;
};

struct generation {
    struct link head;
    int threshold, count;
};

struct suspect {
    python_object *object;
    int64_t outside_references;
    struct suspect *referrer; // any one
    struct suspect *next_alive;
    struct suspect *climbed_from;
    bool is_alive;
};

struct suspects {
    struct suspect *items;
    size_t count;
    uint32_t *slots; // a hash table of twice their limit, with indices from 1
    struct referents *scratch;
};

static const struct link *follow(uintptr_t word)
{
    return (const struct link *)(word & ~(uintptr_t)LINK_FLAGS);
}

// A new object comes last in the youngest one, and so leads to its head. gc.get_objects would run audit
// hooks.
static const struct generation *find_generations(void)
{
    // In 3.9 only that module can pause the collector, which an allocation may set off.
    python_object *probe =
        python.minor_version > 9 || python_global("gc", "disable") ? objects.new_list(0) : NULL;
    const struct generation *first =
        probe ? (const void *)follow(((const struct link *)probe - 1)->next) : NULL;
    python.release(probe);
    return first;
}

static uint32_t *slot_of(const struct suspects *suspects, const python_object *object)
{
    size_t at = ((uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> 32) % (2 * MOST_SUSPECTS);
    while (suspects->slots[at] && suspects->items[suspects->slots[at] - 1].object != object)
        at = (at + 1) % (2 * MOST_SUSPECTS);
    return &suspects->slots[at];
}

static struct suspect *find(const struct suspects *suspects, const python_object *object)
{
    uint32_t index = *slot_of(suspects, object);
    return index ? &suspects->items[index - 1] : NULL;
}

// Returns whether it came to the end. What follows is right for any part of the objects.
static bool gather(struct tree *tree, struct time_limit limit, struct suspects *suspects)
{
    const struct generation *generations = find_generations();
    size_t seen = 0;
    for (size_t age = 0; generations && age < GENERATIONS; age++) {
        const struct link *head = &generations[age].head;
        for (const struct link *link = follow(head->previous); link != head; link = follow(link->previous)) {
            if (suspects->count == MOST_SUSPECTS ||
                (++seen % OBJECTS_PER_LOOK_AT_CLOCK == 0 && time_limit_is_reached(limit)))
                return false;
            python_object *object = (python_object *)(link + 1);
            uint32_t references = *(const uint32_t *)object;
            // One without any is being freed, by a thread that has let go of the GIL.
            if (references && !tree_contains(tree, object)) {
                suspects->items[suspects->count++] =
                    (struct suspect){.object = object, .outside_references = references};
                *slot_of(suspects, object) = (uint32_t)suspects->count;
            }
        }
    }
    return generations;
}

static bool subtract_inner_references(struct suspects *suspects, struct time_limit limit)
{
    for (size_t i = 0; i < suspects->count; i++) {
        referents_of(suspects->items[i].object, suspects->scratch);
        if ((i % OBJECTS_PER_LOOK_AT_CLOCK == 0 || suspects->scratch->count > OBJECTS_PER_LOOK_AT_CLOCK) &&
            time_limit_is_reached(limit))
            return false;
        for (size_t j = 0; j < suspects->scratch->count; j++) {
            struct suspect *target = find(suspects, suspects->scratch->items[j]);
            if (target) {
                target->outside_references--;
                target->referrer = &suspects->items[i];
            }
        }
    }
    return true;
}

static void mark_alive(struct suspects *suspects, struct suspect *first)
{
    first->is_alive = true;
    for (struct suspect *pending = first; pending;) {
        referents_of(pending->object, suspects->scratch);
        pending = pending->next_alive;
        for (size_t i = 0; i < suspects->scratch->count; i++) {
            struct suspect *target = find(suspects, suspects->scratch->items[i]);
            if (target && !target->is_alive) {
                target->is_alive = true;
                target->next_alive = pending;
                pending = target;
            }
        }
    }
}

static int fame_of(const python_object *object)
{
    unsigned long flags = object_type(object)->flags;
    return flags & TYPE_IS_EXCEPTION                               ? 3
           : flags & (TYPE_IS_LIST | TYPE_IS_TUPLE | TYPE_IS_DICT) ? 0
           : flags & TYPE_IS_ON_HEAP                               ? 2
                                                                   : 1;
}

// All garbage has a referrer that is garbage, so going from each to the next ends in a cycle.
static void climb_to_cycle(struct suspect *start, struct referents *cycles)
{
    struct suspect *at = start;
    for (; !at->climbed_from; at = at->referrer)
        at->climbed_from = start;
    if (at->climbed_from != start)
        return;
    python_object *best = at->object;
    for (const struct suspect *member = at->referrer; member != at; member = member->referrer)
        if (fame_of(member->object) > fame_of(best))
            best = member->object;
    referents_add(cycles, best);
}

static void sort_out(struct suspects *suspects, struct leftovers *found)
{
    for (struct suspect *each = suspects->items; each < suspects->items + suspects->count; each++) {
        if (each->outside_references > 0)
            referents_add(&found->held, each->object);
        if (each->outside_references > 0 && !each->is_alive)
            mark_alive(suspects, each);
    }
    for (struct suspect *each = suspects->items; each < suspects->items + suspects->count; each++)
        if (!each->is_alive)
            climb_to_cycle(each, &found->cycles);
}

void garbage_find(struct tree *tree, uint64_t span, struct leftovers *found)
{
    struct referents scratch = {0};
    struct suspects suspects = {.scratch = &scratch,
                                .items = calloc(MOST_SUSPECTS, sizeof *suspects.items),
                                .slots = calloc((size_t)2 * MOST_SUSPECTS, sizeof *suspects.slots)};
    if (suspects.items && suspects.slots) {
        // Sorting out takes about as long as subtracting did.
        struct time_limit for_subtracting = time_limit_after(span * 4 / 5);
        bool has_all = gather(tree, time_limit_after(span * 3 / 5), &suspects);
        if (subtract_inner_references(&suspects, for_subtracting)) {
            sort_out(&suspects, found);
            found->is_complete = has_all;
        }
    }
    free(scratch.storage);
    free(suspects.slots);
    free(suspects.items);
}
