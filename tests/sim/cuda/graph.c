/* Graphs, and the memory that their nodes allocate. */
#include "memory.h"

static struct graph *graph_without_handle(void)
{
    struct graph *graph = NEW(graph);
    STAILQ_INIT(&graph->nodes);
    return graph;
}

struct graph *graph_new(void)
{
    struct graph *graph = graph_without_handle();
    graph->handle = handle_new(GRAPH, graph);
    return graph;
}

CUgraphNode add_node(struct graph *graph, struct node node)
{
    struct node *added = NEW(node);
    *added = node;
    if (graph->handle && node.kind != REFERENCE_NODE)
        added->handle = handle_new(GRAPH_NODE, added);
    STAILQ_INSERT_TAIL(&graph->nodes, added, link);
    if (node.block)
        node.block->graph.nodes++;
    if (node.object)
        user_object_retain(node.object);
    return added->handle;
}

/* A block keeps its address while it is live or a node names it. */
static void forget_if_unused(struct block *block)
{
    if (block->graph.live || block->graph.nodes)
        return;
    span_give_back(&block->arena->space, block->span);
    block_delete(block);
}

static void free_graph(struct graph *graph)
{
    for (struct node *node = STAILQ_FIRST(&graph->nodes), *next; node; node = next) {
        next = STAILQ_NEXT(node, link);
        if (node->block) {
            node->block->graph.nodes--;
            forget_if_unused(node->block);
        }
        if (node->object)
            user_object_release(node->object);
        if (graph->handle && node->handle)
            handle_drop(GRAPH_NODE, node->handle);
        free(node);
    }
    free(graph);
}

void graph_destroy(struct graph *graph)
{
    handle_drop(GRAPH, graph->handle);
    free_graph(graph);
}

void submit(struct stream *stream, struct task task)
{
    task.context = stream->context;
    if (stream->capture)
        add_node(stream->capture, task_node(task));
    else
        enqueue(stream, task);
}

static struct arena *graph_arena(int device)
{
    if (!sim->devices[device].graph_blocks) {
        sim->devices[device].graph_blocks = arena_new(device, POOL_CHUNK_BYTES);
        sim->devices[device].graph_blocks->is_for_graphs = true;
    }
    return sim->devices[device].graph_blocks;
}

CUresult add_allocation_node(struct graph *graph, int device, size_t size, CUdeviceptr *pointer)
{
    struct arena *arena = graph_arena(device);
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(arena_spans(arena, size), OUT_OF_MEMORY);
    struct span *span = span_take(&arena->space, ROUND_UP(size, BLOCK_ALIGNMENT));
    REQUIRE(span, OUT_OF_MEMORY);
    struct block *block = block_new(GRAPH_BLOCK, span->range.start, size, device);
    block->arena = arena;
    block->span = span;
    add_node(graph, (struct node){.kind = ALLOCATION_NODE, .block = block});
    *pointer = block->range.start;
    return CUDA_SUCCESS;
}

CUresult add_free_node(struct graph *graph, CUdeviceptr pointer)
{
    struct block *block = block_at(pointer);
    REQUIRE(block && block->kind == GRAPH_BLOCK, INVALID_VALUE);
    add_node(graph, (struct node){.kind = FREE_NODE, .block = block});
    return CUDA_SUCCESS;
}

static CUresult take_memory_from(struct block *block, struct mark when)
{
    REQUIRE(block->graph.live, INVALID_VALUE);
    block->graph.live = false;
    arena_unback(block->arena, block->span->range, when);
    return CUDA_SUCCESS;
}

CUresult free_graph_block(struct block *block, struct mark when)
{
    TRY(take_memory_from(block, when));
    forget_if_unused(block);
    return CUDA_SUCCESS;
}

API(cuGraphCreate, CUgraph *handle, unsigned flags)
{
    ENTER(0);
    REQUIRE(flags == 0, INVALID_VALUE);
    *handle = graph_new()->handle;
    return CUDA_SUCCESS;
}

API(cuGraphClone, CUgraph *clone_handle, CUgraph handle)
{
    ENTER(0);
    const struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph, INVALID_VALUE);
    const struct node *node;
    STAILQ_FOREACH (node, &graph->nodes, link)
        REQUIRE(!node->block, NOT_SUPPORTED);
    struct graph *clone = graph_new();
    STAILQ_FOREACH (node, &graph->nodes, link)
        add_node(clone, *node);
    *clone_handle = clone->handle;
    return CUDA_SUCCESS;
}

API(cuGraphDestroy, CUgraph handle)
{
    ENTER(0);
    struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph && !graph->origin, INVALID_VALUE);
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

