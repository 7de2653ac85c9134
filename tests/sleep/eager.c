/* A plugin that uses the GPU while it is being loaded, and so while its thread holds the loader's lock. */
#include <cuda.h>

CUresult result_at_load = CUDA_ERROR_UNKNOWN;

__attribute__((constructor)) static void at_load(void)
{
    CUdeviceptr block;
    result_at_load = cuMemAlloc(&block, 1024);
}
