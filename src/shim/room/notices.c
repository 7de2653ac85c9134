#include "room/notices.h"

#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/process.h"
#include "gate/worker_wakeup.h"
#include "room/meeting_folder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEARTBEAT_INTERVAL (500 * MILLISECOND)
// So that a flood of them can't keep the worker reading.
#define LEAST_INTERVAL MILLISECOND

static PER_PROCESS struct {
    char path[PATH_MAX];
    struct guarded_descriptor pipe;
    bool has_come;
} notices;

static int open_pipe(const char *path, int flags)
{
    // Looked at first, since opening a device has effects of its own.
    struct stat before, after;
    int pipe = lstat(path, &before) == 0 && S_ISFIFO(before.st_mode) && before.st_nlink == 1
                   ? open(path, flags | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC)
                   : -1;
    if (pipe < 0 || (fstat(pipe, &after) == 0 && after.st_ino == before.st_ino && S_ISFIFO(after.st_mode)))
        return pipe;
    close(pipe);
    return -1;
}

// The server may have closed it, and anyone may have removed it.
static int own_pipe(void)
{
    struct stat status;
    int pipe = descriptor_check(&notices.pipe);
    if (pipe >= 0 && fstat(pipe, &status) == 0 && status.st_nlink)
        return pipe;
    descriptor_close(&notices.pipe);
    if (entries_has_left())
        return -1;
    unlink(notices.path);
    // Open for writing too, or it would read as ended after each notice.
    notices.pipe = descriptor_guard(mkfifo(notices.path, 0600) ? -1 : open_pipe(notices.path, O_RDWR));
    if (notices.pipe.inode)
        folder_share_with_writers(meeting_folder(), notices.pipe.number, S_IWUSR);
    return descriptor_check(&notices.pipe);
}

static void *run(void *unused)
{
    for (uint64_t last_heartbeat = 0;;) {
        char bytes[4096];
        struct pollfd watched = {own_pipe(), POLLIN, 0};
        if (poll(&watched, 1, HEARTBEAT_INTERVAL / MILLISECOND) != 0) {
            if (read(descriptor_check(&notices.pipe), bytes, sizeof bytes) > 0) {
                __atomic_store_n(&notices.has_come, true, __ATOMIC_RELEASE);
                worker_wakeup_send();
            }
            clock_pause(LEAST_INTERVAL);
        }
        if (clock_now() - last_heartbeat >= HEARTBEAT_INTERVAL) {
            last_heartbeat = clock_now();
            entries_send_heartbeat();
        }
    }
    return unused;
}

bool notices_start(void)
{
    pthread_t thread;
    entries_path(entries_own(), NOTICE_SUFFIX, notices.path);
    own_pipe();
    return spawn_thread(&thread, "vacate-share", run, NULL) && pthread_detach(thread) == 0;
}

bool notices_take(void)
{
    return __atomic_exchange_n(&notices.has_come, false, __ATOMIC_ACQUIRE);
}

void notices_send(const struct entry *member)
{
    char path[PATH_MAX];
    entries_path(member, NOTICE_SUFFIX, path);
    int pipe = open_pipe(path, O_WRONLY);
    if (pipe >= 0) {
        write_fully(pipe, "", 1);
        close(pipe);
    }
}

void notices_send_to_busy(const struct neighbours *neighbours, uint64_t id)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_shares(other, id) && !other->body.idle_since)
            notices_send(other);
}

void notices_send_to_job(const struct neighbours *neighbours, const struct entry_body *rank)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (entry_is_of_job(other, rank) && other->body.flags & MEMBER_SHARES)
            notices_send(other);
}

void notices_disown(void)
{
    descriptor_close(&notices.pipe);
}
