/* What every entry point of the simulated driver shares. One lock guards all state. */
#pragma once

#include "card.h"
#include "driver_abi.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#pragma GCC visibility push(hidden)

#define MIB ((size_t)1 << 20)
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define MAX_CONTEXT_DEPTH 32
#define MAX_PEERS 8
#define DRIVER_DESCRIPTORS 17
#define MULTIPROCESSORS 132
#define THREADS_PER_MULTIPROCESSOR 2048

/* A handle is a slot and its generation, so that a stale one is noticed. */
enum handle_kind {
    CONTEXT,
    STREAM,
    EVENT,
    MODULE,
    FUNCTION,
    ARRAY,
    POOL,
    PHYSICAL,
    GRAPH,
    GRAPH_EXEC,
    GRAPH_NODE,
    USER_OBJECT,
    GREEN_CONTEXT,
    HANDLE_KINDS
};

struct handle_table {
    struct slot *slots;
    size_t count, capacity;
    size_t first_vacant; /* counted from 1 */
};

void *handle_new(enum handle_kind kind, void *object);
void *handle_object(enum handle_kind kind, const void *handle);
void handle_drop(enum handle_kind kind, const void *handle);
void *handle_next(enum handle_kind kind, size_t *cursor);
/* The body may drop handles. */
#define FOR_EACH(type, name, kind)                                                                           \
    for (size_t name##_cursor = 0, name##_once = 1; name##_once; name##_once = 0)                            \
        for (struct type * (name); ((name) = handle_next(kind, &name##_cursor));)

struct device {
    struct context *primary;
    struct pool *default_pool, *current_pool;
    struct arena *small_blocks, *large_blocks, *graph_blocks;
    size_t checkpointed_bytes;
};

struct driver {
    pthread_mutex_t lock;
    pthread_rwlock_t contents; /* work holds it for reading, and an export moves memory under it */
    pthread_cond_t progress, work_queued;
    _Atomic uint32_t announcements; /* a futex: a condition variable would not survive a lost waiter */
    bool has_waiters;
    bool initialised;
    CUprocessState state;
    struct device devices[MAX_DEVICES];
    struct handle_table handles[HANDLE_KINDS];
    void *blocks, *reservations; /* tsearch trees of struct range */
    LIST_HEAD(, pool) pools;
    struct pool *default_host_pool;
    int descriptors[DRIVER_DESCRIPTORS];
    unsigned descriptor_count;
    uint64_t descriptor_inode;
    TAILQ_HEAD(, stream) busy_streams;
    uint64_t tickets, finished_tasks, buffer_ids, thread_ids, capture_ids;
    unsigned workers, idle_workers, captures, managed_blocks;
    bool restore_lacked_room;
    struct {
        uint64_t thread; /* that last had it, or 0 */
        bool is_held;
        struct timespec contested_from;
    } copy_lock;
    struct driver *before_fork; /* keeps the parent's state reachable for LeakSanitizer */
};
extern struct driver *sim;

struct thread {
    uint64_t id;
    struct context *stack[MAX_CONTEXT_DEPTH];
    unsigned depth;
    CUstream own_stream; /* the per-thread stream used last */
    CUstreamCaptureMode capture_mode;
    bool null_is_per_thread;
};
extern _Thread_local struct thread this_thread;
void watch_thread_exits(void);

enum entry_rule {
    BEFORE_INIT = 1,
    WHILE_LOCKED = 2, /* does not wait for a checkpoint to end */
    NEEDS_CONTEXT = 4,
    UNSAFE_IN_CAPTURE = 8,
    FREES = 16,        /* needs a context on some drivers */
    BEHIND_FREES = 32, /* waits while a free of another thread waits for the context's work */
};

/* Starts an entry point: holds the lock until it returns. */
#define ENTER(rules)                                                                                         \
    __attribute__((cleanup(leave))) const CUresult entered = enter(__func__, rules);                         \
    if (entered != CUDA_SUCCESS)                                                                             \
    return entered
CUresult enter(const char *symbol, unsigned rules);
void leave(const CUresult *entered);

#define REQUIRE(condition, error)                                                                            \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return CUDA_ERROR_##error;                                                                       \
    } while (0)

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        const CUresult tried = (call);                                                                       \
        if (tried != CUDA_SUCCESS)                                                                           \
            return tried;                                                                                    \
    } while (0)

#define REQUIRE_DEVICE(device) REQUIRE((device) >= 0 && (device) < card_settings()->devices, INVALID_DEVICE)

/* API defines an entry point and lists it for cuGetProcAddress. */
struct entry_point {
    const char *symbol;
    void *address;
};
#define LIST_ENTRY_POINT(variable, symbol, function)                                                         \
    static const struct entry_point variable                                                                 \
        __attribute__((used, section("entry_points"), aligned(8))) = {symbol, (void *)(function)}
#define API(name, ...)                                                                                       \
    CUresult name(__VA_ARGS__);                                                                              \
    LIST_ENTRY_POINT(name##_entry, #name, name);                                                             \
    CUresult name(__VA_ARGS__)

/* Also defines the twin in which the NULL stream means the per-thread stream. */
#define STREAM_API(name, twin_ending, arguments, ...)                                                        \
    CUresult name(__VA_ARGS__);                                                                              \
    API(name##twin_ending, __VA_ARGS__)                                                                      \
    {                                                                                                        \
        this_thread.null_is_per_thread = true;                                                               \
        const CUresult result = name arguments;                                                              \
        this_thread.null_is_per_thread = false;                                                              \
        return result;                                                                                       \
    }                                                                                                        \
    API(name, __VA_ARGS__)

/* host_memory.c. Our own tables never fail a call: after a failed malloc, use spare addresses and try again.
 */
void use_spare_addresses(void);
/* Zeroed memory. */
void *allocate(size_t size);
#define NEW(type) ((struct type *)allocate(sizeof(struct type)))

/* The driver maps memory of its own for a stream and for registered memory, which RLIMIT_AS can refuse. */
CUresult require_address_space(size_t size);

/* copy_lock.c: for SIM_COPY_KEEPS_LOCK. */
void copy_lock_await(void);
void copy_lock_take(void);
void copy_lock_release(void);

/* checkpoint.c: the descriptors that the driver holds while it is not checkpointed. */
bool open_descriptors(void);

struct context {
    CUcontext handle;
    int device;
    bool active;
    unsigned flags;
    unsigned retains;
    CUresult fault; /* of a kernel or a copy; it lasts as long as the context */
    const struct context *peers[MAX_PEERS];
    struct stream *legacy_stream;
    uint64_t synchronized_ticket;
    uint64_t free_ticket; /* of the last work that a free has waited for */
    size_t limits[CU_LIMIT_MAX];
    size_t bytes;              /* on the device, with its local memory */
    LIST_HEAD(, block) blocks; /* those that end with it */
};

/* The top of this thread's stack, or NULL. */
struct context *current_context(void);
CUresult require_context(void);
CUresult grow_stack(struct context *context, size_t frame);

#pragma GCC visibility pop
