#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>

struct size_text format_size(uint64_t bytes)
{
    static const struct {
        const char *name;
        int decimals;
    } units[] = {{"B", 0}, {"KiB", 1}, {"MiB", 1}, {"GiB", 2}, {"TiB", 2}};
    unsigned unit = 0;
    while (unit < 4 && bytes >> (10 * (unit + 1)))
        unit++;

    // Whole numbers only: %f would follow the server's locale.
    uint64_t scale = units[unit].decimals == 2 ? 100 : 10;
    uint64_t scaled =
        unit ? (uint64_t)((long double)bytes * scale / (UINT64_C(1) << (10 * unit)) + 0.5L) : bytes * scale;
    struct size_text size;
    if (units[unit].decimals < 2 && scaled % scale == 0)
        snprintf(size.text, sizeof size.text, "%" PRIu64 " %s", scaled / scale, units[unit].name);
    else
        snprintf(size.text, sizeof size.text, "%u.%0*u %s", (unsigned)(scaled / scale),
                 units[unit].decimals == 2 ? 2 : 1, (unsigned)(scaled % scale), units[unit].name);
    return size;
}

void format_gpu_uuid(const char bytes[16], char text[41])
{
    text += sprintf(text, "GPU");
    for (unsigned i = 0; i < 16; i++)
        text += sprintf(text, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
                        (unsigned char)bytes[i]);
}
