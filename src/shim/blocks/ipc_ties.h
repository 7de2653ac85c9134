// What shows that this process shares memory with another: both have the same tie. For any thread.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Only the first ties of each side are kept. Ranks open each other's first handles first, so those match.
enum {
    TIES_OF_A_SIDE = 16
};

enum tie_side {
    AS_EXPORTER,
    AS_IMPORTER,
};

// Call these after the memory has been noted as shared.
void ipc_tie_by_handle(enum tie_side side, const void *handle, size_t size);
// A descriptor has nothing to compare, so the exporter signs it.
void ipc_tie_by_descriptor(enum tie_side side, int descriptor);

struct ipc_ties {
    uint64_t serial;                // changes with each call above
    uint64_t of[2][TIES_OF_A_SIDE]; // by side; 0 for none
};

struct ipc_ties ipc_ties_get(void);
// Unless the serial has changed.
void ipc_ties_clear(uint64_t serial);
