/* The part of the CUDA runtime's binary interface that the tests use; its headers need nvcc's. */
#pragma once

#include <cuda.h>
#include <stddef.h>

/* All return a cudaError_t, where 0 is success. */
int cudaSetDevice(int device);
int cudaDeviceReset(void);
int cudaDeviceSynchronize(void);
int cudaGetLastError(void);
int cudaRuntimeGetVersion(int *version);
int cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags, int *status);
int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     unsigned long long flags, int *status);
int cudaMemset(void *pointer, int value, size_t size);
int cudaMemcpy(void *target, const void *source, size_t size, int direction);
int cudaMemcpyPeer(void *target, int target_device, const void *source, int source_device, size_t size);
int cudaDeviceEnablePeerAccess(int device, unsigned flags);
int cudaMalloc(void **pointer, size_t size);
int cudaFree(void *pointer);
int cudaMallocAsync(void **pointer, size_t size, CUstream stream);
int cudaMallocAsync_ptsz(void **pointer, size_t size, CUstream stream);
int cudaFreeAsync(void *pointer, CUstream stream);
int cudaFreeAsync_ptsz(void *pointer, CUstream stream);
