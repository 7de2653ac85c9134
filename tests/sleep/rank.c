/* rank JOB INDEX COUNT MIB: one of COUNT ranks, which meet in the working folder. Each has a model of that
 * size.
 *
 * The ranks form a ring, in which each shares a mailbox with the one before it. A collective keeps its stream
 * waiting until every rank has launched it, and a step of many is launched before it is waited for.
 *
 * RANK_WAY says how they share it: by a `descriptor` (the default), a `fabric` handle or an `ipc` handle, in
 * a `pool`, or as a `file` of host memory, as NCCL does between GPUs without a link.
 * RANK_SPARE_FILES adds that many such files, which are all made before the next rank's are mapped.
 * With RANK_ON_TWO_GPUS it has as much again on its second GPU. With RANK_GRAPH_MS, each step of two ranks is
 * one graph, which runs that much longer in the second.
 *
 * It answers each line of stdin:
 *   until N   runs steps until it has begun N, and gives the number that it has begun so far
 *   steps     gives the number that have ended
 *   check     waits for those that it was told to run, checks every byte, and gives that number
 *   hoard     exports memory that nobody imports
 *   grow      allocates as much as its model
 *   creep     does so in small blocks
 *   cycle     does so in a pool that keeps its memory, frees that and does so again
 *   quit      exits, and grows in an exit handler
 *   mend      ends the failures of SIM_FAULT
 *   close     stops using the next rank's memory
 *   leave     frees its own, after that
 *   exit      begins an exit that never ends */
#include "sim.h"
#include "sleeper.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define FABRIC ((CUmemAllocationHandleType)8)
#define BLOCK (16 * MIB)

enum {
    COLLECTIVES_IN_A_STEP = 12,
    MOST_BLOCKS = 256
};

static struct {
    const char *job, *way;
    unsigned index, count;
    CUcontext context;
    CUstream stream;
    struct kernels kernels;
    CUmemoryPool own_pool, next_pool;
    CUdeviceptr own_mailbox, next_mailbox, counter, blocks[MOST_BLOCKS];
    size_t block_count;
    CUgraphExec graph;
    bool lingers;
} rank;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned wanted, begun;
    atomic_uint ended;
} steps = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static struct sockaddr_un address_of(unsigned index)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s-%u", rank.job, index % rank.count);
    return address;
}

/* Gives a descriptor and a handle to the rank before, and takes those of the rank after in their place. */
static int pass_round(int descriptor, CUipcMemHandle *handle)
{
    struct sockaddr_un own = address_of(rank.index), before = address_of(rank.index + rank.count - 1);
    static int connection = -1;
    if (connection < 0) {
        connection = socket(AF_UNIX, SOCK_DGRAM, 0);
        EXPECT_EQ(bind(connection, (struct sockaddr *)&own, sizeof own), 0);
    }
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {.space = {0}};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_name = &before,
                             .msg_namelen = sizeof before,
                             .msg_iov = &(struct iovec){handle, sizeof *handle},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    AWAIT(sendmsg(connection, &message, 0) == sizeof *handle, 50);
    close(descriptor);
    EXPECT_EQ(recvmsg(connection, &message, 0), sizeof *handle);
    memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    return descriptor;
}

static void swap_handles(CUipcMemHandle *handle)
{
    close(pass_round(dup(STDIN_FILENO), handle));
}

static void use_as_own_mailbox(CUdeviceptr mailbox)
{
    rank.own_mailbox = mailbox;
    write_pattern(mailbox, MIB, 0);
}

static void share_vmm(CUmemAllocationHandleType type)
{
    CUmemGenericAllocationHandle own = exportable_memory(type), next;
    CUipcMemHandle handle = {{0}};
    int descriptor;
    use_as_own_mailbox(map_grain(own));
    if (type == FABRIC) {
        CHECK(cuMemExportToShareableHandle(&handle, own, type, 0));
        swap_handles(&handle);
        CHECK(cuMemImportFromShareableHandle(&next, &handle, type));
    } else {
        CHECK(cuMemExportToShareableHandle(&descriptor, own, type, 0));
        descriptor = pass_round(descriptor, &handle);
        CHECK(cuMemImportFromShareableHandle(&next, (void *)(intptr_t)descriptor, type));
        close(descriptor);
    }
    rank.next_mailbox = map_grain(next);
    CHECK(cuMemRelease(own));
    CHECK(cuMemRelease(next));
}

