#include "mover/copier.h"

#include "arch/x86_64/spawn.h"
#include "base/atomic.h"
#include "base/host.h"
#include "base/lock.h"
#include "base/options.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "ledger/record.h"
#include "mover/extents.h"
#include "mover/hash_key.h"
#include "mover/home.h"
#include "mover/host_pages.h"
#include "mover/packing.h"
#include "mover/sleep_file.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>

enum {
    MAX_THREADS = COPIER_MAX_THREADS,
    LANES = COPIER_LANES,
    SMALL_PAGE = 4096
};

#define THREAD_BUFFER_BYTES (LANES * VMM_PAGE)

struct copy {
    struct mover_device *device;
    bool is_leaving;
    struct extent *const *extent, *const *end;
    size_t page;
    pthread_mutex_t lock;
    CUresult error;
};

struct piece {
    struct extent *extent; // NULL for none
    struct page *page;
};

// While the device works on one of a thread's lanes, the thread works on the other.
struct lane {
    CUstream stream;
    char *buffer;
    struct piece piece;
    CUresult started;
};

struct copy_thread {
    pthread_t thread;
    struct copy *copy;
    struct lane lanes[LANES];
};

static PER_PROCESS unsigned usable_cpus;
static PER_PROCESS int file_errno;

// The devices share the processors and the limit.
static unsigned threads_for(uint64_t bytes)
{
    if (!ATOMIC_GET(usable_cpus))
        ATOMIC_SET(usable_cpus, host_usable_cpus());
    unsigned devices = 0;
    for (CUdevice ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++)
        devices += vmm_movable_on(ordinal) > 0;
    uint64_t in_all = smaller(ATOMIC_GET(usable_cpus), options.host_limit / (8 * THREAD_BUFFER_BYTES) + 1);
    return (unsigned)smaller(smaller(MAX_THREADS, larger(in_all / larger(devices, 1), 1)),
                             bytes / (8 * VMM_PAGE) + 1);
}

uint64_t copier_buffer_bytes(const struct copier *copier, uint64_t bytes)
{
    return larger(copier->size, bytes ? threads_for(bytes) * THREAD_BUFFER_BYTES : 0);
}

static void unpin_buffers(struct copier *copier)
{
    copier->is_pinned = copier->is_pinned && driver.host_unregister(copier->buffers);
}

bool copier_prepare(struct copier *copier, uint64_t bytes)
{
    size_t size = copier_buffer_bytes(copier, bytes);
    if (size > copier->size)
        unpin_buffers(copier);
    char *buffers = size > copier->size && !copier->is_pinned ? host_pages_map(size) : NULL;
    if (buffers) {
        copier_release(copier);
        copier->buffers = buffers;
        copier->size = size;
        for (size_t offset = 0; offset < size; offset += SMALL_PAGE)
            buffers[offset] = 0;
    }
    return copier->buffers != NULL;
}

void copier_release(struct copier *copier)
{
    if (copier->is_pinned)
        return;
    host_pages_unmap(copier->buffers, copier->size);
    copier->buffers = NULL;
    copier->size = 0;
}

void copier_close(struct copier *copier)
{
    while (copier->stream_count)
        driver.stream_destroy(copier->streams[--copier->stream_count]);
    unpin_buffers(copier);
}

bool copier_is_open(const struct copier *copier)
{
    return copier->stream_count || copier->is_pinned;
}

void copier_forget_context(struct copier *copier)
{
    copier->stream_count = 0;
    copier->is_pinned = false;
}

int copier_file_errno(void)
{
    return ATOMIC_GET(file_errno);
}

// A full GPU has no room for new streams, and a sleep must work there most of all.
static CUstream stream_number(struct copier *copier, unsigned number)
{
    while (copier->stream_count <= number &&
           !driver.stream_create(&copier->streams[copier->stream_count], CU_STREAM_NON_BLOCKING))
        copier->stream_count++;
    return copier->stream_count ? copier->streams[number % copier->stream_count] : CU_STREAM_LEGACY;
}

enum route {
    ROUTE_NONE,
    ROUTE_DIRECT,
    ROUTE_BUFFERED,
};

