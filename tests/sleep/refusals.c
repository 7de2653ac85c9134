/* Servers that must not sleep, and go on working after they have been asked to. */
#include "sleeper.h"

static struct model model;

static void endless_kernel(void)
{
    struct kernels kernels = load_kernels();
    CUdeviceptr words = plain_block(4 * MIB);
    uint32_t *flag = new_flag();
    CHECK(launch_fill_after_flag(&kernels, new_stream(CU_STREAM_NON_BLOCKING), words, MIB, 7, flag));
    expect_refusal("did not drain");
    raise_flag(flag);
    fall_asleep();
    EXPECT_FILLED(words, MIB, 7);
}

static void open_capture(void)
{
    struct kernels kernels = load_kernels();
    CUdeviceptr words = plain_block(4 * MIB);
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch_fill(&kernels, stream, words, MIB, 7));
    expect_refusal("a stream capture is open");
    CHECK(launch_add(&kernels, stream, words, MIB, 1));
    CUgraphExec graph = finish_capture(stream);
    fall_asleep();
    CHECK(cuGraphLaunch(graph, stream));
    EXPECT_FILLED(words, MIB, 8);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(endless_kernel),
        TEST_CASE(open_capture),
    };
    model = load_model();
    int status = run_named_case(argc, argv, cases, COUNT_OF(cases));
    use_model(&model);
    return status;
}
