// A file of "leak:PATTERN" lines, as LeakSanitizer reads them. Start from {0}.
#pragma once

#include "report/stacks.h"

struct suppressions {
    struct text patterns; // each ends with a NUL
    char problem[160];    // the first thing wrong, to follow the file's name and a colon; or empty
};

// Both keep the good lines even if others are bad, and return whether all was well.
bool suppressions_load(struct suppressions *suppressions, const char *path);
bool suppressions_parse(struct suppressions *suppressions, const char *bytes, size_t size);

// Whether a pattern matches the function, file or module of any frame.
bool suppressions_match(const struct suppressions *suppressions, const struct stack *stack);

// A pattern matches anywhere in the name. '*' stands for any text; '^' and '$' tie it to the start and the
// end.
bool pattern_matches(const char *pattern, const char *name);

void suppressions_free(struct suppressions *suppressions);
