// Hashes pages where they are, on the GPU, so that a sleep can tell which are zeros or unchanged without
// copying them.
#pragma once

#include "mover/page_hash.h"

#include <cuda.h>

// The kernel, on one device.
struct digest {
    bool is_loaded, is_unusable;
    CUfunction function;
    CUdeviceptr memory; // the key, and then a batch of digests
};

// Draws the process's key, once. The next two need it.
bool digest_make_key(void);
struct page_hash digest_on_host(const void *page);

// Loads the kernel into the current context. The driver compiles it, and takes the loader's lock for that.
void digest_load(struct digest *digest);
// Whether that has failed for any reason but a lack of room.
bool digest_is_unusable(const struct digest *digest);
bool digest_is_loaded(const struct digest *digest);
void digest_forget_context(struct digest *digest);

// Fills in the digests, of which only the addresses are set.
CUresult digest_pages(struct digest *digest, struct page_digest *digests, size_t count);
