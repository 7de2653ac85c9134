// Peer access between contexts. A pool's is in pool.c.
#include "blocks/peers.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/copies.h"
#include "hooks/tracking.h"

// A caller that finds it enabled counts on it too, though the thread that did so may not be done with our
// blocks.
CUresult hook_enable_peer(CUcontext peer, unsigned flags)
{
    CUresult result = REAL(hook_enable_peer)(peer, flags);
    struct context *owner =
        !result || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? track_context(peer) : NULL;
    const struct context *user = owner ? track_current_context() : NULL;
    CUresult error = user ? peers_add(owner, user, PEER_ENABLED) : CUDA_SUCCESS;
    if (error && !result)
        driver.peer_disable(peer);
    return error ? error : result;
}

CUresult hook_disable_peer(CUcontext peer)
{
    CUresult result = REAL(hook_disable_peer)(peer);
    if (!result)
        peers_disable(contexts_find(peer), track_current_context());
    return result;
}
