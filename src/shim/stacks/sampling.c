#include "stacks/sampling.h"

#include "arch/x86_64/arch.h"
#include "base/clock.h"
#include "base/options.h"
#include "ledger/record.h"

enum {
    // A short run gets a stack for every block: sampling could leave it with none.
    FIRST_BLOCKS = 4096,
    FIRST_EVENTS = 1024,
    FIRST_BATCHES = 32,
    TENSORS_PER_BATCH = 512,
};

// How much of each allowance is used.
static PER_PROCESS struct {
    uint32_t blocks;
    uint32_t events;
    uint32_t batches;
} used;

static PER_PROCESS struct {
    uint64_t began;
    bool was_slow;
} last_batch;

static PER_THREAD uint64_t random_state;

static bool take(uint32_t *count, uint32_t allowance)
{
    return SELDOM(RECORD_GET(*count) < allowance) && RECORD_ADD(*count, 1) < allowance;
}

enum stack_need sampling_decide(unsigned kind, uint64_t size)
{
    // Of the objects, only events are so cheap to make that an entry would show.
    if (SELDOM(block_kind_is_object(kind)) && kind != BLOCK_EVENT)
        return STACK_ALWAYS;
    if (SELDOM(options.stacks != STACKS_SAMPLED))
        return options.stacks == STACKS_ALL ? STACK_ALWAYS : STACK_NONE;
    if (SELDOM(size >= SAMPLE_INTERVAL) ||
        (kind == BLOCK_EVENT ? take(&used.events, FIRST_EVENTS) : take(&used.blocks, FIRST_BLOCKS)))
        return STACK_ALWAYS;
    if (SELDOM(!random_state))
        random_state = arch_cycle_count();
    return sampling_picks(&random_state, size) ? STACK_BY_CHANCE : STACK_NONE;
}

// A server that makes few tensors can afford a stack for each. One slow batch is only a pause between bursts.
RARE static void begin_batch(struct tensor_sampler *sampler)
{
    uint64_t now = clock_now();
    bool is_slow = now - __atomic_exchange_n(&last_batch.began, now, __ATOMIC_RELAXED) >= SECOND;
    bool was_slow = __atomic_exchange_n(&last_batch.was_slow, is_slow, __ATOMIC_RELAXED);
    RECORD_SET(sampler->takes_all,
               options.stacks == STACKS_ALL || take(&used.batches, FIRST_BATCHES) || (is_slow && was_slow));
    RECORD_SET(sampler->random_state, RECORD_GET(sampler->random_state) ^ now);
    RECORD_SET(sampler->left_in_batch, TENSORS_PER_BATCH - 1);
}

enum stack_need sampling_decide_tensor(struct tensor_sampler *sampler, uint64_t size)
{
    int left = RECORD_GET(sampler->left_in_batch);
    if (left <= 0)
        begin_batch(sampler);
    else
        RECORD_SET(sampler->left_in_batch, left - 1);
    if (size >= SAMPLE_INTERVAL || RECORD_GET(sampler->takes_all))
        return STACK_ALWAYS;
    uint64_t state = RECORD_GET(sampler->random_state);
    bool is_picked = sampling_picks(&state, size);
    RECORD_SET(sampler->random_state, state);
    return is_picked ? STACK_BY_CHANCE : STACK_NONE;
}
