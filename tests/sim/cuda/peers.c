/* What one device may do with another's memory. */
#include "memory.h"

bool devices_are_peers(int device, int other)
{
    return device != other && card_settings()->has_peer_access;
}

static const struct context **place_of(struct context *user, const struct context *peer)
{
    for (int i = 0; i < MAX_PEERS; i++)
        if (user->peers[i] == peer)
            return &user->peers[i];
    return NULL;
}

bool can_reach(struct context *user, const struct block *block)
{
    if (block->kind == MAPPED_BLOCK)
        return block->mapping.access[user->device];
    if (block->device == user->device || is_host_block(block) || block->kind == MANAGED_BLOCK)
        return true;
    return block->context ? place_of(user, block->context) != NULL : block->arena->is_open_to[user->device];
}

bool task_faults(const struct task *task)
{
    if (!task->context || !task->count || card_settings()->devices == 1)
        return false;
    const struct block *target = block_around((CUdeviceptr)task->target);
    if (task->kind == KERNEL_TASK)
        return target && !can_reach(task->context, target);
    const struct block *source = block_around((CUdeviceptr)task->source);
    return task->kind == COPY_TASK && !task->names_contexts &&
           ((target && !target->context && !can_reach(task->context, target)) ||
            (source && !source->context && !can_reach(task->context, source)));
}

void end_peer_access_of(struct context *context)
{
    FOR_EACH (context, user, CONTEXT)
        for (int i = 0; i < MAX_PEERS; i++)
            if (user == context || user->peers[i] == context)
                user->peers[i] = NULL;
}

API(cuDeviceCanAccessPeer, int *can, CUdevice device, CUdevice peer)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    REQUIRE_DEVICE(peer);
    *can = devices_are_peers(device, peer);
    return CUDA_SUCCESS;
}

API(cuCtxEnablePeerAccess, CUcontext handle, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    struct context *user = current_context(), *peer = handle_object(CONTEXT, handle);
    REQUIRE(peer && peer->active && peer != user, INVALID_CONTEXT);
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(devices_are_peers(user->device, peer->device), PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!place_of(user, peer), PEER_ACCESS_ALREADY_ENABLED);
    const struct context **place = place_of(user, NULL);
    REQUIRE(place, TOO_MANY_PEERS);
    *place = peer;
    return CUDA_SUCCESS;
}

API(cuCtxDisablePeerAccess, CUcontext handle)
{
    ENTER(NEEDS_CONTEXT);
    const struct context *peer = handle_object(CONTEXT, handle);
    REQUIRE(peer, INVALID_CONTEXT);
    const struct context **place = place_of(current_context(), peer);
    REQUIRE(place, PEER_ACCESS_NOT_ENABLED);
    *place = NULL;
    return CUDA_SUCCESS;
}

API(cuMemPoolSetAccess, CUmemoryPool handle, const CUmemAccessDesc *grants, size_t count)
{
    ENTER(0);
    const struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool && (grants || !count), INVALID_VALUE);
    const int owner = pool->arena->device;
    for (size_t i = 0; i < count; i++) {
        const int device = grants[i].location.id;
        REQUIRE(grants[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
        REQUIRE_DEVICE(device);
        REQUIRE(device == owner ? grants[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                : !grants[i].flags || owner == ON_HOST || devices_are_peers(device, owner),
                INVALID_DEVICE);
    }
    for (size_t i = 0; i < count; i++)
        pool->arena->is_open_to[grants[i].location.id] = grants[i].flags;
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAccess, CUmemAccess_flags *flags, CUmemoryPool handle, CUmemLocation *location)
{
    ENTER(UNSAFE_IN_CAPTURE);
    const struct pool *pool = handle_object(POOL, handle);
    REQUIRE(pool && location->type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE_DEVICE(location->id);
    *flags = location->id == pool->arena->device || pool->arena->is_open_to[location->id]
                 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                 : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}
