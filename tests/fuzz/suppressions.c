// A suppressions file, whose patterns are then tried on themselves and on each other.
#include "report/suppressions.h"
#include "target.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct suppressions suppressions = {0};
    REQUIRE(suppressions_parse(&suppressions, (const char *)data, size) == !*suppressions.problem);
    const char *patterns = suppressions.patterns.data;
    for (size_t at = 0; at < suppressions.patterns.length; at += strlen(patterns + at) + 1) {
        const char *pattern = patterns + at;
        REQUIRE(*pattern && !strpbrk(pattern, "\r\n"));
        REQUIRE(pattern_matches(pattern, pattern) || strpbrk(pattern, "^$"));
        bool matches_first = pattern_matches(pattern, patterns);
        REQUIRE(strpbrk(pattern, "^$*") || matches_first == (strstr(patterns, pattern) != NULL));
    }
    suppressions_free(&suppressions);
    return 0;
}
