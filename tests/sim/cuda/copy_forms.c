/* Copies of several rows, between named contexts, and in batches. Each row is a copy of its own. */
#include "memory.h"

#include <string.h>

static CUresult find_end(CUmemorytype type, const void *host, CUdeviceptr device, CUarray array,
                         CUdeviceptr *start)
{
    REQUIRE(type >= CU_MEMORYTYPE_HOST && type <= CU_MEMORYTYPE_UNIFIED, INVALID_VALUE);
    const struct block *block = type == CU_MEMORYTYPE_ARRAY ? handle_object(ARRAY, array) : NULL;
    REQUIRE(block || type != CU_MEMORYTYPE_ARRAY, INVALID_HANDLE);
    *start = block ? block->range.start : type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)host : device;
    return CUDA_SUCCESS;
}

static CUresult name_contexts(struct copy *copy, CUcontext target, CUcontext source)
{
    copy->target_context = handle_object(CONTEXT, target);
    copy->source_context = handle_object(CONTEXT, source);
    REQUIRE(copy->target_context && copy->source_context, INVALID_CONTEXT);
    return CUDA_SUCCESS;
}

static bool is_good_pitch(size_t pitch, size_t row_end, size_t rows)
{
    return pitch <= INT32_MAX && (pitch >= row_end || (!pitch && rows == 1));
}

static CUresult copy_box(const CUDA_MEMCPY3D_PEER *box, struct copy row)
{
    REQUIRE(is_good_pitch(box->srcPitch, box->srcXInBytes + box->WidthInBytes, box->Height * box->Depth) &&
                is_good_pitch(box->dstPitch, box->dstXInBytes + box->WidthInBytes, box->Height * box->Depth),
            INVALID_VALUE);
    CUdeviceptr source, target;
    TRY(find_end(box->srcMemoryType, box->srcHost, box->srcDevice, box->srcArray, &source));
    TRY(find_end(box->dstMemoryType, box->dstHost, box->dstDevice, box->dstArray, &target));
    row.size = box->WidthInBytes;
    row.direction = (box->srcMemoryType == CU_MEMORYTYPE_DEVICE ? FROM_DEVICE : 0) |
                    (box->dstMemoryType == CU_MEMORYTYPE_DEVICE ? TO_DEVICE : 0);
    for (size_t z = 0; z < box->Depth; z++) {
        for (size_t y = 0; y < box->Height; y++) {
            row.source = source + ((box->srcZ + z) * box->srcHeight + box->srcY + y) * box->srcPitch +
                         box->srcXInBytes;
            row.target = target + ((box->dstZ + z) * box->dstHeight + box->dstY + y) * box->dstPitch +
                         box->dstXInBytes;
            /* Rows on the host lie in one piece of pinned memory, or in none. */
            REQUIRE((box->srcMemoryType != CU_MEMORYTYPE_HOST ||
                     block_around(row.source) == block_around(source)) &&
                        (box->dstMemoryType != CU_MEMORYTYPE_HOST ||
                         block_around(row.target) == block_around(target)),
                    INVALID_VALUE);
            TRY(submit_copy(row));
        }
    }
    return CUDA_SUCCESS;
}

static CUresult copy_2d(const CUDA_MEMCPY2D *flat, struct copy row)
{
#define END(end)                                                                                             \
    .end##XInBytes = flat->end##XInBytes, .end##Y = flat->end##Y, .end##MemoryType = flat->end##MemoryType,  \
    .end##Host = flat->end##Host, .end##Device = flat->end##Device, .end##Array = flat->end##Array,          \
    .end##Pitch = flat->end##Pitch
    REQUIRE(flat, INVALID_VALUE);
    return copy_box(&(CUDA_MEMCPY3D_PEER){END(src), END(dst), .WidthInBytes = flat->WidthInBytes,
                                          .Height = flat->Height, .Depth = 1},
                    row);
}

static CUresult copy_3d(const CUDA_MEMCPY3D *copy, struct copy row)
{
    REQUIRE(copy && !copy->reserved0 && !copy->reserved1, INVALID_VALUE);
    CUDA_MEMCPY3D_PEER box;
    memcpy(&box, copy, sizeof box);
    return copy_box(&box, row);
}

static CUresult copy_3d_peer(const CUDA_MEMCPY3D_PEER *box, struct copy row)
{
    REQUIRE(box, INVALID_VALUE);
    TRY(name_contexts(&row, box->dstContext, box->srcContext));
    return copy_box(box, row);
}

#define BOX_API(name, async_name, type, function)                                                            \
    STREAM_API(name, _ptds, (box), const type *box)                                                          \
    {                                                                                                        \
        ENTER(0);                                                                                            \
        return function(box, (struct copy){.blocks = true});                                                 \
    }                                                                                                        \
    STREAM_API(async_name, _ptsz, (box, stream), const type *box, CUstream stream)                           \
    {                                                                                                        \
        ENTER(0);                                                                                            \
        return function(box, (struct copy){.stream = stream});                                               \
    }

