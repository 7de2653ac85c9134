// Which processes belong together, by the ties in their entries. It only reorders the entries that it is
// given, so that those which it returns come first.
#pragma once

#include "room/entry.h"

// The other ranks of the job: all that share memory with `own`, directly or through others.
struct neighbours rank_ties_job(const struct entry *own, struct neighbours all);

// Those of them that are in lockstep with `own`: each maps the other's memory, directly or through others.
// The ranks of a collective do. A server that maps a trainer's weights does not.
struct neighbours rank_ties_lockstep(const struct entry *own, struct neighbours job);
