#include "reclaim/frees.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "blocks/movable.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "gate/closing.h"
#include "gate/worker_wakeup.h"
#include "ledger/blocks.h"
#include "ledger/record.h"
#include "reclaim/claim.h"
#include "reclaim/drain.h"

#include <stdlib.h>

#define CLAIM_PATIENCE (50 * MILLISECOND)

struct queued_free {
    struct record_block block;
    struct queued_free *next;
};

static PER_PROCESS struct queued_free *queue;

static PER_PROCESS struct {
    pthread_mutex_t lock; // keeps a wait from beginning while a fence is recorded
    unsigned count;
    struct queued_free *queue;
} waits;
// Still set if a handler has jumped out of the thread's last wait.
static PER_THREAD bool is_waiting;

// No stream of the server's will do: none waits for all others, and the block would be reused too early.
static CUresult free_in_order(struct context *context, const struct record_block *block)
{
    CUdeviceptr address = block->address;
    CUresult result = CUDA_SUCCESS;
    CUstream stream = context->own_stream;
    if (!stream && (result = driver.stream_create(&stream, CU_STREAM_NON_BLOCKING)))
        return result;
    context->own_stream = stream;
    if (!driver.can_record_context)
        result = driver.context_synchronize();
    else if (!(result = drain_mark(context)))
        result = driver.stream_wait_event(stream, context->own_event, 0);
    if (result)
        return result;
    if (block->flags & BLOCK_MOVABLE)
        return movable_free_in_order(address, stream);
    return pool_blocks_contain(address) ? pool_blocks_free(address, stream)
                                        : driver.memory_free_async(address, stream);
}

static bool is_stream_ordered(const struct record_block *block, enum free_style style)
{
    return block->kind == BLOCK_POOL || block->kind == BLOCK_GRAPH || style == FREE_ORDERED;
}

static CUresult free_by_kind(struct context *context, const struct record_block *block, enum free_style style)
{
    void *handle = (void *)block->address;
    switch (block->kind) {
    case BLOCK_PINNED:
        return driver.host_free(handle);
    case BLOCK_REGISTERED:
        return driver.host_unregister(handle);
    case BLOCK_ARRAY:
        return block->flags & BLOCK_MIPMAPPED ? driver.mipmap_destroy(handle) : driver.array_destroy(handle);
    default:
        // With no context left on the device, no work can be using the block.
        if (context && is_stream_ordered(block, style))
            return free_in_order(context, block);
        if (block->flags & BLOCK_MOVABLE)
            return movable_free(block->address);
        return pool_blocks_contain(block->address) ? pool_blocks_free(block->address, NULL)
                                                   : driver.memory_free(block->address);
    }
}

static CUresult free_now(const struct record_block *block, enum free_style style)
{
    struct context *context = contexts_find_for(block);
    CUresult result = context ? driver.context_push(context->handle) : CUDA_SUCCESS;
    if (result)
        return result;
    result = free_by_kind(context, block, style);
    if (context)
        driver_pop_context();
    return result;
}

static bool owner_is_known(const struct record_block *block)
{
    struct record_context *owner = block->context ? record_entry(TABLE_CONTEXTS, block->context) : NULL;
    return owner && !(RECORD_GET(owner->flags) & CONTEXT_FOREIGN);
}

// A blocking free waits its turn, because the server counts on the wait of cuMemFree.
static bool claim_for(enum free_style style)
{
    while (gate_is_open() || gate_is_held()) {
        if (claim_try(clock_now() + CLAIM_PATIENCE))
            return true;
        if (style == FREE_ORDERED || claim_capture_is_open())
            break;
    }
    return false;
}

CUresult frees_complete(const struct record_block *block, enum free_style style)
{
    if (!owner_is_known(block))
        return CUDA_ERROR_INVALID_CONTEXT;
    bool would_wrongly_block = style == FREE_ORDERED && !driver.can_record_context;
    if (!would_wrongly_block && claim_for(style)) {
        bool may_wait = !is_stream_ordered(block, style);
        if (may_wait)
            frees_begin_wait();
        CUresult result = free_now(block, style);
        if (may_wait)
            frees_end_wait();
        claim_release();
        return result;
    }
    // Registered memory can't wait: the server may unmap it next.
    return block->kind != BLOCK_REGISTERED && frees_put_off(block) ? CUDA_SUCCESS
                                                                   : CUDA_ERROR_INVALID_CONTEXT;
}

