// Copies that have a peer form. See blocks/peer_copy.h.
#include "hooks/copies.h"

#include "blocks/peer_copy.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/stream.h"
#include "hooks/tracking.h"

#include <string.h>

// CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL
#define READ_DURING_CALL 2

#define ROW(size, ...)                                                                                       \
    ((CUDA_MEMCPY3D_PEER){                                                                                   \
        .WidthInBytes = (size), .Height = 1, .Depth = 1, .srcHeight = 1, .dstHeight = 1, __VA_ARGS__})

static CUDA_MEMCPY3D_PEER unified_row(CUdeviceptr target, CUdeviceptr source, size_t size)
{
    return ROW(size, .srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = source,
               .dstMemoryType = CU_MEMORYTYPE_UNIFIED, .dstDevice = target);
}

static bool call_is_async(void)
{
    return strstr(gate_current.slot->name, "Async");
}

// No peer form can be captured.
bool copy_needs_peer_form(CUDA_MEMCPY3D_PEER *copy, CUstream stream)
{
    const struct context *user = track_stream_context(stream);
    if (!user || !peer_copy_prepare(copy, user))
        return false;
    if (stream == CU_STREAM_LEGACY || !stream_capturing_graph(stream))
        return true;
    peer_copy_allow(copy->srcDevice, user);
    peer_copy_allow(copy->dstDevice, user);
    return false;
}

// Returns false to leave the call as it is.
RARE static bool copy_as_peer(CUDA_MEMCPY3D_PEER copy, CUstream stream, CUresult *result)
{
    bool is_async = call_is_async();
    stream = track_explicit_stream(is_async ? stream : NULL);
    bool is_needed = copy_needs_peer_form(&copy, stream);
    if (is_needed)
        *result = peer_copy_make(&copy, stream, is_async);
    return is_needed;
}

#define RETURN_IF_COPIED_AS_PEER(copy, stream)                                                               \
    do {                                                                                                     \
        CUresult result_;                                                                                    \
        if (copies_may_cross() && copy_as_peer(copy, stream, &result_))                                      \
            return result_;                                                                                  \
    } while (0)

CUresult hook_copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream)
{
    RETURN_IF_COPIED_AS_PEER(unified_row(target, source, size), stream);
    return REAL(hook_copy)(target, source, size, stream);
}

CUresult hook_copy_to_device(CUdeviceptr target, const void *source, size_t size, CUstream stream)
{
    RETURN_IF_COPIED_AS_PEER(ROW(size, .srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = source,
                                 .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = target),
                             stream);
    return REAL(hook_copy_to_device)(target, source, size, stream);
}

CUresult hook_copy_to_host(void *target, CUdeviceptr source, size_t size, CUstream stream)
{
    RETURN_IF_COPIED_AS_PEER(ROW(size, .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = source,
                                 .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = target),
                             stream);
    return REAL(hook_copy_to_host)(target, source, size, stream);
}

CUresult hook_copy_to_array(CUarray target, size_t offset, CUdeviceptr source, size_t size)
{
    RETURN_IF_COPIED_AS_PEER(ROW(size, .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = source,
                                 .dstMemoryType = CU_MEMORYTYPE_ARRAY, .dstArray = target,
                                 .dstXInBytes = offset),
                             NULL);
    return REAL(hook_copy_to_array)(target, offset, source, size);
}

CUresult hook_copy_from_array(CUdeviceptr target, CUarray source, size_t offset, size_t size)
{
    RETURN_IF_COPIED_AS_PEER(ROW(size, .srcMemoryType = CU_MEMORYTYPE_ARRAY, .srcArray = source,
                                 .srcXInBytes = offset, .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                 .dstDevice = target),
                             NULL);
    return REAL(hook_copy_from_array)(target, source, offset, size);
}

#define SAME_END(end, copy)                                                                                  \
    .end##XInBytes = (copy)->end##XInBytes, .end##Y = (copy)->end##Y,                                        \
    .end##MemoryType = (copy)->end##MemoryType, .end##Host = (copy)->end##Host,                              \
    .end##Device = (copy)->end##Device, .end##Array = (copy)->end##Array, .end##Pitch = (copy)->end##Pitch

CUresult hook_copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream)
{
    if (copy)
        RETURN_IF_COPIED_AS_PEER(
            ((CUDA_MEMCPY3D_PEER){SAME_END(src, copy), SAME_END(dst, copy),
                                  .srcHeight = copy->srcY + copy->Height,
                                  .dstHeight = copy->dstY + copy->Height, .WidthInBytes = copy->WidthInBytes,
                                  .Height = copy->Height, .Depth = 1}),
            stream);
    return REAL(hook_copy_2d)(copy, stream);
}

