#include "base/process.h"
#include "base/lock.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FROM_LINKER extern __attribute__((visibility("hidden"))) char
FROM_LINKER __start_vacate_process[], __stop_vacate_process[], __ehdr_start[], _end[];

PER_THREAD unsigned locks_held;

void process_forget(void)
{
    memset(__start_vacate_process, 0, (uintptr_t)__stop_vacate_process - (uintptr_t)__start_vacate_process);
}

const char *process_shim_path(void)
{
    static char path[PATH_MAX];
    Dl_info self;
    if (!*path && dladdr(path, &self) && !realpath(self.dli_fname, path))
        snprintf(path, sizeof path, "%s", self.dli_fname);
    return path;
}

bool process_address_is_ours(const void *address)
{
    return (uintptr_t)address >= (uintptr_t)__ehdr_start && (uintptr_t)address < (uintptr_t)_end;
}

void process_defer_signals(sigset_t *previous)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t deferred;
    sigfillset(&deferred);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&deferred, faults[i]);
    pthread_sigmask(SIG_BLOCK, &deferred, previous);
}

void process_resume_signals(const sigset_t *previous)
{
    pthread_sigmask(SIG_SETMASK, previous, NULL);
}

void process_defer_interruptions(struct thread_state *before)
{
    before->saved_errno = errno;
    process_defer_signals(&before->mask);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before->cancel_state);
}

void process_resume_interruptions(const struct thread_state *before)
{
    pthread_setcancelstate(before->cancel_state, NULL);
    process_resume_signals(&before->mask);
    errno = before->saved_errno;
}

size_t process_read_file(const char *path, char *text, size_t size)
{
    size_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        for (ssize_t got; length < size - 1 && (got = read(file, text + length, size - 1 - length)) > 0;)
            length += (size_t)got;
        close(file);
    }
    text[length] = '\0';
    return length;
}

struct guarded_descriptor descriptor_guard_in_place(int number)
{
    struct stat status;
    if (number < 0 || fstat(number, &status))
        return (struct guarded_descriptor){.number = -1};
    return (struct guarded_descriptor){number, status.st_ino, status.st_dev};
}

struct guarded_descriptor descriptor_guard(int number)
{
    enum {
        PREFERRED_LOWEST = 200
    };
    int moved = number < 0 ? -1 : fcntl(number, F_DUPFD_CLOEXEC, PREFERRED_LOWEST);
    if (number >= 0 && moved < 0)
        moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved >= 0)
        close(number);
    return descriptor_guard_in_place(moved < 0 ? number : moved);
}

int descriptor_check(const struct guarded_descriptor *descriptor)
{
    if (!descriptor->inode)
        return -1;
    struct guarded_descriptor now = descriptor_guard_in_place(descriptor->number);
    return now.inode == descriptor->inode && now.device == descriptor->device ? now.number : -1;
}

void descriptor_close(struct guarded_descriptor *descriptor)
{
    if (descriptor_check(descriptor) >= 0)
        close(descriptor->number);
    descriptor->inode = 0;
}
