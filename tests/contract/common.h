/* Set-up that the contract programs share. */
#pragma once

#include "support.h"

/* How far a figure of device memory may be from the expected one. */
#define SLACK (24 * MIB)
#define WORDS ((size_t)1024)

CUstream new_stream(unsigned flags);
CUevent new_event(void);
CUdeviceptr plain_block(size_t size);
CUdeviceptr pool_block(size_t size, CUstream stream);

/* The default pool, set to keep its idle memory as servers set it. */
CUmemoryPool hoarding_pool(void);
size_t pool_reserved(CUmemoryPool pool);
size_t pool_used(CUmemoryPool pool);
size_t free_device_bytes(void);

CUmemGenericAllocationHandle physical_memory(size_t size);
void map_for_device(CUdeviceptr start, size_t size, CUmemGenericAllocationHandle handle);
CUdeviceptr mapped_block(size_t size, CUmemGenericAllocationHandle *handle);

/* Ends a capture that must be intact. */
CUgraphExec finish_capture(CUstream stream);

/* Skips the test on a driver older than this, such as 12080. */
void require_driver(int version);
