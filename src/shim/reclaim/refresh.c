#include "reclaim/refresh.h"

#include "base/clock.h"
#include "gate/closing.h"
#include "gate/gate.h"
#include "reclaim/claim.h"
#include "reclaim/footprint.h"

// A synchronize can shrink a pool, and is no work. So refreshes go on for this long after the last work.
#define SETTLING_TIME (SECOND / 2)
// A call in a context and one of the server's hold each other up, so a busy server gets few of those.
#define BUSY_CONTEXT_INTERVAL (SECOND / 2)

static PER_PROCESS struct {
    uint64_t work_seen, settles_at;
    uint64_t pools_at, contexts_at;
} refresh;

void refresh_if_stale(uint64_t interval)
{
    uint64_t now = clock_now(), work_done = gate_work_done();
    bool has_worked = work_done != refresh.work_seen;
    if (has_worked) {
        refresh.work_seen = work_done;
        refresh.settles_at = now + SETTLING_TIME;
    }
    if (refresh.contexts_at >= refresh.settles_at || now - refresh.pools_at < interval || !claim_wait(now))
        return;
    bool is_busy = gate_has_work_in_flight() || (interval && has_worked);
    if (is_busy && now - refresh.contexts_at < BUSY_CONTEXT_INTERVAL) {
        footprint_update_pools();
    } else {
        footprint_update();
        refresh.contexts_at = now;
    }
    claim_release();
    refresh.pools_at = clock_now();
}
