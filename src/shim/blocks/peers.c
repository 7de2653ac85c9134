#include "blocks/peers.h"

#include "base/atomic.h"
#include "base/lock.h"
#include "blocks/ipc_import.h"
#include "blocks/movable.h"

#include <stdlib.h>

struct link {
    struct context *owner;
    const struct context *user;
    enum peer_reason reason;
    struct link *next;
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct link *links; // whether there are any is also read without the lock
    bool has_open_pool;
} peers;

// Access is by device, so it stays for as long as any context there has it.
static CUresult update_access(struct context *owner)
{
    device_set before = owner->peers, now = 0;
    for (const struct link *link = peers.links; link; link = link->next)
        if (link->owner == owner && link->user->device != owner->device)
            now |= device_bit(link->user->device);
    owner->peers = now;
    if (now == before)
        return CUDA_SUCCESS;
    ipc_import_change_peers(owner->handle, before, now);
    return movable_change_peers(owner->handle, before, now);
}

static struct link **find(const struct context *owner, const struct context *user, enum peer_reason reason)
{
    struct link **place = &peers.links;
    while (*place && ((*place)->owner != owner || (*place)->user != user || (*place)->reason != reason))
        place = &(*place)->next;
    return place;
}

static struct context *take_out(struct link **place)
{
    struct link *link = *place;
    struct context *owner = link->owner;
    ATOMIC_SET(*place, link->next);
    free(link);
    return owner;
}

static CUresult put_in(struct link **place, struct link link)
{
    struct link *added = malloc(sizeof *added);
    if (!added)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *added = link;
    ATOMIC_SET(*place, added);
    CUresult result = update_access(link.owner);
    if (result)
        update_access(take_out(place));
    return result;
}

CUresult peers_add(struct context *owner, const struct context *user, enum peer_reason reason)
{
    lock_take(&peers.lock, LOCK_POOLS);
    struct link **place = find(owner, user, reason);
    CUresult result = *place ? CUDA_SUCCESS : put_in(place, (struct link){owner, user, reason, NULL});
    lock_release(&peers.lock, LOCK_POOLS);
    return result;
}

void peers_disable(const struct context *owner, const struct context *user)
{
    lock_take(&peers.lock, LOCK_POOLS);
    struct link **place = find(owner, user, PEER_ENABLED);
    if (*place)
        update_access(take_out(place));
    lock_release(&peers.lock, LOCK_POOLS);
}

void peers_forget_context(const struct context *ended)
{
    lock_take(&peers.lock, LOCK_POOLS);
    for (struct link **place = &peers.links; *place;) {
        if ((*place)->owner == ended || (*place)->user == ended)
            update_access(take_out(place));
        else
            place = &(*place)->next;
    }
    lock_release(&peers.lock, LOCK_POOLS);
}

void peers_note_open_pool(void)
{
    ATOMIC_SET(peers.has_open_pool, true);
}

bool peers_exist(void)
{
    return ATOMIC_GET(peers.links) || ATOMIC_GET(peers.has_open_pool);
}
