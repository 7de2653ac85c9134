// Moves VMM allocations off the GPUs and back, at the same addresses, an extent at a time and the devices in
// parallel. For the worker, with the claim and the gate closed, unless a function says otherwise. The gate
// may open only when nothing is absent. Arrays are by CUDA ordinal.
#pragma once

#include "base/result.h"
#include "record/format.h"

#include <cuda.h>

struct mover_plan {
    uint64_t device_bytes; // the sum of `bytes_on`
    uint64_t host_bytes;   // new host memory that it would fill
    uint64_t bytes_on[RECORD_MAX_DEVICES];
};

// Picks extents that are on each GPU, the cheapest first, until they make up the `wanted` bytes. It can be
// called while some are out already, to send more. It moves nothing, and refuses if VACATE_HOST_LIMIT leaves
// no room.
struct result mover_plan_devices(const uint64_t wanted[RECORD_MAX_DEVICES], bool context_leaves,
                                 struct mover_plan *plan);

// Carries out the latest plan. Nothing leaves before all copies are good, so a copy that fails needs no way
// back. But where a neighbour is waiting, each extent leaves as soon as it can. After a refusal nothing more
// has left; after a failure some may have, and bringing them back puts that right.
struct result mover_move_out(bool is_awaited);

// Brings back whole extents, up to `most` bytes on each device. After an error, those that may not have
// arrived are absent again. While others of a device are still absent it does not wait for its copies, so the
// link stays busy as more room is found.
CUresult mover_bring_back_devices(const uint64_t most[RECORD_MAX_DEVICES]);
// Its error when the file fails, or holds other bytes than were written. No copy of the driver's gives that.
#define MOVER_READ_FAILED CUDA_ERROR_FILE_NOT_FOUND
// After an error: whether the driver has kept failing to take back what was half done.
bool mover_is_stuck(void);
// The least `most` that brings anything back, or 0 if nothing is absent.
uint64_t mover_smallest_absent_on(CUdevice ordinal);

// These are for any thread. What could leave now; what a wake has to bring back; and that plus what has been
// forgotten since.
uint64_t mover_movable_on(CUdevice ordinal);
uint64_t mover_absent_on(CUdevice ordinal);
uint64_t mover_moved_on(CUdevice ordinal);
// On all devices.
uint64_t mover_movable_bytes(void);
uint64_t mover_absent_bytes(void);

// Drops the copies of what the server has given up since it left. Returns whether there were any.
bool mover_forget_freed(void);
