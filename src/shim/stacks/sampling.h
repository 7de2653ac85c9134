// Which blocks get a stack.
#pragma once

#include "base/process.h"
#include "record/format.h"

#include <stdbool.h>

enum stack_need {
    STACK_NONE,
    STACK_ALWAYS,
    STACK_BY_CHANCE, // so the block stands for others
};

// For all kinds of block but tensors.
enum stack_need sampling_decide(unsigned kind, uint64_t size);

// By chance and not by count, so that a regular pattern of sizes can't hide a site.
static inline bool sampling_picks(uint64_t *random_state, uint64_t size)
{
    *random_state = *random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return SELDOM((*random_state >> 32) % SAMPLE_INTERVAL < size);
}

// Tensors are taken in batches, of which either all get a stack or the usual share. The caller keeps this
// beside its own state, since a cache line costs more than all the instructions. Threads may lose each
// other's updates, which does no harm. Start from {0}.
struct tensor_sampler {
    uint64_t random_state;
    int left_in_batch;
    bool takes_all;
};

enum stack_need sampling_decide_tensor(struct tensor_sampler *sampler, uint64_t size);

// Decides the usual case, of no stack. If it returns false, sampling_decide_tensor makes the same draw again.
static inline bool sampling_skips_tensor(struct tensor_sampler *sampler, uint64_t size)
{
    int left = __atomic_load_n(&sampler->left_in_batch, __ATOMIC_RELAXED);
    uint64_t state = __atomic_load_n(&sampler->random_state, __ATOMIC_RELAXED);
    if (SELDOM(left <= 0) || SELDOM(__atomic_load_n(&sampler->takes_all, __ATOMIC_RELAXED)) ||
        sampling_picks(&state, size))
        return false;
    __atomic_store_n(&sampler->left_in_batch, left - 1, __ATOMIC_RELAXED);
    __atomic_store_n(&sampler->random_state, state, __ATOMIC_RELAXED);
    return true;
}
