// NVML by way of another process, for as long as this one is checkpointed and its own NVML would block.
// The helper is the shim itself, run as a program. It also holds the lock that wakers of one GPU share.
#pragma once

#include "driver/helper_protocol.h"

#include <stdbool.h>

// Makes sure that a helper runs and that NVML works in it.
bool helper_start(void);

// Returns the result, or NVML_TIMED_OUT if no helper answers. A helper that has died is replaced.
int helper_ask(struct helper_message *message);

bool helper_read_free(unsigned nvml_index, uint64_t *free_bytes);
// For the worker. The GPU is one of an entry's, and may be hidden from CUDA here.
bool helper_read_free_by_id(uint64_t id, uint64_t *free_bytes);

// In a forked child, whose copy of the socket would keep the helper alive.
void helper_disown(void);
