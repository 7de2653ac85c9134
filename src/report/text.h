// Output that grows in memory. Start from {0}. Once memory runs out, `failed` is set and nothing more is
// added.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct text {
    char *data; // NUL-terminated, or NULL while empty
    size_t length;
    size_t capacity;
    bool failed;
};

// These two are safe for a terminal whatever their arguments: control characters, newlines among them, and
// invalid UTF-8 become '?'. Avoid %f, which follows the server's locale.
void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_line(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

// These two add exactly what they are given.
void text_bytes(struct text *text, const void *bytes, size_t size);
void text_raw(struct text *text, const char *string);

// Adds the rest of a file, up to `limit` bytes in all. On failure it returns false and sets errno.
bool text_read(struct text *text, int descriptor, size_t limit);

void text_free(struct text *text);

struct duration_text {
    char text[32];
};

// "12 ms", "3.4 s", "5 min 12 s", "2 h 5 min". The text lasts until the end of the calling expression.
struct duration_text format_duration(uint64_t nanoseconds);

#define DURATION_TEXT(nanoseconds) (format_duration(nanoseconds).text)
