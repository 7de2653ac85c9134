/* rank JOB INDEX COUNT MIB: one of COUNT ranks, which meet in the working folder. Each has a model of that
 * size.
 *
 * The ranks form a ring, in which each shares a mailbox with the one before it. A collective keeps its stream
 * waiting until every rank has launched it, and a step of many is launched before it is waited for.
 *
 * With RANK_FILES set the mailboxes are files of host memory, as NCCL has between GPUs without a link.
 *
 * It answers each line of stdin:
 *   until N   runs steps until it has begun N, and gives the number that it has begun so far
 *   steps     gives the number that have ended
 *   check     waits for those that it was told to run, checks every byte, and gives that number
 *   leave     stops sharing memory */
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
#define BLOCK (16 * MIB)

enum {
    COLLECTIVES_IN_A_STEP = 12,
    MOST_BLOCKS = 256
};

static struct {
    const char *job;
    unsigned index, count;
    CUcontext context;
    CUstream stream;
    struct kernels kernels;
    CUdeviceptr own_mailbox, next_mailbox, counter, blocks[MOST_BLOCKS];
    size_t block_count;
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

/* Gives a descriptor to the rank before, and returns the one of the rank after. */
static int pass_round(int descriptor)
{
    struct sockaddr_un own = address_of(rank.index), before = address_of(rank.index + rank.count - 1);
    const int connection = socket(AF_UNIX, SOCK_DGRAM, 0);
    EXPECT_EQ(bind(connection, (struct sockaddr *)&own, sizeof own), 0);
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {.space = {0}};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_name = &before,
                             .msg_namelen = sizeof before,
                             .msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    AWAIT(sendmsg(connection, &message, 0) == 1, 50);
    close(descriptor);
    EXPECT_EQ(recvmsg(connection, &message, 0), 1);
    memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    close(connection);
    return descriptor;
}

static CUdeviceptr map_for_good(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, GRAIN, 0, 0, 0));
    map_allocation(start, GRAIN, handle);
    return start;
}

static void share_gpu_memory(void)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes = DESCRIPTOR,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle own, next;
    int descriptor;
    CHECK(cuMemCreate(&own, GRAIN, &properties, 0));
    rank.own_mailbox = map_for_good(own);
    CHECK(cuMemsetD32(rank.own_mailbox, 0, 1));
    CHECK(cuCtxSynchronize());
    CHECK(cuMemExportToShareableHandle(&descriptor, own, DESCRIPTOR, 0));
    descriptor = pass_round(descriptor);
    CHECK(cuMemImportFromShareableHandle(&next, (void *)(intptr_t)descriptor, DESCRIPTOR));
    close(descriptor);
    rank.next_mailbox = map_for_good(next);
    CHECK(cuMemRelease(own));
    CHECK(cuMemRelease(next));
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
    char path[] = "/dev/shm/nccl-XXXXXX";
    const int own = mkstemp(path);
    EXPECT(own >= 0 && unlink(path) == 0 && ftruncate(own, GRAIN) == 0);
    rank.own_mailbox = register_file(own);
    rank.next_mailbox = register_file(pass_round(own));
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

static void launch_collective(void)
{
    static uint32_t round;
    for (unsigned hop = 1; hop < rank.count; hop++) {
        CHECK(cuStreamWriteValue32(rank.stream, rank.next_mailbox, ++round, 0));
        CHECK(cuStreamWaitValue32(rank.stream, rank.own_mailbox, round, CU_STREAM_WAIT_VALUE_GEQ));
    }
}

/* The later a rank, the slower its host, so that the first is always ahead. */
static void step(void)
{
    for (unsigned i = 0; i < COLLECTIVES_IN_A_STEP; i++) {
        usleep(200 * rank.index);
        CHECK(launch_add(&rank.kernels, rank.stream, rank.counter, KIB, 1));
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

static void leave_ring(void)
{
    CHECK(cuMemUnmap(rank.own_mailbox, GRAIN));
    CHECK(cuMemUnmap(rank.next_mailbox, GRAIN));
    say("ok");
}

int main(int argc, char **argv)
{
    EXPECT_EQ(argc, 5);
    rank.job = argv[1];
    rank.index = (unsigned)strtoul(argv[2], NULL, 10);
    rank.count = (unsigned)strtoul(argv[3], NULL, 10);
    rank.context = use_primary_context(0);
    rank.kernels = load_kernels();
    rank.stream = new_stream(CU_STREAM_NON_BLOCKING);
    if (getenv("RANK_FILES"))
        share_files();
    else
        share_gpu_memory();
    load(strtoul(argv[4], NULL, 10) * MIB);
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, run_steps, NULL), 0);
    say("ready");
    for (const char *line; (line = hear());) {
        if (strncmp(line, "until ", strlen("until ")) == 0)
            run_until((unsigned)strtoul(line + strlen("until "), NULL, 10));
        else if (strcmp(line, "steps") == 0)
            say("%u", steps.ended);
        else if (strcmp(line, "check") == 0)
            check();
        else
            leave_ring();
    }
    return 0;
}
