// Memory that another process or a device may be using is anchored: it stays on the GPU, with the contexts,
// and the rest moves. Nothing tells us when the other side lets go, so an anchor lasts as long as the memory.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

// For any thread. Each returns false if it can't be noted, and no sleep is safe then.
bool ipc_anchor_range(CUdeviceptr address, size_t size);
// For those of the driver's own. The tie is that of an import, or 0, and ends with the anchor.
bool ipc_anchor_block(CUdeviceptr address, uint64_t tie);
bool ipc_anchor_pool(CUmemoryPool pool, uint64_t tie);

void ipc_forget_block_if_ended(CUdeviceptr address);
void ipc_forget_pool(CUmemoryPool pool);

// Whether any memory or event is shared, in this way or another. For the worker.
bool ipc_anything_is_shared(void);
