/* A graph's copy and memset nodes, and changes to an instance. Only one dimension is simulated. */
#include "memory.h"

#undef cuGraphExecUpdate

/* To an update, all memory of one context is alike. So is all memory of pools and VMM, which has no context,
 * and all memory of graphs. */
static const void *owner_of(const void *address)
{
    static const char graphs;
    const struct block *block = block_around((CUdeviceptr)address);
    if (!block)
        return current_context();
    return block->kind == GRAPH_BLOCK ? (const void *)&graphs : block->context;
}

struct node task_node(struct task task)
{
    struct node node = {.kind = TASK_NODE, .task = task};
    if (task.kind == COPY_TASK)
        node.owners = (struct owners){owner_of(task.source), owner_of(task.target)};
    return node;
}

static bool has_same_owners(const struct node *a, const struct node *b)
{
    return a->owners.source == b->owners.source && a->owners.target == b->owners.target;
}

static CUresult copy_node(const CUDA_MEMCPY3D *copy, struct context *context, struct node *node)
{
    REQUIRE(context && copy && copy->WidthInBytes > 0, INVALID_VALUE);
    REQUIRE(copy->Height == 1 && copy->Depth == 1, NOT_SUPPORTED);
    REQUIRE(copy->srcMemoryType != CU_MEMORYTYPE_ARRAY && copy->dstMemoryType != CU_MEMORYTYPE_ARRAY,
            NOT_SUPPORTED);
    const CUdeviceptr source =
        copy->srcMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)copy->srcHost : copy->srcDevice;
    const CUdeviceptr target =
        copy->dstMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)copy->dstHost : copy->dstDevice;
    struct task task;
    TRY(copy_task(target + copy->dstXInBytes, source + copy->srcXInBytes, copy->WidthInBytes, context,
                  &task));
    *node = task_node(task);
    return CUDA_SUCCESS;
}

static CUresult memset_node(const CUDA_MEMSET_NODE_PARAMS *set, struct node *node)
{
    REQUIRE(set, INVALID_VALUE);
    REQUIRE(set->height == 1, NOT_SUPPORTED);
    struct task task;
    TRY(memset_task(set->dst, set->value, set->elementSize, set->width, &task));
    *node = task_node(task);
    return CUDA_SUCCESS;
}

API(cuGraphAddMemcpyNode, CUgraphNode *added, CUgraph handle, const CUgraphNode *dependencies, size_t count,
    const CUDA_MEMCPY3D *copy, CUcontext context)
{
    ENTER(NEEDS_CONTEXT);
    struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph && (dependencies || count == 0), INVALID_VALUE);
    struct node node;
    TRY(copy_node(copy, handle_object(CONTEXT, context), &node));
    *added = add_node(graph, node);
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12030
API(cuGraphAddNode_v2, CUgraphNode *added, CUgraph handle, const CUgraphNode *dependencies,
    const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters)
{
    REQUIRE(!edges && parameters->type == CU_GRAPH_NODE_TYPE_MEMCPY, NOT_SUPPORTED);
    return cuGraphAddMemcpyNode(added, handle, dependencies, count, &parameters->memcpy.copyParams,
                                parameters->memcpy.copyCtx);
}

#undef cuGraphAddNode
API(cuGraphAddNode, CUgraphNode *added, CUgraph handle, const CUgraphNode *dependencies, size_t count,
    CUgraphNodeParams *parameters)
{
    return cuGraphAddNode_v2(added, handle, dependencies, NULL, count, parameters);
}

API(cuGraphNodeSetParams, CUgraphNode handle, CUgraphNodeParams *parameters)
{
    REQUIRE(parameters->type == CU_GRAPH_NODE_TYPE_MEMCPY, NOT_SUPPORTED);
    return cuGraphMemcpyNodeSetParams(handle, &parameters->memcpy.copyParams);
}

API(cuGraphExecNodeSetParams, CUgraphExec executable, CUgraphNode handle, CUgraphNodeParams *parameters)
{
    REQUIRE(parameters->type == CU_GRAPH_NODE_TYPE_MEMCPY, NOT_SUPPORTED);
    return cuGraphExecMemcpyNodeSetParams(executable, handle, &parameters->memcpy.copyParams,
                                          parameters->memcpy.copyCtx);
}
#endif

API(cuGraphAddMemsetNode, CUgraphNode *added, CUgraph handle, const CUgraphNode *dependencies, size_t count,
    const CUDA_MEMSET_NODE_PARAMS *set, CUcontext context)
{
    ENTER(NEEDS_CONTEXT);
    struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph && (dependencies || count == 0) && context, INVALID_VALUE);
    struct node node;
    TRY(memset_node(set, &node));
    *added = add_node(graph, node);
    return CUDA_SUCCESS;
}

API(cuGraphGetNodes, CUgraph handle, CUgraphNode *nodes, size_t *count)
{
    ENTER(0);
    const struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph && count, INVALID_VALUE);
    size_t found = 0;
    const struct node *node;
    STAILQ_FOREACH (node, &graph->nodes, link) {
        if (!node->handle || (nodes && found == *count))
            continue;
        if (nodes)
            nodes[found] = node->handle;
        found++;
    }
    *count = found;
    return CUDA_SUCCESS;
}

