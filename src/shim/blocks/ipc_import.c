#include "blocks/ipc_import.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/lock.h"
#include "blocks/companions.h"
#include "blocks/ipc_connection.h"
#include "ledger/ties.h"
#include "ledger/vmm.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

// The exporter may have to wake, and may be stopped.
#define OPEN_PATIENCE (60 * SECOND)
#define CLOSE_PATIENCE SECOND

// Sets them apart from those of the process's own blocks.
#define IMPORTED_IDS (UINT64_C(1) << 60)

struct import {
    struct ipc_handle handle;
    CUcontext context;
    uint64_t id, tie;
    struct address_range mapping;
    size_t mapped;
    unsigned references;
    bool syncs_memory_operations;
    struct ipc_connection *connection;
    LIST_ENTRY(import) link;
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    LIST_HEAD(, import) all;
    void *by_handle, *by_address;
    size_t count; // also read without the lock, like the next
    uint64_t last_id;
} imports;

bool ipc_is_movable_handle(const CUipcMemHandle *handle)
{
    return memcmp(handle, IPC_MAGIC, sizeof IPC_MAGIC) == 0;
}

static int compare_handles(const void *left, const void *right)
{
    const struct import *a = left, *b = right;
    return a->context != b->context ? ((uintptr_t)a->context > (uintptr_t)b->context ? 1 : -1)
                                    : memcmp(&a->handle, &b->handle, sizeof a->handle);
}

// Mappings that overlap are equal.
static int compare_mappings(const void *left, const void *right)
{
    struct address_range a = ((const struct import *)left)->mapping,
                         b = ((const struct import *)right)->mapping;
    return (a.address >= b.address + b.size) - (a.address + a.size <= b.address);
}

static struct import *find(CUdeviceptr pointer)
{
    void **node = tfind(&(struct import){.mapping = {pointer, 1}}, &imports.by_address, compare_mappings);
    return node ? *node : NULL;
}

static CUdeviceptr block_address(const struct import *import)
{
    return import->mapping.address + import->handle.address % VMM_PAGE;
}

static CUresult map_next_extent(struct import *import)
{
    struct ipc_request request = {.verb = import->mapped ? IPC_NEXT_EXTENT : IPC_OPEN,
                                  .import = import->id,
                                  .offset = import->mapped,
                                  .handle = import->handle};
    struct ipc_reply reply;
    int descriptor;
    CUresult result = ipc_ask(import->connection, request, OPEN_PATIENCE, &reply, &descriptor);
    if (descriptor < 0)
        return result ? result : CUDA_ERROR_OPERATING_SYSTEM;
    CUmemGenericAllocationHandle handle;
    if (!result && !(result = driver.vmm_import(&handle, (void *)(intptr_t)descriptor,
                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))) {
        result =
            reply.extent_size > import->mapping.size - import->mapped
                ? CUDA_ERROR_INVALID_HANDLE
                : driver.vmm_map(import->mapping.address + import->mapped, reply.extent_size, 0, handle, 0);
        import->mapped += result ? 0 : reply.extent_size;
        driver.vmm_release(handle);
    }
    close(descriptor);
    return result;
}

static CUresult connect_and_map(struct import *import, CUdevice device)
{
    import->id = __atomic_add_fetch(&imports.last_id, 1, __ATOMIC_RELAXED);
    import->mapping.size = round_up(import->handle.size, VMM_PAGE);
    CUresult result = ipc_connect(import->handle.exporter, &import->connection);
    if (!result)
        result = driver.vmm_reserve(&import->mapping.address, import->mapping.size, VMM_PAGE, 0, 0);
    while (!result && import->mapped < import->mapping.size)
        result = map_next_extent(import);
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!result)
        result = driver.vmm_set_access(import->mapping.address, import->mapped, &access, 1);
    return result == CUDA_ERROR_INVALID_DEVICE ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED : result;
}

// It waits for the exporter's reply, so that a sleep which comes next finds the block closed.
static void discard(struct import *import)
{
    if (import->mapped)
        driver.vmm_unmap(import->mapping.address, import->mapped);
    if (import->mapping.address)
        driver.vmm_unreserve(import->mapping.address, import->mapping.size);
    if (import->connection) {
        ipc_ask(import->connection, (struct ipc_request){.verb = IPC_CLOSE, .import = import->id},
                CLOSE_PATIENCE, &(struct ipc_reply){0}, &(int){0});
        ipc_disconnect(import->connection);
    }
    free(import);
}

static bool put_in(struct import *import)
{
    if (!tsearch(import, &imports.by_handle, compare_handles))
        return false;
    if (!tsearch(import, &imports.by_address, compare_mappings)) {
        tdelete(import, &imports.by_handle, compare_handles);
        return false;
    }
    LIST_INSERT_HEAD(&imports.all, import, link);
    __atomic_fetch_add(&imports.count, 1, __ATOMIC_RELEASE);
    import->tie = ties_add(AS_IMPORTER, import->handle.exporter);
    return true;
}