static enum route route_of(const struct extent *extent, const struct page *page, bool is_leaving)
{
    if (is_leaving ? !page->must_copy : page->is_zero)
        return ROUTE_NONE;
    return page_is_pinned(extent, page) ? ROUTE_DIRECT : ROUTE_BUFFERED;
}

static size_t count_pages(const struct extent *extent, enum route route, bool is_leaving)
{
    size_t count = 0;
    FOR_EACH_PAGE (extent, page)
        count += route_of(extent, page, is_leaving) == route;
    return count;
}

static void note_progress(const struct page *page)
{
    RECORD_ADD(record.header->sleep.progress_bytes, VMM_PAGE);
    RECORD_ADD(record.header->transferred_bytes, page_stored_bytes(page));
}

static void note_direct_progress(const struct extent *extent, bool is_leaving)
{
    FOR_EACH_PAGE (extent, page)
        if (route_of(extent, page, is_leaving) == ROUTE_DIRECT)
            note_progress(page);
}

static CUresult finish_leaving(struct extent *extent)
{
    FOR_EACH_PAGE (extent, page) {
        if (page->must_copy) {
            page->is_stored = extent->has_hashes;
            page->must_copy = false;
        }
    }
    extent->pages_to_copy = 0;
    return extent->device->copier.evicts_early ? extent_evict(extent) : CUDA_SUCCESS;
}

// Reports how the last step went, and takes the next piece. After an error there are none.
static struct piece next_piece(struct copy *copy, CUresult result)
{
    struct piece piece = {0};
    lock_take(&copy->lock, LOCK_LEAF);
    copy->error = copy->error ? copy->error : result;
    while (!copy->error && !piece.extent && copy->extent < copy->end) {
        struct extent *extent = *copy->extent;
        if (copy->page == extent_page_count(extent)) {
            copy->extent++;
            copy->page = 0;
        } else if (route_of(extent, &extent->pages[copy->page++], copy->is_leaving) == ROUTE_BUFFERED) {
            piece = (struct piece){extent, &extent->pages[copy->page - 1]};
        }
    }
    lock_release(&copy->lock, LOCK_LEAF);
    return piece;
}

static CUresult file_outcome(int error)
{
    if (!error)
        return CUDA_SUCCESS;
    ATOMIC_SET(file_errno, error);
    return error == ENOMEM ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_ERROR_FILE_NOT_FOUND;
}

static CUresult store_page(const struct extent *extent, struct page *page, const char *buffer)
{
    size_t size = page_stored_bytes(page);
    if (extent->host) {
        memcpy(extent->host + page->offset, buffer, size);
        return CUDA_SUCCESS;
    }
    page->file_hash = extent->has_hashes && !page->is_packed ? page->hash : hash_on_host(buffer, size);
    return file_outcome(sleep_file_write(extent->file_offset + page->offset, buffer, size));
}

static CUresult load_page(const struct extent *extent, const struct page *page, char *buffer)
{
    size_t size = page_stored_bytes(page);
    if (extent->host) {
        memcpy(buffer, extent->host + page->offset, size);
        return CUDA_SUCCESS;
    }
    int error = sleep_file_read(extent->file_offset + page->offset, buffer, size);
    if (!error && !page_hashes_are_equal(hash_on_host(buffer, size), page->file_hash))
        error = EBADMSG;
    return file_outcome(error);
}

static CUresult start_piece(const struct lane *lane, bool is_leaving)
{
    CUdeviceptr address = page_address(lane->piece.extent, lane->piece.page);
    size_t size = page_stored_bytes(lane->piece.page);
    if (is_leaving)
        return driver.copy_to_host(lane->buffer, address, size, lane->stream);
    CUresult result = load_page(lane->piece.extent, lane->piece.page, lane->buffer);
    return result ? result : driver.copy_to_device(address, lane->buffer, size, lane->stream);
}

