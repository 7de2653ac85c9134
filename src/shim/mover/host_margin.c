#include "mover/host_margin.h"

#include "base/clock.h"
#include "base/host.h"
#include "base/options.h"
#include "base/process.h"
#include "base/units.h"
#include "mover/home.h"

#include <stdlib.h>
#include <string.h>

// For what the server has not needed so far.
#define SPARE (256 * MIB)
#define WATCH_PERIOD (250 * MILLISECOND)

// Mapped files are left out, since the kernel drops them to make room.
static PER_PROCESS struct {
    uint64_t own_bytes, own_peak;
    uint64_t high_water, file_bytes, copy_bytes; // at the last look
    uint64_t looked_at;
    bool has_slept; // since the last look
} usage;

static uint64_t figure_in(const char *status, const char *key)
{
    const char *line = strstr(status, key);
    return line ? strtoull(line + strlen(key), NULL, 10) * KIB : 0;
}

// The kernel's high-water mark shows a peak between two looks, but only one that passes all earlier ones,
// those of sleeps included. To reset it would change what the server reads there.
static void look(void)
{
    char status[8192];
    if (!process_read_file("/proc/self/status", status, sizeof status))
        return;
    uint64_t high_water = figure_in(status, "\nVmHWM:"), file_bytes = figure_in(status, "\nRssFile:");
    uint64_t copy_bytes = homes_host_bytes();
    usage.own_bytes = subtract_or_zero(figure_in(status, "\nVmRSS:"), file_bytes + copy_bytes);
    usage.own_peak = larger(usage.own_peak, usage.own_bytes);
    uint64_t not_own = larger(file_bytes, usage.file_bytes) + larger(copy_bytes, usage.copy_bytes);
    if (high_water > usage.high_water && !usage.has_slept)
        usage.own_peak = larger(usage.own_peak, subtract_or_zero(high_water, not_own));
    usage.high_water = high_water;
    usage.file_bytes = file_bytes;
    usage.copy_bytes = copy_bytes;
    usage.looked_at = clock_now();
    usage.has_slept = false;
}

uint64_t host_margin(void)
{
    look();
    return larger(host_total_memory() / 16, usage.own_peak - usage.own_bytes + SPARE);
}

void host_margin_watch(void)
{
    bool is_likely_to_sleep = options.idle_sleep || options.fast_sleep || usage.looked_at;
    if (usage.has_slept || (is_likely_to_sleep && clock_now() - usage.looked_at >= WATCH_PERIOD))
        look();
}

void host_margin_note_sleep(void)
{
    usage.has_slept = true;
}
