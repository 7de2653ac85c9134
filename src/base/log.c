#include "base/log.h"

#include "base/characters.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static bool started_without_stderr;

void log_check_stderr(void)
{
    started_without_stderr = fcntl(STDERR_FILENO, F_GETFD) < 0;
}

// A pipe that nobody reads would hold the caller for ever. Once it has stalled, later lines don't wait for
// it.
static bool stderr_has_room(void)
{
    enum {
        PATIENCE_MS = 2000
    };
    static bool has_stalled;
    struct pollfd output = {STDERR_FILENO, POLLOUT, 0};
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int ready = poll(&output, 1, __atomic_load_n(&has_stalled, __ATOMIC_RELAXED) ? 0 : PATIENCE_MS);
    if (ready < 0) // interrupted
        ready = poll(&output, 1, 0);
    pthread_setcancelstate(cancel_state, NULL);
    __atomic_store_n(&has_stalled, ready == 0, __ATOMIC_RELAXED);
    return ready != 0;
}

bool write_to_stderr(const char *text, size_t size)
{
    for (size_t part; size; text += part, size -= part) {
        part = size < PIPE_BUF ? size : PIPE_BUF;
        if (started_without_stderr || !stderr_has_room() || !write_fully(STDERR_FILENO, text, part))
            return false;
    }
    return true;
}

bool write_fully(int descriptor, const char *text, size_t size)
{
    // A closed pipe or a file size limit raises a signal that would kill the server.
    sigset_t fatal, mask, pending;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &mask);
    sigpending(&pending);
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

    int error = 0;
    while (size && !error) {
        ssize_t written = write(descriptor, text, size);
        if (written > 0) {
            text += written;
            size -= (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            error = written ? errno : EIO;
        }
    }
    int raised = error == EPIPE ? SIGPIPE : error == EFBIG ? SIGXFSZ : 0;
    if (raised && !sigismember(&pending, raised)) {
        sigdelset(&fatal, raised == SIGPIPE ? SIGXFSZ : SIGPIPE);
        sigtimedwait(&fatal, NULL, &(struct timespec){0});
    }
    pthread_setcancelstate(cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (error)
        errno = error;
    return !error;
}

void log_line(enum log_level level, const char *format, ...)
{
    if ((int)level > options.log)
        return;
    int saved_errno = errno;
    char line[1024];
    size_t length = (size_t)snprintf(line, sizeof line, "vacate[%d]: %s", (int)getpid(),
                                     level == LOG_WARN ? "warning: " : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    length += replace_unsafe_characters(line + length);
    line[length] = '\n';
    write_to_stderr(line, length + 1);
    errno = saved_errno;
}
