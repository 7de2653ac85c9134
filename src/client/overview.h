// Who holds what on every GPU, under the shim or not. Reading it asks no process anything.
#pragma once

#include "client/account.h"

// One process on one GPU, or all ranks that a job has there. Then one of them stands for the rest.
struct holder {
    const struct gpu *gpu;               // NULL for a process that has yet to use one
    const struct account *account;       // NULL for a program outside the shim
    const struct device_account *device; // NULL in either case
    pid_t pid;
    uint64_t bytes;
    char name[NAME_SIZE];
};

struct overview {
    struct gpus gpus;
    struct accounts accounts;
    struct holder *holders; // by GPU, then those under the shim first, then by pid
    size_t holder_count;
};

// `part` is how much to read of each record. Returns NULL when memory runs out.
struct overview *overview_read(enum snapshot_part part);
void overview_free(struct overview *overview);
