// GPU memory that the shim puts behind addresses of its own, in handles small enough to leave one by one.
#pragma once

#include "base/units.h"
#include "ledger/contexts.h"

#include <cuda.h>
#include <stdbool.h>

#define LARGEST_EXTENT (128 * MIB)

// As of the driver's blocks, plain or pooled.
#define BLOCK_ALIGNMENT 512

// Whether the shim makes any blocks at all.
bool backing_is_on(void);

// Backs whole pages of a reserved range, in extents from its start on. All or nothing.
CUresult backing_add(CUdeviceptr address, size_t size, CUdevice device, device_set peers);

// Opens a mapped range to the devices that are new in the set, and closes it to those that have left.
CUresult backing_change_peers(CUdeviceptr address, size_t size, device_set before, device_set now);
// The same for every extent whose address passes the test.
CUresult backing_change_peers_where(bool (*test)(CUdeviceptr address, const void *argument),
                                    const void *argument, device_set before, device_set now);

// Removes the extents that lie wholly in the range, from the lowest on, and stops at the first failure.
CUresult backing_remove(CUdeviceptr address, size_t size);

// The contents of the extents that lie wholly in the range need not come back from a sleep.
void backing_give_up(CUdeviceptr address, size_t size);

// Keeps the range's extents on the GPU, or with -1 undoes that.
void backing_anchor(CUdeviceptr address, size_t size, int change);

struct address_range {
    CUdeviceptr address;
    size_t size;
};

// The part of a backed range that whole extents make up. It may be empty.
struct address_range backing_whole_extents(CUdeviceptr address, size_t size);
struct address_range backing_extent_at(CUdeviceptr address);