static bool add_to(struct queued_free **list, const struct record_block *block)
{
    struct queued_free *entry = malloc(sizeof *entry);
    if (entry) {
        entry->block = *block;
        entry->block.flags = (block->flags | BLOCK_FREE_QUEUED) & ~BLOCK_FREE_FAILED;
    }
    if (!entry || !blocks_add(&entry->block)) {
        free(entry);
        return false;
    }
    entry->next = __atomic_load_n(list, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(list, &entry->next, entry, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        ;
    return true;
}

bool frees_put_off(const struct record_block *block)
{
    bool is_queued = add_to(&queue, block);
    worker_wakeup_send();
    return is_queued;
}

bool frees_are_queued(void)
{
    return __atomic_load_n(&queue, __ATOMIC_RELAXED) || __atomic_load_n(&waits.queue, __ATOMIC_RELAXED);
}

static void carry_out(const struct record_block *queued, enum free_style style)
{
    // It is gone if its context has ended since, and the address may be another block's by now.
    struct record_block block;
    if (blocks_find(block_space_of(queued->kind), queued->address, &block) != BLOCK_IS_QUEUED) {
        // But no context's end takes one of these: a record that was cut short has lost it.
        if (queued->kind == BLOCK_POOL && pool_blocks_contain(queued->address))
            free_now(queued, style);
        return;
    }
    blocks_drop(&block);
    CUresult result = free_now(&block, style);
    if (result) {
        block.flags = (block.flags & ~BLOCK_FREE_QUEUED) | BLOCK_FREE_FAILED;
        blocks_add(&block);
        log_warn_once("a free of %s that had to wait has failed: %s", SIZE_TEXT(block.size),
                      driver_error_name(result));
    }
}

static void carry_out_all(struct queued_free **list, enum free_style style)
{
    for (struct queued_free *entry = __atomic_exchange_n(list, NULL, __ATOMIC_ACQUIRE), *next; entry;
         entry = next) {
        next = entry->next;
        carry_out(&entry->block, style);
        free(entry);
    }
}

void frees_flush(void)
{
    carry_out_all(&queue, FREE_BLOCKING);
    carry_out_all(&waits.queue, FREE_BLOCKING);
    movable_release_freed();
}

void frees_try_flush(void)
{
    if (frees_are_queued() && claim_try(clock_now() + SECOND)) {
        frees_flush();
        claim_release();
    }
}

// Returns whether any other thread is waiting.
static bool note_waiting(bool begins)
{
    lock_take(&waits.lock, LOCK_WAITING_FREES);
    unsigned others = waits.count - is_waiting;
    waits.count = others + begins;
    is_waiting = begins;
    lock_release(&waits.lock, LOCK_WAITING_FREES);
    return others;
}

void frees_begin_wait(void)
{
    note_waiting(true);
}

// What can't be done here is left to the worker.
void frees_end_wait(void)
{
    if (!note_waiting(false) && __atomic_load_n(&waits.queue, __ATOMIC_RELAXED) &&
        driver.can_record_context && claim_try(clock_now())) {
        lock_take(&waits.lock, LOCK_WAITING_FREES);
        if (!waits.count)
            carry_out_all(&waits.queue, FREE_ORDERED);
        lock_release(&waits.lock, LOCK_WAITING_FREES);
        claim_release();
    }
}

// A queued free comes after the work of the block's own context, and of no other.
static bool is_in_owners_context(const struct record_block *block, CUstream stream)
{
    CUcontext handle;
    const struct context *owner = contexts_find_for(block);
    return owner && owner->id == block->context && !driver.stream_context(stream, &handle) &&
           handle == owner->handle;
}

CUresult frees_in_order(free_function *call, const struct record_block *block, CUstream stream)
{
    lock_take(&waits.lock, LOCK_WAITING_FREES);
    // The free of nothing tells whether the call is allowed.
    bool is_queued = waits.count > is_waiting && is_in_owners_context(block, stream) &&
                     !driver.memory_free_async(0, stream) && add_to(&waits.queue, block);
    CUresult result = is_queued ? CUDA_SUCCESS : call(block->address, stream);
    lock_release(&waits.lock, LOCK_WAITING_FREES);
    return result;
}
