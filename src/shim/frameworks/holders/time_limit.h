// The end of work that has only one slice of the GIL. On a busy host our thread may lose the processor for
// all of that time, so it is always given a quarter of it to run in.
#pragma once

#include "base/clock.h"

struct time_limit {
    uint64_t by_clock, by_processor;
};

static inline struct time_limit time_limit_after(uint64_t span)
{
    return (struct time_limit){clock_now() + span, clock_read(CLOCK_THREAD_CPUTIME_ID) + span / 4};
}

static inline bool time_limit_is_reached(struct time_limit limit)
{
    return clock_now() >= limit.by_clock && clock_read(CLOCK_THREAD_CPUTIME_ID) >= limit.by_processor;
}