static void take_out(struct import *import)
{
    tdelete(import, &imports.by_handle, compare_handles);
    tdelete(import, &imports.by_address, compare_mappings);
    LIST_REMOVE(import, link);
    ties_end_import(import->tie);
    __atomic_fetch_sub(&imports.count, 1, __ATOMIC_RELEASE);
}

static void change_peers(const struct import *import, device_set before, device_set now)
{
    for (device_set bit = 1; bit; bit <<= 1)
        backing_change_peers(import->mapping.address, import->mapped, before & bit, now & bit);
}

// Adds a reference to the import that is like this one. If there is none, this one becomes it in `new_owner`,
// unless that is NULL.
static struct import *refer_to(struct import *wanted, const struct context *new_owner)
{
    lock_take(&imports.lock, LOCK_SHARED_BLOCKS);
    void **node = tfind(wanted, &imports.by_handle, compare_handles);
    struct import *import = node ? *node : new_owner && put_in(wanted) ? wanted : NULL;
    if (import && !node)
        change_peers(import, 0, new_owner->peers);
    if (import)
        import->references++;
    lock_release(&imports.lock, LOCK_SHARED_BLOCKS);
    return import;
}

CUresult ipc_import(const CUipcMemHandle *handle, const struct context *context, CUdeviceptr *address)
{
    struct import *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(&fresh->handle, handle, sizeof *handle);
    fresh->context = context->handle;
    struct import *import = refer_to(fresh, NULL);
    CUresult result = import ? CUDA_SUCCESS : connect_and_map(fresh, context->device);
    if (!import && !result && !(import = refer_to(fresh, context)))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (import)
        *address = block_address(import);
    if (import != fresh)
        discard(fresh);
    return result;
}

static CUresult wait_as_a_free(CUcontext context)
{
    CUdeviceptr companion;
    CUresult result = companion_create(context, &companion);
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return result ? result : driver.memory_free(companion);
    if (!(result = driver.context_push(context))) {
        result = driver.context_synchronize();
        driver_pop_context();
    }
    return result;
}

// Returns whether it did.
static bool drop_reference(CUdeviceptr address, bool may_be_last)
{
    lock_take(&imports.lock, LOCK_SHARED_BLOCKS);
    struct import *import = find(address);
    bool drops = import && (import->references > 1 || may_be_last), ends = drops && !--import->references;
    if (ends)
        take_out(import);
    lock_release(&imports.lock, LOCK_SHARED_BLOCKS);
    if (ends)
        discard(import);
    return drops;
}

CUresult ipc_import_close(CUdeviceptr address)
{
    struct movable_block block = ipc_import_find(address);
    if (block.address != address)
        return CUDA_ERROR_INVALID_VALUE;
    if (drop_reference(address, false))
        return CUDA_SUCCESS;
    CUresult result = wait_as_a_free(block.context);
    if (!result)
        drop_reference(address, true);
    return result;
}

void ipc_import_close_context(CUcontext context)
{
    LIST_HEAD(, import) closed = {0};
    lock_take(&imports.lock, LOCK_SHARED_BLOCKS);
    for (struct import *import = LIST_FIRST(&imports.all), *next; import; import = next) {
        next = LIST_NEXT(import, link);
        if (import->context == context) {
            take_out(import);
            LIST_INSERT_HEAD(&closed, import, link);
        }
    }
    lock_release(&imports.lock, LOCK_SHARED_BLOCKS);
    for (struct import *import = LIST_FIRST(&closed), *next; import; import = next) {
        next = LIST_NEXT(import, link);
        discard(import);
    }
}

void ipc_import_change_peers(CUcontext context, device_set before, device_set now)
{
    lock_take(&imports.lock, LOCK_SHARED_BLOCKS);
    for (const struct import *import = LIST_FIRST(&imports.all); import; import = LIST_NEXT(import, link))
        if (import->context == context)
            change_peers(import, before, now);
    lock_release(&imports.lock, LOCK_SHARED_BLOCKS);
}

struct movable_block ipc_import_find(CUdeviceptr pointer)
{
    struct movable_block block = {0};
    if (!ipc_imports_are_open())
        return block;
    lock_take(&imports.lock, LOCK_SHARED_BLOCKS);
    const struct import *import = find(pointer);
    if (import && pointer - block_address(import) < import->handle.size)
        block = (struct movable_block){.address = block_address(import),
                                       .size = import->handle.size,
                                       .id = import->id | IMPORTED_IDS,
                                       .syncs_memory_operations = import->syncs_memory_operations,
                                       .context = import->context,
                                       .mapping_id = import->id | IMPORTED_IDS};
    if (import)
        block.mapping = import->mapping;
    lock_release(&imports.lock, LOCK_SHARED_BLOCKS);
    return block;
}

void ipc_import_set_syncing(CUdeviceptr pointer, bool syncs)
{
    lock_take(&imports.lock, LOCK_SHARED_BLOCKS);
    struct import *import = find(pointer);
    if (import)
        import->syncs_memory_operations = syncs;
    lock_release(&imports.lock, LOCK_SHARED_BLOCKS);
}

bool ipc_imports_are_open(void)
{
    return __atomic_load_n(&imports.count, __ATOMIC_ACQUIRE);
}

void ipc_import_disown(void)
{
    ipc_connections_disown();
}
