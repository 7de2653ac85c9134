// Stands in for the functions of libc that a checkpointed process would not survive, and first brings it
// back: those that change the users, groups or root folder of the whole process. So does the main thread's
// end.
#include "arch/x86_64/arch.h"
#include "base/clock.h"
#include "base/process.h"
#include "driver/library.h"
#include "process/lifecycle.h"
#include "sleep/identity.h"
#include "worker/worker.h"

#include <errno.h>
#include <grp.h>
#include <pthread.h>
#include <unistd.h>

static bool begin_change(void)
{
    if (!lifecycle_has_started())
        return false;
    if (identity_begin_change())
        return true;
    struct thread_state before;
    process_defer_interruptions(&before);
    struct task *task = worker_submit(&(struct request){.action = ACTION_WAKE});
    // A signal must still be able to end the process while it waits for room.
    for (struct reply reply; task && !worker_collect(task, clock_now() + 100 * MILLISECOND, &reply);) {
        process_resume_interruptions(&before);
        process_defer_interruptions(&before);
    }
    process_resume_interruptions(&before);
    return true;
}

// They are looked up at load, because a child may call them where the loader can't be used, as after vfork.
#define INTERPOSE(name, parameters, ...)                                                                     \
    static __typeof__(name) *next_##name;                                                                    \
    __attribute__((constructor)) static void find_##name(void)                                               \
    {                                                                                                        \
        next_##name = library_next_symbol(#name);                                                            \
    }                                                                                                        \
    EXPORTED int name parameters                                                                             \
    {                                                                                                        \
        if (!next_##name)                                                                                    \
            find_##name();                                                                                   \
        bool has_begun = begin_change();                                                                     \
        int result = next_##name(__VA_ARGS__);                                                               \
        if (has_begun)                                                                                       \
            identity_end_change();                                                                           \
        return result;                                                                                       \
    }

INTERPOSE(setuid, (uid_t user), user)
INTERPOSE(seteuid, (uid_t user), user)
INTERPOSE(setreuid, (uid_t real, uid_t effective), real, effective)
INTERPOSE(setresuid, (uid_t real, uid_t effective, uid_t saved), real, effective, saved)
INTERPOSE(setgid, (gid_t group), group)
INTERPOSE(setegid, (gid_t group), group)
INTERPOSE(setregid, (gid_t real, gid_t effective), real, effective)
INTERPOSE(setresgid, (gid_t real, gid_t effective, gid_t saved), real, effective, saved)
INTERPOSE(setgroups, (size_t count, const gid_t *groups), count, groups)
INTERPOSE(initgroups, (const char *user, gid_t group), user, group)
INTERPOSE(chroot, (const char *path), path)

static pthread_key_t main_thread_key;

// It runs after pthread_exit or a cancellation, and not at the end of the process.
static void before_main_thread_ends(void *unused)
{
    (void)unused;
    identity_note_main_thread_ends();
    if (begin_change())
        identity_end_change();
}

static void mark_main_thread(void)
{
    if ((pid_t)arch_thread_id() == getpid())
        pthread_setspecific(main_thread_key, &main_thread_key);
}

__attribute__((constructor)) static void watch_main_thread(void)
{
    int saved_errno = errno;
    if (lifecycle_is_enabled() && pthread_key_create(&main_thread_key, before_main_thread_ends) == 0) {
        mark_main_thread();
        pthread_atfork(NULL, NULL, mark_main_thread);
    }
    errno = saved_errno;
}