static CUresult finish_piece(const struct lane *lane, bool is_leaving)
{
    CUresult result = lane->started ? lane->started : driver.stream_synchronize(lane->stream);
    note_progress(lane->piece.page);
    if (result || !is_leaving || (result = store_page(lane->piece.extent, lane->piece.page, lane->buffer)))
        return result;
    struct extent *extent = lane->piece.extent;
    return __atomic_sub_fetch(&extent->pages_in_transit, 1, __ATOMIC_ACQ_REL) ? result
                                                                              : finish_leaving(extent);
}

static void copy_pieces(struct copy_thread *self, CUresult result)
{
    struct copy *copy = self->copy;
    for (unsigned turn = 0, idle_lanes = 0; idle_lanes < LANES; turn++) {
        struct lane *lane = &self->lanes[turn % LANES];
        if (lane->piece.extent) {
            CUresult finished = finish_piece(lane, copy->is_leaving);
            result = result ? result : finished;
        }
        lane->piece = next_piece(copy, result);
        if (lane->piece.extent)
            result = lane->started = start_piece(lane, copy->is_leaving);
        idle_lanes = lane->piece.extent ? 0 : idle_lanes + 1;
    }
}

static void *run_thread(void *argument)
{
    struct copy_thread *self = argument;
    // Its creator may not have named it yet.
    prctl(PR_SET_NAME, COPY_THREAD_NAME);
    gate_exempt_thread();
    copy_pieces(self, driver.context_set_current(self->copy->device->workspace.handle));
    driver.context_set_current(NULL);
    return NULL;
}

static CUresult copy_through_buffers(struct copy copy, size_t page_count)
{
    if (!page_count)
        return CUDA_SUCCESS;
    struct copier *copier = &copy.device->copier;
    // Unpinned buffers work too, only more slowly.
    copier->is_pinned = copier->is_pinned || !driver.host_register(copier->buffers, copier->size, 0);
    unsigned thread_count =
        (unsigned)smaller(threads_for(page_count * VMM_PAGE), copier->size / THREAD_BUFFER_BYTES);
    struct copy_thread threads[MAX_THREADS];
    for (unsigned i = 0; i < MAX_THREADS; i++)
        threads[i] = (struct copy_thread){.copy = &copy};
    for (unsigned i = 0; i < thread_count * LANES; i++)
        threads[i / LANES].lanes[i % LANES] =
            (struct lane){.stream = stream_number(copier, i), .buffer = copier->buffers + i * VMM_PAGE};
    // The first is this thread, so the copy gets done even if no other can be started.
    unsigned started = 1;
    while (started < thread_count &&
           spawn_thread(&threads[started].thread, COPY_THREAD_NAME, run_thread, &threads[started]))
        started++;
    copy_pieces(&threads[0], CUDA_SUCCESS);
    while (--started)
        pthread_join(threads[started].thread, NULL);
    return copy.error;
}

// Whether one transfer can take this page along with the one before it.
static bool continues_run(const struct page *page)
{
    const struct page *previous = page - 1;
    return !page->begins_slice && page->is_packed == previous->is_packed &&
           page->slot_bytes == previous->slot_bytes &&
           page->offset == previous->offset + previous->slot_bytes;
}

// Packed pages lie apart on the GPU, so they go as the rows of one copy.
static CUresult copy_run(const struct extent *extent, const struct page *first, size_t count, bool is_leaving,
                         CUstream stream)
{
    CUdeviceptr address = page_address(extent, first);
    char *host = extent->host + first->offset;
    if (!first->is_packed)
        return is_leaving ? driver.copy_to_host(host, address, count * VMM_PAGE, stream)
                          : driver.copy_to_device(address, host, count * VMM_PAGE, stream);
    // The memory types say which of the addresses count.
    CUDA_MEMCPY2D rows = {.srcMemoryType = is_leaving ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
                          .srcHost = host,
                          .srcDevice = address,
                          .srcPitch = is_leaving ? VMM_PAGE : first->slot_bytes,
                          .dstMemoryType = is_leaving ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                          .dstHost = host,
                          .dstDevice = address,
                          .dstPitch = is_leaving ? first->slot_bytes : VMM_PAGE,
                          .WidthInBytes = PACKED_PAGE_BYTES,
                          .Height = count};
    return driver.copy_rows(&rows, stream);
}

