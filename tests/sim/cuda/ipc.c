/* Plain and pool blocks in other processes. A handle names System V memory, which like the driver's takes no
 * descriptor. */
#include "memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#define HANDLE_MAGIC UINT64_C(0x73696d2d69706321)

struct exported {
    uint64_t magic;
    pid_t pid;
    int segments[2]; /* a small block may lie in two pages, each of which has its own */
    size_t segment_count, segment_size, offset, size;
};

static bool is_zero(const char *bytes, size_t size)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* Neighbours of a small block move with it, so no work may touch memory meanwhile. */
static int move_into_segment(struct range pages)
{
    const int segment = shmget(IPC_PRIVATE, pages.size, SHM_NORESERVE | 0600);
    char *view = shmat(segment, NULL, 0);
    if (segment < 0 || view == (void *)-1)
        card_abort("shared memory", strerror(errno));
    shmctl(segment, IPC_RMID, NULL);
    pthread_rwlock_wrlock(&sim->contents);
    const size_t page = getpagesize();
    for (size_t at = 0; at < pages.size; at += page)
        if (!is_zero((char *)pages.start + at, page))
            memcpy(view + at, (char *)pages.start + at, page);
    if (shmat(segment, (void *)pages.start, SHM_REMAP) == (void *)-1)
        card_abort("shared memory", strerror(errno));
    pthread_rwlock_unlock(&sim->contents);
    shmdt(view);
    return segment;
}

static void export_block(const struct block *block, size_t unit, void *handle)
{
    const struct range pages = mapping_of(block);
    struct exported exported = {.magic = HANDLE_MAGIC,
                                .pid = getpid(),
                                .segment_size = unit,
                                .offset = block->range.start - pages.start,
                                .size = block->range.size};
    for (CUdeviceptr start = pages.start; start < pages.start + pages.size; start += unit) {
        int *segment = arena_segment(block->arena, start);
        if (!*segment)
            *segment = move_into_segment((struct range){start, unit}) + 1;
        exported.segments[exported.segment_count++] = *segment - 1;
    }
    memcpy(memset(handle, 0, CU_IPC_HANDLE_SIZE), &exported, sizeof exported);
}

API(cuIpcGetMemHandle, CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    const struct block *block = block_around(address);
    REQUIRE(block && block->kind == PLAIN_BLOCK, INVALID_VALUE);
    export_block(block, block->range.size > PAGE_BYTES / 2 ? mapping_of(block).size : PAGE_BYTES, handle);
    return CUDA_SUCCESS;
}

API(cuMemPoolExportPointer, CUmemPoolPtrExportData *data, CUdeviceptr address)
{
    ENTER(0);
    const struct block *block = block_at(address);
    const struct pool *pool = block && block->kind == POOL_BLOCK ? handle_object(POOL, block->pool) : NULL;
    REQUIRE(pool && pool->exportable, INVALID_VALUE);
    REQUIRE(block->range.size <= POOL_CHUNK_BYTES, NOT_SUPPORTED);
    export_block(block, POOL_CHUNK_BYTES, data);
    return CUDA_SUCCESS;
}

static CUresult import_block(CUdeviceptr *address, const void *handle)
{
    struct exported exported;
    memcpy(&exported, handle, sizeof exported);
    REQUIRE(exported.magic == HANDLE_MAGIC, INVALID_HANDLE);
    REQUIRE(exported.pid != getpid(), INVALID_CONTEXT);
    const size_t size = exported.segment_count * exported.segment_size;
    const struct range view = {reserve_addresses(size, 0), size};
    REQUIRE(view.start, OUT_OF_MEMORY);
    for (size_t i = 0; i < exported.segment_count; i++) {
        if (shmat(exported.segments[i], (void *)(view.start + i * exported.segment_size), SHM_REMAP) ==
            (void *)-1) {
            munmap((void *)view.start, size);
            return CUDA_ERROR_INVALID_HANDLE;
        }
    }
    *address = view.start + exported.offset;
    block_new(IMPORTED_BLOCK, *address, exported.size, current_context()->device)->view = view;
    return CUDA_SUCCESS;
}

API(cuIpcOpenMemHandle_v2, CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    (void)flags;
    return import_block(address, &handle);
}

API(cuMemPoolImportPointer, CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *data)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(handle_object(POOL, pool), INVALID_VALUE);
    return import_block(address, data);
}

API(cuIpcCloseMemHandle, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    struct block *block = block_at(address);
    REQUIRE(block && block->kind == IMPORTED_BLOCK, INVALID_VALUE);
    return free_plain(block);
}
