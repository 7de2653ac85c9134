/* cuGetProcAddress hands out the addresses of exported symbols. */
#include "common.h"

static void *look_up(const char *name, int version, cuuint64_t flags)
{
    void *function;
    CHECK(cuGetProcAddress(name, &function, version, flags, NULL));
    return function;
}

#define EXPECT_VARIANT(name, version, stream, symbol)                                                        \
    EXPECT_EQ(look_up(name, version, CU_GET_PROC_ADDRESS_##stream), driver_symbol(symbol))

static void the_flags_choose_the_stream_variant(void)
{
    EXPECT_VARIANT("cuMemAlloc", 12000, DEFAULT, "cuMemAlloc_v2");
    EXPECT_VARIANT("cuMemFree", 12000, PER_THREAD_DEFAULT_STREAM, "cuMemFree_v2");
    EXPECT_VARIANT("cuMemAllocAsync", 12000, LEGACY_STREAM, "cuMemAllocAsync");
    EXPECT_VARIANT("cuMemAllocAsync", 12000, PER_THREAD_DEFAULT_STREAM, "cuMemAllocAsync_ptsz");
    EXPECT_VARIANT("cuMemFreeAsync", 12000, DEFAULT, "cuMemFreeAsync");
    EXPECT_VARIANT("cuMemFreeAsync", 12000, PER_THREAD_DEFAULT_STREAM, "cuMemFreeAsync_ptsz");
    EXPECT_VARIANT("cuMemcpyHtoD", 12000, PER_THREAD_DEFAULT_STREAM, "cuMemcpyHtoD_v2_ptds");
}

static void the_version_chooses_the_revision(void)
{
    require_driver(13000);
    EXPECT_VARIANT("cuGetProcAddress", 11030, DEFAULT, "cuGetProcAddress");
    EXPECT_VARIANT("cuGetProcAddress", 12000, DEFAULT, "cuGetProcAddress_v2");
    EXPECT_VARIANT("cuCtxCreate", 11000, DEFAULT, "cuCtxCreate_v2");
    EXPECT_VARIANT("cuCtxCreate", 12000, DEFAULT, "cuCtxCreate_v3");
    EXPECT_VARIANT("cuCtxCreate", 13000, DEFAULT, "cuCtxCreate_v4");
    EXPECT_VARIANT("cuCtxSynchronize", 13000, DEFAULT, "cuCtxSynchronize_v2");
}

static void an_unknown_name_gives_null(void)
{
    EXPECT_EQ(look_up("cuNothingOfTheKind", 12000, CU_GET_PROC_ADDRESS_DEFAULT), NULL);
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(the_flags_choose_the_stream_variant),
        TEST_CASE(the_version_chooses_the_revision),
        TEST_CASE(an_unknown_name_gives_null),
    };
    CHECK(cuInit(0));
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
