#include "mover/mover.h"

#include "base/atomic.h"
#include "base/process.h"
#include "driver/driver.h"
#include "ledger/record.h"
#include "mover/copier.h"
#include "mover/extents.h"
#include "mover/home.h"
#include "mover/host_cache.h"
#include "mover/packing.h"
#include "mover/plan.h"
#include "mover/workspace.h"

#include <string.h>

enum {
    UNDO_ATTEMPTS = 3
};

static PER_PROCESS struct {
    uint64_t sleep; // counts the times that the gate has closed
    bool context_leaves;
    bool is_awaited;
} mover;

uint64_t mover_absent_on(CUdevice ordinal)
{
    return ATOMIC_GET(mover_devices[ordinal].absent_bytes);
}

uint64_t mover_moved_on(CUdevice ordinal)
{
    return mover_absent_on(ordinal) + ATOMIC_GET(mover_devices[ordinal].forgotten_bytes);
}

uint64_t mover_movable_on(CUdevice ordinal)
{
    return subtract_or_zero(vmm_movable_on(ordinal), mover_moved_on(ordinal));
}

uint64_t mover_absent_bytes(void)
{
    return extents_absent_bytes();
}

uint64_t mover_movable_bytes(void)
{
    uint64_t bytes = 0;
    for (CUdevice ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++)
        bytes += mover_movable_on(ordinal);
    return bytes;
}

static struct result failure(CUresult error)
{
    return error == CUDA_ERROR_FILE_NOT_FOUND
               ? result_failed(REASON_WRITE_FAILED, strerror(copier_file_errno()))
               : result_failed(REASON_MOVE_FAILED, driver_error_name(error));
}

static CUresult try_to_evict_absent(struct mover_device *device)
{
    // Nothing may be unmapped while a copy is still running.
    CUresult error = driver.context_synchronize();
    FOR_EACH_EXTENT_ON (device, extent)
        if (extent->is_absent && !extent_is_stranded(extent) && !error)
            error = extent_evict(extent);
    return error;
}

// After an error. A wake asks for room for all that is absent, and might never find what it holds itself.
static void evict_absent(struct mover_device *device)
{
    device->is_stuck = true;
    for (int attempt = 0; device->is_stuck && attempt < UNDO_ATTEMPTS; attempt++)
        device->is_stuck = workspace_run(device, try_to_evict_absent) != CUDA_SUCCESS;
}

bool mover_is_stuck(void)
{
    FOR_EACH_MOVER_DEVICE (device)
        if (device->is_stuck)
            return true;
    return false;
}

static void set_arriving(struct extent *extent)
{
    extent_set_absent(extent, false);
    extent->is_arriving = extent->device->has_arrivals = true;
}

static CUresult finish_arrivals(struct mover_device *device)
{
    CUresult error = driver.context_synchronize();
    return error ? error : packing_unpack_arrivals(device);
}

// After an error the extents that were arriving count as absent again.
static CUresult end_arrivals(struct mover_device *device, int attempts)
{
    if (!device->has_arrivals)
        return CUDA_SUCCESS;
    CUresult error;
    do
        error = workspace_run(device, finish_arrivals);
    while (error && --attempts);
    FOR_EACH_EXTENT_ON (device, extent) {
        if (extent->is_arriving && error)
            extent_set_absent(extent, true);
        extent->is_arriving = false;
    }
    device->has_arrivals = false;
    if (error)
        evict_absent(device);
    return error;
}

// Only once, since the error may be that of a copy.
static CUresult await_arrivals(struct mover_device *device)
{
    return end_arrivals(device, 1);
}

static void start_afresh(void)
{
    plan_forget();
    FOR_EACH_MOVER_DEVICE (device)
        device->is_stuck = false;
    RECORD_SET(record.header->sleep.progress_bytes, 0);
}

static void publish(void)
{
    if (!extents_absent_bytes())
        FOR_EACH_MOVER_DEVICE (device)
            ATOMIC_SET(device->forgotten_bytes, 0);
    RECORD_SET(record.header->sleep.progress_total, 0);
    extents_publish();
}