/* Running in order satisfies any dependencies, so a node's handle only has to be other than NULL. */
API(cuGraphAddMemAllocNode, CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
    CUDA_MEM_ALLOC_NODE_PARAMS *parameters)
{
    ENTER(0);
    struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph && (dependencies || count == 0), INVALID_VALUE);
    REQUIRE_DEVICE(parameters->poolProps.location.id);
    *node = (CUgraphNode)handle;
    return add_allocation_node(graph, parameters->poolProps.location.id, parameters->bytesize,
                               &parameters->dptr);
}

API(cuGraphAddMemFreeNode, CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
    CUdeviceptr pointer)
{
    ENTER(0);
    struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph && (dependencies || count == 0), INVALID_VALUE);
    *node = (CUgraphNode)handle;
    return add_free_node(graph, pointer);
}

API(cuGraphRetainUserObject, CUgraph handle, CUuserObject object_handle, unsigned count, unsigned flags)
{
    ENTER(0);
    struct graph *graph = handle_object(GRAPH, handle);
    struct user_object *object = handle_object(USER_OBJECT, object_handle);
    REQUIRE(graph && object && count > 0, INVALID_VALUE);
    while (count--) {
        add_node(graph, (struct node){.kind = REFERENCE_NODE, .object = object});
        if (flags & CU_GRAPH_USER_OBJECT_MOVE)
            user_object_release(object);
    }
    return CUDA_SUCCESS;
}

API(cuGraphInstantiateWithFlags, CUgraphExec *executable, CUgraph handle, unsigned long long flags)
{
    ENTER(NEEDS_CONTEXT);
    const struct graph *graph = handle_object(GRAPH, handle);
    REQUIRE(graph, INVALID_VALUE);
    struct graph *copy = graph_without_handle();
    copy->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    const struct node *node;
    STAILQ_FOREACH (node, &graph->nodes, link)
        add_node(copy, *node);
    *executable = handle_new(GRAPH_EXEC, copy);
    return CUDA_SUCCESS;
}

API(cuGraphExecDestroy, CUgraphExec executable)
{
    ENTER(0);
    struct graph *graph = handle_object(GRAPH_EXEC, executable);
    REQUIRE(graph, INVALID_VALUE);
    handle_drop(GRAPH_EXEC, executable);
    free_graph(graph);
    return CUDA_SUCCESS;
}

/* All or none, so that a launch which lacks memory runs nothing and can be tried again. */
static CUresult back_allocations(const struct graph *graph)
{
    const struct node *node, *failed = NULL;
    STAILQ_FOREACH (node, &graph->nodes, link)
        REQUIRE(node->kind != ALLOCATION_NODE || !node->block->graph.live || graph->frees_on_launch,
                INVALID_VALUE);
    STAILQ_FOREACH (node, &graph->nodes, link)
        if (!failed && node->kind == ALLOCATION_NODE && !node->block->graph.live &&
            arena_back(node->block->arena, node->block->span->range) != CUDA_SUCCESS)
            failed = node;
    for (node = STAILQ_FIRST(&graph->nodes); node != failed; node = STAILQ_NEXT(node, link)) {
        if (node->kind != ALLOCATION_NODE || node->block->graph.live)
            continue;
        if (failed)
            arena_unback(node->block->arena, node->block->span->range, (struct mark){0});
        else
            node->block->graph.live = true;
    }
    return failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

STREAM_API(cuGraphLaunch, _ptsz, (executable, handle), CUgraphExec executable, CUstream handle)
{
    ENTER(0);
    struct stream *stream;
    TRY(use_stream(handle, &stream));
    TRY(refuse_on_capturing_stream(stream));
    const struct graph *graph = handle_object(GRAPH_EXEC, executable);
    REQUIRE(graph, INVALID_VALUE);
    TRY(back_allocations(graph));
    const struct node *node;
    STAILQ_FOREACH (node, &graph->nodes, link) {
        if (node->kind == TASK_NODE)
            enqueue(stream, node->task);
        else if (node->kind == FREE_NODE)
            TRY(take_memory_from(node->block, record_mark(stream)));
    }
    return CUDA_SUCCESS;
}

API(cuDeviceGraphMemTrim, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    if (sim->devices[device].graph_blocks)
        arena_trim(sim->devices[device].graph_blocks, 0, FINISHED_FREES);
    return CUDA_SUCCESS;
}

API(cuDeviceGetGraphMemAttribute, CUdevice device, CUgraphMem_attribute attribute, void *value)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    REQUIRE(attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, INVALID_VALUE);
    const struct arena *arena = graph_arena(device);
    const cuuint64_t values[] = {
        [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] = arena->used,
        [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH] = arena->used_peak,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = arena->reserved,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH] = arena->reserved_peak,
    };
    *(cuuint64_t *)value = values[attribute];
    return CUDA_SUCCESS;
}
