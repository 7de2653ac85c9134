/* Entry points that came after CUDA 13.0, reached as cuda-bindings reaches them. */
#include "moments.h"
#include "sim.h"

#include <signal.h>

#define ENDPOINT 1

static struct model model;

/* Every argument of these is an integer or a pointer, so one signature serves all. */
typedef CUresult function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static function *look_up(const char *name)
{
    void *found;
    CHECK(cuGetProcAddress(name, &found, FUTURE_DRIVER_VERSION, 0, NULL));
    EXPECT(found);
    return (function *)found;
}

static void looking_up_refuses_nothing(void)
{
    const char *const names[] = {"cuMemAlloc",
                                 "cuMulticastBindMem",
                                 "cuMulticastBindAddr",
                                 "cuStreamBeginRecaptureToGraph",
                                 "cuStreamBeginCaptureToCig",
                                 "cuStreamEndCaptureToCig",
                                 "cuLogicalEndpointBindMem",
                                 "cuLogicalEndpointBindAddr",
                                 "cuLogicalEndpointExport",
                                 "cuLogicalEndpointImport"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        look_up(names[i]);
    fall_asleep();
}

static void calling_an_unknown_revision_wakes_and_refuses_later_sleeps(void)
{
    CUdeviceptr block;
    function *allocate = look_up("cuMemAlloc");
    fall_asleep();
    CHECK(allocate((uintptr_t)&block, 0, 4 * MIB, 0, 0, 0, 0));
    write_pattern(block, 4 * MIB, 1);
    expect_refusal("cuMemAlloc");
    expect_pattern(block, 4 * MIB, 1);
}

/* After a wake the driver knows the memory by another handle than the server's. */
static void bind_after_a_wake(const char *name, uintptr_t group, bool by_handle)
{
    CUmemGenericAllocationHandle handle;
    const CUdeviceptr start = mapped_block(GRAIN, &handle);
    function *bind = look_up(name);
    fall_asleep();
    CHECK(by_handle ? bind(group, 0, 0, handle, 0, GRAIN, 0) : bind(group, 0, 0, start, GRAIN, 0, 0));
}

static void expect_binding_to_keep_the_context(const char *name, bool by_handle)
{
    const struct multicast_properties properties = {.devices = 1, .size = GRAIN};
    CUmemGenericAllocationHandle group;
    struct vacate_result result;
    CHECK(look_up("cuMulticastCreate")((uintptr_t)&group, (uintptr_t)&properties, 0, 0, 0, 0, 0));
    bind_after_a_wake(name, group, by_handle);
    EXPECT_RESULT(look_up("cuMulticastBindAddr")(group, 0, 0, plain_block(GRAIN), GRAIN, 0, 0),
                  CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemRelease(group));
    EXPECT_EQ(vacate_sleep(&result), VACATE_DONE);
    EXPECT(strstr(result.message, "is shared"));
}

static void binding_memory_to_a_multicast_group_anchors_it(void)
{
    expect_binding_to_keep_the_context("cuMulticastBindMem", true);
}

static void binding_addresses_to_a_multicast_group_anchors_them(void)
{
    expect_binding_to_keep_the_context("cuMulticastBindAddr", false);
}

static void binding_memory_to_an_endpoint_refuses(void)
{
    bind_after_a_wake("cuLogicalEndpointBindMem", ENDPOINT, true);
    expect_refusal("cuLogicalEndpointBindMem");
}

static void binding_addresses_to_an_endpoint_refuses(void)
{
    bind_after_a_wake("cuLogicalEndpointBindAddr", ENDPOINT, false);
    expect_refusal("cuLogicalEndpointBindAddr");
}

static void exporting_an_endpoint_refuses(void)
{
    char exported[64];
    CHECK(look_up("cuLogicalEndpointExport")((uintptr_t)exported, ENDPOINT, 1, 0, 0, 0, 0));
    expect_refusal("cuLogicalEndpointExport");
}

static void importing_an_endpoint_refuses(void)
{
    const char exported[64] = "";
    CHECK(look_up("cuLogicalEndpointImport")(ENDPOINT, (uintptr_t)exported, 1, 0, 0, 0, 0));
    expect_refusal("cuLogicalEndpointImport");
}

static void give_a_trim_its_chance(void)
{
    raise(SIGUSR1);
    sleep_ms(200);
}

static void a_trim_waits_for_a_recapture(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(look_up("cuStreamBeginRecaptureToGraph")((uintptr_t)stream, CU_STREAM_CAPTURE_MODE_GLOBAL,
                                                   (uintptr_t)graph, 0, 0, 0, 0));
    give_a_trim_its_chance();
    finish_capture(stream);
    fall_asleep();
}

static void a_capture_for_graphics_is_seen_to_end(void)
{
    const uintptr_t stream = (uintptr_t)new_stream(CU_STREAM_NON_BLOCKING), parameters[2] = {0};
    CHECK(look_up("cuStreamBeginCaptureToCig")(stream, (uintptr_t)parameters, 0, 0, 0, 0, 0));
    give_a_trim_its_chance();
    CHECK(look_up("cuStreamEndCaptureToCig")(stream, 0, 0, 0, 0, 0, 0));
    EXPECT_EQ(vacate_trim(NULL), VACATE_DONE);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(looking_up_refuses_nothing),
        TEST_CASE(calling_an_unknown_revision_wakes_and_refuses_later_sleeps),
        TEST_CASE(binding_memory_to_a_multicast_group_anchors_it),
        TEST_CASE(binding_addresses_to_a_multicast_group_anchors_them),
        TEST_CASE(binding_memory_to_an_endpoint_refuses),
        TEST_CASE(binding_addresses_to_an_endpoint_refuses),
        TEST_CASE(exporting_an_endpoint_refuses),
        TEST_CASE(importing_an_endpoint_refuses),
        TEST_CASE(a_trim_waits_for_a_recapture),
        TEST_CASE(a_capture_for_graphics_is_seen_to_end),
    };
    model = load_model();
    const int status = run_named_case(argc, argv, cases, COUNT_OF(cases));
    use_model(&model);
    return status;
}
