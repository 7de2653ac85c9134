// Memory and events that the server gives to other processes and to devices, apart from its own VMM memory.
#include "base/clock.h"
#include "blocks/ipc_anchors.h"
#include "blocks/ipc_events.h"
#include "blocks/ipc_export.h"
#include "blocks/ipc_import.h"
#include "blocks/ipc_ties.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "hooks/tracking.h"
#include "reclaim/claim.h"
#include "sleep/state.h"
#include "worker/worker.h"

#include <errno.h>

#define WAKE_PATIENCE (50 * SECOND)

// The worker has the claim whenever the process is not awake. We can't take it ourselves during a capture,
// which may last until the importer has its answer.
static bool wake_and_stay_awake(void)
{
    for (uint64_t deadline = clock_now() + WAKE_PATIENCE; clock_now() < deadline; clock_pause(MILLISECOND)) {
        struct reply reply;
        struct task *wake =
            sleep_phase() == PHASE_AWAKE ? NULL : worker_submit(&(struct request){.action = ACTION_WAKE});
        if (wake && !worker_collect(wake, deadline, &reply))
            worker_abandon(wake);
        if (sleep_phase() == PHASE_LOST)
            return false;
        if (claim_try_exclude())
            return true;
    }
    return false;
}

static const struct awake_guard awake_guard = {wake_and_stay_awake, claim_allow};

static void forbid_sleep_unless(bool is_noted)
{
    if (!is_noted)
        gate_note_sharing();
}

// We see when a movable block is open elsewhere, but not when one of the driver's is.
CUresult hook_get_ipc_handle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
    struct movable_block block = movable_find(pointer);
    if (block.address && handle)
        return ipc_export(&block, &awake_guard, handle);
    CUresult result = REAL(hook_get_ipc_handle)(handle, pointer);
    forbid_sleep_unless(result || ipc_anchor_range(pointer, 1));
    if (!result)
        ties_add(AS_EXPORTER, ipc_tie_of_handle(handle, sizeof *handle));
    return result;
}

CUresult hook_open_ipc_handle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    if (!address || !ipc_is_movable_handle(&handle)) {
        CUresult result = REAL(hook_open_ipc_handle)(address, handle, flags);
        if (!result && address)
            forbid_sleep_unless(ipc_anchor_block(*address, ipc_tie_of_handle(&handle, sizeof handle)));
        return result;
    }
    const struct context *context = track_current_context();
    if (!context || ipc_is_own_handle(&handle))
        return CUDA_ERROR_INVALID_CONTEXT;
    int saved_errno = errno;
    CUresult result = ipc_import(&handle, context, address);
    errno = saved_errno;
    return result;
}

CUresult hook_close_ipc_handle(CUdeviceptr address)
{
    frees_begin_wait();
    CUresult result =
        ipc_import_find(address).address ? ipc_import_close(address) : REAL(hook_close_ipc_handle)(address);
    frees_end_wait();
    ipc_forget_block_if_ended(address);
    return result;
}

static CUresult note_event(CUresult result, const CUevent *event)
{
    forbid_sleep_unless(result || ipc_events_add(*event));
    return result;
}

CUresult hook_get_ipc_event(CUipcEventHandle *handle, CUevent event)
{
    return note_event(REAL(hook_get_ipc_event)(handle, event), &event);
}

CUresult hook_open_ipc_event(CUevent *event, CUipcEventHandle handle)
{
    return note_event(REAL(hook_open_ipc_event)(event, handle), event);
}

CUresult hook_export_pool(void *exported, CUmemoryPool pool, CUmemAllocationHandleType type,
                          unsigned long long flags)
{
    CUresult result = REAL(hook_export_pool)(exported, pool, type, flags);
    forbid_sleep_unless(result || ipc_anchor_pool(pool, 0));
    if (!result)
        ties_add(AS_EXPORTER, ipc_tie_of_export(exported, type));
    return result;
}

CUresult hook_import_pool(CUmemoryPool *pool, void *source, CUmemAllocationHandleType type,
                          unsigned long long flags)
{
    CUresult result = REAL(hook_import_pool)(pool, source, type, flags);
    forbid_sleep_unless(result || ipc_anchor_pool(*pool, ipc_tie_of_import(source, type)));
    return result;
}

// A block can outlive its pool.
CUresult hook_export_pool_block(CUmemPoolPtrExportData *data, CUdeviceptr address)
{
    CUresult result = REAL(hook_export_pool_block)(data, address);
    forbid_sleep_unless(result || ipc_anchor_block(address, 0));
    return result;
}

CUresult hook_import_pool_block(CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *data)
{
    CUresult result = REAL(hook_import_pool_block)(address, pool, data);
    forbid_sleep_unless(result || ipc_anchor_block(*address, 0));
    return result;
}

CUresult hook_get_range_handle(void *handle, CUdeviceptr address, size_t size, CUmemRangeHandleType type,
                               unsigned long long flags)
{
    CUresult result = REAL(hook_get_range_handle)(handle, address, size, type, flags);
    forbid_sleep_unless(result || ipc_anchor_range(address, size));
    return result;
}
