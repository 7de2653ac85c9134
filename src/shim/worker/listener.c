#include "worker/listener.h"

#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/process.h"
#include "ledger/record.h"
#include "worker/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define REQUEST_PATIENCE (5 * SECOND)

enum {
    MAX_CLIENTS = 16
};

struct client {
    struct guarded_descriptor socket;
    uint64_t connected;
    struct task *task;
    size_t length;
    char line[2 * MARK_NAME_SIZE];
};

static PER_PROCESS struct {
    char *path;
    struct guarded_descriptor socket;
    struct client clients[MAX_CLIENTS];
} listener;

// Through a descriptor for the folder, as the whole path may not fit in a socket address.
static bool open_socket(void)
{
    int folder = open(record_folder(), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if ((size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s", listener.path) >=
        sizeof address.sun_path)
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder,
                 basename(listener.path));
    unlink(listener.path);
    listener.socket = descriptor_guard(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    int server = listener.socket.number;
    bool is_open = server >= 0 && bind(server, (struct sockaddr *)&address, sizeof address) == 0 &&
                   chmod(listener.path, 0600) == 0 && listen(server, SOMAXCONN) == 0;
    int error = errno;
    if (!is_open)
        descriptor_close(&listener.socket);
    close(folder);
    errno = error;
    return is_open;
}

static void drop(struct client *client)
{
    if (client->task)
        worker_abandon(client->task);
    descriptor_close(&client->socket);
    *client = (struct client){0};
}

static void answer(struct client *client, const struct reply *reply)
{
    char line[PROTOCOL_LINE_SIZE];
    send(descriptor_check(&client->socket), line, reply_format(reply, line), MSG_NOSIGNAL | MSG_DONTWAIT);
    drop(client);
}

static void refuse(struct client *client, const char *reason)
{
    struct reply reply = {0};
    reply_set(&reply, OUTCOME_REFUSED, "%s", reason);
    answer(client, &reply);
}

// A free place, or else that of the client which has been silent for longest.
static struct client *find_place(void)
{
    struct client *stalled = NULL;
    for (struct client *client = listener.clients; client < listener.clients + MAX_CLIENTS; client++) {
        if (!client->connected)
            return client;
        if (!client->task && (!stalled || client->connected < stalled->connected))
            stalled = client;
    }
    if (stalled)
        drop(stalled);
    return stalled;
}

static void accept_client(void)
{
    int accepted = accept4(descriptor_check(&listener.socket), NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (accepted < 0) {
        clock_pause(10 * MILLISECOND); // out of descriptors, most likely, and the client is still there
        return;
    }
    struct client client = {.socket = descriptor_guard(accepted), .connected = clock_now()}, *place;
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(client.socket.number, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
        (peer.uid != 0 && peer.uid != geteuid()))
        refuse(&client, "only the server's user and root may ask");
    else if ((place = find_place()))
        *place = client;
    else
        refuse(&client, "too many requests are waiting");
}

static void read_request(struct client *client)
{
    ssize_t got = recv(descriptor_check(&client->socket), client->line + client->length,
                       sizeof client->line - client->length, MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN && clock_now() - client->connected < REQUEST_PATIENCE)
        return;
    if (got <= 0) {
        drop(client);
        return;
    }
    client->length += (size_t)got;
    char *end = memchr(client->line, '\n', client->length);
    if (!end && client->length < sizeof client->line)
        return;
    if (end)
        *end = '\0';
    struct request request;
    if (!end || !request_parse(client->line, &request))
        refuse(client, "the request was not understood; the command may be newer than the server's library");
    else if (!(client->task = worker_submit(&request)))
        refuse(client, "the server's library could not take the request");
}

static void serve(struct client *client, short events)
{
    struct reply reply;
    if (!client->task) {
        read_request(client);
    } else if (worker_collect(client->task, 0, &reply)) {
        client->task = NULL;
        answer(client, &reply);
    } else if (events & (POLLHUP | POLLERR) || descriptor_check(&client->socket) < 0) {
        drop(client);
    }
}

static void *run(void *unused)
{
    for (;;) {
        // A server that closes all descriptors takes ours too.
        if (descriptor_check(&listener.socket) < 0)
            open_socket();
        struct pollfd watched[MAX_CLIENTS + 1];
        bool has_tasks = false;
        for (int i = 0; i < MAX_CLIENTS; i++) {
            struct client *client = &listener.clients[i];
            watched[i] = (struct pollfd){descriptor_check(&client->socket), client->task ? 0 : POLLIN, 0};
            has_tasks |= client->task != NULL;
        }
        watched[MAX_CLIENTS] = (struct pollfd){descriptor_check(&listener.socket), POLLIN, 0};
        if (poll(watched, MAX_CLIENTS + 1, has_tasks ? 2 : 1000) < 0)
            clock_pause(100 * MILLISECOND);
        for (int i = 0; i < MAX_CLIENTS; i++)
            if (listener.clients[i].connected)
                serve(&listener.clients[i], watched[i].revents);
        if (watched[MAX_CLIENTS].revents & POLLIN)
            accept_client();
    }
    return unused;
}

void listener_start(void)
{
    const char *record_file = record_path();
    if (!record_file)
        return;
    pthread_t thread;
    int stem = (int)(strlen(record_file) - strlen(RECORD_SUFFIX));
    if (asprintf(&listener.path, "%.*s" SOCKET_SUFFIX, stem, record_file) < 0) {
        listener.path = NULL;
    } else if (open_socket() && spawn_thread(&thread, "vacate-socket", run, NULL)) {
        pthread_detach(thread);
        return;
    }
    log_warn("no control socket in %s: %s; the signal still trims", record_folder(), strerror(errno));
    descriptor_close(&listener.socket);
}

void listener_disown(void)
{
    descriptor_close(&listener.socket);
    for (int i = 0; i < MAX_CLIENTS; i++)
        descriptor_close(&listener.clients[i].socket);
}

void listener_remove_socket(void)
{
    if (listener.path)
        unlink(listener.path);
}
