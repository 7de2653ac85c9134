/* Copies that touch another GPU's memory, with no peer access. */
#include "sim.h"
#include "two_devices.h"

#define BYTES (WORDS * sizeof(uint32_t))
#define ROWS 4

static CUstream stream;

typedef CUresult copy_form(CUdeviceptr target, CUdeviceptr source);

static CUDA_MEMCPY2D rows_of(CUdeviceptr target, CUdeviceptr source)
{
    return (CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = source - BYTES / ROWS,
                           .srcY = 1,
                           .srcPitch = BYTES / ROWS,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = target,
                           .dstPitch = BYTES / ROWS,
                           .WidthInBytes = BYTES / ROWS,
                           .Height = ROWS};
}

static CUDA_MEMCPY3D box_of(CUdeviceptr target, CUdeviceptr source, size_t side)
{
    const size_t width = BYTES / side / side;
    return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = source,
                           .srcPitch = width,
                           .srcHeight = side,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = target,
                           .dstPitch = width,
                           .dstHeight = side,
                           .WidthInBytes = width,
                           .Height = side,
                           .Depth = side};
}

#define FORM(name, call)                                                                                     \
    static CUresult name(CUdeviceptr target, CUdeviceptr source)                                             \
    {                                                                                                        \
        __attribute__((unused)) const CUDA_MEMCPY2D rows = rows_of(target, source);                          \
        __attribute__((unused)) const CUDA_MEMCPY3D box = box_of(target, source, 2);                         \
        return call;                                                                                         \
    }

FORM(unified, cuMemcpy(target, source, BYTES))
FORM(unified_async, cuMemcpyAsync(target, source, BYTES, stream))
FORM(on_legacy_stream, cuMemcpyAsync(target, source, BYTES, NULL))
FORM(on_own_stream, cuMemcpyAsync(target, source, BYTES, CU_STREAM_PER_THREAD))
FORM(flat, cuMemcpy2D(&rows))
FORM(flat_unaligned, cuMemcpy2DUnaligned(&rows))
FORM(flat_async, cuMemcpy2DAsync(&rows, stream))
FORM(deep, cuMemcpy3D(&box))
FORM(deep_async, cuMemcpy3DAsync(&box, stream))
FORM(between_devices, cuMemcpyDtoD(target, source, BYTES))
FORM(between_devices_async, cuMemcpyDtoDAsync(target, source, BYTES, stream))
FORM(to_host, cuMemcpyDtoH((void *)target, source, BYTES))
FORM(to_host_async, cuMemcpyDtoHAsync((void *)target, source, BYTES, stream))
FORM(from_host, cuMemcpyHtoD(target, (void *)source, BYTES))
FORM(from_host_async, cuMemcpyHtoDAsync(target, (void *)source, BYTES, stream))

static CUresult per_thread(CUdeviceptr target, CUdeviceptr source)
{
    return ((__typeof__(&cuMemcpy))driver_symbol("cuMemcpy_ptds"))(target, source, BYTES);
}

static copy_form *const forms_for_any_memory[] = {unified,    unified_async, on_legacy_stream, on_own_stream,
                                                  per_thread, flat,          flat_unaligned,   flat_async,
                                                  deep,       deep_async};

static uint32_t next_value(void)
{
    static uint32_t value;
    return ++value;
}

/* Not at the start of its allocation. */
static CUdeviceptr inside_block_on(int device, size_t size)
{
    return plain_block_on(device, size) + BYTES;
}

/* From each device to each, for small blocks and large. */
static void expect_to_copy_on_devices(copy_form *copy)
{
    for (int way = 0; way < 4; way++) {
        const int from = way / 2, to = way % 2;
        const CUdeviceptr source = inside_block_on(from, 4 * MIB), target = inside_block_on(to, 64 * KIB);
        const uint32_t value = next_value();
        fill_on(from, source, value);
        if (way == 1)
            rest();
        CHECK(copy(target, source));
        expect_on(to, target, value);
    }
}

static void expect_to_copy_with_host(copy_form *down, copy_form *up, uint32_t *words)
{
    const CUdeviceptr source = inside_block_on(FAR, 4 * MIB), target = inside_block_on(FAR, 4 * MIB);
    const uint32_t value = next_value();
    fill_on(FAR, source, value);
    CHECK(down((CUdeviceptr)words, source));
    CHECK(cuCtxSynchronize());
    EXPECT(words[0] == value && words[WORDS - 1] == value);
    CHECK(up(target, (CUdeviceptr)words));
    expect_on(FAR, target, value);
}

