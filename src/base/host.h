// What the host and this process's cgroup have to spare.
#pragma once

#include <stdint.h>

struct host_room {
    uint64_t bytes;    // huge if it cannot be told
    const char *limit; // "the host" or "the cgroup"
};

struct host_room host_memory_room(void);
unsigned host_usable_cpus(void);
