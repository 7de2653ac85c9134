// The load waits for the GPU and keeps the server's calls out meanwhile, so it is made in a quiet moment. The
// driver also takes the loader's lock for its compiler, and a library's constructor that holds that lock may
// be waiting for the worker or at the gate. So a thread of its own does the work, after it has seen that lock
// free, and the worker waits for it only so long.
#include "reclaim/kernel_loader.h"

#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/process.h"
#include "base/units.h"
#include "driver/driver.h"
#include "gate/closing.h"
#include "gate/gate.h"
#include "ledger/vmm.h"
#include "mover/hash_key.h"
#include "mover/workspace.h"
#include "reclaim/claim.h"
#include "reclaim/quiet.h"

#include <dlfcn.h>
#include <sys/prctl.h>

#define THREAD_NAME "vacate-load"
#define COMPILER_LIBRARY "libnvidia-ptxjitcompiler.so.1"
#define SHORT_PATIENCE (20 * MILLISECOND)
#define QUIET_PATIENCE (200 * MILLISECOND)
#define LOCK_PATIENCE (300 * MILLISECOND)
#define LIBRARY_PATIENCE (3 * SECOND)
#define LONGEST_HOLD (2 * SECOND)
#define COMPILE_PATIENCE (3 * SECOND)
#define IDLE_TIME (250 * MILLISECOND)
#define REST_WHILE_BUSY SECOND
#define REST_AFTER_FAILURE (5 * SECOND)

static PER_PROCESS struct {
    pthread_t thread;
    bool has_thread;
    uint64_t next_try;
    uint64_t work_seen, idle_since;
} loader;

static void *pass_loader_lock(void *unused)
{
    dlopen(NULL, RTLD_LAZY);
    return unused;
}

static void *open_compiler(void *unused)
{
    if (!dlopen(COMPILER_LIBRARY, RTLD_LAZY))
        dlerror();
    return unused;
}

static bool lacks_kernels(const struct mover_device *device)
{
    return vmm_movable_on(ordinal_of(device)) && !kernels_are_unusable(&device->kernels) &&
           !(kernels_are_loaded(&device->kernels) && workspace_is_alive(device)) &&
           workspace_can_be_had(device);
}

static bool any_lacks_kernels(void)
{
    FOR_EACH_MOVER_DEVICE (device)
        if (lacks_kernels(device))
            return true;
    return false;
}

static void *load(void *unused)
{
    // Its creator may not have named it yet.
    prctl(PR_SET_NAME, THREAD_NAME);
    gate_exempt_thread();
    if (!claim_try(clock_now() + SHORT_PATIENCE))
        return unused;
    FOR_EACH_MOVER_DEVICE (device) {
        if (lacks_kernels(device) && workspace_is_alive(device) && workspace_enter(device) == CUDA_SUCCESS) {
            kernels_load(&device->kernels);
            driver_pop_context();
        }
    }
    claim_release();
    return unused;
}

static bool has_ended_within(uint64_t patience)
{
    for (uint64_t deadline = clock_now() + patience; loader.has_thread;) {
        struct timespec until = clock_wall_deadline(deadline);
        loader.has_thread = pthread_timedjoin_np(loader.thread, NULL, &until) != 0;
        if (clock_now() >= deadline)
            break;
    }
    return !loader.has_thread;
}

static bool run_on_thread(void *(*step)(void *), uint64_t patience)
{
    loader.has_thread = spawn_thread(&loader.thread, THREAD_NAME, step, NULL);
    return loader.has_thread && has_ended_within(patience);
}

// Returns how long to leave it be, should it still be wanted.
static uint64_t load_when_quiet(uint64_t patience)
{
    CUresult error;
    if (quiet_begin(clock_now() + larger(patience, QUIET_PATIENCE), &error) != DRAIN_DONE)
        return REST_WHILE_BUSY;
    FOR_EACH_MOVER_DEVICE (device)
        if (lacks_kernels(device) && workspace_enter(device) == CUDA_SUCCESS)
            driver_pop_context();
    claim_release();
    run_on_thread(load, LONGEST_HOLD);
    gate_open();
    return has_ended_within(COMPILE_PATIENCE) && !any_lacks_kernels() ? 0 : REST_AFTER_FAILURE;
}

static bool is_wanted(void)
{
    bool expects_moves =
        options.sleep_context == SLEEP_CONTEXT_KEEP || options.host_cache || *options.sleep_dir;
    bool sleeps_move = options.fast_sleep || (expects_moves && driver.visible_devices == 1);
    return sleeps_move && options.mode == MODE_ON && has_ended_within(0) && any_lacks_kernels();
}

static bool is_idle(void)
{
    if (gate_work_done() != loader.work_seen || gate_has_work_in_flight()) {
        loader.work_seen = gate_work_done();
        loader.idle_since = clock_now();
    }
    return clock_now() - loader.idle_since >= IDLE_TIME;
}

// The server's calls wait for the load. Where its first sleep is in no hurry, that is not worth it before.
bool kernel_loader_is_due(void)
{
    return is_wanted() && clock_now() >= loader.next_try &&
           (options.share || options.host_cache || *options.sleep_dir || (options.idle_sleep && is_idle()));
}

void kernel_loader_run(uint64_t patience)
{
    if (is_wanted() && hash_key_draw() && run_on_thread(pass_loader_lock, LOCK_PATIENCE) &&
        run_on_thread(open_compiler, LIBRARY_PATIENCE)) {
        uint64_t rest = load_when_quiet(patience);
        loader.next_try = clock_now() + rest;
    }
}
