#include "worker/worker.h"

#include "actions/actions.h"
#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/process.h"
#include "driver/driver.h"
#include "gate/closing.h"
#include "gate/gate.h"
#include "gate/worker_wakeup.h"
#include "sleep/exiting.h"
#include "worker/duties.h"
#include "worker/settings.h"

#include <stdlib.h>

#define RETRY_INTERVAL (20 * MILLISECOND)
#define WIND_DOWN_PATIENCE (3 * SECOND)

struct task {
    struct request request;
    uint64_t submitted;
    struct reply reply;
    bool is_done;
    bool is_abandoned;
    struct task *next;
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct task *tasks; // those not done; only the worker takes one out
    bool is_running;
    bool is_acting;
    bool has_wound_down;
    bool trim_signalled;
} worker;

static bool attempt(struct task *task)
{
    if (task->request.action != ACTION_SET)
        return action_for_request(&task->request, task->submitted, &task->reply);
    settings_change(task->request.name, &task->reply);
    return true;
}

// Called and returns with the lock held. Returns whether a task that is left wants the process awake.
static bool run_tasks(void)
{
    bool wants_wake = false;
    for (struct task **link = &worker.tasks, *task; (task = *link);) {
        bool is_done = task->is_abandoned;
        if (!is_done) {
            lock_release(&worker.lock, LOCK_LEAF);
            is_done = attempt(task);
            lock_take(&worker.lock, LOCK_LEAF);
        }
        if (!is_done) {
            wants_wake |= task->request.action == ACTION_WAKE;
            link = &task->next;
            continue;
        }
        *link = task->next;
        task->is_done = true;
        if (task->is_abandoned)
            free(task);
        pthread_cond_broadcast(&worker.changed);
    }
    return wants_wake;
}

static void *run(void *unused)
{
    gate_exempt_thread();
    driver_relax_capture_mode();
    for (;;) {
        lock_take(&worker.lock, LOCK_LEAF);
        worker.is_acting = true;
        struct worker_inputs now = {.request_wants_wake = run_tasks()};
        bool has_tasks = worker.tasks != NULL;
        lock_release(&worker.lock, LOCK_LEAF);

        now.trim_signalled = __atomic_exchange_n(&worker.trim_signalled, false, __ATOMIC_RELAXED);
        uint64_t pause = duties_run(&now);

        lock_take(&worker.lock, LOCK_LEAF);
        worker.is_acting = false;
        pthread_cond_broadcast(&worker.changed);
        lock_release(&worker.lock, LOCK_LEAF);
        worker_wakeup_wait(clock_now() + (has_tasks && pause > RETRY_INTERVAL ? RETRY_INTERVAL : pause));
    }
    return unused;
}

bool worker_start(void)
{
    pthread_t thread;
    __atomic_store_n(&worker.trim_signalled, false, __ATOMIC_RELAXED);
    if (!spawn_thread(&thread, "vacate-worker", run, NULL))
        return false;
    pthread_detach(thread);
    lock_take(&worker.lock, LOCK_LEAF);
    worker.is_running = true;
    lock_release(&worker.lock, LOCK_LEAF);
    return true;
}

void worker_signal_trim(void)
{
    if (!__atomic_exchange_n(&worker.trim_signalled, true, __ATOMIC_RELAXED))
        worker_wakeup_send();
}

struct task *worker_submit(const struct request *request)
{
    lock_take(&worker.lock, LOCK_LEAF);
    struct task *task = worker.is_running ? malloc(sizeof *task) : NULL, **link = &worker.tasks;
    if (task) {
        *task = (struct task){.request = *request, .submitted = clock_now()};
        while (*link)
            link = &(*link)->next;
        *link = task;
    }
    lock_release(&worker.lock, LOCK_LEAF);
    worker_wakeup_send();
    return task;
}

bool worker_collect(struct task *task, uint64_t deadline, struct reply *reply)
{
    lock_take(&worker.lock, LOCK_LEAF);
    while (!task->is_done && clock_wait(&worker.changed, &worker.lock, deadline))
        ;
    bool is_done = task->is_done;
    lock_release(&worker.lock, LOCK_LEAF);
    if (is_done) {
        *reply = task->reply;
        free(task);
    }
    return is_done;
}

void worker_abandon(struct task *task)
{
    lock_take(&worker.lock, LOCK_LEAF);
    if (task->is_done)
        free(task);
    else
        task->is_abandoned = true;
    lock_release(&worker.lock, LOCK_LEAF);
    worker_wakeup_send();
}

void worker_wind_down(void)
{
    uint64_t deadline = clock_now() + WIND_DOWN_PATIENCE;
    lock_take(&worker.lock, LOCK_LEAF);
    bool is_first = !worker.has_wound_down;
    worker.has_wound_down = true;
    exiting_note();
    // A checkpoint or a restore under way always ends, and the driver must not be torn down in its middle.
    while (is_first && worker.is_acting &&
           clock_wait(&worker.changed, &worker.lock, gate_is_open() ? deadline : NEVER))
        ;
    lock_release(&worker.lock, LOCK_LEAF);
}
