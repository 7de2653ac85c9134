// What a neighbour asks of this member, on all GPUs together. It only reads entries, and has no effect.
#pragma once

#include "room/entry.h"

struct demand {
    const struct entry *asker;  // NULL if nothing is asked
    uint64_t bytes[ENTRY_GPUS]; // by our own ordinals; all 0 for a rank that only has to stop with its job
    bool is_trim;
    bool is_of_busy; // or else it holds only if we are still idle
    bool takes_context;
};

// The one that is to be answered next.
struct demand demand_find(const struct entry *own, const struct neighbours *neighbours);

bool demand_is_answered(const struct entry_body *giver, const struct entry_body *asker);