// Starts all that needs no buffer, a run of like pages at a time: the copies of pinned pages, and the
// clearing of zeros. The driver does not promise that new memory is clear.
static CUresult start_runs(const struct extent *extent, bool is_leaving, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    const struct page *end = extent->pages + extent_page_count(extent);
    for (const struct page *first = extent->pages, *next; !result && first < end; first = next) {
        enum route route = route_of(extent, first, is_leaving);
        next = first + 1;
        while (next < end && route_of(extent, next, is_leaving) == route &&
               (route != ROUTE_DIRECT || continues_run(next)))
            next++;
        size_t count = (size_t)(next - first);
        if (route == ROUTE_NONE && !is_leaving)
            result = driver.clear(page_address(extent, first), 0, count * VMM_PAGE, stream);
        else if (route == ROUTE_DIRECT)
            result = copy_run(extent, first, count, is_leaving, stream);
    }
    return result;
}

// Returns how many pages go through the buffers.
static size_t begin(struct extent *const *extents, size_t count, bool is_leaving)
{
    size_t all = 0, buffered = 0;
    for (size_t i = 0; i < count; i++) {
        buffered += extents[i]->pages_in_transit = count_pages(extents[i], ROUTE_BUFFERED, is_leaving);
        all += extents[i]->pages_in_transit + count_pages(extents[i], ROUTE_DIRECT, is_leaving);
    }
    RECORD_ADD(record.header->sleep.progress_total, all * VMM_PAGE);
    return buffered;
}

static CUresult await_leaving(struct extent *extent, CUstream stream)
{
    CUresult result = extent ? driver.stream_synchronize(stream) : CUDA_SUCCESS;
    if (result || !extent)
        return result;
    note_direct_progress(extent, true);
    return extent->pages_in_transit ? result : finish_leaving(extent);
}

// One extent is finished while the next is on its way. In the end all are packed, for the buffers too.
static CUresult move_out_directly(struct mover_device *device)
{
    struct copier *copier = &device->copier;
    struct extent *const *extents = device->chosen;
    struct packing_progress packing = {0};
    CUresult result = CUDA_SUCCESS;
    struct extent *previous = NULL;
    CUstream stream = stream_number(copier, 0), previous_stream = stream_number(copier, 1);
    for (size_t i = 0; !result && i < device->chosen_count; i++) {
        if (packing_is_due(extents[i]) &&
            (result = packing_await(device, i, &packing, stream_number(copier, 2))))
            break;
        if (!count_pages(extents[i], ROUTE_DIRECT, true)) {
            result = extents[i]->pages_in_transit ? result : finish_leaving(extents[i]);
        } else if (!(result = start_runs(extents[i], true, stream))) {
            result = await_leaving(previous, previous_stream);
            previous = extents[i];
            CUstream idle = previous_stream;
            previous_stream = stream;
            stream = idle;
        }
    }
    return result ? result : await_leaving(previous, previous_stream);
}

static struct copy copy_of_chosen(struct mover_device *device, bool is_leaving)
{
    return (struct copy){.device = device,
                         .is_leaving = is_leaving,
                         .extent = device->chosen,
                         .end = device->chosen + device->chosen_count,
                         .lock = PTHREAD_MUTEX_INITIALIZER};
}

CUresult copier_move_out(struct mover_device *device, bool evicts_early)
{
    device->copier.evicts_early = evicts_early;
    size_t buffered = begin(device->chosen, device->chosen_count, true);
    CUresult result = move_out_directly(device);
    return result ? result : copy_through_buffers(copy_of_chosen(device, true), buffered);
}

CUresult copier_bring_back(struct mover_device *device)
{
    struct extent *const *extents = device->chosen;
    size_t buffered = begin(extents, device->chosen_count, false);
    CUstream stream = stream_number(&device->copier, 0);
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; !result && i < device->chosen_count; i++) {
        if (!(result = extent_recreate(extents[i])))
            result = start_runs(extents[i], false, stream);
        note_direct_progress(extents[i], false);
    }
    return result ? result : copy_through_buffers(copy_of_chosen(device, false), buffered);
}
