// Processes that share GPU memory, directly or through others, are the ranks of one job. They find each other
// by the ties in their entries. For the worker.
#pragma once

#include "room/entries.h"

// What a rank tells the others while they try to stop together.
enum rank_hold {
    RANK_RUNS,
    RANK_IS_WILLING, // it runs on until all are
    RANK_DRAINS,     // its calls wait, and it has work running
    RANK_IS_DRAINED, // also for as long as it sleeps
    RANK_DECIDES,    // it has drained, and may be about to let calls pass
};

// Brings the job in the entry and in the record up to date. Returns when to do so again.
uint64_t job_attend(void);
bool job_has_other_ranks(void);

// As entries_read, with only the other ranks.
bool job_read_ranks(struct neighbours *ranks);

void job_tell(enum rank_hold hold);
