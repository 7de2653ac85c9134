// The driver's checkpoint, which takes the contexts and all that is left in them off the GPU.
#pragma once

#include "base/result.h"
#include "base/units.h"

#include <cuda.h>

// A checkpoint needs some free GPU memory itself, so none is begun with less than this.
#define CHECKPOINT_LEAST_FREE (32 * MIB)
// What is held back for it.
#define ROOM_FOR_CHECKPOINT (2 * CHECKPOINT_LEAST_FREE)

// Why the contexts must stay on the GPU, or REASON_NONE. The first needs the claim. The second has only the
// reasons that are cheap to know.
enum reason checkpoint_obstacle(void);
enum reason checkpoint_evident_obstacle(void);

// After a failure the driver may be left locked, and checkpoint_restore puts that right.
CUresult checkpoint_save(void);
// Lets go of the lock of a checkpoint that was not made.
CUresult checkpoint_cancel(void);
// Undoes whichever steps were done. It can be called again after a failure, and must be after
// CUDA_ERROR_NOT_READY: the restore is then waiting for room, or could not begin for want of a thread.
CUresult checkpoint_restore(void);
// Whether a restore has begun and not ended. It can't give back what it has taken.
bool checkpoint_is_restoring(void);
// Whether the driver has given the process up.
bool checkpoint_has_failed(void);
