// Tests copy this library to the path of a framework's allocator.
#include "support.h"

void framework_allocate(size_t size)
{
    CUdeviceptr block;
    CHECK(cuMemAlloc(&block, size));
}
