// Taking the process off the GPU. For the worker.
#pragma once

#include "base/result.h"

enum sleep_moment {
    IF_IDLE,       // gives up at the first sign of work
    WHEN_QUIET,    // waits a few seconds for a moment with none
    BETWEEN_CALLS, // makes that moment, by holding new calls for up to `patience`
};

struct sleep_request {
    const char *cause;
    enum sleep_moment moment;
    uint64_t patience;
    const uint64_t *bytes; // how much is to leave each GPU, by CUDA ordinal; NULL for all that can
    bool keeps_context;
};

// When it is done, the reason is why the contexts stayed, if they did. Otherwise the process is as it was, or
// has lost part of its room meanwhile and is waiting for it. A sleeper whose contexts are still there gives
// up more.
struct result fall_asleep(const struct sleep_request *request);
