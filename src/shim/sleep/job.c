#include "sleep/job.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "blocks/ipc_anchors.h"
#include "ledger/record.h"
#include "ledger/ties.h"
#include "room/notices.h"
#include "room/queue.h"
#include "sleep/job_files.h"

#include <string.h>

#define SHORTEST_INTERVAL (50 * MILLISECOND)
#define LONGEST_INTERVAL (500 * MILLISECOND)

enum {
    TIE_COUNT = 2 * TIES_OF_A_SIDE
};
_Static_assert(sizeof((struct rank_note){0}.ties) == TIE_COUNT * sizeof(uint64_t), "an entry has all ties");

static PER_PROCESS uint64_t last_look;

static bool has_ties(const struct rank_note *note)
{
    return note->ties[0] || note->ties[TIES_OF_A_SIDE];
}

static bool are_tied(const struct entry *one, const struct entry *other)
{
    for (const uint64_t *tie = one->body.rank.ties; tie < one->body.rank.ties + TIE_COUNT; tie++)
        for (size_t i = 0; *tie && i < TIE_COUNT; i++)
            if (*tie == other->body.rank.ties[i])
                return true;
    return false;
}

// Moves those that are tied to the rank up to `rest`. Returns where the others now begin.
static struct entry *gather_tied(const struct entry *rank, struct entry *rest, struct entry *end)
{
    for (struct entry *other = rest; other != end; other++) {
        if (are_tied(rank, other)) {
            struct entry displaced = *rest;
            *rest++ = *other;
            *other = displaced;
        }
    }
    return rest;
}

bool job_read_ranks(struct neighbours *ranks)
{
    bool is_whole = entries_read(ranks);
    struct entry *rest = gather_tied(entries_own(), ranks->entries, ranks->end);
    for (const struct entry *rank = ranks->entries; rank != rest; rank++)
        rest = gather_tied(rank, rest, ranks->end);
    ranks->end = rest;
    return is_whole;
}

// The job has the stamp of its oldest rank.
static void name_job(const struct neighbours *ranks)
{
    struct entry_body *own = &entries_own()->body;
    uint64_t job = 0;
    FOR_EACH_NEIGHBOUR (rank, ranks)
        job = smaller(job ? job : own->stamp, rank->body.stamp);
    if (job == own->job)
        return;
    own->job = job;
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