static void plain_blocks_are_copied_between_devices_in_every_form(void)
{
    expect_to_copy_on_devices(between_devices);
    expect_to_copy_on_devices(between_devices_async);
    for (size_t i = 0; i < COUNT_OF(forms_for_any_memory); i++)
        expect_to_copy_on_devices(forms_for_any_memory[i]);
}

static void a_plain_block_of_another_device_is_copied_to_the_host_and_back(void)
{
    uint32_t pageable[2 * WORDS], *places[2] = {pageable};
    CHECK(cuMemAllocHost((void **)&places[1], 2 * BYTES));
    for (size_t place = 0; place < COUNT_OF(places); place++) {
        uint32_t *words = places[place] + WORDS;
        expect_to_copy_with_host(to_host, from_host, words);
        expect_to_copy_with_host(to_host_async, from_host_async, words);
        for (size_t i = 0; i < COUNT_OF(forms_for_any_memory); i++)
            expect_to_copy_with_host(forms_for_any_memory[i], forms_for_any_memory[i], words);
    }
}

static CUresult through_array(CUdeviceptr target, CUdeviceptr source)
{
    CUarray array;
    CHECK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){2 * WORDS, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1}));
    CHECK(cuMemcpyDtoA(array, BYTES, source, BYTES));
    return cuMemcpyAtoD(target, array, BYTES, BYTES);
}

static void plain_blocks_are_copied_through_an_array(void)
{
    expect_to_copy_on_devices(through_array);
}

static void a_copy_that_blocks_follows_the_legacy_stream_of_the_other_device(void)
{
    const CUdeviceptr source = plain_block_on(FAR, 4 * MIB), target = plain_block(4 * MIB);
    use(FAR);
    CHECK(launch_fill_after_delay(&kernels[FAR], NULL, source, WORDS, 5, 200));
    use(NEAR);
    CHECK(cuMemcpyDtoD(target, source, BYTES));
    expect_on(NEAR, target, 5);
}

static void mapped_memory_is_copied_by_the_peer_form(void)
{
    const CUdeviceptr source = mapped_block_on(FAR, 2 * MIB), target = mapped_block_on(NEAR, 2 * MIB);
    fill_on(FAR, source, 5);
    rest();
    /* Some systems take the plain form too. */
    const CUresult plain = cuMemcpyAsync(target, source, BYTES, stream);
    EXPECT(plain == CUDA_ERROR_INVALID_VALUE || (!plain && !SIM(sim_fired)));
    CHECK(cuMemcpyPeerAsync(target, contexts[NEAR], source, contexts[FAR], BYTES, stream));
    expect_on(NEAR, target, 5);
}

static void the_peer_form_cannot_be_captured(void)
{
    const CUdeviceptr source = plain_block_on(FAR, 4 * MIB), target = plain_block(4 * MIB);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_RESULT(cuMemcpyPeerAsync(target, contexts[NEAR], source, contexts[FAR], BYTES, stream),
                  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

/* Each time with new contexts, so that no form profits from what an earlier one has left. */
static void expect_afresh(copy_form *copy)
{
    reset(FAR);
    expect_to_copy_on_devices(copy);
}

static CUresult launch(CUgraphExec instance)
{
    rest();
    return cuGraphLaunch(instance, stream);
}

static CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec instance;
    CHECK(cuGraphInstantiateWithFlags(&instance, graph, 0));
    return instance;
}

static CUresult captured(CUdeviceptr target, CUdeviceptr source)
{
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuMemcpyAsync(target, source, BYTES, stream));
    return launch(finish_capture(stream));
}

static CUgraph graph_of(CUdeviceptr target, CUdeviceptr source, CUgraphNode *node)
{
    const CUDA_MEMCPY3D box = box_of(target, source, 1);
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddMemcpyNode(node, graph, NULL, 0, &box, contexts[NEAR]));
    return graph;
}

static CUresult in_node(CUdeviceptr target, CUdeviceptr source)
{
    return launch(instantiate(graph_of(target, source, &(CUgraphNode){0})));
}

static CUresult in_changed_node(CUdeviceptr target, CUdeviceptr source)
{
    const CUDA_MEMCPY3D box = box_of(target, source, 1);
    CUgraphNode node;
    CUgraph graph = graph_of(plain_block(BYTES), plain_block(BYTES), &node);
    CHECK(cuGraphMemcpyNodeSetParams(node, &box));
    return launch(instantiate(graph));
}

