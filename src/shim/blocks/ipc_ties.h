// The ties that stand for handles. 0 is none.
#pragma once

#include "ledger/ties.h"

#include <cuda.h>
#include <stddef.h>

uint64_t ipc_tie_of_handle(const void *handle, size_t size);

// For the shareable handle of VMM memory or of a pool, given as the driver's export and import take it.
uint64_t ipc_tie_of_export(const void *exported, CUmemAllocationHandleType type);
uint64_t ipc_tie_of_import(const void *source, CUmemAllocationHandleType type);