BOX_API(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, CUDA_MEMCPY2D, copy_2d)
BOX_API(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, CUDA_MEMCPY3D, copy_3d)
BOX_API(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, CUDA_MEMCPY3D_PEER, copy_3d_peer)

STREAM_API(cuMemcpy2DUnaligned_v2, _ptds, (flat), const CUDA_MEMCPY2D *flat)
{
    ENTER(0);
    return copy_2d(flat, (struct copy){.blocks = true});
}

STREAM_API(cuMemcpyPeer, _ptds, (target, target_context, source, source_context, size), CUdeviceptr target,
           CUcontext target_context, CUdeviceptr source, CUcontext source_context, size_t size)
{
    ENTER(0);
    struct copy copy = {.target = target,
                        .source = source,
                        .size = size,
                        .direction = FROM_DEVICE | TO_DEVICE,
                        .blocks = true};
    TRY(name_contexts(&copy, target_context, source_context));
    return submit_copy(copy);
}

STREAM_API(cuMemcpyPeerAsync, _ptsz, (target, target_context, source, source_context, size, stream),
           CUdeviceptr target, CUcontext target_context, CUdeviceptr source, CUcontext source_context,
           size_t size, CUstream stream)
{
    ENTER(0);
    struct copy copy = {.target = target,
                        .source = source,
                        .size = size,
                        .direction = FROM_DEVICE | TO_DEVICE,
                        .stream = stream};
    TRY(name_contexts(&copy, target_context, source_context));
    return submit_copy(copy);
}

#if CUDA_VERSION >= BATCHES_SINCE
static CUresult check_stream_of_batch(CUstream handle)
{
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    REQUIRE(stream->scope != LEGACY, INVALID_VALUE);
    return refuse_on_capturing_stream(stream);
}

STREAM_API(cuMemcpyBatchAsync_v2, _ptsz, (targets, sources, sizes, count, attributes, firsts, kinds, stream),
           CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
           CUmemcpyAttributes *attributes, size_t *firsts, size_t kinds, CUstream stream)
{
    ENTER(0);
    TRY(check_stream_of_batch(stream));
    REQUIRE(attributes && kinds > 0 && kinds <= count && firsts[0] == 0, INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        TRY(submit_copy(
            (struct copy){.target = targets[i], .source = sources[i], .size = sizes[i], .stream = stream}));
    return CUDA_SUCCESS;
}

static CUresult copy_operation(const CUDA_MEMCPY3D_BATCH_OP *box, CUstream stream)
{
#define PACKED_END(end)                                                                                      \
    .end##MemoryType = CU_MEMORYTYPE_UNIFIED, .end##Device = box->end.op.ptr.ptr,                            \
    .end##Pitch = box->end.op.ptr.rowLength ? box->end.op.ptr.rowLength : box->extent.width,                 \
    .end##Height = box->end.op.ptr.layerHeight ? box->end.op.ptr.layerHeight : box->extent.height
    REQUIRE(box->src.type == CU_MEMCPY_OPERAND_TYPE_POINTER && box->dst.type == box->src.type, NOT_SUPPORTED);
    return copy_box(&(CUDA_MEMCPY3D_PEER){PACKED_END(src), PACKED_END(dst), .WidthInBytes = box->extent.width,
                                          .Height = box->extent.height, .Depth = box->extent.depth},
                    (struct copy){.stream = stream});
}

STREAM_API(cuMemcpy3DBatchAsync_v2, _ptsz, (count, boxes, flags, stream), size_t count,
           CUDA_MEMCPY3D_BATCH_OP *boxes, unsigned long long flags, CUstream stream)
{
    ENTER(0);
    TRY(check_stream_of_batch(stream));
    REQUIRE(!flags, INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        TRY(copy_operation(&boxes[i], stream));
    return CUDA_SUCCESS;
}

#undef cuMemcpyBatchAsync
#undef cuMemcpy3DBatchAsync
#undef cuMemcpyWithAttributesAsync
#undef cuMemcpy3DWithAttributesAsync

API(cuMemcpyBatchAsync, CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
    CUmemcpyAttributes *attributes, size_t *firsts, size_t kinds, size_t *failed, CUstream stream)
{
    *failed = SIZE_MAX;
    return cuMemcpyBatchAsync_v2(targets, sources, sizes, count, attributes, firsts, kinds, stream);
}

API(cuMemcpy3DBatchAsync, size_t count, CUDA_MEMCPY3D_BATCH_OP *boxes, size_t *failed,
    unsigned long long flags, CUstream stream)
{
    *failed = SIZE_MAX;
    return cuMemcpy3DBatchAsync_v2(count, boxes, flags, stream);
}

API(cuMemcpyWithAttributesAsync, CUdeviceptr target, CUdeviceptr source, size_t size,
    CUmemcpyAttributes *attributes, CUstream stream)
{
    return cuMemcpyBatchAsync_v2(&target, &source, &size, 1, attributes, &(size_t){0}, 1, stream);
}

API(cuMemcpy3DWithAttributesAsync, CUDA_MEMCPY3D_BATCH_OP *box, unsigned long long flags, CUstream stream)
{
    return cuMemcpy3DBatchAsync_v2(1, box, flags, stream);
}
#endif
