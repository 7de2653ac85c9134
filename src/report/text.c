#include "report/text.h"

#include "base/characters.h"
#include "base/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Makes room for `extra` bytes and a NUL.
static bool reserve(struct text *text, size_t extra)
{
    if (text->failed)
        return false;
    if (text->data && text->capacity - text->length > extra)
        return true;
    size_t capacity = 2 * text->capacity + extra + 256;
    char *data = realloc(text->data, capacity);
    text->failed = !data;
    if (data) {
        data[text->length] = '\0';
        text->data = data;
        text->capacity = capacity;
    }
    return data;
}

void text_bytes(struct text *text, const void *bytes, size_t size)
{
    if (!size || !reserve(text, size))
        return;
    memcpy(text->data + text->length, bytes, size);
    text->length += size;
    text->data[text->length] = '\0';
}

void text_raw(struct text *text, const char *string)
{
    text_bytes(text, string, strlen(string));
}

static void add_safely(struct text *text, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int size = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (size < 0 || !reserve(text, (size_t)size))
        return;
    char *to = text->data + text->length;
    vsnprintf(to, (size_t)size + 1, format, arguments);
    text->length += replace_unsafe_characters(to);
}

void text_add(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_safely(text, format, arguments);
    va_end(arguments);
}

void text_line(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_safely(text, format, arguments);
    va_end(arguments);
    text_raw(text, "\n");
}

bool text_read(struct text *text, int descriptor, size_t limit)
{
    while (text->length <= limit && reserve(text, 4096)) {
        ssize_t size = read(descriptor, text->data + text->length, text->capacity - text->length - 1);
        if (size == 0)
            return true;
        if (size < 0 && errno != EINTR)
            return false;
        text->length += size > 0 ? (size_t)size : 0;
        text->data[text->length] = '\0';
    }
    errno = text->failed ? ENOMEM : EFBIG;
    return false;
}

void text_free(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}

struct duration_text format_duration(uint64_t nanoseconds)
{
    struct duration_text duration;
    uint64_t milliseconds = nanoseconds / MILLISECOND, seconds = nanoseconds / SECOND;
    if (seconds < 1)
        snprintf(duration.text, sizeof duration.text, "%" PRIu64 " ms", milliseconds);
    else if (seconds < 60)
        snprintf(duration.text, sizeof duration.text, "%" PRIu64 ".%" PRIu64 " s", seconds,
                 milliseconds / 100 % 10);
    else if (seconds < 3600)
        snprintf(duration.text, sizeof duration.text, "%" PRIu64 " min %" PRIu64 " s", seconds / 60,
                 seconds % 60);
    else
        snprintf(duration.text, sizeof duration.text, "%" PRIu64 " h %" PRIu64 " min", seconds / 3600,
                 seconds / 60 % 60);
    return duration;
}