static void a_graph_copies_plain_blocks_between_devices(void)
{
    expect_afresh(captured);
    expect_afresh(in_node);
    expect_afresh(in_changed_node);
}

static CUresult changed_from_far(CUdeviceptr target, CUdeviceptr source)
{
    const CUDA_MEMCPY3D box = box_of(target, source, 1);
    CUgraphNode node;
    CUgraph graph = graph_of(plain_block(BYTES), plain_block(BYTES), &node);
    use(FAR);
    CHECK(cuGraphMemcpyNodeSetParams(node, &box));
    use(NEAR);
    return launch(instantiate(graph));
}

static void a_node_is_changed_from_another_context(void)
{
    expect_afresh(changed_from_far);
}

#if CUDA_VERSION >= BATCHES_SINCE
static bool is_first_version;

/* By its exact name, since the headers declare one version at most. */
static void *entry_point(const char *name)
{
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!function)
        skip_because("the driver is too old for this");
    return function;
}

#define CALL(name, ...) ((name##_type *)entry_point(#name))(__VA_ARGS__)
typedef CUresult cuGraphAddNode_type(CUgraphNode *, CUgraph, const CUgraphNode *, size_t,
                                     CUgraphNodeParams *);
typedef CUresult cuMemcpyBatchAsync_type(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *,
                                         size_t *, size_t, size_t *, CUstream);
typedef CUresult cuMemcpy3DBatchAsync_type(size_t, CUDA_MEMCPY3D_BATCH_OP *, size_t *, unsigned long long,
                                           CUstream);
typedef CUresult cuMemcpyWithAttributesAsync_type(CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes *,
                                                  CUstream);
typedef CUresult cuMemcpy3DWithAttributesAsync_type(CUDA_MEMCPY3D_BATCH_OP *, unsigned long long, CUstream);

static CUgraphNodeParams general_node_of(CUdeviceptr target, CUdeviceptr source)
{
    return (CUgraphNodeParams){
        .type = CU_GRAPH_NODE_TYPE_MEMCPY,
        .memcpy = {.copyCtx = contexts[NEAR], .copyParams = box_of(target, source, 1)}};
}

static CUresult in_general_node(CUdeviceptr target, CUdeviceptr source)
{
    CUgraphNodeParams parameters = general_node_of(target, source);
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(is_first_version ? CALL(cuGraphAddNode, &(CUgraphNode){0}, graph, NULL, 0, &parameters)
                           : DRIVER(cuGraphAddNode)(&(CUgraphNode){0}, graph, NULL, NULL, 0, &parameters));
    return launch(instantiate(graph));
}

static CUresult in_changed_general_node(CUdeviceptr target, CUdeviceptr source)
{
    CUgraphNodeParams parameters = general_node_of(target, source);
    CUgraphNode node;
    CUgraph graph = graph_of(plain_block(BYTES), plain_block(BYTES), &node);
    CHECK(DRIVER(cuGraphNodeSetParams)(node, &parameters));
    return launch(instantiate(graph));
}

static CUdeviceptr block_beside(CUdeviceptr block)
{
    int device;
    CHECK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block));
    return plain_block_on(device, BYTES);
}

/* An end can't move to another context. */
static CUresult in_changed_instance(CUdeviceptr target, CUdeviceptr source)
{
    CUgraphNodeParams parameters = general_node_of(target, source);
    CUgraphNode node;
    CUgraphExec instance = instantiate(graph_of(block_beside(target), block_beside(source), &node));
    CHECK(is_first_version
              ? cuGraphExecMemcpyNodeSetParams(instance, node, &parameters.memcpy.copyParams, contexts[NEAR])
              : DRIVER(cuGraphExecNodeSetParams)(instance, node, &parameters));
    return launch(instance);
}

/* In halves, with a copy on the near device between them. */
static CUresult in_batch(CUdeviceptr target, CUdeviceptr source)
{
    const CUdeviceptr near = plain_block(2 * BYTES);
    CUdeviceptr targets[] = {target, near + BYTES, target + BYTES / 2},
                sources[] = {source, near, source + BYTES / 2};
    size_t sizes[] = {BYTES / 2, BYTES, BYTES / 2}, firsts[] = {0, 2};
    CUmemcpyAttributes attributes[] = {{.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM},
                                       {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL}};
    fill_on(NEAR, near, 9);
    const CUresult result = is_first_version ? CALL(cuMemcpyBatchAsync, targets, sources, sizes, 3,
                                                    attributes, firsts, 2, &(size_t){0}, stream)
                                             : DRIVER(cuMemcpyBatchAsync)(targets, sources, sizes, 3,
                                                                          attributes, firsts, 2, stream);
    expect_on(NEAR, near + BYTES, 9);
    return result;
}

