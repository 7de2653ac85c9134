// NVML by way of another process, for as long as this one is checkpointed and its own NVML would block.
// The helper is the shim itself, run as a program. It also holds the lock that wakers of one GPU share.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum helper_operation {
    HELPER_HELLO,
    HELPER_QUERY,             // function(device, data)
    HELPER_QUERY_WITH_NUMBER, // function(device, number, data)
    HELPER_QUERY_TEXT,        // function(device, data, number)
    HELPER_QUERY_SYSTEM_TEXT, // function(data, number)
    HELPER_LOCK,              // without waiting; `text` is the record folder, or empty
    HELPER_UNLOCK_ALL,
};

// A request, and with `result` and `data` filled in, its answer.
struct helper_message {
    uint32_t operation;
    uint32_t device; // NVML's index
    uint32_t number;
    int32_t result; // NVML's
    _Alignas(8) char data[128];
    char text[1024];
};

// Makes sure that a helper runs and that NVML works in it.
bool helper_start(void);

// Returns the result, or NVML_TIMED_OUT if no helper answers. A helper that has died is replaced.
int helper_ask(struct helper_message *message);

// In a forked child, whose copy of the socket would keep the helper alive.
void helper_disown(void);
