// The end of work that has only one slice of the GIL. On a busy host our thread may lose the processor for
// all of that time, so it has up to eight times as long to run for a quarter of it.
#pragma once

#include "base/clock.h"

struct time_limit {
    uint64_t by_clock, by_processor, at_the_latest;
};

static inline struct time_limit time_limit_after(uint64_t span)
{
    uint64_t now = clock_now();
    return (struct time_limit){now + span, clock_read(CLOCK_THREAD_CPUTIME_ID) + span / 4, now + 8 * span};
}

static inline bool time_limit_is_reached(struct time_limit limit)
{
    uint64_t now = clock_now();
    return now >= limit.at_the_latest ||
           (now >= limit.by_clock && clock_read(CLOCK_THREAD_CPUTIME_ID) >= limit.by_processor);
}
