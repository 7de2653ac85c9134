// The hash that tells whether a page has changed: NH, the universal hash of UMAC, on 64-bit words. Under a
// random key, two pages that differ in any way get the same hash with a probability of at most 2^-64.
// mover/digest_kernel.h computes the same on the GPU.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HASHED_PAGE_BYTES = 2 << 20 // and the key has as many
};

struct page_hash {
    uint64_t low, high;
};

// The kernel reads the address, and adds to the rest, which must start as zero.
struct page_digest {
    uint64_t address;
    struct page_hash hash;
    uint64_t set_bits; // all of the page's words, or-ed together
};

static inline bool page_hashes_are_equal(struct page_hash one, struct page_hash other)
{
    return one.low == other.low && one.high == other.high;
}

static inline struct page_digest page_digest_on_host(const uint64_t *page, size_t size, const uint64_t *key)
{
    __extension__ typedef unsigned __int128 wide;
    wide sum = 0;
    uint64_t set_bits = 0;
    for (size_t i = 0; i < size / sizeof *page; i += 2) {
        sum += (wide)(page[i] + key[i]) * (page[i + 1] + key[i + 1]);
        set_bits |= page[i] | page[i + 1];
    }
    return (struct page_digest){(uintptr_t)page, {(uint64_t)sum, (uint64_t)(sum >> 64)}, set_bits};
}
