// Sizes and GPU ids as people read them.
#pragma once

#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

struct size_text {
    char text[24];
};

// "512 B", "1.5 KiB", "526 MiB", "4.00 GiB". The text lasts until the end of the calling expression.
struct size_text format_size(uint64_t bytes);

#define SIZE_TEXT(bytes) (format_size(bytes).text)

static inline uint64_t subtract_or_zero(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

static inline uint64_t smaller(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

static inline uint64_t larger(uint64_t one, uint64_t other)
{
    return one > other ? one : other;
}

static inline uint64_t round_up(uint64_t size, uint64_t unit)
{
    return (size + unit - 1) / unit * unit;
}

// As nvidia-smi spells it.
void format_gpu_uuid(const char bytes[16], char text[41]);
