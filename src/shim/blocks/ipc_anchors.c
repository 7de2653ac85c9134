#include "blocks/ipc_anchors.h"

#include "base/lock.h"
#include "blocks/ipc_events.h"
#include "blocks/ipc_export.h"
#include "blocks/ipc_import.h"
#include "driver/driver.h"
#include "ledger/vmm.h"

#include <search.h>
#include <stdlib.h>

// A pool or a block of the driver's own. We never move those, so they only keep the contexts.
struct anchor {
    uint64_t key;                 // the pool's handle, or an address in the block
    unsigned long long buffer_id; // 0 for a pool
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    void *tree;
} anchors;

static int compare(const void *left, const void *right)
{
    const struct anchor *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static bool add(struct anchor wanted)
{
    struct anchor *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return false;
    *fresh = wanted;
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    struct anchor **node = tsearch(fresh, &anchors.tree, compare);
    bool is_new = node && *node == fresh;
    if (node)
        **node = wanted;
    lock_release(&anchors.lock, LOCK_SHARED_BLOCKS);
    if (!is_new)
        free(fresh);
    return node != NULL;
}

static void take_out(uint64_t key)
{
    struct anchor **node = tfind(&(struct anchor){.key = key}, &anchors.tree, compare),
                  *found = node ? *node : NULL;
    if (found)
        tdelete(found, &anchors.tree, compare);
    free(found);
}

bool ipc_anchor_range(CUdeviceptr address, size_t size)
{
    vmm_lock();
    bool is_vmm = vmm_share_range(address, size, NULL);
    vmm_unlock();
    struct anchor block = {.key = address};
    return is_vmm || (!driver.pointer_attribute(&block.buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) &&
                      add(block));
}

bool ipc_anchor_pool(CUmemoryPool pool)
{
    return add((struct anchor){.key = (uintptr_t)pool});
}

void ipc_forget_pool(CUmemoryPool pool)
{
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    take_out((uintptr_t)pool);
    lock_release(&anchors.lock, LOCK_SHARED_BLOCKS);
}

// A block can end in many ways, so the driver is asked. It never gives two blocks one id.
static bool has_ended(const struct anchor *anchor)
{
    unsigned long long id = anchor->buffer_id;
    CUresult result =
        id ? driver.pointer_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, anchor->key) : CUDA_SUCCESS;
    return result ? result == CUDA_ERROR_INVALID_VALUE : id != anchor->buffer_id;
}

static bool has_anchors(void)
{
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    // The first member of a tree's node points to its item.
    for (const struct anchor *root; anchors.tree && has_ended(root = *(struct anchor **)anchors.tree);)
        take_out(root->key);
    bool has_any = anchors.tree != NULL;
    lock_release(&anchors.lock, LOCK_SHARED_BLOCKS);
    return has_any;
}

bool ipc_anything_is_shared(void)
{
    return vmm_any_is_shared() || ipc_exports_are_open() || ipc_imports_are_open() || ipc_events_exist() ||
           has_anchors();
}
