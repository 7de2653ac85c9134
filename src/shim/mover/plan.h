// Which extents leave, and which homes they get. For mover.c.
#pragma once

#include "base/result.h"
#include "record/format.h"

// Sets each device's chosen extents, and adds up the new host memory that they would fill. For `sleep` see
// scan_extents.
struct result plan_make(const uint64_t wanted[RECORD_MAX_DEVICES], uint64_t sleep, bool context_leaves,
                        uint64_t *host_bytes);
void plan_forget(void);

// Sets aside the buffers, the host memory and the disk space that the plan needs.
struct result plan_give_homes(void);
// Returns the disk space that was taken for a sleep which is not to be.
void plan_release_unused_file_space(void);
