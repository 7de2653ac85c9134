/* Arrays take memory, and can be copied in one dimension. */
#include "memory.h"

static size_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

static size_t extent(size_t length, unsigned level)
{
    return length >> level ? length >> level : 1;
}

static CUresult create(CUarray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    REQUIRE(shape->Width > 0 && levels <= 32, INVALID_VALUE);
    size_t elements = 0;
    for (unsigned level = 0; level < levels; level++)
        elements += extent(shape->Width, level) * extent(shape->Height, level) * extent(shape->Depth, level);
    struct block *block;
    TRY(allocate_plain(ARRAY_BLOCK, elements * shape->NumChannels * channel_bytes(shape->Format), &block));
    *handle = block->array = handle_new(ARRAY, block);
    return CUDA_SUCCESS;
}

static CUresult destroy(const void *handle)
{
    struct block *block = handle_object(ARRAY, handle);
    REQUIRE(block, INVALID_HANDLE);
    return free_plain(block);
}

API(cuArrayCreate_v2, CUarray *handle, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    ENTER(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    const CUDA_ARRAY3D_DESCRIPTOR flat = {shape->Width,  shape->Height,      0,
                                          shape->Format, shape->NumChannels, 0};
    return create(handle, &flat, 1);
}

API(cuArray3DCreate_v2, CUarray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    ENTER(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    return create(handle, shape, 1);
}

API(cuMipmappedArrayCreate, CUmipmappedArray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    ENTER(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    CUarray array;
    TRY(create(&array, shape, levels));
    *handle = (CUmipmappedArray)array;
    return CUDA_SUCCESS;
}

STREAM_API(cuMemcpyHtoA_v2, _ptds, (handle, offset, source, size), CUarray handle, size_t offset,
           const void *source, size_t size)
{
    ENTER(0);
    const struct block *block = handle_object(ARRAY, handle);
    REQUIRE(block, INVALID_HANDLE);
    return copy_and_wait(block->range.start + offset, (CUdeviceptr)source, size);
}

STREAM_API(cuMemcpyAtoH_v2, _ptds, (target, handle, offset, size), void *target, CUarray handle,
           size_t offset, size_t size)
{
    ENTER(0);
    const struct block *block = handle_object(ARRAY, handle);
    REQUIRE(block, INVALID_HANDLE);
    return copy_and_wait((CUdeviceptr)target, block->range.start + offset, size);
}

STREAM_API(cuMemcpyDtoA_v2, _ptds, (handle, offset, source, size), CUarray handle, size_t offset,
           CUdeviceptr source, size_t size)
{
    return cuMemcpyHtoA_v2(handle, offset, (const void *)source, size);
}

STREAM_API(cuMemcpyAtoD_v2, _ptds, (target, handle, offset, size), CUdeviceptr target, CUarray handle,
           size_t offset, size_t size)
{
    return cuMemcpyAtoH_v2((void *)target, handle, offset, size);
}

API(cuArrayDestroy, CUarray handle)
{
    ENTER(FREES | UNSAFE_IN_CAPTURE);
    return destroy(handle);
}

API(cuMipmappedArrayDestroy, CUmipmappedArray handle)
{
    ENTER(FREES | UNSAFE_IN_CAPTURE);
    return destroy(handle);
}
