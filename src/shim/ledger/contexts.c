#include "ledger/contexts.h"

#include "base/atomic.h"
#include "base/lock.h"
#include "base/process.h"
#include "ledger/blocks.h"
#include "ledger/record.h"

#include <stdlib.h>
#include <string.h>

// Finding needs no lock: a place is published by the store of its handle.
static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct context *places;
    uint32_t places_used;
    bool missed_one;
    device_set devices;
} contexts;

PER_PROCESS bool contexts_spanned_devices;

static uint32_t next_generation(uint64_t handle)
{
    for (uint32_t id = record_count(TABLE_CONTEXTS); id; id--) {
        const struct record_context *earlier = record_entry(TABLE_CONTEXTS, id);
        if (earlier->handle == handle)
            return earlier->generation + 1;
    }
    return 1;
}

static struct context *add(const struct record_context *description, size_t resident_threads)
{
    if (!contexts.places && !(contexts.places = calloc(MAX_LIVE_CONTEXTS, sizeof *contexts.places)))
        return NULL;
    uint32_t place = 0;
    while (place < contexts.places_used && contexts.places[place].handle)
        place++;
    struct record_context entry = *description;
    entry.generation = next_generation(entry.handle);
    uint32_t id = place < MAX_LIVE_CONTEXTS ? record_append(TABLE_CONTEXTS) : 0;
    if (!id)
        return NULL;

    struct context *context = &contexts.places[place];
    struct record_context *recorded = record_entry(TABLE_CONTEXTS, id);
    size_t mark = sizeof entry.committed;
    memcpy((char *)recorded + mark, (char *)&entry + mark, sizeof entry - mark);
    RECORD_SET(recorded->committed, 1);
    context->entry = recorded;
    context->id = id;
    context->device = (CUdevice)entry.device;
    context->flags = entry.flags;
    context->resident_threads = resident_threads;
    context->first_stack_limit = context->wanted_stack_limit = entry.stack_limit;
    context->keeps_stacks = false;
    context->references = 0;
    context->peers = 0;
    contexts.devices |= device_bit(context->device);
    RECORD_SET(contexts_spanned_devices, contexts.devices != device_bit(context->device));
    context->own_stream = NULL;
    context->synchronizer = (struct synchronizer){0};
    context->own_event = context->wake_event = NULL;
    context->handle = (CUcontext)entry.handle;
    if (place == contexts.places_used)
        ATOMIC_SET(contexts.places_used, place + 1);
    return context;
}

struct context *contexts_add(const struct record_context *description, size_t resident_threads)
{
    lock_take(&contexts.lock, LOCK_CONTEXTS);
    struct context *context = contexts_find((CUcontext)description->handle);
    if (!context && !(context = add(description, resident_threads)))
        ATOMIC_SET(contexts.missed_one, true);
    lock_release(&contexts.lock, LOCK_CONTEXTS);
    if (!context)
        record_mark_partial("the record has no room for more contexts");
    return context;
}

static bool ends_with_context(const struct record_block *block, void *ended)
{
    const struct context *context = ended;
    return block->context == context->id && block->kind != BLOCK_POOL && block->kind != BLOCK_GRAPH &&
           block->kind != BLOCK_VMM;
}

void contexts_remove(struct context *context)
{
    blocks_sweep(ends_with_context, context);
    lock_take(&contexts.lock, LOCK_CONTEXTS);
    RECORD_SET_FLAG(context->entry->flags, CONTEXT_DESTROYED);
    context->handle = NULL;
    lock_release(&contexts.lock, LOCK_CONTEXTS);
}

struct context *contexts_find(CUcontext handle)
{
    for (uint32_t place = 0, used = ATOMIC_GET(contexts.places_used); handle && place < used; place++)
        if (contexts.places[place].handle == handle)
            return &contexts.places[place];
    return NULL;
}

static struct context *next_with(const struct context *previous, unsigned foreign)
{
    uint32_t used = ATOMIC_GET(contexts.places_used);
    for (uint32_t place = previous ? previous - contexts.places + 1 : 0; place < used; place++) {
        struct context *context = &contexts.places[place];
        if (context->handle && (context->flags & CONTEXT_FOREIGN) == foreign)
            return context;
    }
    return NULL;
}

struct context *contexts_next(const struct context *previous)
{
    return next_with(previous, 0);
}

struct context *contexts_find_primary(CUdevice device)
{
    FOR_EACH_CONTEXT (context)
        if (context->flags & CONTEXT_PRIMARY && context->device == device)
            return context;
    return NULL;
}

struct context *contexts_find_on(CUdevice device)
{
    FOR_EACH_CONTEXT (context)
        if (context->device == device)
            return context;
    return NULL;
}

struct context *contexts_find_for(const struct record_block *block)
{
    struct context *neighbour = NULL;
    FOR_EACH_CONTEXT (context) {
        if (context->id == block->context)
            return context;
        if (!neighbour && context->device == block->device)
            neighbour = context;
    }
    return neighbour;
}

bool contexts_are_all_known(void)
{
    return !ATOMIC_GET(contexts.missed_one) && !next_with(NULL, CONTEXT_FOREIGN);
}
