/* Checkpointing one's own process. The bytes stay where they are, since no call can reach them meanwhile. */
#include "../../sleep/object_request.h"
#include "memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Driver 575. Before it, a restore needs all of the host's GPUs to be in the container. */
#define PARTIAL_CONTAINERS_SINCE 12090
#define MIB ((size_t)1 << 20)
#define CHECKPOINT_ROOM (16 * MIB)

/* Only a request for plain memory can be sent again after a refusal. */
static int kernel_module(int file, unsigned long code, ...)
{
    static bool has_refused_for_good;
    (void)file;
    va_list arguments;
    va_start(arguments, code);
    struct object_request *request = va_arg(arguments, struct object_request *);
    va_end(arguments);
    const bool is_plain = request->class == PLAIN_MEMORY;
    if (!is_plain && has_refused_for_good)
        request->status = STATUS_DUPLICATE;
    else
        request->status = card_take((int)request->device, request->parameters->size) ? 0 : STATUS_NO_MEMORY;
    if (!is_plain && request->status)
        has_refused_for_good = true;
    return 0;
}

/* Like NVIDIA's library, this one has a slot that the loader fills with `ioctl`. No kernel would answer. */
static int (*volatile ioctl_slot)(int, unsigned long, ...) = ioctl;

__attribute__((constructor)) static void connect_kernel_module(void)
{
    ioctl_slot = kernel_module;
}

static bool request_object(enum object_class class, int device, size_t bytes)
{
    struct memory_parameters parameters = {.size = bytes};
    struct object_request request = {.device = (uint32_t)device, .class = class, .parameters = &parameters};
    return ioctl_slot(-1, ALLOCATE_OBJECT, &request) == 0 && request.status == 0;
}

bool request_plain_memory(int device, size_t bytes)
{
    return request_object(PLAIN_MEMORY, device, bytes);
}

static void *run_requests(void *send)
{
    pthread_setname_np(pthread_self(), "cuda-checkpoint");
    return (void *)(uintptr_t)((CUresult(*)(void))send)();
}

/* A checkpoint and a restore make their requests on a thread of the driver's. */
static CUresult on_own_thread(CUresult (*send)(void))
{
    pthread_t thread;
    void *result = (void *)CUDA_ERROR_OPERATING_SYSTEM;
    pthread_mutex_unlock(&sim->lock);
    if (pthread_create(&thread, NULL, run_requests, send) == 0)
        pthread_join(thread, &result);
    pthread_mutex_lock(&sim->lock);
    return (CUresult)(uintptr_t)result;
}

