// Bringing the process back onto the GPU. For the worker.
#pragma once

#include "base/result.h"

struct wake_bounds {
    const uint64_t *most; // that may be taken on each device; NULL for all that is needed
    bool stays_closed;    // the gate does, even with all memory back
};

// Tries once. Unless that is done, the process is waiting for what the result says, or is lost.
struct result wake_try(const char *cause, struct wake_bounds bounds);
// Whether that much on each device is enough to bring a part back.
bool wake_can_use(const uint64_t *bytes);
// In place of a try.
struct result wake_wait(struct result what);
// Nobody waits for the wake any more.
void wake_cancel(void);
// Makes the server's calls fail from now on, for a process that exits while it can't wake.
void wake_abandon(void);

// After a sleep that failed on the way. If its room has been taken meanwhile, it goes on as a wake that can't
// be cancelled.
void wake_undo_sleep(void);
// The cause of a wake that can't be cancelled, as that one or one whose restore has begun. Otherwise NULL.
const char *wake_must_finish_for(void);

// Lets go of the host copies of what the server has freed in its sleep.
void wake_forget_freed(void);
