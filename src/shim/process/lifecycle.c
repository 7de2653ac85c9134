#include "process/lifecycle.h"

#include "actions/actions.h"
#include "base/bus_errors.h"
#include "base/log.h"
#include "base/process.h"
#include "blocks/ipc_export.h"
#include "blocks/ipc_import.h"
#include "driver/driver.h"
#include "driver/library.h"
#include "driver/loaded_modules.h"
#include "frameworks/frameworks.h"
#include "gate/gate.h"
#include "gate/worker_wakeup.h"
#include "ledger/threads.h"
#include "mover/sleep_file.h"
#include "process/failures.h"
#include "process/own_reports.h"
#include "process/record_guard.h"
#include "process/shared_signals.h"
#include "process/trim_signal.h"
#include "reclaim/claim.h"
#include "room/entries.h"
#include "room/helper_client.h"
#include "room/meeting_folder.h"
#include "room/notices.h"
#include "share/arenas.h"
#include "share/finding_room.h"
#include "share/gathering.h"
#include "share/membership.h"
#include "share/wait_limit.h"
#include "sleep/bypass.h"
#include "sleep/destructors.h"
#include "sleep/exiting.h"
#include "sleep/host_reserve.h"
#include "sleep/identity.h"
#include "stacks/sites.h"
#include "worker/last_work.h"
#include "worker/listener.h"
#include "worker/worker.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Each registration stays in libc's list, so a server that sleeps for months must not add one every time.
enum {
    MAX_WIND_DOWN_REGISTRATIONS = 256
};

static pthread_once_t configured = PTHREAD_ONCE_INIT;

static PER_PROCESS struct {
    pthread_once_t once;
    pid_t started_in;
    unsigned wind_down_registrations;
} lifecycle;

static void configure(void)
{
    log_check_stderr();
    options_load();
    process_shim_path();
    options_anchor_paths();
    // Of two copies of the shim, only the first acts.
    void *first = library_next_dlsym()(RTLD_DEFAULT, "vacate_api_1");
    if (first && !process_address_is_ours(first))
        options.mode = MODE_OFF;
}

bool lifecycle_is_enabled(void)
{
    pthread_once(&configured, configure);
    return options.mode != MODE_OFF;
}

bool lifecycle_has_started(void)
{
    pid_t started_in = __atomic_load_n(&lifecycle.started_in, __ATOMIC_ACQUIRE);
    return started_in && started_in == getpid();
}

static void wind_down(int status, void *unused)
{
    (void)status;
    (void)unused;
    if (lifecycle_has_started())
        worker_wind_down();
}

// Handlers run in reverse order, and this one should come before all that the server has registered so far.
static void register_wind_down(void)
{
    if (lifecycle.wind_down_registrations++ < MAX_WIND_DOWN_REGISTRATIONS)
        on_exit(wind_down, NULL);
}

static int after_waiting(const struct gate_slot *slot, uint64_t began)
{
    exiting_check_thread();
    return slot->is_allocation && wait_limit_has_passed(began, slot->name) ? CUDA_ERROR_OUT_OF_MEMORY
                                                                           : CUDA_SUCCESS;
}

static void after_abandoned_call(void)
{
    claim_drop_abandoned();
    finding_room_end();
}

static const struct gate_listener gate_listener = {after_waiting, after_abandoned_call,
                                                   finding_room_after_attempt, last_work_sample};

static void start(void)
{
    options_warn();
    if (!driver_bind())
        return;
    options_note_gpus(driver.visible_devices);
    destructors_find(driver.library);
    record_guard_start();
    bus_errors_unblock();
    if (!sites_start() || !record_create((uint32_t)driver.version_number)) {
        log_warn("no memory for the ledger, so every call passes through untouched");
        return;
    }
    if (!library_lookups_reach_us()) {
        bypass_note("the driver");
        log_warn("another preload answers dlsym without asking vacate, so calls go unseen and sleep is off; "
                 "list libvacate.so first in LD_PRELOAD");
    }
    exiting_start();
    identity_remember();
    threads_start();
    frameworks_start();
    failures_start();
    signal_take(true);
    register_wind_down();
    actions_on_sleep(register_wind_down);
    __atomic_store_n(&lifecycle.started_in, getpid(), __ATOMIC_RELEASE);
    worker_wakeup_start();
    meeting_folder_open();
    membership_start();
    if (membership_is_active())
        actions_wake_by(gathering_wake);
    if (!worker_start()) {
        log_warn("can't start a thread (%s), so every call passes through untouched", strerror(errno));
        membership_cancel();
        return;
    }
    listener_start();
    gate_enable_hooks(&gate_listener);
    log_debug("started; the record is %s", record_path() ? record_path() : "in memory");
}

void lifecycle_start(void)
{
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_once(&lifecycle.once, start);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static void finish(int status, void *unused)
{
    (void)unused;
    if (!lifecycle_has_started())
        return;
    bus_errors_unblock();
    record_check_for_cut();
    threads_update_names();
    RECORD_SET_FLAG(record.header->flags, RECORD_EXITED);
    listener_remove_socket();
    entries_remove_own_files();
    struct exit_verdict verdict = report_at_exit(record.header, record_size(), record_path());
    if (!verdict.keep_record && record_path())
        unlink(record_path());
    // glibc goes on with the remaining handlers and flushes stdio, which _exit would not.
    if (verdict.leaks && options.leak_exitcode && (status & 0xff) == 0)
        exit(options.leak_exitcode);
}

static void in_forked_child(void)
{
    signal_after_fork();
    listener_disown();
    helper_disown();
    entries_disown();
    notices_disown();
    host_reserve_release();
    sleep_file_disown();
    ipc_export_disown();
    ipc_import_disown();
    process_forget();
    gate_forget_thread();
    claim_forget_thread();
    sites_forget_thread();
    threads_current = (struct current_thread){0};
}

__attribute__((constructor)) static void at_load(void)
{
    int saved_errno = errno;
    if (lifecycle_is_enabled()) {
        signal_take(false);
        arenas_turn_off();
        pthread_atfork(library_scans_pause, library_scans_resume, in_forked_child);
        // Unlike atexit, this is not tied to our library, and so runs after other libraries' destructors.
        on_exit(finish, NULL);
    }
    errno = saved_errno;
}