static uint64_t inode_of(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

/* A test may have closed them, and reused their numbers. */
static void close_descriptors(void)
{
    while (sim->descriptor_count)
        if (inode_of(sim->descriptors[--sim->descriptor_count]) == sim->descriptor_inode)
            close(sim->descriptors[sim->descriptor_count]);
}

static uint64_t identity(void)
{
    struct stat root = {0};
    stat("/", &root);
    return root.st_ino << 32 ^ geteuid();
}

static uint64_t identity_at_start;

/* They leave a closed stdin, stdout or stderr closed, so that a test can see whether the shim does. */
bool open_descriptors(void)
{
    const int file = memfd_create("simulated-driver", MFD_CLOEXEC);
    if (file < 0)
        return false;
    sim->descriptor_inode = inode_of(file);
    if (!sim->initialised)
        identity_at_start = identity();
    if (file > STDERR_FILENO)
        sim->descriptors[sim->descriptor_count++] = file;
    for (int copy; sim->descriptor_count < DRIVER_DESCRIPTORS &&
                   (copy = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) >= 0;)
        sim->descriptors[sim->descriptor_count++] = copy;
    if (file <= STDERR_FILENO)
        close(file);
    if (sim->descriptor_count < DRIVER_DESCRIPTORS)
        close_descriptors();
    return sim->descriptor_count > 0;
}

/* Stands still, without the lock, for as long as the file that the variable names exists. */
void hold_while_asked(const char *variable)
{
    const char *path = getenv(variable);
    if (!path || access(path, F_OK) != 0)
        return;
    pthread_mutex_unlock(&sim->lock);
    fprintf(stderr, "sim: held by %s\n", variable);
    while (access(path, F_OK) == 0)
        usleep(1000);
    pthread_mutex_lock(&sim->lock);
}

static bool is_of_a_host_pool(const struct block *block)
{
    return block->kind == POOL_BLOCK && block->device == ON_HOST;
}

static bool is_host_mapping(const struct block *block)
{
    return block->kind == MAPPED_BLOCK && block->device == ON_HOST;
}

static bool hide_host_mapping(const struct block *block)
{
    return is_host_mapping(block) && mprotect((void *)block->range.start, block->range.size, PROT_NONE) == 0;
}

static bool is_registered_but_unmapped(const struct block *block)
{
    const size_t lead = block->range.start % getpagesize();
    return block->kind == REGISTERED_BLOCK &&
           msync((void *)(block->range.start - lead), block->range.size + lead, MS_ASYNC) != 0;
}

static CUresult require_support(int pid)
{
    REQUIRE(card_settings()->driver_version >= CHECKPOINT_SINCE && pid == getpid(), NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

static CUresult require_state(int pid, CUprocessState state)
{
    TRY(require_support(pid));
    REQUIRE(sim->state == state, ILLEGAL_STATE);
    return CUDA_SUCCESS;
}

static void set_state(CUprocessState state)
{
    sim->state = state;
    card_set_checkpointed(state == CU_PROCESS_STATE_CHECKPOINTED || state == CU_PROCESS_STATE_FAILED);
    announce_progress();
}

/* NVIDIA's destructor crashes in some checkpointed processes. It is a DT_FINI function; this is both kinds.
 */
__attribute__((destructor)) void sim_tear_down(void)
{
    if (sim && sim->state == CU_PROCESS_STATE_CHECKPOINTED)
        card_abort("exit", "the driver's destructor ran in a checkpointed process");
}

/* A time-out of 0 means none. */
static bool drain(unsigned timeout_ms)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    const long nanoseconds = deadline.tv_nsec + timeout_ms * 1000000L;
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;
    while (!TAILQ_EMPTY(&sim->busy_streams)) {
        if (timeout_ms == 0)
            pthread_cond_wait(&sim->progress, &sim->lock);
        else if (pthread_cond_timedwait(&sim->progress, &sim->lock, &deadline) == ETIMEDOUT)
            return false;
    }
    return true;
}

API(cuCheckpointProcessGetState, int pid, CUprocessState *state)
{
    ENTER(WHILE_LOCKED);
    TRY(require_support(pid));
    *state = sim->state;
    return CUDA_SUCCESS;
}

API(cuCheckpointProcessLock, int pid, CUcheckpointLockArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    TRY(require_state(pid, CU_PROCESS_STATE_RUNNING));
    set_state(CU_PROCESS_STATE_LOCKED);
    if (drain(arguments ? arguments->timeoutMs : 0))
        return CUDA_SUCCESS;
    set_state(CU_PROCESS_STATE_RUNNING);
    return CUDA_ERROR_NOT_READY;
}

/* The GPU must have some memory free, or this checkpoint and every later one fail. */
static CUresult require_room(void)
{
    static bool has_run_out;
    REQUIRE(!has_run_out, UNKNOWN);
    for (int device = 0; device < card_settings()->devices && !has_run_out; device++) {
        if (!card_own_bytes(device))
            continue;
        has_run_out = !request_plain_memory(device, CHECKPOINT_ROOM);
        if (!has_run_out)
            card_return(device, CHECKPOINT_ROOM);
    }
    return has_run_out ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

API(cuCheckpointProcessCheckpoint, int pid, CUcheckpointCheckpointArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    (void)arguments;
    TRY(require_state(pid, CU_PROCESS_STATE_LOCKED));
    REQUIRE(sim->managed_blocks == 0, NOT_SUPPORTED);
    REQUIRE(!card_settings()->mig, OUT_OF_MEMORY);
    REQUIRE(identity() == identity_at_start, OPERATING_SYSTEM);
    hold_while_asked("SIM_HOLD_CHECKPOINT");
    TRY(on_own_thread(require_room));
    if (count_blocks(is_of_a_host_pool)) {
        fputs("sim: a checkpoint with a live block of a host pool never returns\n", stderr);
        for (;;)
            pthread_cond_wait(&sim->progress, &sim->lock);
    }
    count_blocks(hide_host_mapping);
    close_descriptors();
    for (int device = 0; device < card_settings()->devices; device++) {
        sim->devices[device].checkpointed_bytes = card_own_bytes(device);
        card_return(device, card_own_bytes(device));
    }
    set_state(CU_PROCESS_STATE_CHECKPOINTED);
    return CUDA_SUCCESS;
}

static CUresult take_memory_back(void)
{
    static const struct {
        enum object_class class;
        size_t most;
    } objects[] = {{PLAIN_MEMORY, 2 * MIB},
                   {CHANNEL_GROUP, 5 * MIB},
                   {CHANNEL, MIB},
                   {PLAIN_MEMORY, 64 * MIB},
                   {PLAIN_MEMORY, SIZE_MAX}};
    for (int device = 0; device < card_settings()->devices; device++) {
        size_t left = sim->devices[device].checkpointed_bytes;
        for (size_t i = 0; left; i++) {
            const size_t bytes = left < objects[i].most ? left : objects[i].most;
            REQUIRE(request_object(objects[i].class, device, bytes), OUT_OF_MEMORY);
            left -= bytes;
        }
    }
    return CUDA_SUCCESS;
}

/* The kernel then shows the process without its program, its memory and its files. */
static bool has_main_thread_ended(void)
{
    return access("/proc/self/task", F_OK) == 0 && readlink("/proc/self/exe", &(char){0}, 1) < 0 &&
           errno == ENOENT;
}

static CUresult restore(void)
{
    const struct card_settings *card = card_settings();
    REQUIRE(card->host_devices <= card->devices || card->driver_version >= PARTIAL_CONTAINERS_SINCE, UNKNOWN);
    REQUIRE(!count_blocks(is_host_mapping) && !has_foreign_memory(), UNKNOWN);
    REQUIRE(identity() == identity_at_start && !has_main_thread_ended(), OPERATING_SYSTEM);
    REQUIRE(open_descriptors() && !count_blocks(is_registered_but_unmapped), OPERATING_SYSTEM);
    return on_own_thread(take_memory_back);
}

/* A failure is for good. That is measured for lack of room and for unmapped memory. Driver 580 does
 * recover from a lack of descriptors, but does not promise to. After a lack of room it is reported to keep
 * its state, and to give another error from then on. */
API(cuCheckpointProcessRestore, int pid, CUcheckpointRestoreArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    (void)arguments;
    TRY(require_state(pid, CU_PROCESS_STATE_CHECKPOINTED));
    REQUIRE(!sim->restore_lacked_room, OPERATING_SYSTEM);
    hold_while_asked("SIM_HOLD_RESTORE");
    const CUresult result = restore();
    sim->restore_lacked_room = result == CUDA_ERROR_OUT_OF_MEMORY;
    if (!sim->restore_lacked_room)
        set_state(result ? CU_PROCESS_STATE_FAILED : CU_PROCESS_STATE_LOCKED);
    return result;
}

API(cuCheckpointProcessUnlock, int pid, CUcheckpointUnlockArgs *arguments)
{
    ENTER(WHILE_LOCKED);
    (void)arguments;
    TRY(require_state(pid, CU_PROCESS_STATE_LOCKED));
    set_state(CU_PROCESS_STATE_RUNNING);
    return CUDA_SUCCESS;
}
