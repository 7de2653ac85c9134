#include "blocks/ipc_export.h"

#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "blocks/backing.h"
#include "blocks/ipc_wire.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "ledger/ties.h"

#include <poll.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    MAX_IMPORTERS = 4096
};

// A block that an importer has open. Its mapping may outlive it, where that is a page of small blocks.
struct opening {
    uint64_t import;
    struct address_range mapping;
    uint64_t mapping_id;
};

struct importer {
    struct guarded_descriptor connection;
    void *openings;
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    uint64_t name;
    const struct awake_guard *guard;
    struct guarded_descriptor listener;
    unsigned open_count;

    // The thread's.
    struct importer *importers;
    struct pollfd *polled;
    size_t count;
} exporter;

static int compare_openings(const void *left, const void *right)
{
    const struct opening *a = left, *b = right;
    return (a->import > b->import) - (a->import < b->import);
}

static struct opening *find_opening(const struct importer *importer, uint64_t import)
{
    void **node = tfind(&(struct opening){.import = import}, &importer->openings, compare_openings);
    return node ? *node : NULL;
}

static void end_opening(void *argument)
{
    struct opening *opening = argument;
    movable_anchor(opening->mapping.address, opening->mapping_id, -1);
    __atomic_fetch_sub(&exporter.open_count, 1, __ATOMIC_RELEASE);
    free(opening);
}

static CUresult anchor(const struct movable_block *block)
{
    if (!exporter.guard->take())
        return CUDA_ERROR_NOT_READY;
    bool exists = movable_anchor(block->mapping.address, block->mapping_id, 1);
    __atomic_fetch_add(&exporter.open_count, exists, __ATOMIC_RELEASE);
    exporter.guard->release();
    ties_add(AS_EXPORTER, exporter.name);
    return exists ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult open_block(struct importer *importer, const struct ipc_request *request)
{
    struct movable_block block = movable_find(request->handle.address);
    if (!block.address || block.id != request->handle.id || find_opening(importer, request->import))
        return CUDA_ERROR_INVALID_HANDLE;
    struct opening *opening = malloc(sizeof *opening);
    CUresult result = opening ? anchor(&block) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        free(opening);
        return result;
    }
    *opening = (struct opening){request->import, block.mapping, block.mapping_id};
    if (tsearch(opening, &importer->openings, compare_openings))
        return CUDA_SUCCESS;
    end_opening(opening);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void close_block(struct importer *importer, uint64_t import)
{
    struct opening *opening = find_opening(importer, import);
    if (opening) {
        tdelete(opening, &importer->openings, compare_openings);
        end_opening(opening);
    }
}

static CUresult export_extent(CUdeviceptr address, int *descriptor)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = driver.vmm_retain(&handle, (void *)address);
    if (result)
        return result;
    result = driver.vmm_export(descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    driver.vmm_release(handle);
    return result;
}

static CUresult give_extent(const struct opening *opening, uint64_t offset, uint64_t *size, int *descriptor)
{
    if (!opening || offset >= opening->mapping.size ||
        movable_find(opening->mapping.address).mapping_id != opening->mapping_id)
        return CUDA_ERROR_INVALID_HANDLE;
    *size = backing_extent_at(opening->mapping.address + offset).size;
    return export_extent(opening->mapping.address + offset, descriptor);
}

// A reply that finds no room is dropped: the importer has then given up on many.
static void answer(struct importer *importer, int connection, const struct ipc_request *request)
{
    struct ipc_reply reply = {.number = request->number};
    int descriptor = -1;
    if (request->verb == IPC_CLOSE)
        close_block(importer, request->import);
    else if (request->verb != IPC_OPEN || !(reply.result = open_block(importer, request)))
        reply.result = give_extent(find_opening(importer, request->import), request->offset,
                                   &reply.extent_size, &descriptor);
    ipc_send_reply(connection, reply, reply.result ? -1 : descriptor);
    if (!reply.result && descriptor >= 0)
        close(descriptor);
}

static void hear_from(size_t index)
{
    struct importer *importer = &exporter.importers[index];
    int connection = descriptor_check(&importer->connection);
    struct ipc_request request;
    if (recv(connection, &request, sizeof request, 0) == sizeof request) {
        answer(importer, connection, &request);
        return;
    }
    // If the server has closed our descriptor, the blocks may stay open for ever.
    tdestroy(importer->openings, connection < 0 ? free : end_opening);
    descriptor_close(&importer->connection);
    *importer = exporter.importers[--exporter.count];
}

static void accept_importer(int listener)
{
    int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection < 0)
        clock_pause(10 * MILLISECOND);
    else if (exporter.count < MAX_IMPORTERS && ipc_peer_is_our_user(connection))
        exporter.importers[exporter.count++] = (struct importer){.connection = descriptor_guard(connection)};
    else
        close(connection);
}

