// Copies that have no peer form: a graph's nodes, and batches of boxes. See blocks/peer_copy.h.
#include "blocks/peer_copy.h"
#include "gate/gate.h"
#include "hooks/copies.h"
#include "hooks/tracking.h"

// CU_MEMCPY_OPERAND_TYPE_POINTER
#define END_IS_POINTER 1

// CUDA_MEMCPY3D_BATCH_OP, which headers before 12.8 lack.
struct box_copy {
    struct {
        int type;
        CUdeviceptr pointer;
        size_t rest[3];
    } ends[2];
    size_t rest[4];
};

// The start of CUgraphNodeParams for a copy, which headers before 12.2 lack.
struct node_parameters {
    CUgraphNodeType type;
    int reserved[5];
    CUcontext context;
    CUDA_MEMCPY3D copy;
};

#if CUDA_VERSION >= 12080
_Static_assert(sizeof(struct box_copy) == sizeof(CUDA_MEMCPY3D_BATCH_OP) &&
                   offsetof(struct box_copy, ends[1].pointer) == offsetof(CUDA_MEMCPY3D_BATCH_OP, dst.op) &&
                   END_IS_POINTER == CU_MEMCPY_OPERAND_TYPE_POINTER &&
                   offsetof(struct node_parameters, copy) == offsetof(CUgraphNodeParams, memcpy.copyParams),
               "as in cuda.h");
#endif

static void allow_boxes(const struct box_copy *boxes, size_t count, CUstream stream)
{
    if (!copies_may_cross() || !boxes)
        return;
    const struct context *user = track_stream_context(stream);
    for (size_t i = 0; i < 2 * count; i++)
        if (boxes[i / 2].ends[i % 2].type == END_IS_POINTER)
            peer_copy_allow(boxes[i / 2].ends[i % 2].pointer, user);
}

CUresult hook_copy_box(struct box_copy *box, unsigned long long flags, CUstream stream)
{
    allow_boxes(box, 1, stream);
    return REAL(hook_copy_box)(box, flags, stream);
}

CUresult hook_copy_boxes(size_t count, struct box_copy *boxes, size_t *failed, unsigned long long flags,
                         CUstream stream)
{
    allow_boxes(boxes, count, stream);
    return REAL(hook_copy_boxes)(count, boxes, failed, flags, stream);
}

CUresult hook_copy_boxes_v2(size_t count, struct box_copy *boxes, unsigned long long flags, CUstream stream)
{
    allow_boxes(boxes, count, stream);
    return REAL(hook_copy_boxes_v2)(count, boxes, flags, stream);
}

// With no context, the current one makes the copy.
static void allow_copy(const CUDA_MEMCPY3D *copy, CUcontext context)
{
    if (!copies_may_cross() || !copy)
        return;
    const struct context *user = context ? contexts_find(context) : track_current_context();
    if (copy->srcMemoryType == CU_MEMORYTYPE_DEVICE || copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED)
        peer_copy_allow(copy->srcDevice, user);
    if (copy->dstMemoryType == CU_MEMORYTYPE_DEVICE || copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED)
        peer_copy_allow(copy->dstDevice, user);
}

CUresult hook_add_copy_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                            const CUDA_MEMCPY3D *copy, CUcontext context)
{
    allow_copy(copy, context);
    return REAL(hook_add_copy_node)(node, graph, after, count, copy, context);
}

CUresult hook_set_copy_node(CUgraphNode node, const CUDA_MEMCPY3D *copy)
{
    allow_copy(copy, NULL);
    return REAL(hook_set_copy_node)(node, copy);
}

CUresult hook_set_copy_in_instance(CUgraphExec instance, CUgraphNode node, const CUDA_MEMCPY3D *copy,
                                   CUcontext context)
{
    allow_copy(copy, context);
    return REAL(hook_set_copy_in_instance)(instance, node, copy, context);
}

static void allow_node(const struct node_parameters *parameters)
{
    if (parameters && parameters->type == CU_GRAPH_NODE_TYPE_MEMCPY)
        allow_copy(&parameters->copy, parameters->context);
}

CUresult hook_add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                       struct node_parameters *parameters)
{
    allow_node(parameters);
    return REAL(hook_add_node)(node, graph, after, count, parameters);
}

CUresult hook_add_node_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const void *edges,
                          size_t count, struct node_parameters *parameters)
{
    allow_node(parameters);
    return REAL(hook_add_node_v2)(node, graph, after, edges, count, parameters);
}

CUresult hook_set_node(CUgraphNode node, struct node_parameters *parameters)
{
    allow_node(parameters);
    return REAL(hook_set_node)(node, parameters);
}

CUresult hook_set_node_in_instance(CUgraphExec instance, CUgraphNode node, struct node_parameters *parameters)
{
    allow_node(parameters);
    return REAL(hook_set_node_in_instance)(instance, node, parameters);
}
