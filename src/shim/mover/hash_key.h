// The process's key for mover/page_hash.h.
#pragma once

#include "mover/page_hash.h"

// Draws it, once. The others need that.
bool hash_key_draw(void);
const uint64_t *hash_key(void);
struct page_hash hash_on_host(const void *page, size_t size);
