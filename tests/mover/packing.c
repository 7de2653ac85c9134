/* packing CASE, with a SEED: every bit of a packed page comes back, from the kernels alone and through a
 * sleep. */
#include "../sleep/sleeper.h"
#include "mover/kernel_module.h"
#include "weights.h"

#include <stdlib.h>

enum {
    PATTERNS_IN_A_PAGE = 2048,
    MAX_PAGES = 64
};

static uint16_t pages[MAX_PAGES][PAGE_VALUES], found[PAGE_VALUES];
static bool is_to_fit[MAX_PAGES];
static size_t page_count;
static uint64_t state;
static CUdeviceptr block;

static uint16_t *add_page(enum number_type type, bool fits)
{
    fill_with_weights(pages[page_count], PAGE_VALUES, type, &state);
    is_to_fit[page_count] = fits;
    return pages[page_count++];
}

static void add_usual_pages(void)
{
    for (enum number_type type = 0; type < NUMBER_TYPES; type++)
        add_page(type, type != RANDOM_BITS);
    /* A tensor at an odd place between others, and one that ends in the page. */
    fill_with_weights(add_page(BF16, true) + 12345, PAGE_VALUES / 2, FP32_FROM_BF16, &state);
    memset(add_page(BF16, true) + 54321, 0, GRAIN - 54321 * sizeof(uint16_t));
}

static void add_pages_at_the_limit(void)
{
    for (enum number_type type = BF16; type <= FP16_FROM_BF16; type++)
        for (uint64_t patches = MAX_PATCHES - 1; patches <= MAX_PATCHES + 1; patches++)
            add_outliers(add_page(type, patches <= MAX_PATCHES), patches, &state);
    /* The sample sees none of what keeps this one from fitting. */
    uint16_t *page = add_page(BF16, false);
    for (size_t place = 0; place < PAGE_VALUES; place++)
        page[place] = is_in_sample(place) ? page[place] : (uint16_t)next_random(&state);
}

/* Among weights, so that nearly all are patches. The first and the last value of a page are among them. */
static void add_every_pattern_as_a_patch(enum number_type type)
{
    for (size_t first = 0; first < 65536; first += PATTERNS_IN_A_PAGE) {
        uint16_t *page = add_page(type, true);
        for (size_t i = 0; i < PATTERNS_IN_A_PAGE; i++)
            page[i * (PAGE_VALUES - 1) / (PATTERNS_IN_A_PAGE - 1)] = (uint16_t)(first + i);
    }
}

/* 16 high bytes in each page, so that all are coded. */
static void add_every_pattern_as_a_code(unsigned rotation)
{
    for (size_t first = 0; first < 65536; first += 4096) {
        uint16_t *page = pages[page_count];
        is_to_fit[page_count++] = true;
        for (size_t i = 0; i < PAGE_VALUES; i++)
            page[i] =
                rotate_right((uint16_t)(first + (i < 4096 ? i : next_random(&state) % 4096)), 16 - rotation);
    }
}

static void upload(void)
{
    if (!block)
        block = plain_block(page_count * GRAIN);
    CHECK(cuMemcpyHtoD(block, pages, page_count * GRAIN));
}

static void expect_page(size_t index, const void *right, size_t size)
{
    CHECK(cuMemcpyDtoH(found, block + index * GRAIN, GRAIN));
    EXPECT(memcmp(found, right, size) == 0);
}

static void run(const char *name, size_t blocks, void *parameter)
{
    static CUmodule module;
    CUfunction function;
    if (!module)
        CHECK(cuModuleLoadData(&module, kernel_module));
    CHECK(cuModuleGetFunction(&function, module, name));
    CHECK(cuLaunchKernel(function, (unsigned)blocks, 1, 1, PACKING_KERNEL_THREADS, 1, 1, 0, NULL, &parameter,
                         NULL));
    CHECK(cuCtxSynchronize());
}

