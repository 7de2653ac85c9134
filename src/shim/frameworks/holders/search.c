#include "frameworks/holders/search.h"

#include "base/clock.h"
#include "base/units.h"
#include "frameworks/holders/garbage.h"
#include "frameworks/holders/time_limit.h"

#include <stdlib.h>
#include <string.h>

#define SLICE (4 * MILLISECOND)
// So that the server has the GIL for three quarters of the time.
#define REST_PER_SLICE 3
// Only one slice can tell garbage from what is in use.
#define GARBAGE_SLICE (50 * MILLISECOND)
#define LEFTOVER_SLICE (15 * MILLISECOND)

enum {
    STEPS_PER_LOOK_AT_CLOCK = 64,
    REFERENTS_PER_STEP = 128,
    LOOK_AHEAD = 8,
};

void search_release_gil(struct search *search)
{
    if (!search->has_gil)
        return;
    search->longest_slice = larger(search->longest_slice, clock_now() - search->slice_began);
    python_slice_end(&search->slice);
    search->has_gil = false;
}

static void rest(struct search *search)
{
    uint64_t until = clock_now() + REST_PER_SLICE * smaller(clock_now() - search->slice_began, GARBAGE_SLICE);
    search_release_gil(search);
    findings_read_tensors(&search->findings, UINT32_MAX);
    clock_pause(subtract_or_zero(until, clock_now()));
}

bool search_go_on(struct search *search)
{
    if (search->has_gil && clock_now() - search->slice_began < SLICE)
        return true;
    if (search->has_gil)
        rest(search);
    if (!tree_begin_slice(search->tree) || !python_slice_begin(&search->slice))
        return false;
    search->has_gil = true;
    search->slice_began = clock_now();
    findings_begin_slice(&search->findings);
    return true;
}

static void add_child(struct search *search, uint32_t parent, python_object *object)
{
    if (!object)
        return;
    enum array_class class = findings_class_of(&search->findings, object);
    if (!class && !(object_type(object)->flags & TYPE_HAS_GC))
        return;
    uint32_t node = tree_add(search->tree, parent, object);
    // One that only native code holds may not be built yet.
    if (node && class && !(parent == ROOT_UNREACHED && class == ARRAY_JAX))
        findings_note(&search->findings, node, object, class);
}

// Adds some of the node's referents, from `*next` on. Returns whether that was the last of them.
static bool expand(struct search *search, uint32_t node, size_t *next)
{
    if (!tree_confirm(search->tree, node)) {
        tree_forget(search->tree, node);
        return true;
    }
    const struct referents *referents = tree_referents(search->tree, node);
    size_t end = smaller(*next + REFERENTS_PER_STEP, referents->count);
    // Nearly all of the time goes into cache misses, which can then overlap.
    for (size_t i = *next; i < end; i++)
        __builtin_prefetch(referents->items[i]);
    if (node + LOOK_AHEAD < search->tree->count)
        __builtin_prefetch(search->tree->nodes[node + LOOK_AHEAD].object);
    for (; *next < end; ++*next)
        add_child(search, node, referents->items[*next]);
    return *next >= referents->count;
}

// Breadth first, so that each path is a shortest one. Returns whether it came to the end.
static bool walk_from(struct search *search, enum root root, uint64_t deadline)
{
    struct tree *tree = search->tree;
    size_t next = 0;
    for (uint32_t node = root, following = tree->count; search_go_on(search) && clock_now() < deadline;) {
        // Finding the place again can take a whole slice, and must not be all that the slice does.
        uint64_t until = 0;
        do {
            for (unsigned steps = 0; steps < STEPS_PER_LOOK_AT_CLOCK; steps++) {
                if (!expand(search, node, &next))
                    continue;
                if (following == tree->count)
                    return true;
                node = following++;
                next = 0;
            }
            until = until ? until : clock_now() + SLICE;
        } while (clock_now() < until);
    }
    return false;
}

// All in this slice, since nothing could confirm these nodes later.
static bool walk_leftovers(struct search *search, enum root root, const struct referents *tops,
                           struct time_limit limit)
{
    uint32_t node = search->tree->count;
    for (size_t i = 0; i < tops->count; i++)
        add_child(search, root, tops->items[i]);
    for (size_t next = 0, steps = 0; node < search->tree->count;) {
        if (++steps % STEPS_PER_LOOK_AT_CLOCK == 0 && time_limit_is_reached(limit))
            return false;
        if (expand(search, node, &next)) {
            node++;
            next = 0;
        }
    }
    return true;
}

static void note_class_above(struct search *search, uint32_t node)
{
    uint32_t top = tree_top(search->tree, node);
    void **name = map_at(&search->leftover_classes, top, 0);
    if (name && !*name)
        *name = strdup(object_type(search->tree->nodes[top].object)->name);
}

// Returns the first node that is no garbage.
static uint32_t search_leftovers(struct search *search, bool has_reached_all)
{
    struct findings *findings = &search->findings;
    size_t first_finding = findings->count, first_tensor = findings->tensor_count;
    struct leftovers found = {0};
    garbage_find(search->tree, GARBAGE_SLICE, &found);
    struct time_limit limit = time_limit_after(LEFTOVER_SLICE);
    if (!walk_leftovers(search, ROOT_GARBAGE, &found.cycles, limit) || !found.is_complete)
        search->gaps |= GAP_GARBAGE;
    uint32_t end_of_garbage = search->tree->count;
    if (has_reached_all)
        walk_leftovers(search, ROOT_UNREACHED, &found.held, limit);
    for (size_t i = first_finding; i < findings->count; i++)
        note_class_above(search, findings->items[i].node);
    for (size_t i = first_tensor; i < findings->tensor_count; i++)
        note_class_above(search, findings->tensors[i].node);
    free(found.cycles.storage);
    free(found.held.storage);
    return end_of_garbage;
}

void search_run(struct search *search)
{
    // Each part leaves time for those after it. Globals come first, as they outlast any call.
    uint64_t began = clock_now(), tenth = subtract_or_zero(search->deadline, began) / 10;
    bool has_reached_all = walk_from(search, ROOT_GLOBALS, began + 6 * tenth);
    has_reached_all &= walk_from(search, ROOT_THREADS, began + 7 * tenth);
    if (search->has_gil)
        rest(search);
    bool is_complete = findings_read_graphs(&search->findings, UINT32_MAX, began + 9 * tenth);
    if (!findings_explain_all(&search->findings) && search_go_on(search)) {
        if (search->tree->has_lost_deep_nodes || search->tree->lacked_memory)
            search->gaps |= GAP_MEMORY;
        uint32_t end_of_garbage = search_leftovers(search, has_reached_all && !(search->gaps & GAP_MEMORY));
        search_release_gil(search);
        uint64_t rested = clock_now() + REST_PER_SLICE * (clock_now() - search->slice_began);
        is_complete &= findings_read_graphs(&search->findings, end_of_garbage, search->deadline);
        is_complete &= findings_read_graphs(&search->findings, UINT32_MAX, search->deadline);
        clock_pause(subtract_or_zero(rested, clock_now()));
    }
    if (!has_reached_all || !is_complete)
        search->gaps |= GAP_TIME;
    if (search->tree->lacked_memory || search->findings.lacked_memory)
        search->gaps |= GAP_MEMORY;
}

void search_free(struct search *search)
{
    findings_free(&search->findings);
    map_free(&search->leftover_classes, free);
    tree_free(search->tree);
}
