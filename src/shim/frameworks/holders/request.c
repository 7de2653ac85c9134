#include "frameworks/holders/request.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "frameworks/holders/groups.h"
#include "frameworks/holders/peek.h"
#include "ledger/record.h"

#include <stdlib.h>

#define LONGEST_SEARCH (600 * SECOND)
// For naming what it has found.
#define GRACE (2 * SECOND)

static PER_PROCESS struct {
    struct python_task task;
    uint64_t request; // when the one that it runs for was submitted
    uint64_t deadline;
    const char *obstacle;
} asked;

// Backwards, so that the commit mark comes last.
static void store(const struct record_search *result)
{
    typedef uint64_t __attribute__((may_alias)) word;
    RECORD_SET(record.header->search.committed, 0);
    for (size_t i = sizeof *result / sizeof(word); i--;)
        RECORD_SET(((word *)&record.header->search)[i], ((const word *)result)[i]);
}

static void search_and_store(void)
{
    if ((asked.obstacle = objects_prepare()))
        return;
    uint64_t began = clock_now();
    struct record_search *result = calloc(1, sizeof *result);
    struct search search = {.tree = result ? tree_create() : NULL, .deadline = asked.deadline};
    if (search.tree) {
        if (!peek_open())
            search.gaps |= GAP_TENSORS;
        search_run(&search);
        groups_gather(&search, result);
        peek_close();
        result->committed = 1;
        result->gaps = search.gaps;
        result->duration = clock_now() - began;
        result->longest_slice = search.longest_slice;
        result->objects = search.tree->count - ROOT_COUNT;
        store(result);
        search_free(&search);
    } else {
        asked.obstacle = "the host has no memory for the search";
    }
    free(result);
}

bool holders_attend(const struct request *request, uint64_t submitted, struct reply *reply)
{
    uint64_t deadline = submitted + smaller(request->timeout_ms, LONGEST_SEARCH / MILLISECOND) * MILLISECOND;
    if (!python_task_is_running(&asked.task) && asked.request < submitted) {
        asked.request = submitted;
        asked.deadline = deadline;
        if (!python_task_start(&asked.task, "vacate-holders", search_and_store))
            asked.obstacle = "the server can't start another thread";
    }
    if (python_task_is_running(&asked.task)) {
        reply_set(reply, OUTCOME_FAILED, "%s",
                  asked.request == submitted ? "another thread kept the GIL"
                                             : "an earlier search is still on");
        return clock_now() >= deadline + GRACE;
    }
    if (asked.obstacle)
        reply_set(reply, OUTCOME_REFUSED, "%s", asked.obstacle);
    else
        reply_set(reply, OUTCOME_DONE, "searched");
    return true;
}
