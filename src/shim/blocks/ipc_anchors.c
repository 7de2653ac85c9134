#include "blocks/ipc_anchors.h"

#include "base/lock.h"
#include "blocks/ipc_events.h"
#include "blocks/ipc_export.h"
#include "blocks/ipc_import.h"
#include "driver/driver.h"
#include "ledger/ties.h"
#include "ledger/vmm.h"

#include <search.h>
#include <stdlib.h>

// A pool or a block of the driver's own. We never move those, so they only keep the contexts.
struct anchor {
    uint64_t key;                 // the pool's handle, or an address in the block
    unsigned long long buffer_id; // 0 for a pool
    uint64_t tie;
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
    *fresh = (struct anchor){.key = wanted.key};
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    struct anchor **node = tsearch(fresh, &anchors.tree, compare);
    bool is_new = node && *node == fresh;
    if (node && (wanted.tie || wanted.buffer_id != (*node)->buffer_id)) {
        wanted.tie = ties_add(AS_IMPORTER, wanted.tie);
        ties_end_import((*node)->tie);
        **node = wanted;
    }
    lock_release(&anchors.lock, LOCK_SHARED_BLOCKS);
    if (!is_new)
        free(fresh);
    return node != NULL;
}

static struct anchor *find(uint64_t key)
{
    struct anchor **node = tfind(&(struct anchor){.key = key}, &anchors.tree, compare);
    return node ? *node : NULL;
}

static void take_out(struct anchor *anchor)
{
    tdelete(anchor, &anchors.tree, compare);
    ties_end_import(anchor->tie);
    free(anchor);
}

bool ipc_anchor_block(CUdeviceptr address, uint64_t tie)
{
    struct anchor block = {.key = address, .tie = tie};
    return !driver.pointer_attribute(&block.buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) && add(block);
}

bool ipc_anchor_range(CUdeviceptr address, size_t size)
{
    vmm_lock();
    bool is_vmm = vmm_share_range(address, size, NULL);
    vmm_unlock();
    return is_vmm || ipc_anchor_block(address, 0);
}

bool ipc_anchor_pool(CUmemoryPool pool, uint64_t tie)
{
    return add((struct anchor){.key = (uintptr_t)pool, .tie = tie});
}

void ipc_forget_pool(CUmemoryPool pool)
{
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    struct anchor *anchor = find((uintptr_t)pool);
    if (anchor)
        take_out(anchor);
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

void ipc_forget_block_if_ended(CUdeviceptr address)
{
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    struct anchor *anchor = find(address);
    if (anchor && has_ended(anchor))
        take_out(anchor);
    lock_release(&anchors.lock, LOCK_SHARED_BLOCKS);
}

static bool has_anchors(void)
{
    lock_take(&anchors.lock, LOCK_SHARED_BLOCKS);
    // The first member of a tree's node points to its item.
    for (struct anchor *root; anchors.tree && has_ended(root = *(struct anchor **)anchors.tree);)
        take_out(root);
    bool has_any = anchors.tree != NULL;
    lock_release(&anchors.lock, LOCK_SHARED_BLOCKS);
    return has_any;
}

bool ipc_anything_is_shared(void)
{
    return vmm_any_is_shared() || ipc_exports_are_open() || ipc_imports_are_open() || ipc_events_exist() ||
           has_anchors();
}
