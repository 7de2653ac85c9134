#include "reclaim/caches.h"

#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/units.h"
#include "driver/driver.h"
#include "frameworks/cache_calls.h"
#include "gate/closing.h"
#include "gate/gate.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/graphs.h"
#include "ledger/record.h"
#include "reclaim/claim.h"
#include "reclaim/frees.h"
#include "stacks/modules.h"
#include "stacks/python_runtime.h"

#include <stdlib.h>

// How long the quiet moment lasts while no memory comes back: with no call held, and from the first that is.
#define PATIENCE SECOND
#define PATIENCE_OF_A_HELD_CALL (25 * MILLISECOND)
#define LATE_EVENT_PATIENCE (10 * MILLISECOND)

enum call_phase {
    CALL_NONE,
    CALL_WANTS_GIL,
    CALL_RUNNING,
};

// A late free of a block that a graph made in the meantime may use.
struct withheld_free {
    struct record_block block;
    struct withheld_free *next;
};

// There is one call at a time, which may outlast the worker's wait.
static PER_PROCESS struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum call_phase phase;
    bool is_awaited;
    bool is_moment_borrowed;
    bool has_given_up;
    CUcontext context;
    uint64_t keep;
    enum cache_reason reason;
    uint64_t work_done;
    struct withheld_free *withheld;
} call;

PER_THREAD bool caches_is_own_thread;

static bool is_awaited(void)
{
    lock_take(&call.lock, LOCK_LEAF);
    bool is_awaited = call.is_awaited;
    lock_release(&call.lock, LOCK_LEAF);
    return is_awaited;
}

// A call that gets the GIL too late does nothing: all that the worker had checked may have changed.
static bool begin_running(void)
{
    lock_take(&call.lock, LOCK_LEAF);
    bool may_run = call.is_awaited && driver.context_set_current(call.context) == CUDA_SUCCESS;
    if (may_run)
        call.phase = CALL_RUNNING;
    lock_release(&call.lock, LOCK_LEAF);
    return may_run;
}

static enum cache_reason make_calls(void)
{
    struct cache_problem problem = cache_calls_make(call.keep);
    if (call.has_given_up)
        return CACHE_ALLOCATOR_IS_BUSY;
    if (*problem.text)
        log_warn_once("can't empty a cache: %s", problem.text);
    return *problem.text ? CACHE_CALL_FAILED : CACHE_NO_REASON;
}

static enum cache_reason call_frameworks(void)
{
    enum cache_reason reason = CACHE_GIL_IS_BUSY;
    for (bool is_forking = true; is_forking && is_awaited();) {
        if (!python_enter())
            return CACHE_PYTHON_IS_ENDING;
        int gil = python.gil_ensure();
        bool has_paused = python_pause_collector();
        is_forking = !python_hold_forks();
        if (!is_forking && begin_running())
            reason = make_calls();
        if (has_paused)
            python_resume_collector();
        if (!is_forking)
            python_allow_forks();
        python.gil_release(gil);
        python_leave();
        if (is_forking)
            clock_pause(5 * MILLISECOND);
    }
    return reason;
}

static void *run(void *unused)
{
    caches_is_own_thread = gate_is_guest = true;
    driver_relax_capture_mode();
    uint64_t work_before = gate_own_work();
    enum cache_reason reason = call_frameworks();
    uint64_t work_done = gate_own_work() - work_before;
    lock_take(&call.lock, LOCK_LEAF);
    call.reason = reason;
    call.work_done = work_done;
    call.phase = CALL_NONE;
    pthread_cond_broadcast(&call.changed);
    lock_release(&call.lock, LOCK_LEAF);
    return unused;
}

// Makes the quiet moment last until it is returned. False if the thread is late.
static bool borrow_moment(void)
{
    lock_take(&call.lock, LOCK_LEAF);
    bool is_borrowed = call.is_moment_borrowed = call.is_awaited;
    lock_release(&call.lock, LOCK_LEAF);
    return is_borrowed;
}

static void return_moment(void)
{
    lock_take(&call.lock, LOCK_LEAF);
    call.is_moment_borrowed = false;
    pthread_cond_broadcast(&call.changed);
    lock_release(&call.lock, LOCK_LEAF);
}

static bool graphs_may_use_cache(void)
{
    return options.trim_caches == TRIM_CACHES_AUTO && (claim_capture_is_open() || graphs_exist());
}

static bool withhold(const struct record_block *block)
{
    struct withheld_free *entry = malloc(sizeof *entry);
    if (entry) {
        lock_take(&call.lock, LOCK_LEAF);
        *entry = (struct withheld_free){*block, call.withheld};
        call.withheld = entry;
        lock_release(&call.lock, LOCK_LEAF);
    }
    blocks_add(block);
    return true;
}

// One that has ended with its context is gone, and the address may be another block's by now.
static void queue_withheld_frees(void)
{
    lock_take(&call.lock, LOCK_LEAF);
    struct withheld_free *entry = call.withheld;
    call.withheld = NULL;
    lock_release(&call.lock, LOCK_LEAF);
    for (struct withheld_free *next; entry; entry = next) {
        struct record_block block;
        if (blocks_take(block_space_of(entry->block.kind), entry->block.address, &block) == BLOCK_FOUND &&
            (block.context != entry->block.context || !frees_put_off(&block)))
            blocks_add(&block);
        next = entry->next;
        free(entry);
    }
}