struct result mover_plan_devices(const uint64_t wanted[RECORD_MAX_DEVICES], bool context_leaves,
                                 struct mover_plan *plan)
{
    *plan = (struct mover_plan){0};
    start_afresh();
    FOR_EACH_MOVER_DEVICE (device) {
        CUresult error = await_arrivals(device);
        if (error) {
            publish();
            return failure(error);
        }
    }
    mover.context_leaves = context_leaves;
    if (!extents_absent_bytes()) {
        mover.sleep++;
        publish();
        RECORD_SET(record.header->sleep_detail.copied_bytes, 0);
        RECORD_SET(record.header->sleep_detail.transferred_bytes, 0);
    }
    uint64_t to_be_had[RECORD_MAX_DEVICES], in_all = 0;
    for (CUdevice ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++)
        in_all += to_be_had[ordinal] = smaller(wanted[ordinal], mover_movable_on(ordinal));
    if (!in_all)
        return result_done();
    struct result result = plan_make(to_be_had, mover.sleep, context_leaves, &plan->host_bytes);
    FOR_EACH_MOVER_DEVICE (device)
        plan->device_bytes += plan->bytes_on[ordinal_of(device)] = device->chosen_bytes;
    return result;
}

static CUresult copy_chosen_out(struct mover_device *device)
{
    return copier_move_out(device, mover.is_awaited);
}

static CUresult evict_chosen(struct mover_device *device)
{
    CUresult error = CUDA_SUCCESS;
    for (size_t i = 0; !error && i < device->chosen_count; i++)
        error = extent_evict(device->chosen[i]);
    return error;
}

static CUresult take_leaving_step(struct mover_device *device, CUresult (*step)(struct mover_device *device))
{
    CUresult error = workspace_run(device, step);
    if (error)
        evict_absent(device);
    return error;
}

static CUresult copy_out(struct mover_device *device)
{
    return take_leaving_step(device, copy_chosen_out);
}

static CUresult evict(struct mover_device *device)
{
    return take_leaving_step(device, evict_chosen);
}

static void count_copies(const struct extent *extent)
{
    RECORD_ADD(record.header->sleep_detail.copied_bytes, extent->pages_to_copy * VMM_PAGE);
    FOR_EACH_PAGE (extent, page)
        if (page->must_copy)
            RECORD_ADD(record.header->sleep_detail.transferred_bytes, page_stored_bytes(page));
}

// What was packed and has not left. Should this keep failing, it is absent, and the wake sees to it. That is
// the last resort, since the wake asks for room for it.
static void undo_packing(void)
{
    FOR_EACH_CHOSEN_EXTENT (extent)
        FOR_EACH_PAGE (extent, page)
            if (page->is_packed_on_gpu && !extent->is_absent)
                set_arriving(extent);
    FOR_EACH_MOVER_DEVICE (device)
        end_arrivals(device, UNDO_ATTEMPTS);
}

static struct result copy_and_evict(void)
{
    struct result result = plan_give_homes();
    if (!is_done(&result))
        return result;
    FOR_EACH_CHOSEN_EXTENT (extent)
        count_copies(extent);
    CUresult error = devices_run_chosen(copy_out);
    if (!error && !mover.is_awaited)
        error = devices_run_chosen(evict);
    if (!error)
        return result;
    undo_packing();
    return failure(error);
}

static CUresult close_copier(struct mover_device *device)
{
    copier_close(&device->copier);
    return CUDA_SUCCESS;
}

static CUresult unpin_all(struct mover_device *device)
{
    FOR_EACH_EXTENT_ON (device, extent)
        home_unpin(extent);
    return close_copier(device);
}

static bool has_pinned_memory(const struct mover_device *device)
{
    bool is_pinned = copier_is_open(&device->copier);
    FOR_EACH_EXTENT_ON (device, extent)
        is_pinned |= extent->pinned_bytes > 0;
    return is_pinned;
}

