// The calls behind vacate.h.
#include "base/bus_errors.h"
#include "base/clock.h"
#include "base/process.h"
#include "ledger/blocks.h"
#include "ledger/record.h"
#include "process/lifecycle.h"
#include "reclaim/claim.h"
#include "sleep/state.h"
#include "stacks/sites.h"
#include "vacate.h"
#include "worker/worker.h"

#include <stdio.h>

// The open capture that a trim waits for may be the caller's own.
#define CAPTURE_PATIENCE (10 * SECOND)

static void ask_worker(const struct request *request, struct reply *reply)
{
    struct task *task = lifecycle_has_started() ? worker_submit(request) : NULL;
    reply_set(reply, OUTCOME_REFUSED, "CUDA has not been started in this process");
    while (task && !worker_collect(task, clock_now() + CAPTURE_PATIENCE, reply)) {
        if (request->action == ACTION_TRIM && claim_capture_is_open()) {
            worker_abandon(task);
            reply_set(reply, OUTCOME_REFUSED, "a stream capture is open");
            return;
        }
    }
}

static enum vacate_status ask(const struct request *request, struct vacate_result *result)
{
    if (!lifecycle_is_enabled())
        return VACATE_ABSENT;
    struct reply reply = {0};
    ask_worker(request, &reply);
    if (result) {
        result->held_before = reply.before;
        result->held_after = reply.after;
        snprintf(result->message, sizeof result->message, "%.*s", (int)sizeof result->message - 1,
                 reply.message);
    }
    return reply.outcome == OUTCOME_DONE      ? VACATE_DONE
           : reply.outcome == OUTCOME_REFUSED ? VACATE_REFUSED
                                              : VACATE_FAILED;
}

static enum vacate_status api_trim(struct vacate_result *result)
{
    return ask(&(struct request){.action = ACTION_TRIM}, result);
}

static enum vacate_status api_sleep(struct vacate_result *result)
{
    return ask(&(struct request){.action = ACTION_SLEEP}, result);
}

static enum vacate_status api_wake(uint64_t timeout_ms, struct vacate_result *result)
{
    return ask(&(struct request){.action = ACTION_WAKE, .timeout_ms = timeout_ms}, result);
}

static enum vacate_status api_mark(const char *name)
{
    if (lifecycle_is_enabled() && (!name || !mark_name_is_valid(name)))
        return VACATE_REFUSED;
    struct request request = {.action = ACTION_MARK};
    snprintf(request.name, sizeof request.name, "%s", name ? name : "");
    return ask(&request, NULL);
}

static enum vacate_status api_totals(struct vacate_totals *totals)
{
    if (!lifecycle_is_enabled())
        return VACATE_ABSENT;
    if (totals && lifecycle_has_started()) {
        bus_errors_unblock();
        record_check_for_cut();
        struct block_totals live = blocks_totals();
        struct free_totals frees = sites_free_totals();
        *totals = (struct vacate_totals){
            .live_bytes = live.bytes,
            .live_blocks = live.blocks,
            .rescued_frees = frees.rescued_frees,
            .rescued_bytes = frees.rescued_bytes,
            .failed_frees = frees.failed_frees,
            .partial = (RECORD_GET(record.header->flags) & RECORD_PARTIAL) != 0,
            .asleep = sleep_state() != STATE_AWAKE,
        };
    }
    return VACATE_DONE;
}

EXPORTED const struct vacate_api vacate_api_1 = {api_trim, api_sleep, api_wake, api_mark, api_totals};
