// The shim's place in the process.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

// HOT functions lie together with the gate, in few pages. Everything that one calls is inlined into it,
// except what is RARE.
#define HOT __attribute__((hot, flatten, aligned(64)))
#define RARE __attribute__((cold, noinline))

// The driver's own code pushes ours out of the caches, so a call pays for each jump and line that it takes.
#define SELDOM(condition) __builtin_expect(!!(condition), 0)

// A preloaded library gets static TLS, which costs no call to reach.
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

// State that a forked child must not inherit, locks included. All zeros must be its initial value.
#define PER_PROCESS __attribute__((section("vacate_process")))

// Zeroes all PER_PROCESS state. What it pointed to is leaked, as another thread may have been changing it.
void process_forget(void);

// The path of the shim, absolute and without links. Call it once at load: a relative preload is lost after a
// chdir.
const char *process_shim_path(void);

bool process_address_is_ours(const void *address);

// Around work on a thread of the server's that takes our locks, for a bounded time: a handler may never
// return.
void process_defer_signals(sigset_t *previous);
void process_resume_signals(const sigset_t *previous);

struct thread_state {
    sigset_t mask;
    int saved_errno, cancel_state;
};

// The same for work that passes a cancellation point. It also keeps errno.
void process_defer_interruptions(struct thread_state *before);
void process_resume_interruptions(const struct thread_state *before);

// Reads the start of a file into NUL-terminated text. Returns its length, which is 0 on any failure.
size_t process_read_file(const char *path, char *text, size_t size);

// A descriptor that the server may have closed behind our back, and then got again for a file of its own.
struct guarded_descriptor {
    int number;
    unsigned long inode; // 0 for none
    unsigned long device;
};

// Takes the descriptor over, and moves it away from the low numbers, where a server expects its own files.
struct guarded_descriptor descriptor_guard(int number);
struct guarded_descriptor descriptor_guard_in_place(int number);

// Its number, or -1 if it is no longer ours.
int descriptor_check(const struct guarded_descriptor *descriptor);
void descriptor_close(struct guarded_descriptor *descriptor);
