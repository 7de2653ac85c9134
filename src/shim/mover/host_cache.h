// The copies that stay while the server is awake, and their pinning. For the worker.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Whether copies are to be pinned: there is a cache, and sleeps are likely to keep the context.
bool host_cache_pins(void);

// While nothing is absent. Returns the host memory of copies that may not stay, as far as they are not
// pinned, and says how soon to call again. It makes no driver call, and needs no claim.
uint64_t host_cache_tend(void);

enum cache_chore {
    CHORE_NONE,
    CHORE_UNPIN, // may wait for the GPU
    CHORE_PIN,
};

// What is to be done in the driver.
enum cache_chore host_cache_next_chore(bool is_awake);
// Does a short part of it. Needs the claim.
void host_cache_do(enum cache_chore chore, bool is_awake);

// For the mover. Drops the copies of freed extents, and those in a lost file.
void host_cache_drop_useless(void);
