#include "reclaim/limit.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/units.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/pools.h"
#include "ledger/record.h"
#include "reclaim/caches.h"
#include "reclaim/claim.h"
#include "reclaim/releasable.h"
#include "reclaim/shortage.h"

// Another thread's block counts twice for a moment, and that thread may lose its processor just then.
#define PATIENCE_WITH_OTHER_CALLS (500 * MILLISECOND)
// An empty one takes about 530 MiB. Its figure also has what other threads took while it was made, and other
// processes too where NVML does not list ours.
#define LARGEST_CONTEXT (640 * MIB)

struct holding {
    uint64_t bytes;
    uint64_t in_pools, in_own_pool, in_graphs; // parts of that
    uint64_t idle;                             // as far as is known
    uint64_t reusable;                         // the part of that which can serve the demand
};

static PER_PROCESS struct {
    uint64_t admitted[RECORD_MAX_DEVICES], settled[RECORD_MAX_DEVICES]; // both only grow
    uint64_t held_at_change[RECORD_MAX_DEVICES];
} state;

static PER_THREAD struct limit_demand own_admission;
static PER_THREAD const struct gate_slot *refused_call;

static uint64_t pool_figure(uint32_t id, CUmemPool_attribute attribute)
{
    cuuint64_t bytes = 0;
    pool_blocks_attribute((CUmemoryPool)pools_entry(id)->handle, attribute, &bytes);
    return bytes;
}

// `own_pool` is the one that is asked for memory, or 0.
static struct holding measure(int device, bool asks_driver, uint32_t own_pool)
{
    CUstreamCaptureMode mode = asks_driver ? driver_relax_capture_mode() : CU_STREAM_CAPTURE_MODE_RELAXED;
    cuuint64_t graph_memory = RECORD_GET(record.header->devices[device].graph_reserved_bytes);
    if (asks_driver)
        driver.graph_memory_attribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &graph_memory);
    struct holding holding = {.in_graphs = graph_memory};
    pools_lock();
    for (uint32_t id = pools_next(0); id; id = pools_next(id)) {
        if (pools_entry(id)->device != (uint32_t)device)
            continue;
        uint64_t reserved = asks_driver ? pool_figure(id, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
                                        : RECORD_GET(pools_entry(id)->reserved_bytes);
        uint64_t idle =
            asks_driver ? subtract_or_zero(reserved, pool_figure(id, CU_MEMPOOL_ATTR_USED_MEM_CURRENT)) : 0;
        holding.in_pools += reserved;
        holding.idle += idle;
        if (id == own_pool) {
            holding.in_own_pool = reserved;
            holding.reusable = idle;
        }
    }
    pools_unlock();
    if (asks_driver)
        driver_restore_capture_mode(mode);
    holding.bytes = blocks_unpooled_bytes_on(device) + holding.in_pools + holding.in_graphs;
    FOR_EACH_CONTEXT (context)
        if (context->device == device)
            holding.bytes +=
                smaller(context->entry->own_bytes, LARGEST_CONTEXT) + RECORD_GET(context->entry->local_bytes);
    return holding;
}

struct sweep {
    const struct limit_demand *demand;
    struct holding left;
};

static bool take_off_block(const struct record_block *block, void *argument)
{
    struct sweep *sweep = argument;
    struct holding *left = &sweep->left;
    if (block->device != sweep->demand->device || block->flags & BLOCK_FREE_QUEUED)
        return false;
    if (block->kind == BLOCK_GRAPH)
        left->in_graphs = subtract_or_zero(left->in_graphs, block->size);
    if (block->kind == BLOCK_POOL)
        left->in_pools = subtract_or_zero(left->in_pools, block->size);
    if (block->kind == BLOCK_POOL && block->pool == sweep->demand->pool)
        left->in_own_pool = subtract_or_zero(left->in_own_pool, block->size);
    return false;
}

// The driver goes on counting freed blocks as used, in graphs and after cuMemFree. Only the ledger knows
// better, but looking at every block takes time.
static struct holding with_all_idle(struct holding holding, const struct limit_demand *demand)
{
    struct sweep sweep = {demand, holding};
    if (holding.in_pools || holding.in_graphs)
        blocks_sweep(take_off_block, &sweep);
    if (!(RECORD_GET(record.header->flags) & RECORD_PARTIAL)) {
        holding.idle = sweep.left.in_pools;
        holding.reusable = sweep.left.in_own_pool;
    }
    holding.idle += sweep.left.in_graphs;
    holding.reusable = demand->is_for_graph ? sweep.left.in_graphs : holding.reusable;
    return holding;
}

uint64_t limit_bytes_on(int device)
{
    return option_limit_bytes(RECORD_GET(options.limit), record.header->devices[device].total_bytes);
}

