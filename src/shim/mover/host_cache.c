#include "mover/host_cache.h"

#include "base/clock.h"
#include "base/host.h"
#include "base/options.h"
#include "base/process.h"
#include "driver/driver.h"
#include "mover/copier.h"
#include "mover/extents.h"
#include "mover/home.h"
#include "mover/host_margin.h"
#include "mover/sleep_file.h"
#include "mover/workspace.h"

#define WATCH_PERIOD (250 * MILLISECOND)
#define REST_AFTER_FAILURE (10 * SECOND)
#define CHORE_SLICE (20 * MILLISECOND)

static PER_PROCESS struct {
    uint64_t allowed_bytes; // by the options and the host, when they were last looked at
    uint64_t measured_at;
    uint64_t failed_at[CHORE_PIN + 1];
} cache;

bool host_cache_pins(void)
{
    return options.host_cache && (options.sleep_context == SLEEP_CONTEXT_KEEP || options.share);
}

static void measure_host(void)
{
    uint64_t held = homes_host_bytes();
    if (!options.host_cache || !held || clock_now() - cache.measured_at < WATCH_PERIOD)
        return;
    // Whoever names a size has thought about it, so that cache gives way later.
    uint64_t kept_free =
        larger(options.host_cache == UINT64_MAX ? host_total_memory() / 4 : 0, host_margin());
    uint64_t available = host_available_memory().bytes;
    cache.allowed_bytes = available < kept_free
                              ? smaller(options.host_cache, subtract_or_zero(held, kept_free - available))
                              : options.host_cache;
    cache.measured_at = clock_now();
}

static bool is_over_size(void)
{
    return homes_host_bytes() > cache.allowed_bytes;
}

uint64_t host_cache_tend(void)
{
    extents_update();
    host_margin_watch();
    measure_host();
    FOR_EACH_EXTENT (extent)
        if (extent->file_size ? kernels_are_unusable(&extent->device->kernels)
                              : extent->host && !extent->pinned_bytes && is_over_size())
            home_drop(extent);
    if (!homes_host_bytes() && !sleep_file_bytes())
        FOR_EACH_MOVER_DEVICE (device)
            copier_release(&device->copier);
    extents_publish();
    return homes_host_bytes() ? WATCH_PERIOD : NEVER;
}

static struct extent *next_to_unpin(bool is_awake)
{
    struct extent *live = NULL;
    FOR_EACH_EXTENT (extent) {
        if (extent->pinned_bytes && !extent->is_live)
            return extent;
        live = extent->pinned_bytes ? extent : live;
    }
    return is_awake && is_over_size() ? live : NULL;
}

static struct extent *next_to_pin(void)
{
    if (!host_cache_pins() || is_over_size())
        return NULL;
    FOR_EACH_EXTENT (extent)
        if (extent->is_live && extent->host && extent->pinned_bytes < extent->slots_end &&
            workspace_is_alive(extent->device))
            return extent;
    return NULL;
}

static bool may_try(enum cache_chore chore)
{
    return !cache.failed_at[chore] || clock_now() - cache.failed_at[chore] > REST_AFTER_FAILURE;
}

enum cache_chore host_cache_next_chore(bool is_awake)
{
    measure_host();
    if (may_try(CHORE_UNPIN) && next_to_unpin(is_awake))
        return CHORE_UNPIN;
    return may_try(CHORE_PIN) && next_to_pin() ? CHORE_PIN : CHORE_NONE;
}

// Pinning ends with the context, so where there is none left there is nothing to do.
static CUresult unpin_and_drop(struct extent *extent)
{
    CUresult result = extent->pinned_bytes ? workspace_enter(extent->device) : CUDA_ERROR_INVALID_CONTEXT;
    if (!result) {
        result = home_unpin(extent);
        driver_pop_context();
    }
    if (extent->pinned_bytes)
        return result;
    home_drop(extent);
    return CUDA_SUCCESS;
}

static CUresult pin_slice(struct extent *extent)
{
    CUresult result = workspace_enter(extent->device);
    if (!result) {
        result = home_pin_slice(extent);
        driver_pop_context();
    }
    return result;
}

void host_cache_do(enum cache_chore chore, bool is_awake)
{
    uint64_t deadline = clock_now() + CHORE_SLICE;
    for (struct extent *extent; (extent = chore == CHORE_PIN ? next_to_pin() : next_to_unpin(is_awake));) {
        if (chore == CHORE_PIN ? pin_slice(extent) : unpin_and_drop(extent)) {
            cache.failed_at[chore] = clock_now();
            break;
        }
        if (clock_now() >= deadline)
            break;
    }
    extents_update();
    extents_publish();
}

void host_cache_drop_useless(void)
{
    extents_update();
    bool is_file_lost = sleep_file_is_lost();
    FOR_EACH_EXTENT (extent)
        if (!extent->is_live || (extent->file_size && is_file_lost && !extent->is_absent))
            unpin_and_drop(extent);
}
