#include "cli/terminal.h"

#include "cli/command.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PAGE_WIDTH = 100
};

bool terminal_is_capable(int descriptor)
{
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

void terminal_style(struct text *text, enum style style)
{
    static const char *const sequences[] = {[STYLE_PLAIN] = "\033[0m",
                                            [STYLE_HEADING] = "\033[1m",
                                            [STYLE_GOOD] = "\033[32m",
                                            [STYLE_RESTING] = "\033[36m",
                                            [STYLE_BAD] = "\033[31m"};
    const char *no_color = getenv("NO_COLOR");
    if (terminal_is_capable(STDOUT_FILENO) && !(no_color && *no_color))
        text_raw(text, sequences[style]);
}

void terminal_wrap(struct text *text, const char *words, int indent)
{
    for (int column = indent; *(words += strspn(words, " "));) {
        int length = (int)strcspn(words, " ");
        if (column > indent && column + 1 + length > PAGE_WIDTH) {
            text_raw(text, "\n");
            text_add(text, "%*s", column = indent, "");
        }
        text_add(text, "%s%.*s", column > indent ? " " : "", length, words);
        column += (column > indent) + length;
        words += length;
    }
    text_raw(text, "\n");
}

int terminal_print(struct text *text, int status)
{
    if (text->failed)
        status = command_fail("out of memory");
    else if (text->length && fwrite(text->data, text->length, 1, stdout))
        fflush(stdout); // main reports a failure of either
    text_free(text);
    return status;
}

static void say(const char *format, va_list arguments)
{
    char message[2 * PATH_MAX];
    vsnprintf(message, sizeof message, format, arguments);
    struct text line = {0};
    text_line(&line, "vacate: %s", message);
    fputs(line.failed ? "vacate: out of memory\n" : line.data, stderr);
    text_free(&line);
}

#define SAY(format)                                                                                          \
    do {                                                                                                     \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        say(format, arguments);                                                                              \
        va_end(arguments);                                                                                   \
    } while (0)

void command_note(const char *format, ...)
{
    SAY(format);
}

int command_fail(const char *format, ...)
{
    SAY(format);
    return EXIT_FAILURE;
}

int command_misused(const struct command *command, const char *format, ...)
{
    SAY(format);
    fprintf(stderr, "Try 'vacate %s%s--help'.\n", command ? command->name : "", command ? " " : "");
    return EXIT_USAGE;
}