static void *answer_importers(void *unused)
{
    gate_exempt_thread();
    driver_relax_capture_mode();
    for (;;) {
        size_t count = exporter.count;
        for (size_t i = 0; i < count; i++)
            exporter.polled[i] = (struct pollfd){exporter.importers[i].connection.number, POLLIN, 0};
        exporter.polled[count] = (struct pollfd){descriptor_check(&exporter.listener), POLLIN, 0};
        if (poll(exporter.polled, count + 1, -1) < 0) {
            clock_pause(10 * MILLISECOND);
            continue;
        }
        for (size_t i = count; i--;)
            if (exporter.polled[i].revents)
                hear_from(i);
        if (exporter.polled[count].revents)
            accept_importer(descriptor_check(&exporter.listener));
    }
    return unused;
}

static bool start_listening(const struct awake_guard *guard)
{
    uint64_t name;
    struct sockaddr_un address;
    pthread_t thread;
    exporter.guard = guard;
    exporter.importers =
        exporter.importers ? exporter.importers : calloc(MAX_IMPORTERS, sizeof *exporter.importers);
    exporter.polled = exporter.polled ? exporter.polled : calloc(MAX_IMPORTERS + 1, sizeof *exporter.polled);
    exporter.listener = descriptor_guard(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    int listener = exporter.listener.number;
    if (!exporter.importers || !exporter.polled ||
        getrandom(&name, sizeof name, GRND_NONBLOCK) != sizeof name ||
        bind(listener, (struct sockaddr *)&address, ipc_socket_address(name, &address)) ||
        listen(listener, SOMAXCONN) || !spawn_thread(&thread, "vacate-ipc", answer_importers, NULL)) {
        descriptor_close(&exporter.listener);
        return false;
    }
    pthread_detach(thread);
    log_info(
        "this process shares GPU memory with others. One that is not under vacate can't open it, unless this "
        "one runs with --fast-sleep=no (VACATE_FAST_SLEEP=no)");
    __atomic_store_n(&exporter.name, name, __ATOMIC_RELEASE);
    return true;
}

CUresult ipc_export(const struct movable_block *block, const struct awake_guard *guard,
                    CUipcMemHandle *handle)
{
    lock_take(&exporter.lock, LOCK_SHARED_BLOCKS);
    bool is_listening = exporter.name || start_listening(guard);
    lock_release(&exporter.lock, LOCK_SHARED_BLOCKS);
    if (!is_listening)
        return CUDA_ERROR_OPERATING_SYSTEM;
    struct ipc_handle ours = {IPC_MAGIC, exporter.name, block->id, block->address, block->size, {0}};
    memcpy(handle, &ours, sizeof ours);
    return CUDA_SUCCESS;
}

bool ipc_is_own_handle(const CUipcMemHandle *handle)
{
    struct ipc_handle ours;
    memcpy(&ours, handle, sizeof ours);
    return ours.exporter == __atomic_load_n(&exporter.name, __ATOMIC_ACQUIRE);
}

bool ipc_exports_are_open(void)
{
    return __atomic_load_n(&exporter.open_count, __ATOMIC_ACQUIRE);
}

void ipc_export_disown(void)
{
    descriptor_close(&exporter.listener);
    for (size_t i = 0; i < exporter.count; i++)
        descriptor_close(&exporter.importers[i].connection);
}
