// How much of the GPU the process takes, beyond the blocks in the ledger.
#pragma once

#include <stdint.h>

struct footprint {
    uint64_t reserved; // by pools and graph memory
    uint64_t idle;     // of that, unused
    uint64_t local;    // local memory that contexts have gained
    uint64_t contexts;
};

// Asks the driver, and stores its figures in the record. Needs the claim.
void footprint_update(void);
// The part of that which needs no call in a context.
void footprint_update_pools(void);

// By the figures in the record.
struct footprint footprint_recorded(void);
struct footprint footprint_recorded_on(int device);

// The sum of all that we know to be on the GPU.
uint64_t footprint_known(void);
uint64_t footprint_known_on(int device);

// What nvidia-smi shows for the process, or that sum where NVML does not list it. It would block
// while the driver is locked for a checkpoint.
uint64_t footprint_held(void);
uint64_t footprint_held_on(int device);
