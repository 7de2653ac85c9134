// Holds the allocations of a rank that does not share to the rule for its wakes, in room/rival_jobs.h. For
// the worker.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Says whether allocations have to ask, and answers one that does. Returns how soon to call it again.
uint64_t rank_growth_attend(void);
// Then the allocation is no reason to wake.
bool rank_growth_is_held(void);
