/* What the sleep tests share: memory whose loss or mix-up shows, and checked requests to the shim. */
#pragma once

#include "scenario.h"

#define GRAIN (2 * MIB)

/* Gives each MiB a value of its own, counting up from `first`, so that a misplaced piece shows. */
void write_pattern(CUdeviceptr start, size_t size, uint32_t first);
void expect_pattern(CUdeviceptr start, size_t size, uint32_t first);

/* VMM memory on the first device that can be exported, and a new place for one grain of any. */
CUmemGenericAllocationHandle exportable_memory(CUmemAllocationHandleType type);
CUdeviceptr map_grain(CUmemGenericAllocationHandle handle);

/* A block of each kind that a sleep treats differently, in the first device's primary context. */
struct model {
    struct {
        CUdeviceptr start;
        size_t size;
    } blocks[5];
    uint32_t version;
};
struct model load_model(void);
struct model load_model_with(size_t largest_block);

/* Checks every word, and then writes new ones, so that a stale copy can't pass the next check. */
void use_model(struct model *model);

/* Returns how much it released. */
size_t fall_asleep(void);
bool is_asleep(void);

/* The sleep must be refused with a message that contains `reason`. Makes no CUDA call. */
void expect_refusal(const char *reason);
