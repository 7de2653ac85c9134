#include "frameworks/collector.h"

#include "base/clock.h"
#include "base/process.h"
#include "driver/driver.h"
#include "frameworks/python_task.h"
#include "ledger/contexts.h"
#include "ledger/record.h"
#include "stacks/python_runtime.h"

#include <inttypes.h>
#include <semaphore.h>

#define PATIENCE (30 * SECOND)

static PER_PROCESS struct {
    struct python_task task;
    uint64_t request; // when the one that it runs for was submitted
    CUcontext context;
    sem_t has_context;
    bool has_run;
    uint64_t found;
} collection;

static void collect(void)
{
    // With no context, a framework's free would make device 0's.
    driver_relax_capture_mode();
    if (collection.context)
        driver.context_set_current(collection.context);
    sem_post(&collection.has_context);
    if (!python_enter())
        return;
    int gil = python.gil_ensure();
    // Unlike PyGC_Collect, this also works where the server has turned the collector off.
    python_object *module = python.import("gc");
    python_object *found = module ? python.call_method(module, "collect", NULL) : NULL;
    collection.has_run = found;
    collection.found = found ? python.as_number(found) : 0;
    python.release(found);
    python.release(module);
    python.clear_error();
    python.gil_release(gil);
    python_leave();
}

static void start(uint64_t submitted)
{
    collection.request = submitted;
    collection.has_run = false;
    collection.context = NULL;
    FOR_EACH_CONTEXT (context)
        if (context->flags & CONTEXT_PRIMARY)
            collection.context = context->handle;
    sem_init(&collection.has_context, 0, 0);
    // Those calls go past the gate, so no sleep may begin before they are made.
    if (python_task_start(&collection.task, "vacate-collect", collect))
        while (sem_wait(&collection.has_context))
            ;
}

bool collector_attend(uint64_t submitted, struct reply *reply)
{
    if (!python_is_found()) {
        reply_set(reply, OUTCOME_DONE, "there is no Python whose collector could run");
        return true;
    }
    if (!python_task_is_running(&collection.task) && collection.request < submitted)
        start(submitted);
    if (python_task_is_running(&collection.task)) {
        reply_set(reply, OUTCOME_FAILED, "Python's collector has not got the GIL, or not finished, in 30 s");
        return clock_now() - submitted >= PATIENCE;
    }
    // It gives 0 at once while another thread collects.
    if (collection.has_run && !collection.found)
        reply_set(reply, OUTCOME_DONE, "Python's collector found no garbage, or was running already");
    else if (collection.has_run)
        reply_set(reply, OUTCOME_DONE, "Python's collector found %" PRIu64 " objects of garbage",
                  collection.found);
    else
        reply_set(reply, OUTCOME_FAILED, "Python's collector could not be run");
    return true;
}
