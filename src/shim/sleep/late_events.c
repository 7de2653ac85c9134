// A graph can record an event again with no call that names it. So each wake ends with a record of the
// context's own wake_event, and an event is still late for as long as its time comes before that one's.
#include "sleep/late_events.h"

#include "base/clock.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "ledger/record.h"

#include <stdlib.h>

struct late_event {
    CUevent handle;
    const struct context *context;
    uint32_t context_id;
    bool is_forgotten;
    uint64_t true_time; // until its lateness is known, and then 0
    double lateness;    // in milliseconds
};

// Sorted by handle, and resized only while the gate is shut.
static PER_PROCESS struct late_event *events;
static PER_PROCESS size_t capacity;
PER_PROCESS size_t late_events_count;

bool late_events_prepare(struct context *context)
{
    return context->wake_event || !driver.event_create(&context->wake_event, CU_EVENT_DEFAULT);
}

bool late_events_make_room(size_t count)
{
    size_t needed = late_events_count + count;
    if (needed <= capacity)
        return true;
    struct late_event *larger = reallocarray(events, 2 * needed, sizeof *events);
    if (larger) {
        events = larger;
        capacity = 2 * needed;
    }
    return larger != NULL;
}

static int compare_handles(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct late_event *)left)->handle,
              b = (uintptr_t)((const struct late_event *)right)->handle;
    return (a > b) - (a < b);
}

static struct late_event *find(CUevent handle)
{
    const struct late_event key = {.handle = handle};
    return bsearch(&key, events, late_events_count, sizeof key, compare_handles);
}

// Not above 0 if it has ended, takes no time or has been recorded again.
static double milliseconds_before_wake(const struct late_event *event)
{
    const struct context *context = event->context;
    float elapsed;
    if (RECORD_GET(event->is_forgotten) || !context->handle || context->id != event->context_id ||
        driver.event_elapsed(&elapsed, event->handle, context->wake_event))
        return 0;
    return elapsed;
}

void late_events_drop_outdated(void)
{
    size_t kept = 0;
    for (size_t i = 0; i < late_events_count; i++)
        if (milliseconds_before_wake(&events[i]) > 0)
            events[kept++] = events[i];
    late_events_count = kept;
}

// Only its own context takes it.
void late_events_record(CUevent event, uint64_t true_time)
{
    FOR_EACH_CONTEXT (context) {
        if (driver.context_push(context->handle))
            continue;
        CUresult error = driver.event_record(event, CU_STREAM_LEGACY);
        driver_pop_context();
        if (!error) {
            events[late_events_count++] = (struct late_event){
                .handle = event, .context = context, .context_id = context->id, .true_time = true_time};
            return;
        }
    }
}

static void measure_lateness(const struct context *context)
{
    if (driver.context_push(context->handle))
        return;
    driver.stream_synchronize(CU_STREAM_LEGACY);
    uint64_t now = clock_now();
    driver.event_record(context->wake_event, CU_STREAM_LEGACY);
    driver.stream_synchronize(CU_STREAM_LEGACY);
    driver_pop_context();
    for (struct late_event *event = events; event < events + late_events_count; event++) {
        if (event->context == context && event->true_time) {
            event->lateness =
                (double)(now - event->true_time) / MILLISECOND - milliseconds_before_wake(event);
            event->true_time = 0;
        }
    }
}

void late_events_finish(void)
{
    // On a GPU that others use, each synchronize waits for a turn.
    for (size_t i = 0; i < late_events_count; i++)
        if (events[i].true_time)
            measure_lateness(events[i].context);
    late_events_drop_outdated();
    if (late_events_count)
        qsort(events, late_events_count, sizeof *events, compare_handles);
}

RARE void late_events_forget(CUevent event)
{
    struct late_event *late = late_events_count ? find(event) : NULL;
    if (late)
        RECORD_SET(late->is_forgotten, true);
}

static double lateness_of(CUevent event)
{
    const struct late_event *late = find(event);
    return late && milliseconds_before_wake(late) > 0 ? late->lateness : 0;
}

CUresult hook_elapsed_time(float *milliseconds, CUevent start, CUevent end)
{
    CUresult result = REAL(hook_elapsed_time)(milliseconds, start, end);
    if (SELDOM(late_events_count) && !result)
        *milliseconds = (float)(*milliseconds + lateness_of(start) - lateness_of(end));
    return result;
}
