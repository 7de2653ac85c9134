// Waiting for the work that the server has submitted, on every stream.
#pragma once

#include "ledger/contexts.h"

// Makes the context's own event stand for all of its work so far. Needs the claim, and the context current.
CUresult drain_mark(struct context *context);

enum drain_result {
    DRAIN_DONE,
    DRAIN_BUSY,      // the work was still running at the deadline
    DRAIN_UNCLAIMED, // a capture is open; try again
    DRAIN_FAILED,
};

// For the worker. On DRAIN_UNCLAIMED it does not hold the claim; on every other result it does. The claim is
// let go while it waits, because the work may itself be waiting for a thread that wants to capture.
enum drain_result drain_and_claim(uint64_t deadline, CUresult *error);

// Shows the pools that their frees have happened, which no event does. Needs a quiet moment.
CUresult drain_synchronize(void);
