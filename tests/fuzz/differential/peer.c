/* Verbs that lend blocks to a second process, and that process. */
#include "interpreter.h"

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct request {
    enum {
        OPEN,
        ADD,
        CLOSE
    } action;
    size_t slot, size;
    uint32_t value;
    CUipcMemHandle handle;
};

static int connection = -1;
static pid_t peer;
static bool is_lent[SLOTS];

static CUresult obey(const struct request *request)
{
    struct block *block = &blocks[request->slot];
    if (request->action == OPEN) {
        block->size = request->size;
        return cuIpcOpenMemHandle(&block->device, request->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    }
    if (request->action == CLOSE)
        return cuIpcCloseMemHandle(block->device);
    CUresult result = CUDA_SUCCESS;
    for (int window = 0; window < WINDOWS && !result; window++)
        result = launch_add(&kernels, NULL, window_of(request->slot, window), WINDOW_WORDS, request->value);
    return result ? result : cuCtxSynchronize();
}

void serve_as_peer(void)
{
    use_primary_context(0);
    kernels = load_kernels();
    for (struct request request; TEMP_FAILURE_RETRY(recv(STDIN_FILENO, &request, sizeof request, 0)) > 0;) {
        const CUresult result = obey(&request);
        send(STDIN_FILENO, &result, sizeof result, MSG_NOSIGNAL);
    }
}

static void start_peer(void)
{
    int ends[2];
    posix_spawn_file_actions_t actions;
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    EXPECT_EQ(posix_spawn(&peer, program_invocation_name, &actions, NULL,
                          (char *[]){program_invocation_name, "-P", NULL}, environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    connection = ends[0];
}

static CUresult the_peer(struct request request)
{
    CUresult result;
    if (!peer)
        start_peer();
    EXPECT_EQ(TEMP_FAILURE_RETRY(send(connection, &request, sizeof request, MSG_NOSIGNAL)), sizeof request);
    EXPECT_EQ(TEMP_FAILURE_RETRY(recv(connection, &result, sizeof result, 0)), sizeof result);
    return result;
}

VERB(lend)
{
    struct request request = {.action = OPEN, .slot = given[0], .size = blocks[given[0]].size};
    use_device(blocks[given[0]].gpu);
    CALL(cuIpcGetMemHandle(&request.handle, blocks[given[0]].device));
    CALL(the_peer(request));
    is_lent[given[0]] = true;
}

VERB(peer_add)
{
    CALL(the_peer((struct request){.action = ADD, .slot = given[0], .value = given[1]}));
}

VERB(take_back)
{
    CALL(the_peer((struct request){.action = CLOSE, .slot = given[0]}));
    is_lent[given[0]] = false;
}

void take_back_all(void)
{
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (is_lent[slot])
            verb_take_back(&slot);
}

void end_peer(void)
{
    int status;
    if (!peer)
        return;
    close(connection);
    EXPECT_EQ(TEMP_FAILURE_RETRY(waitpid(peer, &status, 0)), peer);
    EXPECT_EQ(status, 0);
}
