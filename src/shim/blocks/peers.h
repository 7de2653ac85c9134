// Which contexts may reach the plain blocks of a context on another GPU. The driver's peer access leaves VMM
// memory out, so it is repeated on our mappings. For any thread.
#pragma once

#include "ledger/contexts.h"

enum peer_reason {
    PEER_ENABLED,   // by the server
    PEER_FOR_COPIES // that can't be told the contexts of their ends; it lasts until either context ends
};

// For the owner's present blocks and its later ones.
CUresult peers_add(struct context *owner, const struct context *user, enum peer_reason reason);
void peers_disable(const struct context *owner, const struct context *user);
void peers_forget_context(const struct context *ended);

// A pool's access is the pool's to keep. This only notes that one has been opened to another GPU.
void peers_note_open_pool(void);
// Whether one GPU may have memory of another's mapped.
bool peers_exist(void);
