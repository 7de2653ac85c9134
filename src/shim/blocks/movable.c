#include "blocks/movable.h"

#include "base/lock.h"
#include "base/log.h"
#include "blocks/companions.h"
#include "blocks/pending_frees.h"
#include "blocks/pieces.h"

#include <stdlib.h>

struct owner {
    struct heap heap; // first, so that a piece leads to its owner
    CUcontext context;
    size_t live_blocks;
    // A companion that keeps the driver's page of them, so that a free is quick and works on a full GPU.
    CUdeviceptr spare;
    struct owner *next;
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct owner *owners;
    uint64_t last_id;
} blocks;

static void lock(void)
{
    lock_take(&blocks.lock, LOCK_MOVABLE);
}

static void unlock(void)
{
    lock_release(&blocks.lock, LOCK_MOVABLE);
}

static struct owner *owner_of(const struct piece *piece)
{
    return (struct owner *)piece->heap;
}

static struct owner **link_to_owner(CUcontext context)
{
    struct owner **link = &blocks.owners;
    while (*link && (*link)->context != context)
        link = &(*link)->next;
    return link;
}

static struct piece *find_live(CUdeviceptr pointer)
{
    struct piece *piece = pieces_find(pointer);
    bool is_live = piece && piece->is_taken && !piece->is_freed &&
                   pointer - piece->address < piece->size - piece->padding;
    return is_live ? piece : NULL;
}

// NULL if its context has ended meanwhile.
static struct piece *find_again(struct freed_block block)
{
    struct piece *piece = pieces_find(block.address);
    return piece && piece->is_taken && piece->id == block.id ? piece : NULL;
}

static void unmap(struct address_range mapping)
{
    if (!mapping.size)
        return;
    CUresult result = backing_remove(mapping.address, mapping.size);
    if (!result)
        driver.vmm_unreserve(mapping.address, mapping.size);
    else if (result != CUDA_ERROR_DEINITIALIZED)
        log_warn_once("the memory of a freed block can't be given back: %s", driver_error_name(result));
}

static void release(struct freed_block block)
{
    lock();
    struct piece *piece = find_again(block);
    if (piece)
        owner_of(piece)->live_blocks -= !piece->is_freed;
    struct address_range emptied = piece ? pieces_give_back(piece) : (struct address_range){0};
    unlock();
    unmap(emptied);
}

struct new_block {
    CUdeviceptr address; // 0 if it could not be placed
    uint64_t id;
    bool has_spare;
};

// In a new mapping, or with 0 in a page that has room. Peers get their access under the lock, so that a
// change of them misses no mapping.
static struct new_block place(const struct context *context, size_t size, CUdeviceptr mapping)
{
    struct new_block block = {0};
    lock();
    struct owner **link = link_to_owner(context->handle);
    if (!*link && (*link = calloc(1, sizeof **link)))
        (*link)->context = context->handle;
    struct owner *owner = *link;
    device_set peers = mapping ? context->peers : 0;
    if (peers && backing_change_peers(mapping, pieces_mapping_size(size), 0, peers))
        owner = NULL;
    struct piece *piece = !owner    ? NULL
                          : mapping ? pieces_take_new(&owner->heap, mapping, size)
                                    : pieces_take(&owner->heap, size);
    if (piece) {
        piece->id = ++blocks.last_id;
        piece->is_freed = piece->syncs_memory_operations = false;
        piece->companion = 0;
        owner->live_blocks++;
        block = (struct new_block){piece->address, piece->id, owner->spare != 0};
    }
    unlock();
    return block;
}

// Only a lack of GPU memory is an error. The driver may do better with any other failure.
static CUresult place_in_new_mapping(const struct context *context, size_t size, struct new_block *block)
{
    struct address_range mapping = {.size = pieces_mapping_size(size)};
    if (driver.vmm_reserve(&mapping.address, mapping.size, VMM_PAGE, 0, 0))
        return CUDA_SUCCESS;
    CUresult result = backing_add(mapping.address, mapping.size, context->device, 0);
    if (!result)
        *block = place(context, size, mapping.address);
    if (!block->address)
        unmap(mapping);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? result : CUDA_SUCCESS;
}

// It could not be freed now without a wait, so it stays until the block goes.
static CUresult add_companion(CUcontext context, struct freed_block block)
{
    CUdeviceptr companion;
    CUresult result = companion_create(context, &companion);
    lock();
    struct piece *piece = result ? NULL : find_again(block);
    if (piece)
        *(owner_of(piece)->spare ? &piece->companion : &owner_of(piece)->spare) = companion;
    unlock();
    return result;
}

CUresult movable_allocate(const struct context *context, size_t size, bool is_capture_open,
                          CUdeviceptr *address)
{
    *address = 0;
    if (!size || size > SIZE_MAX / 2 || !context || context->flags & CONTEXT_FOREIGN)
        return CUDA_SUCCESS;
    pending_frees_settle(OLDEST_FREES, release);
    struct new_block block = place(context, size, 0);
    CUresult result = block.address ? CUDA_SUCCESS : place_in_new_mapping(context, size, &block);
    if (!block.address)
        return result;
    // Only the driver knows whether a capture forbids the call, or whether a kernel's fault has ended all use
    // of the context. The free of nothing shows the latter.
    struct freed_block name = {block.address, block.id};
    if (!block.has_spare || is_capture_open || driver.memory_free(0))
        result = add_companion(context->handle, name);
    if (result)
        release(name);
    else
        *address = block.address;
    return result;
}