static int compare_patches(const void *left, const void *right)
{
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static void expect_packed_as_on_host(size_t index)
{
    struct packed_page *both = malloc(2 * GRAIN), *ours = (struct packed_page *)((char *)both + GRAIN);
    CHECK(cuMemcpyDtoH(both, block + index * GRAIN, GRAIN));
    pack_on_host(memcpy(ours, pages[index], GRAIN));
    qsort(both->patches, MAX_PATCHES, sizeof(uint32_t), compare_patches);
    qsort(ours->patches, MAX_PATCHES, sizeof(uint32_t), compare_patches);
    EXPECT(memcmp(both, ours, PACKED_PAGE_BYTES) == 0);
    free(both);
}

static void hold_kernels_to_the_host(void)
{
    struct page_survey surveys[MAX_PAGES] = {0};
    struct page_batch batch = {0};
    size_t count = 0;
    for (size_t i = 0; i < page_count; i++)
        surveys[i].address = block + i * GRAIN;
    CUdeviceptr table = plain_block(sizeof surveys);
    CHECK(cuMemcpyHtoD(table, surveys, sizeof surveys));
    /* As in a sleep. A kernel that needed a stack would need memory at a wake. */
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 0));
    run(SURVEY_KERNEL_NAME, page_count, &table);
    CHECK(cuMemcpyDtoH(surveys, table, sizeof surveys));
    for (size_t i = 0; i < page_count; i++) {
        EXPECT_EQ(surveys[i].patches_needed, survey_on_host(pages[i]));
        EXPECT_EQ(surveys[i].patches_needed <= MAX_PATCHES, is_to_fit[i]);
        if (is_to_fit[i])
            batch.addresses[count++] = surveys[i].address;
    }
    run(PACK_KERNEL_NAME, count, &batch);
    for (size_t i = 0; i < page_count; i++) {
        if (is_to_fit[i]) {
            expect_packed_as_on_host(i);
            CHECK(cuMemsetD8(block + i * GRAIN + PACKED_PAGE_BYTES, 0xa5, GRAIN - PACKED_PAGE_BYTES));
        }
    }
    run(UNPACK_KERNEL_NAME, count, &batch);
    size_t limit;
    CHECK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
    EXPECT_EQ(limit, 0);
}

static void expect_all_pages(void)
{
    for (size_t i = 0; i < page_count; i++)
        expect_page(i, pages[i], GRAIN);
}

static void sleep_and_compare(void)
{
    upload();
    fall_asleep();
    /* A cache is pinned meanwhile. */
    sleep_ms(100);
    expect_all_pages();
}

/* Under the shim it says how many pages fit, and waits to be put to sleep. */
static void go_there_and_back(void)
{
    upload();
    if (getenv("KERNELS_ALONE")) {
        hold_kernels_to_the_host();
    } else {
        size_t fitting = 0;
        for (size_t i = 0; i < page_count; i++)
            fitting += is_to_fit[i];
        say("%zu %zu", fitting, page_count - fitting);
        hear();
    }
    expect_all_pages();
}

static void usual_and_limit(void)
{
    add_usual_pages();
    add_pages_at_the_limit();
    go_there_and_back();
}

static void patterns_in_bf16(void)
{
    add_every_pattern_as_a_patch(BF16);
    add_every_pattern_as_a_code(0);
    go_there_and_back();
}

static void patterns_in_fp16(void)
{
    add_every_pattern_as_a_patch(FP16_FROM_BF16);
    add_every_pattern_as_a_code(FP16_ROTATION);
    go_there_and_back();
}

/* Pages turn from each kind into each other one, or stay, so that slots are added, reused and outgrown. */
static void changing_kinds(void)
{
    page_count = 8;
    for (int round = 0; round < 12; round++) {
        for (size_t i = 0; i < page_count; i++) {
            /* At first none is plain, since the first that outgrows its slot changes all slots. */
            const unsigned kind = next_random(&state) % (round < 5 ? 5 : 6);
            if (kind == 0)
                memset(pages[i], 0, GRAIN);
            else if (kind > 2)
                fill_with_weights(pages[i], PAGE_VALUES, kind == 5 ? RANDOM_BITS : kind - 3, &state);
        }
        sleep_and_compare();
    }
}

/* The server's own VMM memory can be larger than what is pinned at a time. */
static void one_large_handle(void)
{
    const size_t count = 100, size = count * GRAIN;
    CUmemGenericAllocationHandle handle;
    const CUdeviceptr start = mapped_block(size, &handle);
    for (uint32_t first = 1; first < 4; first++) {
        write_pattern(start, size, first);
        fall_asleep();
        sleep_ms(300);
        expect_pattern(start, size, first);
    }
}

int main(int argc, char **argv)
{
    const char *seed = getenv("SEED");
    state = seed ? strtoull(seed, NULL, 10) : 1;
    use_primary_context(0);
    const struct test_case cases[] = {TEST_CASE(usual_and_limit), TEST_CASE(patterns_in_bf16),
                                      TEST_CASE(patterns_in_fp16), TEST_CASE(changing_kinds),
                                      TEST_CASE(one_large_handle)};
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