// The two differ only in that the contexts are reserved fields.
static CUDA_MEMCPY3D_PEER without_contexts(const CUDA_MEMCPY3D *copy)
{
    CUDA_MEMCPY3D_PEER same;
    _Static_assert(sizeof same == sizeof *copy, "one layout");
    memcpy(&same, copy, sizeof same);
    return same;
}

CUresult hook_copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream)
{
    if (copy)
        RETURN_IF_COPIED_AS_PEER(without_contexts(copy), stream);
    return REAL(hook_copy_3d)(copy, stream);
}

RARE bool copy_as_peer_in_order(CUDA_MEMCPY3D_PEER copy, int source_order, CUstream stream, CUresult *result)
{
    if (!copy_as_peer(copy, stream, result))
        return false;
    if (!*result && source_order == READ_DURING_CALL) {
        CUstreamCaptureMode mode = driver_relax_capture_mode();
        *result = driver.stream_synchronize(track_explicit_stream(stream));
        driver_restore_capture_mode(mode);
    }
    return true;
}

CUresult hook_copy_with_attributes(CUdeviceptr target, CUdeviceptr source, size_t size,
                                   struct copy_attributes *attributes, CUstream stream)
{
    CUresult result;
    return copies_may_cross() && attributes &&
                   copy_as_peer_in_order(unified_row(target, source, size), attributes->source_order, stream,
                                         &result)
               ? result
               : REAL(hook_copy_with_attributes)(target, source, size, attributes, stream);
}

struct batch {
    CUdeviceptr *targets, *sources;
    size_t *sizes, count;
    struct copy_attributes *attributes;
    size_t *firsts, attribute_count; // the first copy that each of the attributes is for
    bool is_first_version;
    size_t *failed;
    CUstream stream;
};

static CUresult submit(const struct batch *b)
{
    if (b->is_first_version)
        return REAL(hook_copy_batch)(b->targets, b->sources, b->sizes, b->count, b->attributes, b->firsts,
                                     b->attribute_count, b->failed, b->stream);
    return REAL(hook_copy_batch_v2)(b->targets, b->sources, b->sizes, b->count, b->attributes, b->firsts,
                                    b->attribute_count, b->stream);
}

// The driver judges whatever is unusual. It takes no batch on the legacy stream.
RARE static bool must_be_split(const struct batch *batch)
{
    CUstream stream = track_explicit_stream(batch->stream);
    if (!batch->targets || !batch->sources || !batch->sizes || !batch->attributes || !batch->firsts ||
        !batch->attribute_count || stream == CU_STREAM_LEGACY)
        return false;
    for (size_t i = 0; i < batch->count; i++) {
        CUDA_MEMCPY3D_PEER copy = unified_row(batch->targets[i], batch->sources[i], batch->sizes[i]);
        if (copy_needs_peer_form(&copy, stream))
            return true;
    }
    return false;
}

static CUresult submit_one(struct batch one, size_t index, size_t attribute)
{
    one.targets += index;
    one.sources += index;
    one.sizes += index;
    one.attributes += attribute;
    one.firsts = &(size_t){0};
    one.count = one.attribute_count = 1;
    CUresult result;
    if (!copy_as_peer_in_order(unified_row(*one.targets, *one.sources, *one.sizes),
                               one.attributes->source_order, one.stream, &result))
        result = submit(&one);
    if (result && one.failed)
        *one.failed = index;
    return result;
}

static CUresult copy_batch(const struct batch *batch)
{
    if (!copies_may_cross() || !must_be_split(batch))
        return submit(batch);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0, attribute = 0; !result && i < batch->count; i++) {
        attribute += attribute + 1 < batch->attribute_count && batch->firsts[attribute + 1] == i;
        result = submit_one(*batch, i, attribute);
    }
    return result;
}

CUresult hook_copy_batch(CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
                         struct copy_attributes *attributes, size_t *firsts, size_t attribute_count,
                         size_t *failed, CUstream stream)
{
    return copy_batch(&(struct batch){targets, sources, sizes, count, attributes, firsts, attribute_count,
                                      true, failed, stream});
}

CUresult hook_copy_batch_v2(CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
                            struct copy_attributes *attributes, size_t *firsts, size_t attribute_count,
                            CUstream stream)
{
    return copy_batch(&(struct batch){targets, sources, sizes, count, attributes, firsts, attribute_count,
                                      false, NULL, stream});
}

#if CUDA_VERSION >= 12080
_Static_assert(sizeof(struct copy_attributes) == sizeof(CUmemcpyAttributes) &&
                   READ_DURING_CALL == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
               "as in cuda.h");
#endif
