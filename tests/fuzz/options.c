// Every option gets the input as its value.
#include "base/options.h"
#include "target.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    for (size_t i = 0; i < option_count; i++) {
        static const unsigned char untouched[sizeof(struct options)];
        union {
            struct options options;
            unsigned char bytes[sizeof untouched];
        } parsed = {.bytes = {0}};
        if (!option_parse(&option_specs[i], text, &parsed.options))
            REQUIRE(memcmp(parsed.bytes, untouched, sizeof untouched) == 0);
        REQUIRE(memchr(parsed.options.report, 0, sizeof parsed.options.report));
        REQUIRE(parsed.options.leak_exitcode >= 0 && parsed.options.leak_exitcode <= 255);
    }
    free(text);
    return 0;
}
