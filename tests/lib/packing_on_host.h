/* mover/packed_page.h on the host: what the simulator runs, and what the GPU's kernels are held to. */
#pragma once

#include "mover/packed_page.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

enum {
    PAGE_VALUES = PAGE_TILES * TILE_VALUES,
    GROUP_VALUES = 8,
    NO_CODE = DICTIONARY_SIZE
};

struct dictionary {
    uint8_t bytes[DICTIONARY_SIZE], codes[256];
    unsigned rotation, covered;
};

static inline uint16_t rotate_right(uint16_t value, unsigned bits)
{
    return (uint16_t)(value >> bits | (unsigned)value << (16 - bits));
}

static inline size_t start_of_sample(size_t group)
{
    return group * (PAGE_VALUES / SAMPLE_GROUPS) + group % 128 * GROUP_VALUES;
}

static inline struct dictionary dictionary_with(const uint16_t *page, unsigned rotation)
{
    unsigned counts[256] = {0};
    for (size_t group = 0; group < SAMPLE_GROUPS; group++)
        for (size_t i = 0; i < GROUP_VALUES; i++)
            counts[rotate_right(page[start_of_sample(group) + i], rotation) >> 8]++;
    struct dictionary dictionary = {.rotation = rotation};
    memset(dictionary.codes, NO_CODE, sizeof dictionary.codes);
    for (int code = 0; code < DICTIONARY_SIZE; code++) {
        int best = -1;
        for (int byte = 0; byte < 256; byte++)
            if (dictionary.codes[byte] == NO_CODE && (best < 0 || counts[byte] > counts[best]))
                best = byte;
        dictionary.codes[best] = (uint8_t)code;
        dictionary.bytes[code] = (uint8_t)best;
        dictionary.covered += counts[best];
    }
    return dictionary;
}

static inline struct dictionary dictionary_of(const uint16_t *page)
{
    const struct dictionary plain = dictionary_with(page, 0), rotated = dictionary_with(page, FP16_ROTATION);
    return rotated.covered > plain.covered ? rotated : plain;
}

/* Most tests fill their blocks with one word, and would spend their time here without this short cut. */
static inline bool repeats_every(const void *bytes, size_t width, size_t size)
{
    return memcmp(bytes, (const char *)bytes + width, size - width) == 0;
}

static inline void repeat_every(void *bytes, size_t width, size_t size)
{
    for (size_t done = width; done < size; done *= 2)
        memcpy((char *)bytes + done, bytes, done);
}

static inline size_t values_to_look_at(const uint16_t *tile)
{
    return repeats_every(tile, 2 * sizeof *tile, TILE_VALUES * sizeof *tile) ? 2 : TILE_VALUES;
}

static inline uint64_t survey_on_host(const uint16_t *page)
{
    const struct dictionary dictionary = dictionary_of(page);
    if (dictionary.covered < SAMPLE_GROUPS * GROUP_VALUES - MAX_SAMPLE_MISSES)
        return PAGE_VALUES;
    uint64_t misses = 0;
    for (const uint16_t *tile = page; tile < page + PAGE_VALUES; tile += TILE_VALUES)
        for (size_t i = 0, count = values_to_look_at(tile); i < count; i++)
            if (dictionary.codes[rotate_right(tile[i], dictionary.rotation) >> 8] == NO_CODE)
                misses += TILE_VALUES / count;
    return misses;
}

/* In place. The page must fit. */
static inline void pack_on_host(void *memory)
{
    const struct dictionary dictionary = dictionary_of(memory);
    struct packed_page *packed = memory;
    uint32_t patches[MAX_PATCHES] = {0}, *next_patch = patches;
    for (size_t tile = 0; tile < PAGE_TILES; tile++) {
        const uint16_t *values = (const uint16_t *)memory + tile * TILE_VALUES;
        const size_t count = values_to_look_at(values);
        struct packed_tile out;
        for (size_t i = 0; i < count; i++) {
            const uint16_t value = rotate_right(values[i], dictionary.rotation);
            const uint8_t code = dictionary.codes[value >> 8];
            out.low_bytes[i] = (uint8_t)value;
            out.codes[i / 2] = (uint8_t)(i % 2 ? out.codes[i / 2] | code % NO_CODE << 4 : code % NO_CODE);
            for (size_t place = i; code == NO_CODE && place < TILE_VALUES; place += count)
                *next_patch++ =
                    (uint32_t)((tile * TILE_VALUES + place) << 8 | (value >> 8 ^ dictionary.bytes[0]));
        }
        repeat_every(out.low_bytes, count, sizeof out.low_bytes);
        repeat_every(out.codes, count / 2, sizeof out.codes);
        memcpy(&packed->tiles[tile], &out, sizeof out);
    }
    memcpy(packed->dictionary, dictionary.bytes, sizeof packed->dictionary);
    memcpy(&packed->rotation, &dictionary.rotation, sizeof packed->rotation);
    memset(packed->unused, 0, sizeof packed->unused);
    memcpy(packed->patches, patches, sizeof patches);
}

static inline void unpack_on_host(void *memory)
{
    const struct packed_page *packed = memory;
    uint16_t *page = memory;
    uint8_t dictionary[DICTIONARY_SIZE];
    uint32_t patches[MAX_PATCHES], rotation;
    memcpy(dictionary, packed->dictionary, sizeof dictionary);
    memcpy(patches, packed->patches, sizeof patches);
    memcpy(&rotation, &packed->rotation, sizeof rotation);
    for (size_t tile = PAGE_TILES; tile--;) {
        const struct packed_tile *in = &packed->tiles[tile];
        const bool repeats = repeats_every(in->low_bytes, 2, sizeof in->low_bytes) &&
                             repeats_every(in->codes, 1, sizeof in->codes);
        const size_t count = repeats ? 2 : TILE_VALUES;
        uint16_t values[TILE_VALUES];
        for (size_t i = 0; i < count; i++)
            values[i] = rotate_right(
                (uint16_t)(dictionary[in->codes[i / 2] >> i % 2 * 4 & 15] << 8 | in->low_bytes[i]),
                16 - rotation);
        repeat_every(values, count * sizeof *values, sizeof values);
        memcpy(page + tile * TILE_VALUES, values, sizeof values);
    }
    for (size_t i = 0; i < MAX_PATCHES; i++)
        page[patches[i] >> 8] ^= rotate_right((uint16_t)(patches[i] << 8), 16 - rotation);
}
