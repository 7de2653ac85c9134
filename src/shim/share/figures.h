// What a member tells the others that it holds and could give up. For the worker.
#pragma once

#include "base/clock.h"
#include "base/result.h"
#include "room/entry.h"

// With no work running or submitted for this long, a member counts as idle.
#define IDLE_TIME_OF_A_MEMBER (200 * MILLISECOND)

// Publishes them, if any has changed.
void figures_update(void);

// What a yield could take off a GPU while the contexts stay.
uint64_t figures_yieldable_on(int device);

// A rank that is awake can only yield if the rest of its job can stop with it.
void figures_note_ranks(const struct neighbours *neighbours);
// Done, or the refusal that this comes to.
struct result figures_check_ranks(void);

// What the latest attempt to yield came to. After a refusal we offer less, for a while.
void figures_note_yield(const struct result *result);
uint64_t figures_last_yield(void);
// A trim does not release all that is idle, so what is left is not offered for a while.
void figures_note_trim(void);

// How much the process could grow, and still give all of its memory up again. 0 if it could not now.
uint64_t figures_returnable(void);
