// Copies that are nodes of a graph, and so have no peer form. See blocks/peer_copy.h.
#include "blocks/peer_copy.h"
#include "gate/gate.h"
#include "hooks/copies.h"
#include "hooks/tracking.h"

// The start of CUgraphNodeParams for a copy, which headers before 12.2 lack.
struct node_parameters {
    CUgraphNodeType type;
    int reserved[5];
    CUcontext context;
    CUDA_MEMCPY3D copy;
};

#if CUDA_VERSION >= 12080
_Static_assert(offsetof(struct node_parameters, copy) == offsetof(CUgraphNodeParams, memcpy.copyParams),
               "as in cuda.h");
#endif

static void allow_ends(const CUDA_MEMCPY3D *copy, const struct context *user)
{
    if (copy->srcMemoryType == CU_MEMORYTYPE_DEVICE || copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED)
        peer_copy_allow(copy->srcDevice, user);
    if (copy->dstMemoryType == CU_MEMORYTYPE_DEVICE || copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED)
        peer_copy_allow(copy->dstDevice, user);
}

// With no context, the current one makes the copy.
static void allow_copy(const CUDA_MEMCPY3D *copy, CUcontext context)
{
    if (copies_may_cross() && copy)
        allow_ends(copy, context ? track_context(context) : track_current_context());
}

CUresult hook_add_copy_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                            const CUDA_MEMCPY3D *copy, CUcontext context)
{
    allow_copy(copy, context);
    return REAL(hook_add_copy_node)(node, graph, after, count, copy, context);
}

// The node keeps its context, which need not be current, and the driver does not tell which it is.
CUresult hook_set_copy_node(CUgraphNode node, const CUDA_MEMCPY3D *copy)
{
    allow_copy(copy, NULL);
    if (copies_may_cross() && copy)
        FOR_EACH_CONTEXT (context)
            allow_ends(copy, context);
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
