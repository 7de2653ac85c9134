// A page of 16-bit values in three quarters of its size, without loss. In model weights nearly all values
// have one of a few high bytes, which hold the sign and most of the exponent. So a page has a dictionary of
// 16 such bytes, and a value takes its low byte and a 4-bit code. FP32 that came from BF16 is the same with
// zeros between. FP16 that came from BF16 ends in three zero bits, and becomes the same once those are
// rotated to the top.
//
// The values are taken a tile at a time. After the tiles comes a trailer, which mends the values whose high
// byte is not in the dictionary. A page fits if there is room for all of those. mover/packing_kernels.h does
// the work.
#pragma once

#include <stdint.h>

enum {
    DICTIONARY_SIZE = 16,
    FP16_ROTATION = 3,
    TILE_VALUES = 8192,
    PAGE_TILES = 128,
    MAX_PATCHES = 4088,
};

struct packed_page {
    struct packed_tile {
        uint8_t low_bytes[TILE_VALUES];
        uint8_t codes[TILE_VALUES / 2]; // an even value's in the low half; 0 for one that is patched
    } tiles[PAGE_TILES];
    uint8_t dictionary[DICTIONARY_SIZE];
    uint32_t rotation; // of each value to the right, before it was split
    uint32_t unused[3];
    // In any order: a value's place in the page << 8, and what its high byte differs in. The rest are 0.
    uint32_t patches[MAX_PATCHES];
};

#define PACKED_PAGE_BYTES sizeof(struct packed_page)

_Static_assert(PACKED_PAGE_BYTES % 4096 == 0, "for pinning, and for direct writes to the file");

// The dictionary and the rotation come from a sample: 8 values of each 1024. Where too many of those miss it,
// the rest are not looked at.
enum {
    SAMPLE_GROUPS = 1024,
    MAX_SAMPLE_MISSES = 128,
};

// The kernel reads the address, and adds to the count, which must start as zero.
struct page_survey {
    uint64_t address;
    uint64_t patches_needed; // exact if the page fits
};

enum {
    BATCH_PAGES = 256
};

struct page_batch {
    uint64_t addresses[BATCH_PAGES];
};
