/* The digest kernel against the host's version, and both against a definition in 32-bit steps. */
#include "mover/kernel_module.h"
#include "mover/page_hash.h"
#include "scenario.h"

#include <stdlib.h>

#define WORDS (HASHED_PAGE_BYTES / sizeof(uint64_t))

enum {
    PAGES = 6
};

static uint64_t key[WORDS], pages[PAGES][WORDS];

static void fill_at_random(uint64_t *words, uint64_t *state)
{
    for (size_t i = 0; i < WORDS; i++) {
        words[i] = (uint64_t)next_random(state) << 33;
        words[i] ^= (uint64_t)next_random(state) << 16;
        words[i] ^= next_random(state);
    }
}

static struct page_hash by_long_multiplication(const uint64_t *page)
{
    uint64_t digits[5] = {0};
    for (size_t i = 0; i < WORDS; i += 2) {
        uint64_t a = page[i] + key[i], b = page[i + 1] + key[i + 1];
        for (int x = 0; x < 2; x++) {
            for (int y = 0; y < 2; y++) {
                uint64_t product = (uint64_t)(uint32_t)(a >> 32 * x) * (uint32_t)(b >> 32 * y);
                digits[x + y] += (uint32_t)product;
                digits[x + y + 1] += product >> 32;
            }
        }
    }
    for (int i = 0; i < 4; i++)
        digits[i + 1] += digits[i] >> 32;
    return (struct page_hash){digits[1] << 32 | (uint32_t)digits[0], digits[3] << 32 | (uint32_t)digits[2]};
}

static CUdeviceptr upload(const void *bytes, size_t size)
{
    CUdeviceptr block = plain_block(size);
    CHECK(cuMemcpyHtoD(block, bytes, size));
    return block;
}

int main(int argc, char **argv)
{
    EXPECT_EQ(argc, 2);
    uint64_t state = strtoull(argv[1], NULL, 10);
    fill_at_random(key, &state);
    fill_at_random(pages[0], &state);
    memset(pages[2], 0xff, sizeof *pages);
    pages[3][0] = 1;
    pages[4][WORDS - 1] = UINT64_C(1) << 63;
    /* Every product is as large as can be, so every carry happens. */
    for (size_t i = 0; i < WORDS; i++)
        pages[5][i] = ~key[i];

    use_primary_context(0);
    struct page_digest digests[PAGES] = {0};
    for (int i = 0; i < PAGES; i++)
        digests[i].address = upload(pages[i], sizeof *pages);
    CUdeviceptr device_key = upload(key, sizeof key), results = upload(digests, sizeof digests);
    CUmodule module;
    CUfunction function;
    CHECK(cuModuleLoadData(&module, kernel_module));
    CHECK(cuModuleGetFunction(&function, module, DIGEST_KERNEL_NAME));
    CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 0));
    CHECK(cuLaunchKernel(function, PAGES, 1, 1, DIGEST_KERNEL_THREADS, 1, 1, 0, NULL,
                         (void *[]){&results, &device_key}, NULL));
    CHECK(cuMemcpyDtoH(digests, results, sizeof digests));
    for (int i = 0; i < PAGES; i++) {
        struct page_digest on_host = page_digest_on_host(pages[i], sizeof *pages, key);
        EXPECT(page_hashes_are_equal(digests[i].hash, on_host.hash));
        EXPECT(page_hashes_are_equal(on_host.hash, by_long_multiplication(pages[i])));
        EXPECT_EQ(digests[i].set_bits, on_host.set_bits);
        EXPECT_EQ(digests[i].set_bits == 0, i == 1);
    }
    return 0;
}
