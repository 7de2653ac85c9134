#include "base/name.h"

#include <stdio.h>
#include <string.h>

// Also python3.13t.
static bool is_python(const char *program)
{
    size_t stem = strlen("python");
    return strncmp(program, "python", stem) == 0 && !program[stem + strspn(program + stem, "0123456789.dt")];
}

static const char *after(const char *word, const char *end)
{
    return word < end ? word + strlen(word) + 1 : end;
}

// NULL for -c, and for a program on standard input.
static const char *find_script_or_module(const char *word, const char *end)
{
    for (; word < end && *word == '-'; word = after(word, end)) {
        // The first letter that takes a value ends a group such as -um.
        const char *letter = word[1] == '-' ? NULL : strpbrk(word, "cmWX");
        if (!word[1] || (letter && *letter == 'c'))
            return NULL;
        if (!letter)
            continue;
        const char *value = letter[1] ? letter + 1 : (word = after(word, end));
        if (*letter == 'm')
            return value < end ? value : NULL;
    }
    return word < end ? basename(word) : NULL;
}

void name_from_command(const char *arguments, size_t length, const char *task, char name[NAME_SIZE])
{
    const char *end = arguments + length, *program = basename(arguments);
    const char *script = is_python(program) ? find_script_or_module(after(arguments, end), end) : NULL;
    if (script) {
        const char *suffix = strrchr(script, '.');
        size_t stem = suffix && strcmp(suffix, ".py") == 0 ? (size_t)(suffix - script) : strlen(script);
        snprintf(name, NAME_SIZE, "%.*s", (int)stem, script);
        if (name_is_valid(name))
            return;
    }
    // The kernel keeps only 15 bytes of a program's name, but a server may have put a title over its
    // arguments.
    const char *longest = strncmp(program, task, strlen(task)) == 0 ? program : task;
    snprintf(name, NAME_SIZE, "%.*s", (int)strcspn(longest, " "), longest);
}

void name_join_arguments(char *arguments, size_t length)
{
    // A server that has put a title over its arguments fills the rest with NULs.
    while (length && !arguments[length - 1])
        length--;
    for (size_t i = 0; i < length; i++)
        if (!arguments[i])
            arguments[i] = ' ';
}

bool name_is_valid(const char *name)
{
    return strlen(name) < NAME_SIZE && name[strspn(name, "0123456789")];
}