struct result mover_move_out(bool is_awaited)
{
    mover.is_awaited = is_awaited;
    struct result result = copy_and_evict();
    if (!is_done(&result))
        plan_release_unused_file_space();
    FOR_EACH_MOVER_DEVICE (device) {
        // Pinned memory makes the checkpoint and the restore take twice as long.
        if (mover.context_leaves && has_pinned_memory(device))
            workspace_run(device, unpin_all);
        else if (!is_done(&result) && !host_cache_pins() && copier_is_open(&device->copier))
            workspace_run(device, close_copier);
    }
    plan_forget();
    publish();
    return result;
}

uint64_t mover_smallest_absent_on(CUdevice ordinal)
{
    uint64_t smallest = 0;
    FOR_EACH_EXTENT_ON (&mover_devices[ordinal], extent)
        if (extent->is_absent && (!smallest || extent->size < smallest))
            smallest = extent->size;
    return smallest;
}

static CUresult copy_chosen_back(struct mover_device *device)
{
    // Nothing may be unmapped while a copy of a failed attempt is still running. Arrivals began after that.
    CUresult error = device->has_arrivals ? CUDA_SUCCESS : driver.context_synchronize();
    if (error || (error = copier_bring_back(device)))
        return error;
    for (size_t i = 0; i < device->chosen_count; i++) {
        FOR_EACH_PAGE (device->chosen[i], page)
            page->is_packed_on_gpu = page->is_packed && !page->is_zero;
        set_arriving(device->chosen[i]);
    }
    return error;
}

static CUresult copy_back(struct mover_device *device)
{
    CUresult error = workspace_run(device, copy_chosen_back);
    if (error && !await_arrivals(device))
        evict_absent(device);
    return error || device->absent_bytes ? error : await_arrivals(device);
}

// What needs no more copies: arrivals that turn out to have been the last, and stranded extents.
static CUresult finish_the_rest(struct mover_device *device)
{
    bool has_stranded = false;
    FOR_EACH_EXTENT_ON (device, extent) {
        if (extent_is_stranded(extent)) {
            set_arriving(extent);
            has_stranded = true;
        }
    }
    return has_stranded || !device->absent_bytes ? await_arrivals(device) : CUDA_SUCCESS;
}

static void choose_absent(struct mover_device *device, uint64_t most)
{
    FOR_EACH_EXTENT_ON (device, extent) {
        if (extent->is_absent && !extent_is_stranded(extent) && extent->size <= most - device->chosen_bytes) {
            device->chosen[device->chosen_count++] = extent;
            device->chosen_bytes += extent->size;
        }
    }
}

CUresult mover_bring_back_devices(const uint64_t most[RECORD_MAX_DEVICES])
{
    start_afresh();
    extents_update();
    FOR_EACH_MOVER_DEVICE (device)
        choose_absent(device, most[ordinal_of(device)]);
    CUresult error = devices_run_chosen(copy_back);
    FOR_EACH_MOVER_DEVICE (device) {
        CUresult late_error = finish_the_rest(device);
        error = error ? error : late_error;
        if (!device->absent_bytes && !host_cache_pins() && copier_is_open(&device->copier))
            workspace_run(device, close_copier);
    }
    plan_forget();
    publish();
    return error;
}

static bool has_wholly_left(const struct vmm_allocation *allocation)
{
    bool is_mapped = false;
    for (const struct vmm_mapping *mapping = allocation->mappings; mapping; mapping = mapping->next)
        is_mapped |= !mapping->is_unmapped;
    return !is_mapped && !allocation->holds_handle;
}

bool mover_forget_freed(void)
{
    uint64_t before = extents_absent_bytes();
    extents_update();
    vmm_lock();
    FOR_EACH_EXTENT (extent) {
        struct vmm_allocation *allocation = extent->allocation;
        if (extent->is_absent && allocation->is_given_up && has_wholly_left(allocation)) {
            allocation->is_discarded = true;
            allocation->extent = NULL;
            extent_set_absent(extent, false);
            ATOMIC_ADD(extent->device->forgotten_bytes, extent->size);
        }
    }
    vmm_unlock();
    if (extents_absent_bytes() == before)
        return false;
    plan_forget();
    extents_update();
    extents_publish();
    return true;
}
