// Peer access between contexts. A pool's is in pool.c.
#include "blocks/peers.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/copies.h"
#include "hooks/tracking.h"

CUresult hook_enable_peer(CUcontext peer, unsigned flags)
{
    CUresult result = REAL(hook_enable_peer)(peer, flags);
    struct context *owner = result ? NULL : track_context(peer);
    const struct context *user = owner ? track_current_context() : NULL;
    if (user && (result = peers_add(owner, user, PEER_ENABLED)))
        driver.peer_disable(peer);
    return result;
}

CUresult hook_disable_peer(CUcontext peer)
{
    CUresult result = REAL(hook_disable_peer)(peer);
    if (!result)
        peers_disable(contexts_find(peer), track_current_context());
    return result;
}