static void share_block(void)
{
    CUipcMemHandle handle;
    use_as_own_mailbox(plain_block(GRAIN));
    CHECK(cuIpcGetMemHandle(&handle, rank.own_mailbox));
    swap_handles(&handle);
    CHECK(cuIpcOpenMemHandle(&rank.next_mailbox, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
}

static void share_pool(void)
{
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .handleTypes = DESCRIPTOR,
                                       .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    union {
        CUmemPoolPtrExportData block;
        CUipcMemHandle bytes;
    } handle;
    int descriptor;
    CHECK(cuMemPoolCreate(&rank.own_pool, &properties));
    CHECK(cuMemPoolExportToShareableHandle(&descriptor, rank.own_pool, DESCRIPTOR, 0));
    /* Large enough to be movable in any other pool. */
    CHECK(cuMemAllocFromPoolAsync(&rank.own_mailbox, 32 * MIB, rank.own_pool, rank.stream));
    CHECK(cuStreamSynchronize(rank.stream));
    use_as_own_mailbox(rank.own_mailbox);
    CHECK(cuMemPoolExportPointer(&handle.block, rank.own_mailbox));
    descriptor = pass_round(descriptor, &handle.bytes);
    CHECK(cuMemPoolImportFromShareableHandle(&rank.next_pool, (void *)(intptr_t)descriptor, DESCRIPTOR, 0));
    close(descriptor);
    CHECK(cuMemPoolImportPointer(&rank.next_mailbox, rank.next_pool, &handle.block));
}

static CUdeviceptr register_file(int file)
{
    CUdeviceptr address;
    void *pages = mmap(NULL, GRAIN, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(cuMemHostRegister(pages, GRAIN, CU_MEMHOSTREGISTER_DEVICEMAP));
    CHECK(cuMemHostGetDevicePointer(&address, pages, 0));
    return address;
}

static void share_files(void)
{
    const char *spares = getenv("RANK_SPARE_FILES");
    const size_t count = 1 + (spares ? strtoul(spares, NULL, 10) : 0);
    int own[MOST_BLOCKS];
    for (size_t i = 0; i < count; i++) {
        char path[] = "/dev/shm/nccl-XXXXXX";
        own[i] = mkstemp(path);
        EXPECT(own[i] >= 0 && unlink(path) == 0 && ftruncate(own[i], GRAIN) == 0);
        rank.own_mailbox = register_file(own[i]);
    }
    for (size_t i = 0; i < count; i++)
        rank.next_mailbox = register_file(pass_round(own[i], &(CUipcMemHandle){{0}}));
}

static bool is_way(const char *way)
{
    return rank.way && strcmp(rank.way, way) == 0;
}

static void join_ring(void)
{
    if (is_way("file"))
        share_files();
    else if (is_way("ipc"))
        share_block();
    else if (is_way("pool"))
        share_pool();
    else
        share_vmm(is_way("fabric") ? FABRIC : DESCRIPTOR);
}

static void load(size_t size)
{
    for (; rank.block_count < size / BLOCK; rank.block_count++) {
        rank.blocks[rank.block_count] = plain_block(BLOCK);
        write_pattern(rank.blocks[rank.block_count], BLOCK,
                      rank.index << 16 | (uint32_t)rank.block_count << 8);
    }
    rank.counter = plain_block(MIB);
    write_pattern(rank.counter, MIB, 0);
}

static void load_second_gpu(size_t size)
{
    use_primary_context(1);
    write_pattern(plain_block(size), size, 0);
    CHECK(cuCtxSetCurrent(rank.context));
}

/* As in PyTorch, each call for the stream comes after a query. So that is where a rank is held. */
static CUstream queried_stream(void)
{
    CUstreamCaptureStatus status;
    CHECK(cuStreamIsCapturing(rank.stream, &status));
    return rank.stream;
}

static void launch_collective(void)
{
    static uint32_t round;
    for (unsigned hop = 1; hop < rank.count; hop++) {
        CHECK(cuStreamWriteValue32(queried_stream(), rank.next_mailbox, ++round, 0));
        CHECK(cuStreamWaitValue32(queried_stream(), rank.own_mailbox, round, CU_STREAM_WAIT_VALUE_GEQ));
    }
}

/* A graph's values are fixed, so a word is cleared after use. The next collective has another. */
static CUgraphExec capture_step(unsigned milliseconds)
{
    const CUdeviceptr scratch = plain_block(MIB);
    CHECK(cuStreamBeginCapture(rank.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (size_t word = 0; word < 8; word += 4) {
        CHECK(cuStreamWriteValue32(rank.stream, rank.next_mailbox + word, 1, 0));
        CHECK(cuStreamWaitValue32(rank.stream, rank.own_mailbox + word, 1, CU_STREAM_WAIT_VALUE_EQ));
        CHECK(cuStreamWriteValue32(rank.stream, rank.own_mailbox + word, 0, 0));
    }
    CHECK(launch_add(&rank.kernels, rank.stream, rank.counter, KIB, COLLECTIVES_IN_A_STEP));
    CHECK(launch_fill_after_delay(&rank.kernels, rank.stream, scratch, 1, 1, milliseconds * rank.index));
    return finish_capture(rank.stream);
}

/* The later a rank, the slower its host, so that the first is always ahead. */
static void step(void)
{
    if (rank.graph)
        CHECK(cuGraphLaunch(rank.graph, queried_stream()));
    for (unsigned i = 0; !rank.graph && i < COLLECTIVES_IN_A_STEP; i++) {
        usleep(200 * rank.index);
        CHECK(launch_add(&rank.kernels, queried_stream(), rank.counter, KIB, 1));
        launch_collective();
    }
    CHECK(cuStreamSynchronize(rank.stream));
}

static void *run_steps(void *unused)
{
    CHECK(cuCtxSetCurrent(rank.context));
    for (;; steps.ended++) {
        pthread_mutex_lock(&steps.lock);
        while (steps.begun >= steps.wanted)
            pthread_cond_wait(&steps.changed, &steps.lock);
        steps.begun++;
        pthread_mutex_unlock(&steps.lock);
        step();
    }
    return unused;
}

static void run_until(unsigned wanted)
{
    pthread_mutex_lock(&steps.lock);
    steps.wanted = wanted;
    say("%u", steps.begun);
    pthread_cond_signal(&steps.changed);
    pthread_mutex_unlock(&steps.lock);
}

static void check(void)
{
    AWAIT(steps.ended >= steps.wanted, 50);
    for (size_t i = 0; i < rank.block_count; i++)
        expect_pattern(rank.blocks[i], BLOCK, rank.index << 16 | (uint32_t)i << 8);
    EXPECT_FILLED(rank.counter, KIB, steps.ended * COLLECTIVES_IN_A_STEP);
    say("%u", steps.ended);
}

static void hoard(void)
{
    int descriptor;
    CHECK(cuMemExportToShareableHandle(&descriptor, exportable_memory(DESCRIPTOR), DESCRIPTOR, 0));
    say("ok");
}

static void grow(size_t step)
{
    for (size_t taken = 0; taken < rank.block_count * BLOCK; taken += step)
        plain_block(step);
    say("ok");
}

static void cycle(void)
{
    CUmemoryPool pool;
    CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    for (int round = 0; round < 2; round++) {
        CUdeviceptr block;
        CHECK(cuMemAllocAsync(&block, rank.block_count * BLOCK, rank.stream));
        CHECK(cuMemFreeAsync(block, rank.stream));
    }
    say("ok");
}

static void grow_at_exit(void)
{
    grow(rank.block_count * BLOCK);
}

static void mend(void)
{
    SIM(sim_inject)(NULL);
    say("ok");
}

static void let_go_of(CUdeviceptr mailbox, CUmemoryPool pool)
{
    if (is_way("file")) {
        CHECK(cuMemHostUnregister((void *)mailbox));
    } else if (is_way("ipc")) {
        CHECK(mailbox == rank.own_mailbox ? cuMemFree(mailbox) : cuIpcCloseMemHandle(mailbox));
    } else if (is_way("pool")) {
        CHECK(cuMemFreeAsync(mailbox, rank.stream));
        CHECK(cuStreamSynchronize(rank.stream));
        CHECK(cuMemPoolDestroy(pool));
    } else {
        CHECK(cuMemUnmap(mailbox, GRAIN));
    }
    say("ok");
}

static void linger(void)
{
    if (!rank.lingers)
        return;
    say("ok");
    while (hear())
        continue;
}

int main(int argc, char **argv)
{
    EXPECT_EQ(argc, 5);
    atexit(linger);
    rank.job = argv[1];
    rank.index = (unsigned)strtoul(argv[2], NULL, 10);
    rank.count = (unsigned)strtoul(argv[3], NULL, 10);
    rank.context = use_primary_context(0);
    rank.kernels = load_kernels();
    rank.stream = new_stream(CU_STREAM_NON_BLOCKING);
    rank.way = getenv("RANK_WAY");
    join_ring();
    load(strtoul(argv[4], NULL, 10) * MIB);
    if (getenv("RANK_ON_TWO_GPUS"))
        load_second_gpu(rank.block_count * BLOCK);
    const char *graph_ms = getenv("RANK_GRAPH_MS");
    rank.graph = graph_ms ? capture_step((unsigned)strtoul(graph_ms, NULL, 10)) : NULL;
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, run_steps, NULL), 0);
    say("ready");
    for (const char *line; !rank.lingers && (line = hear());) {
        if (strncmp(line, "until ", strlen("until ")) == 0)
            run_until((unsigned)strtoul(line + strlen("until "), NULL, 10));
        else if (strcmp(line, "steps") == 0)
            say("%u", steps.ended);
        else if (strcmp(line, "check") == 0)
            check();
        else if (strcmp(line, "hoard") == 0)
            hoard();
        else if (strcmp(line, "exit") == 0)
            rank.lingers = true;
        else if (strcmp(line, "grow") == 0)
            grow(rank.block_count * BLOCK);
        else if (strcmp(line, "creep") == 0)
            grow(MIB);
        else if (strcmp(line, "cycle") == 0)
            cycle();
        else if (strcmp(line, "quit") == 0)
            return atexit(grow_at_exit);
        else if (strcmp(line, "mend") == 0)
            mend();
        else if (strcmp(line, "close") == 0)
            let_go_of(rank.next_mailbox, rank.next_pool);
        else
            let_go_of(rank.own_mailbox, rank.own_pool);
    }
    return 0;
}
