/* sleep_cycles plain|pool GIB [bf16|FILE]: holds that much, and obeys each line of stdin. The contents are
 * random bytes, made-up weights, or the start of a file, over and over.
 *
 * "cycle N" changes N% of the pages, and prints the seconds of a sleep and of its wake, and the bytes held
 * asleep. "check" compares every byte. "copy" prints the seconds of a pinned copy of that size each way.
 * "pair BYTES" prints the nanoseconds of a stream-ordered allocation and its free. "compute" keeps the GPU
 * busy from then on. Any other line is only answered. */
#include "../mover/weights.h"
#include "cycle.h"

#include <stdio.h>
#include <stdlib.h>

#define BLOCK_SIZE (256 * MIB)
#define PAGE (2 * MIB)
#define BLOCK_PAGES (BLOCK_SIZE / PAGE)

static CUdeviceptr blocks[256];
static uint32_t values[COUNT_OF(blocks) * BLOCK_PAGES];
static size_t page_count;
static char *contents; /* of each block, but for the last word of each page */

static CUdeviceptr page_at(size_t page)
{
    return blocks[page / BLOCK_PAGES] + page % BLOCK_PAGES * PAGE;
}

static void change_pages(unsigned percent)
{
    static uint32_t last_value;
    for (size_t page = 0; page < page_count; page++)
        if ((page + 1) * percent / 100 != page * percent / 100)
            CHECK(cuMemsetD32(page_at(page) + PAGE - sizeof *values, values[page] = ++last_value, 1));
    CHECK(cuCtxSynchronize());
}

static size_t read_start_of(const char *path)
{
    FILE *file = fopen(path, "rb");
    EXPECT(file);
    size_t size = fread(contents, 1, BLOCK_SIZE, file) / sizeof(uint32_t) * sizeof(uint32_t);
    fclose(file);
    EXPECT(size > 0);
    return size;
}

static void fill_blocks(const char *source)
{
    size_t size = 4 * PAGE;
    uint64_t state = 1;
    contents = malloc(BLOCK_SIZE);
    EXPECT(contents);
    if (source && strcmp(source, "bf16") != 0)
        size = read_start_of(source);
    else
        fill_with_weights((uint16_t *)contents, size / sizeof(uint16_t), source ? BF16 : RANDOM_BITS, &state);
    for (size_t done = size; done < BLOCK_SIZE; done += size)
        memcpy(contents + done, contents, size < BLOCK_SIZE - done ? size : BLOCK_SIZE - done);
    CHECK(cuMemcpyHtoD(blocks[0], contents, BLOCK_SIZE));
    for (size_t i = 1; i < page_count / BLOCK_PAGES; i++)
        CHECK(cuMemcpyDtoD(blocks[i], blocks[0], BLOCK_SIZE));
}

static void check(void)
{
    char *found;
    CHECK(cuMemAllocHost((void **)&found, PAGE));
    for (size_t page = 0; page < page_count; page++) {
        CHECK(cuMemcpyDtoH(found, page_at(page), PAGE));
        EXPECT(memcmp(found, contents + page % BLOCK_PAGES * PAGE, PAGE - sizeof *values) == 0);
    }
    CHECK(cuMemFreeHost(found));
    say("0");
}

static void compute(void)
{
    const struct kernels kernels = load_kernels();
    const CUdeviceptr word = plain_block(KIB);
    say("0");
    for (;;) {
        CHECK(launch_fill_after_delay(&kernels, NULL, word, 1, 1, 200));
        CHECK(cuCtxSynchronize());
    }
}

static uint32_t last_word_of(size_t page)
{
    uint32_t word;
    CHECK(cuMemcpyDtoH(&word, page_at(page) + PAGE - sizeof word, sizeof word));
    return word;
}

static void cycle(unsigned percent)
{
    change_pages(percent);
    struct cycle times = time_cycle(blocks[0]);
    for (size_t page = 0; page < page_count; page++)
        EXPECT_EQ(last_word_of(page), values[page]);
    say("%.4f %.4f %zu", times.sleep_ns / 1e9, times.wake_ns / 1e9, times.held_asleep);
}

static void copy(void)
{
    static void *pinned;
    if (!pinned)
        CHECK(cuMemAllocHost(&pinned, BLOCK_SIZE));
    double seconds[2];
    for (int is_in = 0; is_in < 2; is_in++) {
        double began = now_ns();
        for (size_t i = 0; i < page_count / BLOCK_PAGES; i++)
            CHECK(is_in ? cuMemcpyHtoDAsync(blocks[i], pinned, BLOCK_SIZE, NULL)
                        : cuMemcpyDtoHAsync(pinned, blocks[i], BLOCK_SIZE, NULL));
        CHECK(cuCtxSynchronize());
        seconds[is_in] = (now_ns() - began) / 1e9;
    }
    say("%.4f %.4f 0", seconds[0], seconds[1]);
}

static void pair(size_t size)
{
    enum {
        PAIRS = 20000
    };
    default_pool(0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuMemFreeAsync(pool_block(size, stream), stream));
    double began = now_ns();
    for (int i = 0; i < PAIRS; i++)
        CHECK(cuMemFreeAsync(pool_block(size, stream), stream));
    say("%.1f", (now_ns() - began) / PAIRS);
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuStreamDestroy(stream));
}

int main(int argc, char **argv)
{
    EXPECT(argc == 3 || argc == 4);
    page_count = strtoul(argv[2], NULL, 10) * GIB / PAGE;
    EXPECT_LE(page_count, COUNT_OF(values));
    use_primary_context(0);
    for (size_t i = 0; i < page_count / BLOCK_PAGES; i++)
        blocks[i] = strcmp(argv[1], "pool") == 0 ? pool_block(BLOCK_SIZE, NULL) : plain_block(BLOCK_SIZE);
    if (page_count)
        fill_blocks(argv[3]);
    change_pages(100);
    for (const char *line; (line = hear());) {
        size_t number = strtoul(line + strcspn(line, " "), NULL, 10);
        if (strncmp(line, "cycle", strlen("cycle")) == 0)
            cycle((unsigned)number);
        else if (strncmp(line, "pair", strlen("pair")) == 0)
            pair(number);
        else if (strcmp(line, "check") == 0)
            check();
        else if (strcmp(line, "compute") == 0)
            compute();
        else if (strcmp(line, "copy") == 0)
            copy();
        else
            say("0");
    }
    return 0;
}
