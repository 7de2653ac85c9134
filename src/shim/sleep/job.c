#include "sleep/job.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "blocks/ipc_anchors.h"
#include "ledger/record.h"
#include "ledger/ties.h"
#include "room/notices.h"
#include "room/queue.h"
#include "room/rank_ties.h"
#include "sleep/job_files.h"

#include <string.h>

#define SHORTEST_INTERVAL (50 * MILLISECOND)
#define LONGEST_INTERVAL (500 * MILLISECOND)

static PER_PROCESS uint64_t last_look;

static bool has_ties(const struct rank_note *note)
{
    return note->ties[AS_EXPORTER][0] || note->ties[AS_IMPORTER][0];
}

bool job_read_ranks(struct neighbours *ranks)
{
    bool is_whole = entries_read(ranks);
    *ranks = rank_ties_job(entries_own(), *ranks);
    return is_whole;
}

// The stamp of the oldest among us and the others, or 0 if there are none.
static uint64_t name_of(struct neighbours others)
{
    uint64_t name = 0;
    FOR_EACH_NEIGHBOUR (rank, &others)
        name = smaller(name ? name : entries_own()->body.stamp, rank->body.stamp);
    return name;
}

static void name_job(const struct neighbours *ranks)
{
    struct entry_body *own = &entries_own()->body;
    uint64_t job = name_of(*ranks), lockstep = name_of(rank_ties_lockstep(entries_own(), *ranks));
    if (job == own->job && lockstep == own->lockstep)
        return;
    own->job = job;
    own->lockstep = lockstep;
    RECORD_SET(record.header->job, job);
    entries_publish();
    FOR_EACH_NEIGHBOUR (rank, ranks)
        notices_send(rank);
}

// So that other jobs know where a rank is that has never slept.
static void list_gpus(void)
{
    for (int device = 0; device < ENTRY_GPUS; device++) {
        const struct record_device *gpu = &record.header->devices[device];
        if (RECORD_GET(gpu->committed) && !entry_gpu_id(entries_own(), device)) {
            entries_own()->head.resources[GPU_SLOT(device)].id = entry_resource_id(gpu->uuid);
            entries_publish();
        }
    }
}

static bool any_waits_for_rival(const struct neighbours *ranks)
{
    FOR_EACH_NEIGHBOUR (rank, ranks)
        if ((rank->body.flags & (MEMBER_SHARES | MEMBER_IS_BLOCKED)) == MEMBER_IS_BLOCKED)
            return true;
    return false;
}

uint64_t job_attend(void)
{
    struct rank_note *own = &entries_own()->body.rank;
    bool shares_files = job_files_tie();
    struct ties ties = ties_get();
    bool is_tied = ties.of[AS_EXPORTER][0] || ties.of[AS_IMPORTER][0];
    if (!is_tied && !has_ties(own))
        return NEVER;
    if (clock_now() - last_look < SHORTEST_INTERVAL)
        return SHORTEST_INTERVAL;
    last_look = clock_now();
    list_gpus();
    if (!shares_files && !ipc_anything_is_shared())
        ties_clear(ties.serial);
    ties = ties_get();
    if (memcmp(own->ties, ties.of, sizeof ties.of) != 0) {
        memcpy(own->ties, ties.of, sizeof ties.of);
        entries_publish();
    }
    struct neighbours ranks = {0};
    if (!has_ties(own) || job_read_ranks(&ranks))
        name_job(&ranks);
    queue_vouch_for_job(any_waits_for_rival(&ranks));
    entries_free(&ranks);
    return LONGEST_INTERVAL;
}

bool job_has_other_ranks(void)
{
    return entries_own()->body.job != 0;
}

void job_tell(enum rank_hold hold)
{
    struct rank_note *own = &entries_own()->body.rank;
    if (own->hold == hold)
        return;
    own->hold_serial += hold == RANK_DRAINS;
    own->hold = hold;
    if (has_ties(own))
        entries_publish();
}
