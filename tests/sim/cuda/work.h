/* Streams, the tasks on them, and capture. */
#pragma once

#include "core.h"

#pragma GCC visibility push(hidden)

enum scope {
    LEGACY,
    BLOCKING,
    NON_BLOCKING,
    BARRIER, /* a stream that all later work of its context waits for */
    WHOLE_CONTEXT
};

/* A point in time on a stream or a context. Every task has a ticket from one counter, and a mark is
 * reached when no task up to its ticket is left in its scope. The zeroed mark is always reached. */
struct mark {
    struct context *context;
    CUstream stream;
    enum scope scope;
    uint64_t ticket;
};

/* The latest points on other streams that a stream or an event is known to come after. */
struct ancestry {
    struct {
        CUstream stream;
        uint64_t ticket;
    } points[16];
};

struct task {
    enum task_kind {
        OTHER_TASK,
        KERNEL_TASK,
        COPY_TASK,
        MEMSET_TASK,
        HOST_TASK
    } kind;
    void (*run)(const struct task *task); /* called without the lock; may be NULL */
    struct context *context;              /* whose access it needs */
    bool names_contexts;                  /* a copy in the peer form */
    void *target;
    const void *source;
    size_t count;
    uint32_t value;
    uint64_t extra;
    void *owned; /* freed once the task has run */
    struct mark after;
    uint64_t ticket;
    STAILQ_ENTRY(task) link;
};

struct stream {
    CUstream handle;
    struct context *context;
    enum scope scope;
    uint64_t id;
    uint64_t thread_id; /* of a per-thread stream */
    uint64_t synchronized_ticket;
    struct ancestry ancestry;
    struct graph *capture;
    bool running;
    bool destroyed; /* but tasks remain */
    STAILQ_HEAD(, task) tasks;
    TAILQ_ENTRY(stream) busy_link;
};

/* queue.c */
/* For a task that is about to go through this much device memory. */
void use_huge_pages(const void *start, size_t size);

/* Around a task's writes to memory. */
#define WRITING(statement)                                                                                   \
    do {                                                                                                     \
        pthread_rwlock_rdlock(&sim->contents);                                                               \
        statement;                                                                                           \
        pthread_rwlock_unlock(&sim->contents);                                                               \
    } while (0)

void enqueue(struct stream *stream, struct task task);
struct mark stream_mark(const struct stream *stream);
/* Also holds later work on the stream back until the mark is reached. */
struct mark record_mark(struct stream *stream);
struct mark context_mark(struct context *context);
bool is_reached(struct mark mark);
/* Lets go of the lock meanwhile. As in the driver, a signal handler may leave the wait for good. */
void wait_for(struct mark mark);
void announce_progress(void);
/* Waits, without the lock, for as long as the file that the variable names exists. */
void hold_while_asked(const char *variable);
/* Waits, and lets the pools know that the host has seen the frees before the mark. */
void synchronize(struct mark mark);
bool is_synchronized(struct mark mark);

/* stream.c */
struct stream *stream_new(struct context *context, enum scope scope);
void stream_destroy(struct stream *stream);
CUresult find_stream(CUstream handle, struct stream **stream);
/* As find_stream, for a call that uses the stream and so can clash with a capture. */
CUresult use_stream(CUstream handle, struct stream **stream);

/* event.c, launch.c */
/* Whether events or the legacy stream put the next work of the stream after the mark. */
bool comes_after(const struct stream *stream, struct mark mark);
void destroy_events_of(const struct context *context);
void unload_modules_of(const struct context *context);

struct node {
    enum {
        TASK_NODE,
        ALLOCATION_NODE,
        FREE_NODE,
        REFERENCE_NODE /* runs nothing: it stands for a reference to a user object */
    } kind;
    CUgraphNode handle; /* in an instance, that of the node which it was made from */
    struct task task;
    struct owners {
        const void *source, *target;
    } owners; /* of a copy's memory, which no update of an instance may change */
    struct block *block;
    struct user_object *object;
    STAILQ_ENTRY(node) link;
};

/* Nodes run one after another, in the order in which they were added. */
struct graph {
    CUgraph handle;
    STAILQ_HEAD(, node) nodes;
    bool frees_on_launch;
    CUstream origin; /* set while it is being captured */
    uint64_t capture_id;
    CUstreamCaptureMode mode;
    uint64_t thread_id;
    bool invalidated;
};

/* graph.c */
struct graph *graph_new(void);
void graph_destroy(struct graph *graph);
CUgraphNode add_node(struct graph *graph, struct node node);
CUresult add_allocation_node(struct graph *graph, int device, size_t size, CUdeviceptr *pointer);
CUresult add_free_node(struct graph *graph, CUdeviceptr pointer);
/* Queues the task, or adds it to the graph that the stream is capturing. */
void submit(struct stream *stream, struct task task);

/* graph_nodes.c */
struct node task_node(struct task task);

/* user_object.c; the last reference to go starts the destructor. */
void user_object_retain(struct user_object *object);
void user_object_release(struct user_object *object);

/* capture.c; each refusal breaks the captures that caused it. */
CUresult refuse_unsafe_call(void);
CUresult refuse_during_capture(const struct context *context);
CUresult refuse_on_capturing_stream(const struct stream *stream);
CUresult refuse_implicit_dependency(const struct stream *stream);
void abandon_capture(struct stream *stream);

#pragma GCC visibility pop
