/* Pages of numbers such as models hold. */
#pragma once

#include "packing_on_host.h"
#include "scenario.h"

enum number_type {
    BF16,
    FP16_FROM_BF16,
    FP32_FROM_BF16,
    RANDOM_BITS,
    NUMBER_TYPES
};

/* Each halving of the size halves the share of the values, as near the middle of a bell curve. */
static inline void fill_with_weights(uint16_t *values, size_t count, enum number_type type, uint64_t *state)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = next_random(state), sign = bits & 0x8000, mantissa = bits & 0x7f;
        const unsigned halvings = (unsigned)__builtin_ctz(next_random(state) >> 8 | 1U << 20);
        if (type == RANDOM_BITS)
            values[i] = (uint16_t)bits;
        else if (type == FP16_FROM_BF16)
            values[i] =
                (uint16_t)(sign | (halvings < 12 ? (12 - halvings) << 10 | mantissa << 3 : bits & 0x3ff));
        else
            values[i] = (uint16_t)(type == BF16 || i % 2 ? sign | (124 - halvings) << 7 | mantissa : 0);
    }
}

static inline bool is_in_sample(size_t place)
{
    return place - start_of_sample(place / (PAGE_VALUES / SAMPLE_GROUPS)) < GROUP_VALUES;
}

/* Changes values outside the sample until the page needs that many patches, the first and the last place that
 * it can among them. */
static inline void add_outliers(uint16_t *page, uint64_t patches, uint64_t *state)
{
    const struct dictionary dictionary = dictionary_of(page);
    size_t place = GROUP_VALUES;
    for (uint64_t now = survey_on_host(page); now < patches;) {
        const uint16_t value = (uint16_t)next_random(state);
        if (dictionary.codes[rotate_right(value, dictionary.rotation) >> 8] != NO_CODE)
            continue;
        if (!is_in_sample(place)) {
            now += dictionary.codes[rotate_right(page[place], dictionary.rotation) >> 8] != NO_CODE;
            page[place] = value;
        }
        place = place == GROUP_VALUES ? PAGE_VALUES - GROUP_VALUES - 1 : next_random(state) % PAGE_VALUES;
    }
}
