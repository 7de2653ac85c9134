// A quiet moment for all ranks of a job at once. For the worker.
#pragma once

#include "reclaim/drain.h"

// As quiet_try, which each rank must be making. It succeeds only if there is an instant at which every rank
// has drained or is asleep. A rank that does not share, or is stopped, is not waited for.
enum drain_result job_hold(uint64_t patience, bool holds_nvml, CUresult *error);
