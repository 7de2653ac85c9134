/* Captures, and which calls from another thread break one in global mode. */
#include "common.h"

static CUcontext context;
static CUmemoryPool pool;
static CUstream other_stream;
static CUevent event;
static CUdeviceptr block;

struct intrusion {
    CUresult (*call)(void);
    CUstreamCaptureMode mode;
    CUresult result;
};

static void intrude(void *opaque)
{
    struct intrusion *intrusion = opaque;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuThreadExchangeStreamCaptureMode(&intrusion->mode));
    intrusion->result = intrusion->call();
}

/* What ending the capture gives. */
static CUresult capture_meets(struct intrusion *intrusion)
{
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    const CUdeviceptr target = plain_block(MIB);
    CUgraph graph;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuMemsetD32Async(target, 1, WORDS, stream));
    run_on_bare_thread(intrude, intrusion);
    return cuStreamEndCapture(stream, &graph);
}

#define MEETING(call_, mode_)                                                                                \
    capture_meets(&(struct intrusion){.call = (call_), .mode = CU_STREAM_CAPTURE_MODE_##mode_})
#define BROKEN CUDA_ERROR_STREAM_CAPTURE_INVALIDATED

static CUresult trim_pool(void)
{
    return cuMemPoolTrimTo(pool, 0);
}

static CUresult query_pool(void)
{
    cuuint64_t used;
    return cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
}

static CUresult set_stack_limit(void)
{
    return cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1024);
}

static CUresult synchronize_other_stream(void)
{
    return cuStreamSynchronize(other_stream);
}

static CUresult record_context_event(void)
{
    return cuCtxRecordEvent(context, event);
}

static CUresult query_device(void)
{
    size_t free_bytes, total;
    return cuMemGetInfo(&free_bytes, &total);
}

static CUresult trim_graphs(void)
{
    return cuDeviceGraphMemTrim(0);
}

static CUresult free_on_null_stream(void)
{
    return cuMemFreeAsync(block, NULL);
}

static CUresult free_on_other_stream(void)
{
    return cuMemFreeAsync(block, other_stream);
}

static void pool_calls_and_waits_break_it(void)
{
    EXPECT_RESULT(MEETING(trim_pool, GLOBAL), BROKEN);
    EXPECT_RESULT(MEETING(query_pool, GLOBAL), BROKEN);
    EXPECT_RESULT(MEETING(set_stack_limit, GLOBAL), BROKEN);
    EXPECT_RESULT(MEETING(synchronize_other_stream, GLOBAL), BROKEN);
}

static void relaxed_mode_makes_them_harmless(void)
{
    CHECK(MEETING(trim_pool, RELAXED));
    CHECK(MEETING(query_pool, RELAXED));
    CHECK(MEETING(set_stack_limit, RELAXED));
    CHECK(MEETING(synchronize_other_stream, RELAXED));
    CHECK(MEETING(free_on_other_stream, RELAXED));
}

static void synchronizing_the_context_breaks_it_in_either_mode(void)
{
    EXPECT_RESULT(MEETING(cuCtxSynchronize, GLOBAL), BROKEN);
    EXPECT_RESULT(MEETING(cuCtxSynchronize, RELAXED), BROKEN);
}

static void a_context_event_breaks_it(void)
{
    require_driver(CONTEXT_EVENTS_SINCE);
    EXPECT_RESULT(MEETING(record_context_event, RELAXED), BROKEN);
}

static void device_queries_and_graph_trims_never_break_it(void)
{
    CHECK(MEETING(query_device, GLOBAL));
    CHECK(MEETING(trim_graphs, GLOBAL));
}

static void a_free_on_the_null_stream_breaks_it(void)
{
    struct intrusion intrusion = {.call = free_on_null_stream, .mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    EXPECT_RESULT(capture_meets(&intrusion), BROKEN);
    EXPECT_RESULT(intrusion.result, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

static void a_capture_names_the_graph_that_it_will_give(void)
{
    CUresult (*describe)(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, void *, size_t *) =
        driver_symbol("cuStreamGetCaptureInfo_v2");
    CUstreamCaptureStatus status;
    CUgraph during, after;
    CHECK(cuStreamBeginCapture(other_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(describe(other_stream, &status, NULL, &during, NULL, NULL));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CHECK(cuStreamEndCapture(other_stream, &after));
    EXPECT_EQ(during, after);
    CHECK(describe(other_stream, &status, NULL, NULL, NULL, NULL));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(pool_calls_and_waits_break_it),
        TEST_CASE(relaxed_mode_makes_them_harmless),
        TEST_CASE(synchronizing_the_context_breaks_it_in_either_mode),
        TEST_CASE(a_context_event_breaks_it),
        TEST_CASE(device_queries_and_graph_trims_never_break_it),
        TEST_CASE(a_free_on_the_null_stream_breaks_it),
        TEST_CASE(a_capture_names_the_graph_that_it_will_give),
    };
    context = use_primary_context(0);
    pool = default_pool(0);
    other_stream = new_stream(CU_STREAM_NON_BLOCKING);
    event = new_event();
    block = pool_block(MIB, other_stream);
    CHECK(cuCtxSynchronize());
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
