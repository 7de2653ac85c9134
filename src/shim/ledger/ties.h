// What shows that this process shares memory with another: both have the same tie. For any thread.
#pragma once

#include <stdint.h>

// Only the first ties of each side are shown. Ranks open each other's first handles first, so those match.
enum {
    TIES_OF_A_SIDE = 16
};

enum tie_side {
    AS_EXPORTER,
    AS_IMPORTER,
};

// Call it after the memory has been noted as shared. Returns the tie, or 0 if it is not kept.
uint64_t ties_add(enum tie_side side, uint64_t tie);
// Takes back one that was added for an import, or 0. The exporter's is then without a match.
void ties_end_import(uint64_t tie);

struct ties {
    uint64_t serial;                // changes with each that is added
    uint64_t of[2][TIES_OF_A_SIDE]; // by side; 0 after the last
};

struct ties ties_get(void);
// Unless the serial has changed.
void ties_clear(uint64_t serial);