void limit_change(uint64_t limit, bool asks_driver)
{
    for (int device = 0; device < RECORD_MAX_DEVICES; device++)
        ATOMIC_SET(state.held_at_change[device],
                   measure(device, asks_driver && record.header->devices[device].committed, 0).bytes);
    RECORD_SET(options.limit, limit);
    RECORD_SET(record.header->limit, limit);
}

static bool fits(const struct limit_demand *demand, struct holding holding, uint64_t others)
{
    uint64_t limit = limit_bytes_on(demand->device), held = holding.bytes + others, size = demand->size;
    uint64_t growth = demand->is_for_graph ? subtract_or_zero(size, holding.reusable) : size;
    if (!growth || growth <= subtract_or_zero(limit, held))
        return true;
    // Idle memory that is in pieces makes a pool grow all the same, so what is in use has a bound too.
    return size <= subtract_or_zero(holding.reusable, others) &&
           held - holding.idle + size <= larger(limit, RECORD_GET(state.held_at_change[demand->device]));
}

// None of this waits, or breaks a capture.
static void release_idle(int device)
{
    pool_blocks_release_idle();
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    pools_lock();
    for (uint32_t id = pools_next(0); id; id = pools_next(id))
        if (pools_entry(id)->device == (uint32_t)device)
            pool_blocks_trim((CUmemoryPool)pools_entry(id)->handle, 0);
    pools_unlock();
    driver.graph_memory_trim(device);
    driver_restore_capture_mode(mode);
}

// What had not been settled when we began to measure may be missing from the holding.
static bool take_place(const struct limit_demand *demand, struct holding holding, uint64_t settled)
{
    uint64_t *admitted = &state.admitted[demand->device], seen = __atomic_load_n(admitted, __ATOMIC_SEQ_CST);
    while (fits(demand, holding, seen - settled)) {
        if (__atomic_compare_exchange_n(admitted, &seen, seen + demand->size, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
            own_admission = *demand;
            return true;
        }
    }
    return false;
}

// Fills `holding` if it fails.
static bool try_to_admit(const struct limit_demand *demand, struct holding *holding)
{
    for (uint64_t deadline = 0;; clock_pause(MILLISECOND / 10)) {
        uint64_t settled = __atomic_load_n(&state.settled[demand->device], __ATOMIC_SEQ_CST);
        *holding = measure(demand->device, true, demand->pool);
        if (take_place(demand, *holding, settled))
            return true;
        *holding = with_all_idle(*holding, demand);
        if (take_place(demand, *holding, settled))
            return true;
        deadline = deadline ? deadline : clock_now() + PATIENCE_WITH_OTHER_CALLS;
        if (!fits(demand, *holding, 0) || clock_now() >= deadline)
            return false;
    }
}

bool limit_admit(struct limit_demand demand)
{
    limit_settle(); // of a call that a handler has jumped out of
    refused_call = NULL;
    struct holding holding;
    // Far more than a GPU has is for the driver to refuse, and would overflow our sums.
    if (demand.device < 0 || demand.device >= RECORD_MAX_DEVICES || demand.size > UINT64_MAX >> 16 ||
        try_to_admit(&demand, &holding))
        return true;
    if (fits(&demand, (struct holding){.bytes = holding.bytes - holding.idle}, 0)) {
        release_idle(demand.device);
        if (try_to_admit(&demand, &holding))
            return true;
        struct gate_step step;
        if (!caches_is_own_thread && !claim_is_ours() && shortage_may_be_relieved() && gate_step_out(&step)) {
            shortage_ask();
            if (gate_step_in(&step, CUDA_SUCCESS))
                return false;
            release_idle(demand.device);
            if (try_to_admit(&demand, &holding))
                return true;
        }
    }
    refused_call = gate_current.slot;
    return false;
}

bool limit_has_refused(const struct gate_slot *call)
{
    return limit_is_set() && refused_call == call;
}

void limit_settle(void)
{
    if (own_admission.size)
        __atomic_fetch_add(&state.settled[own_admission.device], own_admission.size, __ATOMIC_SEQ_CST);
    own_admission.size = 0;
}

void limit_apply(int device, bool asks_driver, uint64_t *free_bytes, uint64_t *total_bytes)
{
    if (!limit_is_set())
        return;
    uint64_t held = device < 0 ? 0
                               : subtract_or_zero(measure(device, asks_driver, 0).bytes,
                                                  releasable_pool_bytes(device, asks_driver));
    *total_bytes = option_limit_bytes(RECORD_GET(options.limit), *total_bytes);
    *free_bytes = smaller(*free_bytes, subtract_or_zero(*total_bytes, held));
}