static CUgraphNodeType type_of(const struct node *node)
{
    static const CUgraphNodeType of_tasks[] = {
        [OTHER_TASK] = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, [KERNEL_TASK] = CU_GRAPH_NODE_TYPE_KERNEL,
        [COPY_TASK] = CU_GRAPH_NODE_TYPE_MEMCPY,        [MEMSET_TASK] = CU_GRAPH_NODE_TYPE_MEMSET,
        [HOST_TASK] = CU_GRAPH_NODE_TYPE_HOST,
    };
    if (node->kind == TASK_NODE)
        return of_tasks[node->task.kind];
    return node->kind == ALLOCATION_NODE ? CU_GRAPH_NODE_TYPE_MEM_ALLOC : CU_GRAPH_NODE_TYPE_MEM_FREE;
}

API(cuGraphNodeGetType, CUgraphNode handle, CUgraphNodeType *type)
{
    ENTER(0);
    const struct node *node = handle_object(GRAPH_NODE, handle);
    REQUIRE(node && type, INVALID_VALUE);
    *type = type_of(node);
    return CUDA_SUCCESS;
}

API(cuGraphMemcpyNodeGetParams, CUgraphNode handle, CUDA_MEMCPY3D *copy)
{
    ENTER(0);
    const struct node *node = handle_object(GRAPH_NODE, handle);
    REQUIRE(node && node->task.kind == COPY_TASK && copy, INVALID_VALUE);
    *copy = (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                            .srcDevice = (CUdeviceptr)node->task.source,
                            .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                            .dstDevice = (CUdeviceptr)node->task.target,
                            .WidthInBytes = node->task.count,
                            .Height = 1,
                            .Depth = 1};
    return CUDA_SUCCESS;
}

API(cuGraphMemcpyNodeSetParams, CUgraphNode handle, const CUDA_MEMCPY3D *copy)
{
    ENTER(NEEDS_CONTEXT);
    struct node *node = handle_object(GRAPH_NODE, handle), changed;
    REQUIRE(node && node->task.kind == COPY_TASK, INVALID_VALUE);
    TRY(copy_node(copy, node->task.context, &changed));
    node->task = changed.task;
    node->owners = changed.owners;
    return CUDA_SUCCESS;
}

static CUresult change_in_instance(CUgraphExec executable, CUgraphNode handle, const struct node *changed)
{
    const struct graph *instance = handle_object(GRAPH_EXEC, executable);
    REQUIRE(instance && handle_object(GRAPH_NODE, handle), INVALID_VALUE);
    struct node *node;
    STAILQ_FOREACH (node, &instance->nodes, link)
        if (node->handle == handle)
            break;
    REQUIRE(node && type_of(node) == type_of(changed) && has_same_owners(node, changed), INVALID_VALUE);
    node->task = changed->task;
    return CUDA_SUCCESS;
}

API(cuGraphExecMemcpyNodeSetParams, CUgraphExec executable, CUgraphNode handle, const CUDA_MEMCPY3D *copy,
    CUcontext context)
{
    ENTER(NEEDS_CONTEXT);
    struct node changed;
    TRY(copy_node(copy, handle_object(CONTEXT, context), &changed));
    return change_in_instance(executable, handle, &changed);
}

API(cuGraphExecMemsetNodeSetParams, CUgraphExec executable, CUgraphNode handle,
    const CUDA_MEMSET_NODE_PARAMS *set, CUcontext context)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(context, INVALID_VALUE);
    struct node changed;
    TRY(memset_node(set, &changed));
    return change_in_instance(executable, handle, &changed);
}

static struct node *skip_references(struct node *node)
{
    while (node && node->kind == REFERENCE_NODE)
        node = STAILQ_NEXT(node, link);
    return node;
}

#define FIRST_NODE(graph) skip_references(STAILQ_FIRST(&(graph)->nodes))
#define NEXT_NODE(node) skip_references(STAILQ_NEXT(node, link))

static CUgraphExecUpdateResult judge_update(const struct graph *instance, const struct graph *graph,
                                            CUgraphNode *culprit)
{
    const struct node *old = FIRST_NODE(instance), *new = FIRST_NODE(graph);
    for (; old && new; old = NEXT_NODE(old), new = NEXT_NODE(new)) {
        *culprit = new->handle;
        if (type_of(old) != type_of(new))
            return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        if (old->block != new->block)
            return CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
        if (!has_same_owners(old, new))
            return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    }
    *culprit = NULL;
    return old || new ? CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED : CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

API(cuGraphExecUpdate, CUgraphExec executable, CUgraph handle, CUgraphNode *culprit,
    CUgraphExecUpdateResult *result)
{
    ENTER(0);
    const struct graph *instance = handle_object(GRAPH_EXEC, executable),
                       *graph = handle_object(GRAPH, handle);
    REQUIRE(instance && graph, INVALID_VALUE);
    *result = judge_update(instance, graph, culprit);
    REQUIRE(*result == CU_GRAPH_EXEC_UPDATE_SUCCESS, GRAPH_EXEC_UPDATE_FAILURE);
    for (struct node *old = FIRST_NODE(instance), *new = FIRST_NODE(graph); old;
         old = NEXT_NODE(old), new = NEXT_NODE(new))
        old->task = new->task;
    return CUDA_SUCCESS;
}

API(cuGraphExecUpdate_v2, CUgraphExec executable, CUgraph handle, CUgraphExecUpdateResultInfo *info)
{
    REQUIRE(info, INVALID_VALUE);
    info->errorFromNode = NULL;
    return cuGraphExecUpdate(executable, handle, &info->errorNode, &info->result);
}