bool caches_free(const struct record_block *block)
{
    if (graphs_may_use_cache())
        return withhold(block);
    if (!frees_put_off(block))
        return false;
    if (borrow_moment()) {
        frees_flush();
        return_moment();
    }
    return true;
}

// PyTorch does this before it unmaps a part of a segment, and an error leaves all as it was.
CUresult caches_synchronize(CUresult (*synchronize)(void *), void *object)
{
    if (!borrow_moment()) {
        call.has_given_up = true;
        return CUDA_ERROR_NOT_READY;
    }
    CUresult result = synchronize(object);
    return_moment();
    return result;
}

// The block may be of any GPU, whichever is current.
static bool make_later_work_wait_for(CUevent event)
{
    if (!claim_try(clock_now()))
        return false;
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_CONTEXT (context)
        if (!result && context->flags & CONTEXT_PRIMARY)
            result = driver.context_wait_event(context->handle, event);
    claim_release();
    return !result;
}

// PyTorch does this before it uses a block again, and does not survive an error. It is enough that the GPU
// waits. Only an event recorded after the quiet moment can be outstanding.
CUresult caches_synchronize_event(CUevent event)
{
    CUresult result;
    for (uint64_t began = clock_now(); (result = driver.event_query(event)) == CUDA_ERROR_NOT_READY;) {
        if (clock_now() - began > LATE_EVENT_PATIENCE && make_later_work_wait_for(event))
            return CUDA_SUCCESS;
        clock_pause(MILLISECOND / 10);
    }
    return result;
}

static bool is_patience_over(uint64_t progressed_at)
{
    uint64_t held_since = gate_first_call_held_at();
    return clock_now() >= (held_since ? larger(held_since, progressed_at) + PATIENCE_OF_A_HELD_CALL
                                      : progressed_at + PATIENCE);
}

static uint64_t held_bytes(void)
{
    return blocks_totals().bytes + blocks_pinned_bytes();
}

// Needs the lock, like the next.
static void wait_for_call(void)
{
    call.is_awaited = true;
    gate_admit_guest(true);
    for (uint64_t progressed_at = clock_now(), held = held_bytes();
         call.phase && !is_patience_over(progressed_at);) {
        clock_wait(&call.changed, &call.lock, clock_now() + 2 * MILLISECOND);
        uint64_t before = held;
        if ((held = held_bytes()) < before || call.is_moment_borrowed)
            progressed_at = clock_now();
    }
    call.is_awaited = false;
    gate_admit_guest(false);
    // No longer than if the worker had made that call itself.
    while (call.is_moment_borrowed)
        clock_wait(&call.changed, &call.lock, NEVER);
}

// A late call that is still under way goes on in this moment.
static enum cache_reason make_call(CUcontext context, uint64_t keep)
{
    if (!call.phase) {
        call.context = context;
        call.keep = keep;
        call.has_given_up = false;
        pthread_t thread;
        if (!spawn_thread(&thread, "vacate-caches", run, NULL))
            return CACHE_CALL_FAILED;
        pthread_detach(thread);
        call.phase = CALL_WANTS_GIL;
    }
    wait_for_call();
    if (call.phase)
        return call.phase == CALL_RUNNING ? CACHE_ALLOCATOR_IS_BUSY : CACHE_GIL_IS_BUSY;
    gate_discount_work(call.work_done);
    return call.reason;
}

static enum cache_reason find_obstacle(void)
{
    if (options.trim_caches == TRIM_CACHES_NO)
        return CACHE_TURNED_OFF;
    if (!python_is_found())
        return CACHE_NO_PYTHON;
    return graphs_may_use_cache() ? CACHE_HAS_GRAPHS : CACHE_NO_REASON;
}

static struct cache_result try_to_empty(uint64_t keep)
{
    // Both frameworks work in primary contexts. With none current, they would make device 0's.
    CUcontext current = NULL;
    FOR_EACH_CONTEXT (context)
        if (context->flags & CONTEXT_PRIMARY)
            current = context->handle;
    if (!current || !caches_may_exist())
        return (struct cache_result){CACHES_ABSENT, CACHE_NO_REASON, 0};
    enum cache_reason reason = find_obstacle();
    uint64_t before = blocks_totals().bytes;
    if (!reason) {
        queue_withheld_frees();
        lock_take(&call.lock, LOCK_LEAF);
        reason = make_call(current, keep);
        lock_release(&call.lock, LOCK_LEAF);
    }
    return (struct cache_result){reason ? CACHES_LEFT : CACHES_EMPTIED, reason,
                                 subtract_or_zero(before, blocks_totals().bytes)};
}

bool caches_may_exist(void)
{
    return modules_include_cache();
}

struct cache_result caches_empty(uint64_t keep)
{
    struct cache_result result = try_to_empty(keep);
    RECORD_SET(record.header->cache_reason, result.reason);
    return result;
}

bool caches_were_busy(const struct cache_result *result)
{
    return result->reason == CACHE_GIL_IS_BUSY || result->reason == CACHE_ALLOCATOR_IS_BUSY;
}