// A block on its way out.
struct leaving {
    struct freed_block block;
    CUcontext context;
    CUdeviceptr companion; // may be 0
};

static CUdeviceptr take_spare(struct owner *owner)
{
    CUdeviceptr spare = owner->spare;
    owner->spare = 0;
    return spare;
}

// The last block takes the spare along, so that a server which frees all gets all back.
static bool begin_free(CUdeviceptr address, struct leaving *leaving)
{
    lock();
    struct piece *piece = find_live(address);
    bool is_block = piece && piece->address == address;
    if (is_block) {
        struct owner *owner = owner_of(piece);
        piece->is_freed = true;
        if (!--owner->live_blocks && !piece->companion)
            piece->companion = take_spare(owner);
        *leaving = (struct leaving){{address, piece->id}, owner->context, piece->companion};
    }
    unlock();
    return is_block;
}

static void undo_free(const struct leaving *leaving)
{
    lock();
    struct piece *piece = find_again(leaving->block);
    if (piece) {
        piece->is_freed = false;
        piece->companion = leaving->companion;
        owner_of(piece)->live_blocks++;
    }
    unlock();
}

static CUresult find_companion(struct leaving *leaving)
{
    CUdeviceptr companion = 0;
    CUresult result = companion_create(leaving->context, &companion);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        lock();
        struct owner *owner = *link_to_owner(leaving->context);
        companion = owner ? take_spare(owner) : 0;
        unlock();
        result = companion ? CUDA_SUCCESS : result;
    }
    leaving->companion = result ? 0 : companion;
    return result;
}

CUresult movable_free(CUdeviceptr address)
{
    struct leaving leaving;
    if (!begin_free(address, &leaving))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = leaving.companion ? CUDA_SUCCESS : find_companion(&leaving);
    if (result || (result = driver.memory_free(leaving.companion)))
        undo_free(&leaving);
    else
        release(leaving.block);
    return result;
}

CUresult movable_free_in_order(CUdeviceptr address, CUstream stream)
{
    struct leaving leaving;
    if (!begin_free(address, &leaving))
        return CUDA_ERROR_INVALID_VALUE;
    // Without a companion the driver frees nothing, but still judges the stream.
    CUresult result = driver.memory_free_async(leaving.companion, stream);
    if (!result) {
        leaving.companion = 0;
        result = pending_frees_add(leaving.block, stream);
    }
    if (result)
        undo_free(&leaving);
    return result;
}

bool movable_release_freed(void)
{
    return pending_frees_settle(ALL_FREES, release);
}

void movable_free_context(CUcontext context)
{
    lock();
    struct owner **link = link_to_owner(context), *owner = *link;
    if (owner) {
        *link = owner->next;
        while (!LIST_EMPTY(&owner->heap.taken))
            unmap(pieces_give_back(LIST_FIRST(&owner->heap.taken)));
        free(owner);
    }
    unlock();
}

static bool is_in_heap(CUdeviceptr address, const void *heap)
{
    const struct piece *piece = pieces_find(address);
    return piece && piece->heap == heap;
}

CUresult movable_change_peers(CUcontext context, device_set before, device_set now)
{
    lock();
    const struct owner *owner = *link_to_owner(context);
    CUresult result =
        owner ? backing_change_peers_where(is_in_heap, &owner->heap, before, now) : CUDA_SUCCESS;
    unlock();
    return result;
}

// A page that has other blocks, or room for them, must come back.
void movable_give_up(CUdeviceptr address)
{
    lock();
    const struct piece *piece = find_live(address);
    if (piece)
        backing_give_up(piece->address, piece->size);
    unlock();
}

void movable_give_up_context(CUcontext context)
{
    lock();
    const struct owner *owner = *link_to_owner(context);
    for (const struct piece *piece = owner ? LIST_FIRST(&owner->heap.taken) : NULL; piece;
         piece = LIST_NEXT(piece, link))
        backing_give_up(piece_mapping(piece).address, piece_mapping(piece).size);
    unlock();
}

struct movable_block movable_find(CUdeviceptr pointer)
{
    struct movable_block block = {0};
    if (!backing_is_on())
        return block;
    lock();
    const struct piece *piece = find_live(pointer);
    if (piece)
        block = (struct movable_block){.address = piece->address,
                                       .size = piece->size - piece->padding,
                                       .id = piece->id,
                                       .syncs_memory_operations = piece->syncs_memory_operations,
                                       .context = owner_of(piece)->context};
    if (piece || (piece = pieces_find(pointer))) {
        block.mapping = piece_mapping(piece);
        block.mapping_id = piece->mapping_id;
    }
    unlock();
    return block;
}

void movable_set_syncing(CUdeviceptr pointer, bool syncs)
{
    lock();
    struct piece *piece = find_live(pointer);
    if (piece)
        piece->syncs_memory_operations = syncs;
    unlock();
}

bool movable_anchor(CUdeviceptr mapping, uint64_t mapping_id, int change)
{
    lock();
    const struct piece *piece = pieces_find(mapping);
    bool exists = piece && piece->mapping_id == mapping_id;
    if (exists)
        backing_anchor(mapping, piece_mapping(piece).size, change);
    unlock();
    return exists;
}
