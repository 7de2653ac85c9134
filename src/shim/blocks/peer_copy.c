#include "blocks/peer_copy.h"

#include "base/log.h"
#include "blocks/peers.h"
#include "driver/driver.h"

// Well within the largest pitch.
#define LONGEST_ROW (128 * MIB)

struct end {
    CUmemorytype type;
    struct context *context; // NULL for memory that has none, or that every GPU reaches
    CUdevice device;         // -1 if it is on no GPU
    bool is_ours;
};

static struct context *owner_of_our_block(CUdeviceptr pointer)
{
    CUcontext handle = movable_find(pointer).context;
    return contexts_find(handle ? handle : ipc_import_find(pointer).context);
}

static struct end ask_driver(CUmemorytype type, CUdeviceptr pointer)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned place = 0, is_managed = 0;
    CUcontext handle = NULL;
    CUdevice device = -1;
    driver.pointer_attributes(4, names, (void *[]){&place, &is_managed, &handle, &device}, pointer);
    if (place == CU_MEMORYTYPE_DEVICE && !is_managed)
        return (struct end){CU_MEMORYTYPE_DEVICE, contexts_find(handle), device, false};
    return (struct end){!place && type == CU_MEMORYTYPE_UNIFIED ? CU_MEMORYTYPE_HOST : type, NULL, -1, false};
}

static struct end describe(CUmemorytype type, CUdeviceptr pointer)
{
    if (type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED)
        return (struct end){type, NULL, -1, false};
    struct context *owner = owner_of_our_block(pointer);
    return owner ? (struct end){CU_MEMORYTYPE_DEVICE, owner, owner->device, true} : ask_driver(type, pointer);
}

static bool is_elsewhere(const struct end *end, const struct context *user)
{
    return end->context && end->context->device != user->device;
}

static CUcontext context_to_name(const struct end *end, const struct context *user)
{
    if (end->context)
        return end->context->handle;
    FOR_EACH_CONTEXT (context)
        if (end->device != user->device && context->device == end->device)
            return context->handle;
    return user->handle;
}

bool peer_copy_prepare(CUDA_MEMCPY3D_PEER *copy, const struct context *user)
{
    struct end source = describe(copy->srcMemoryType, copy->srcDevice),
               target = describe(copy->dstMemoryType, copy->dstDevice);
    if (!copy->WidthInBytes || !(source.is_ours || target.is_ours) ||
        !(is_elsewhere(&source, user) || is_elsewhere(&target, user)))
        return false;
    if (copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED)
        copy->srcHost = (const void *)copy->srcDevice;
    if (copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED)
        copy->dstHost = (void *)copy->dstDevice;
    copy->srcMemoryType = source.type;
    copy->dstMemoryType = target.type;
    copy->srcContext = context_to_name(&source, user);
    copy->dstContext = context_to_name(&target, user);
    return true;
}

static CUresult copy_between_devices(const CUDA_MEMCPY3D_PEER *copy, CUstream stream, bool is_async)
{
    CUdeviceptr target = copy->dstDevice + copy->dstXInBytes, source = copy->srcDevice + copy->srcXInBytes;
    if (is_async)
        return driver.copy_peer_async(target, copy->dstContext, source, copy->srcContext, copy->WidthInBytes,
                                      stream);
    return (stream == CU_STREAM_PER_THREAD ? driver.copy_peer_per_thread : driver.copy_peer)(
        target, copy->dstContext, source, copy->srcContext, copy->WidthInBytes);
}

static CUresult copy_box(const CUDA_MEMCPY3D_PEER *copy, CUstream stream, bool is_async)
{
    if (is_async)
        return driver.copy_3d_peer_async(copy, stream);
    return (stream == CU_STREAM_PER_THREAD ? driver.copy_3d_peer_per_thread : driver.copy_3d_peer)(copy);
}

// Only the form for three dimensions takes the host or an array as an end.
static CUresult copy_in_rows(CUDA_MEMCPY3D_PEER row, CUstream stream, bool is_async)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t left = row.WidthInBytes; left && !result; left -= row.WidthInBytes) {
        row.WidthInBytes = smaller(left, LONGEST_ROW);
        row.srcPitch = row.srcXInBytes + row.WidthInBytes;
        row.dstPitch = row.dstXInBytes + row.WidthInBytes;
        result = copy_box(&row, stream, is_async);
        row.srcDevice += row.WidthInBytes;
        row.dstDevice += row.WidthInBytes;
        row.srcHost = (const void *)((uintptr_t)row.srcHost + row.WidthInBytes);
        row.dstHost = (void *)((uintptr_t)row.dstHost + row.WidthInBytes);
    }
    return result;
}

CUresult peer_copy_make(const CUDA_MEMCPY3D_PEER *copy, CUstream stream, bool is_async)
{
    if (copy->Height != 1 || copy->Depth != 1 || copy->srcPitch || copy->dstPitch)
        return copy_box(copy, stream, is_async);
    return copy->srcMemoryType == CU_MEMORYTYPE_DEVICE && copy->dstMemoryType == CU_MEMORYTYPE_DEVICE
               ? copy_between_devices(copy, stream, is_async)
               : copy_in_rows(*copy, stream, is_async);
}

void peer_copy_allow(CUdeviceptr pointer, const struct context *user)
{
    struct context *owner = user ? owner_of_our_block(pointer) : NULL;
    if (owner && owner->device != user->device && peers_add(owner, user, PEER_FOR_COPIES))
        log_warn_once("GPU %d has no access to GPU %d, so the driver may refuse a copy of a graph or a batch "
                      "between them. It works if the block's process has VACATE_FAST_SLEEP=no",
                      user->device, owner->device);
}