static CUDA_MEMCPY3D_BATCH_OP operation_of(CUdeviceptr target, CUdeviceptr source, CUextent3D extent,
                                           size_t row_length)
{
    return (CUDA_MEMCPY3D_BATCH_OP){
        .src = {.type = CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {.ptr = source, .rowLength = row_length}},
        .dst = {.type = CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {.ptr = target, .rowLength = row_length}},
        .extent = extent,
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
}

/* The left and the right half of each row, with a copy on the near device between them. */
static CUresult in_batch_of_boxes(CUdeviceptr target, CUdeviceptr source)
{
    const size_t row = BYTES / 4;
    const CUdeviceptr near = plain_block(2 * BYTES);
    CUDA_MEMCPY3D_BATCH_OP boxes[] = {
        operation_of(target, source, (CUextent3D){row / 2, 2, 2}, row),
        operation_of(near + BYTES, near, (CUextent3D){BYTES, 1, 1}, 0),
        operation_of(target + row / 2, source + row / 2, (CUextent3D){row / 2, 1, 4}, row)};
    fill_on(NEAR, near, 9);
    const CUresult result = is_first_version ? CALL(cuMemcpy3DBatchAsync, 3, boxes, &(size_t){0}, 0, stream)
                                             : DRIVER(cuMemcpy3DBatchAsync)(3, boxes, 0, stream);
    expect_on(NEAR, near + BYTES, 9);
    return result;
}

static CUresult with_attributes(CUdeviceptr target, CUdeviceptr source)
{
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    return CALL(cuMemcpyWithAttributesAsync, target, source, BYTES, &attributes, stream);
}

static CUresult box_with_attributes(CUdeviceptr target, CUdeviceptr source)
{
    CUDA_MEMCPY3D_BATCH_OP box = operation_of(target, source, (CUextent3D){BYTES / 4, 2, 2}, 0);
    return CALL(cuMemcpy3DWithAttributesAsync, &box, 0, stream);
}

static void expect_afresh_in_each_version(copy_form *copy)
{
    require_driver(BATCHES_SINCE);
    expect_afresh(copy);
    is_first_version = true;
    expect_afresh(copy);
}
#define EXPECT_AFRESH_IF_NEW(copy) expect_afresh_in_each_version(copy)
#else
#define EXPECT_AFRESH_IF_NEW(copy) skip_because("the headers are too old for this")
#endif

static void a_general_node_of_a_graph_does_too(void)
{
    EXPECT_AFRESH_IF_NEW(in_general_node);
}

static void a_general_node_can_be_changed(void)
{
    EXPECT_AFRESH_IF_NEW(in_changed_general_node);
}

static void an_instance_can_be_changed(void)
{
    EXPECT_AFRESH_IF_NEW(in_changed_instance);
}

static void a_copy_with_attributes_crosses_devices(void)
{
    EXPECT_AFRESH_IF_NEW(with_attributes);
}

static void a_box_with_attributes_does_too(void)
{
    EXPECT_AFRESH_IF_NEW(box_with_attributes);
}

static void a_batch_copies_plain_blocks_between_devices(void)
{
    EXPECT_AFRESH_IF_NEW(in_batch);
}

static void a_batch_of_boxes_does_too(void)
{
    EXPECT_AFRESH_IF_NEW(in_batch_of_boxes);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(plain_blocks_are_copied_between_devices_in_every_form),
        TEST_CASE(a_plain_block_of_another_device_is_copied_to_the_host_and_back),
        TEST_CASE(plain_blocks_are_copied_through_an_array),
        TEST_CASE(a_copy_that_blocks_follows_the_legacy_stream_of_the_other_device),
        TEST_CASE(mapped_memory_is_copied_by_the_peer_form),
        TEST_CASE(the_peer_form_cannot_be_captured),
        TEST_CASE(a_graph_copies_plain_blocks_between_devices),
        TEST_CASE(a_general_node_of_a_graph_does_too),
        TEST_CASE(a_node_is_changed_from_another_context),
        TEST_CASE(a_general_node_can_be_changed),
        TEST_CASE(an_instance_can_be_changed),
        TEST_CASE(a_copy_with_attributes_crosses_devices),
        TEST_CASE(a_box_with_attributes_does_too),
        TEST_CASE(a_batch_copies_plain_blocks_between_devices),
        TEST_CASE(a_batch_of_boxes_does_too),
    };
    open_two_devices();
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
