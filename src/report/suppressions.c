#include "report/suppressions.h"

#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define LARGEST_FILE (16 * MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static void add_utf8(struct text *text, uint32_t code)
{
    static const unsigned char lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    unsigned char bytes[4];
    size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3f);
    bytes[0] = lead[length] | code;
    text_bytes(text, bytes, length);
}

// Windows PowerShell writes UTF-16. Without a byte order mark, it shows in the NUL half of the first
// character.
static void decode(const unsigned char *bytes, size_t size, struct text *text)
{
    bool little = size >= 2 && ((bytes[0] == 0xff && bytes[1] == 0xfe) || !bytes[1]);
    bool big = size >= 2 && ((bytes[0] == 0xfe && bytes[1] == 0xff) || !bytes[0]);
    if (!little && !big) {
        text_bytes(text, bytes, size);
        return;
    }
    uint32_t high = 0;
    for (size_t i = 0; i + 1 < size; i += 2) {
        uint32_t unit = (uint32_t)bytes[i + little] << 8 | bytes[i + !little];
        if (unit >> 10 == 0xd800 >> 10)
            high = unit & 0x3ff;
        else
            add_utf8(text, unit >> 10 == 0xdc00 >> 10 ? 0x10000 + (high << 10 | (unit & 0x3ff)) : unit);
    }
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t' || character == '\f' || character == '\x1a';
}

static char *skip_blanks(char *text)
{
    while (is_blank(*text))
        text++;
    return text;
}

static void blank_out(char *line, const char *invisible)
{
    while ((line = strstr(line, invisible)))
        memset(line, ' ', strlen(invisible));
}

// A '#' inside a word is no comment: the names of lambdas and closures have one.
static char *trim(char *line)
{
    blank_out(line, BYTE_ORDER_MARK);
    blank_out(line, NO_BREAK_SPACE);
    line = skip_blanks(line);
    size_t length = 0;
    while (line[length] && !(line[length] == '#' && (!length || is_blank(line[length - 1]))))
        length++;
    while (length && is_blank(line[length - 1]))
        length--;
    line[length] = '\0';
    return line;
}

static void parse_line(struct suppressions *suppressions, char *line, size_t number)
{
    line = trim(line);
    if (!*line)
        return;
    char *colon = strncasecmp(line, "leak", 4) == 0 ? skip_blanks(line + 4) : NULL;
    const char *pattern = colon && *colon == ':' ? skip_blanks(colon + 1) : "";
    if (*pattern)
        text_bytes(&suppressions->patterns, pattern, strlen(pattern) + 1);
    else if (!*suppressions->problem)
        snprintf(suppressions->problem, sizeof suppressions->problem,
                 "line %zu is \"%.60s\"; expected leak:PATTERN or a # comment", number, line);
}

bool suppressions_parse(struct suppressions *suppressions, const char *bytes, size_t size)
{
    struct text text = {0};
    decode((const unsigned char *)bytes, size, &text);
    for (size_t start = 0, number = 1; start < text.length; number++) {
        char *line = text.data + start;
        size_t length = strcspn(line, "\r\n");
        start += length + 1 + (line[length] == '\r' && line[length + 1] == '\n');
        line[length] = '\0';
        parse_line(suppressions, line, number);
    }
    if (text.failed || suppressions->patterns.failed)
        snprintf(suppressions->problem, sizeof suppressions->problem, "%s", strerror(ENOMEM));
    text_free(&text);
    return !*suppressions->problem;
}

bool suppressions_load(struct suppressions *suppressions, const char *path)
{
    // Opening a named pipe that nobody writes to must not keep a server from exiting.
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct text text = {0};
    if (file >= 0 && fcntl(file, F_SETFL, 0) == 0 && text_read(&text, file, LARGEST_FILE))
        suppressions_parse(suppressions, text.data, text.length);
    else
        snprintf(suppressions->problem, sizeof suppressions->problem, "%s", strerror(errno));
    if (file >= 0)
        close(file);
    text_free(&text);
    return !*suppressions->problem;
}

bool pattern_matches(const char *pattern, const char *name)
{
    if (!name)
        return false;
    bool at_start = *pattern == '^';
    pattern += at_start;
    for (;; at_start = false) {
        size_t length = strcspn(pattern, "*"), left = strlen(name);
        bool last = !pattern[length];
        if (last && length && pattern[length - 1] == '$') {
            length--;
            return (at_start ? left == length : left >= length) &&
                   memcmp(name + left - length, pattern, length) == 0;
        }
        const char *found = memmem(name, left, pattern, length);
        if (!found || (at_start && found != name))
            return false;
        if (last)
            return true;
        name = found + length;
        pattern += length + 1;
    }
}

bool suppressions_match(const struct suppressions *suppressions, const struct stack *stack)
{
    const struct text *patterns = &suppressions->patterns;
    for (size_t at = 0; at < patterns->length; at += strlen(patterns->data + at) + 1) {
        const char *pattern = patterns->data + at;
        for (uint32_t i = 0; i < stack->depth + stack->folded; i++) {
            const struct frame *frame = stack->frames[i];
            if (pattern_matches(pattern, frame->place.function) ||
                pattern_matches(pattern, frame->place.file) ||
                (frame->module && pattern_matches(pattern, frame->module->path)))
                return true;
        }
    }
    return false;
}

void suppressions_free(struct suppressions *suppressions)
{
    text_free(&suppressions->patterns);
}
