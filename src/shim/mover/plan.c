#include "mover/plan.h"

#include "base/host.h"
#include "base/options.h"
#include "blocks/backing.h"
#include "driver/driver.h"
#include "ledger/blocks.h"
#include "mover/copier.h"
#include "mover/extents.h"
#include "mover/hash_key.h"
#include "mover/home.h"
#include "mover/host_cache.h"
#include "mover/host_margin.h"
#include "mover/host_pages.h"
#include "mover/page_scan.h"
#include "mover/sleep_file.h"
#include "mover/workspace.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// What a context comes to in the driver's checkpoint, generously.
#define CONTEXT_BYTES (768 * MIB)

static bool lacks_home(const struct extent *extent)
{
    return extent->pages_to_copy && !extent->host && !extent->file_size;
}

// The time that a byte of it takes to leave and to return, roughly.
static double cost_of(const struct extent *extent)
{
    double changed = (double)extent->pages_to_copy / (double)extent_page_count(extent);
    return changed + (extent->file_size ? 2 : 0) + (lacks_home(extent) ? 1 : 0);
}

static int compare_costs(const void *left, const void *right)
{
    const struct extent *a = *(struct extent *const *)left, *b = *(struct extent *const *)right;
    double difference = cost_of(a) - cost_of(b);
    return difference != 0 ? (difference > 0) - (difference < 0)
                           : (a->address > b->address) - (a->address < b->address);
}

static void choose(struct mover_device *device, uint64_t wanted, uint64_t most_excess)
{
    size_t count = 1;
    FOR_EACH_EXTENT_ON (device, extent)
        count++;
    struct extent **chosen = reallocarray(device->chosen, count, sizeof(void *));
    if (!chosen)
        return;
    device->chosen = chosen;
    count = 0;
    // A handle of the server's can have any size. One that is far too large goes only if the rest won't do.
    struct extent *oversized = NULL;
    uint64_t rest = 0;
    FOR_EACH_EXTENT_ON (device, extent) {
        if (!extent->address || extent->is_absent || extent->allocation->is_discarded)
            continue;
        if (subtract_or_zero(extent->size, wanted) <= most_excess) {
            chosen[count++] = extent;
            rest += extent->size;
        } else if (!oversized || extent->size < oversized->size) {
            oversized = extent;
        }
    }
    if (oversized && rest < wanted) {
        chosen[0] = oversized;
        count = 1;
    }
    qsort(chosen, count, sizeof(void *), compare_costs);
    while (device->chosen_count < count && device->chosen_bytes < wanted)
        device->chosen_bytes += chosen[device->chosen_count++]->size;
}

static uint64_t buffer_bytes(void)
{
    uint64_t bytes = 0;
    FOR_EACH_MOVER_DEVICE (device)
        bytes += copier_buffer_bytes(&device->copier, device->absent_bytes + device->chosen_bytes);
    return bytes;
}

static uint64_t room_in_host(bool context_leaves)
{
    uint64_t room = subtract_or_zero(options.host_limit, homes_host_bytes() + buffer_bytes());
    if (!*options.sleep_dir)
        return room;
    uint64_t checkpointed = context_leaves ? subtract_or_zero(blocks_totals().bytes, vmm_movable_bytes()) : 0;
    uint64_t kept_free = larger(host_total_memory() / 4, checkpointed + CONTEXT_BYTES + host_margin());
    return smaller(room, subtract_or_zero(host_available_memory().bytes, kept_free));
}

// Where zeros have turned into more than the host has room for, the extent starts anew, and may go to the
// file.
static void drop_homes_without_room(struct mover_device *device, uint64_t *room)
{
    FOR_EACH_EXTENT_ON (device, extent) {
        uint64_t growth =
            extent->host && extent->address && !extent->is_absent ? home_host_growth(extent) : 0;
        if (growth <= *room)
            *room -= growth;
        else if (!home_unpin(extent))
            home_drop(extent);
    }
}

