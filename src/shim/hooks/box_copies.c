// Batches of copies in three dimensions. See blocks/peer_copy.h.
#include "blocks/peer_copy.h"
#include "gate/gate.h"
#include "hooks/copies.h"
#include "hooks/tracking.h"

// CU_MEMCPY_OPERAND_TYPE_POINTER
#define END_IS_POINTER 1

// CUmemcpy3DOperand and CUDA_MEMCPY3D_BATCH_OP, which headers before 12.8 lack.
struct box_end {
    int type;
    CUdeviceptr pointer;
    size_t row_length, layer_height; // 0 where the box is packed
    CUmemLocation hint;
};

struct box_copy {
    struct box_end source, target;
    size_t width, height, depth;
    int source_order;
    unsigned flags;
};

#if CUDA_VERSION >= 12080
_Static_assert(sizeof(struct box_copy) == sizeof(CUDA_MEMCPY3D_BATCH_OP) &&
                   offsetof(struct box_copy, target.layer_height) ==
                       offsetof(CUDA_MEMCPY3D_BATCH_OP, dst.op.ptr.layerHeight) &&
                   offsetof(struct box_copy, source_order) ==
                       offsetof(CUDA_MEMCPY3D_BATCH_OP, srcAccessOrder) &&
                   END_IS_POINTER == CU_MEMCPY_OPERAND_TYPE_POINTER,
               "as in cuda.h");
#endif

struct batch {
    enum {
        ONE_BOX,
        FIRST_VERSION,
        SECOND_VERSION
    } form;
    size_t count;
    struct box_copy *boxes;
    size_t *failed;
    unsigned long long flags;
    CUstream stream;
};

static CUresult submit(const struct batch *b)
{
    if (b->form == ONE_BOX)
        return REAL(hook_copy_box)(b->boxes, b->flags, b->stream);
    if (b->form == FIRST_VERSION)
        return REAL(hook_copy_boxes)(b->count, b->boxes, b->failed, b->flags, b->stream);
    return REAL(hook_copy_boxes_v2)(b->count, b->boxes, b->flags, b->stream);
}

static bool is_between_pointers(const struct box_copy *box)
{
    return box->source.type == END_IS_POINTER && box->target.type == END_IS_POINTER;
}

// A single row has no pitch, so that it may be longer than the largest.
static size_t pitch_of(const struct box_end *end, const struct box_copy *box)
{
    return box->height == 1 && box->depth == 1 ? 0 : larger(end->row_length, box->width);
}

static CUDA_MEMCPY3D_PEER in_bytes(const struct box_copy *box)
{
    return (CUDA_MEMCPY3D_PEER){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .srcDevice = box->source.pointer,
                                .srcPitch = pitch_of(&box->source, box),
                                .srcHeight = larger(box->source.layer_height, box->height),
                                .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .dstDevice = box->target.pointer,
                                .dstPitch = pitch_of(&box->target, box),
                                .dstHeight = larger(box->target.layer_height, box->height),
                                .WidthInBytes = box->width,
                                .Height = box->height,
                                .Depth = box->depth};
}

// A copy with an array is measured in its elements, so it stays as it is and gets access. The driver takes no
// flags, and no batch on the legacy stream.
RARE static bool must_be_split(const struct batch *batch)
{
    CUstream stream = track_explicit_stream(batch->stream);
    if (!batch->boxes || batch->flags || stream == CU_STREAM_LEGACY)
        return false;
    bool must = false;
    for (const struct box_copy *box = batch->boxes; box < batch->boxes + batch->count; box++) {
        CUDA_MEMCPY3D_PEER copy = in_bytes(box);
        if (is_between_pointers(box))
            must = must || copy_needs_peer_form(&copy, stream);
        else if (box->source.type == END_IS_POINTER)
            peer_copy_allow(box->source.pointer, track_stream_context(stream));
        else if (box->target.type == END_IS_POINTER)
            peer_copy_allow(box->target.pointer, track_stream_context(stream));
    }
    return must;
}

RARE static CUresult submit_singly(struct batch one, size_t count)
{
    CUresult result = CUDA_SUCCESS;
    one.count = 1;
    for (size_t i = 0; !result && i < count; i++, one.boxes++) {
        if (!is_between_pointers(one.boxes) ||
            !copy_as_peer_in_order(in_bytes(one.boxes), one.boxes->source_order, one.stream, &result))
            result = submit(&one);
        if (result && one.failed)
            *one.failed = i;
    }
    return result;
}

static CUresult copy_batch(const struct batch *batch)
{
    return copies_may_cross() && must_be_split(batch) ? submit_singly(*batch, batch->count) : submit(batch);
}

CUresult hook_copy_box(struct box_copy *box, unsigned long long flags, CUstream stream)
{
    return copy_batch(&(struct batch){ONE_BOX, 1, box, NULL, flags, stream});
}

CUresult hook_copy_boxes(size_t count, struct box_copy *boxes, size_t *failed, unsigned long long flags,
                         CUstream stream)
{
    return copy_batch(&(struct batch){FIRST_VERSION, count, boxes, failed, flags, stream});
}

CUresult hook_copy_boxes_v2(size_t count, struct box_copy *boxes, unsigned long long flags, CUstream stream)
{
    return copy_batch(&(struct batch){SECOND_VERSION, count, boxes, NULL, flags, stream});
}