static struct result plan_homes(bool context_leaves, uint64_t *host_bytes)
{
    uint64_t room = room_in_host(context_leaves), to_file = 0;
    FOR_EACH_CHOSEN_EXTENT (extent)
        *host_bytes += extent->host ? home_host_growth(extent) : 0;
    uint64_t needed = *host_bytes;
    FOR_EACH_CHOSEN_EXTENT (extent) {
        if (!lacks_home(extent))
            continue;
        needed += home_host_growth(extent);
        if (needed <= room) {
            extent->device->new_host_bytes += extent->size;
            *host_bytes = needed;
        } else {
            to_file += home_file_size(extent);
        }
    }
    if (needed > room && !*options.sleep_dir) {
        struct result refusal = result_refused(REASON_HOST_LIMIT, NULL);
        refusal.needed = homes_host_bytes() + needed + buffer_bytes();
        return refusal;
    }
    *host_bytes += to_file && sleep_file_is_in_memory() ? to_file : 0;
    return result_done();
}

static struct result choose_and_plan(const uint64_t wanted[RECORD_MAX_DEVICES], uint64_t most_excess,
                                     bool context_leaves, uint64_t *host_bytes)
{
    plan_forget();
    *host_bytes = 0;
    FOR_EACH_MOVER_DEVICE (device)
        if (wanted[ordinal_of(device)])
            choose(device, wanted[ordinal_of(device)], most_excess);
    return plan_homes(context_leaves, host_bytes);
}

struct result plan_make(const uint64_t wanted[RECORD_MAX_DEVICES], uint64_t sleep, bool context_leaves,
                        uint64_t *host_bytes)
{
    host_cache_drop_useless();
    uint64_t room = *options.sleep_dir ? room_in_host(context_leaves) : 0;
    uint64_t of_scanned[RECORD_MAX_DEVICES] = {0};
    FOR_EACH_MOVER_DEVICE (device) {
        CUdevice ordinal = ordinal_of(device);
        if (!wanted[ordinal] || workspace_enter(device))
            continue;
        scan_extents(device, sleep);
        if (*options.sleep_dir)
            drop_homes_without_room(device, &room);
        driver_pop_context();
        of_scanned[ordinal] = wanted[ordinal];
    }
    struct result result = choose_and_plan(of_scanned, LARGEST_EXTENT, context_leaves, host_bytes);
    // A large handle may have its copy already, where the host has no room for the smaller ones.
    if (!is_done(&result) || (*host_bytes && *host_bytes + host_margin() > host_available_memory().bytes))
        result = choose_and_plan(of_scanned, UINT64_MAX, context_leaves, host_bytes);
    if (!is_done(&result))
        plan_forget();
    return result;
}

void plan_forget(void)
{
    FOR_EACH_MOVER_DEVICE (device)
        device->chosen_count = device->chosen_bytes = device->new_host_bytes = 0;
}

static CUresult give_host_memory(struct mover_device *device)
{
    uint64_t left = device->new_host_bytes;
    if (!copier_prepare(&device->copier, device->absent_bytes + device->chosen_bytes))
        return CUDA_ERROR_OPERATING_SYSTEM;
    char *host = left ? host_pages_map(left) : NULL;
    if (left && !host)
        return CUDA_ERROR_OPERATING_SYSTEM;
    for (size_t i = 0; i < device->chosen_count; i++) {
        struct extent *extent = device->chosen[i];
        if (lacks_home(extent) && left) {
            extent->host = host + (device->new_host_bytes - left);
            left -= extent->size;
        }
    }
    return CUDA_SUCCESS;
}

struct result plan_give_homes(void)
{
    FOR_EACH_MOVER_DEVICE (device) {
        CUresult error = device->chosen_count ? workspace_run(device, give_host_memory) : CUDA_SUCCESS;
        if (error)
            return result_failed(REASON_MOVE_FAILED, driver_error_name(error));
    }
    uint64_t to_file = sleep_file_bytes();
    int error = 0;
    FOR_EACH_CHOSEN_EXTENT (extent) {
        if (lacks_home(extent)) {
            uint64_t size = home_file_size(extent);
            to_file += size;
            if (!error)
                error = hash_key_draw() ? sleep_file_reserve(size, &extent->file_offset) : ENOMEM;
            extent->file_size = error ? 0 : size;
        }
        if (!lacks_home(extent))
            home_give_slots(extent);
    }
    struct result refusal = result_refused(REASON_SLEEP_FILE, strerror(error));
    refusal.needed = to_file;
    return error ? refusal : result_done();
}

void plan_release_unused_file_space(void)
{
    FOR_EACH_CHOSEN_EXTENT (extent) {
        bool holds_data = false;
        FOR_EACH_PAGE (extent, page)
            holds_data |= page->is_stored;
        if (extent->file_size && !holds_data && !extent->is_absent)
            home_drop(extent);
    }
}
