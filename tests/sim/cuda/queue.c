/* Runs the tasks of all streams, each as soon as CUDA's ordering rules let it. */
#include "memory.h"

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool in_scope(struct mark mark, const struct stream *stream)
{
    if (stream->context != mark.context)
        return false;
    return mark.scope == WHOLE_CONTEXT || stream->scope == BARRIER || stream->handle == mark.stream ||
           (mark.scope == LEGACY && stream->scope == BLOCKING) ||
           (mark.scope == BLOCKING && stream->scope == LEGACY);
}

bool is_reached(struct mark mark)
{
    const struct stream *stream;
    TAILQ_FOREACH (stream, &sim->busy_streams, busy_link)
        if (STAILQ_FIRST(&stream->tasks)->ticket <= mark.ticket && in_scope(mark, stream))
            return false;
    return true;
}

struct mark stream_mark(const struct stream *stream)
{
    return (struct mark){stream->context, stream->handle, stream->scope, ++sim->tickets};
}

struct mark context_mark(struct context *context)
{
    return (struct mark){context, NULL, WHOLE_CONTEXT, ++sim->tickets};
}

struct mark record_mark(struct stream *stream)
{
    if (!is_reached(stream_mark(stream)))
        enqueue(stream, (struct task){0});
    return stream_mark(stream);
}

static struct stream *runnable_stream(void)
{
    struct stream *stream;
    TAILQ_FOREACH (stream, &sim->busy_streams, busy_link) {
        const struct task *task = STAILQ_FIRST(&stream->tasks);
        const struct mark earlier = {stream->context, stream->handle, stream->scope, task->ticket - 1};
        if (!stream->running && is_reached(earlier) && is_reached(task->after))
            return stream;
    }
    return NULL;
}

static void finish_first_task(struct stream *stream)
{
    struct task *task = STAILQ_FIRST(&stream->tasks);
    STAILQ_REMOVE_HEAD(&stream->tasks, link);
    free(task->owned);
    free(task);
    stream->running = false;
    if (STAILQ_EMPTY(&stream->tasks)) {
        TAILQ_REMOVE(&sim->busy_streams, stream, busy_link);
        if (stream->destroyed)
            free(stream);
    }
    sim->finished_tasks++;
    announce_progress();
}

static void wake_a_worker(void);

static void *work(void *unused)
{
    pthread_setname_np(pthread_self(), "cuda-sim");
    pthread_mutex_lock(&sim->lock);
    for (;;) {
        struct stream *stream = runnable_stream();
        if (!stream) {
            pthread_cond_wait(&sim->work_queued, &sim->lock);
            continue;
        }
        const struct task *task = STAILQ_FIRST(&stream->tasks);
        stream->running = true;
        if (task_faults(task)) {
            task->context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        } else if (task->run) {
            sim->idle_workers--;
            if (runnable_stream())
                wake_a_worker();
            pthread_mutex_unlock(&sim->lock);
            task->run(task);
            pthread_mutex_lock(&sim->lock);
            sim->idle_workers++;
        }
        finish_first_task(stream);
    }
    return unused;
}

static void wake_a_worker(void)
{
    if (sim->idle_workers) {
        pthread_cond_signal(&sim->work_queued);
        return;
    }
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool started = pthread_create(&thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started && !sim->workers)
        card_abort("pthread_create", "cannot start a worker");
    if (!started)
        return; /* a busy one will come to the task */
    pthread_detach(thread);
    sim->workers++;
    sim->idle_workers++;
}

void enqueue(struct stream *stream, struct task task)
{
    struct task *queued = NEW(task);
    *queued = task;
    queued->ticket = ++sim->tickets;
    const bool was_idle = STAILQ_EMPTY(&stream->tasks);
    STAILQ_INSERT_TAIL(&stream->tasks, queued, link);
    if (was_idle) {
        TAILQ_INSERT_TAIL(&sim->busy_streams, stream, busy_link);
        wake_a_worker();
    }
}

void wait_for(struct mark mark)
{
    while (!is_reached(mark) || sim->state != CU_PROCESS_STATE_RUNNING) {
        const uint32_t seen = sim->announcements;
        sim->has_waiters = true;
        pthread_mutex_unlock(&sim->lock);
        syscall(SYS_futex, &sim->announcements, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        pthread_mutex_lock(&sim->lock);
    }
}

void announce_progress(void)
{
    pthread_cond_broadcast(&sim->progress);
    sim->announcements++;
    if (sim->has_waiters)
        syscall(SYS_futex, &sim->announcements, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    sim->has_waiters = false;
}

static void advance(uint64_t *synchronized_ticket, struct mark mark)
{
    if (*synchronized_ticket < mark.ticket)
        *synchronized_ticket = mark.ticket;
}

void synchronize(struct mark mark)
{
    wait_for(mark);
    struct stream *stream = handle_object(STREAM, mark.stream);
    struct stream *own = handle_object(STREAM, this_thread.own_stream);
    if (mark.scope == WHOLE_CONTEXT)
        advance(&mark.context->synchronized_ticket, mark);
    if (stream)
        advance(&stream->synchronized_ticket, mark);
    if (own && in_scope(mark, own))
        advance(&own->synchronized_ticket, mark);
    shrink_pools_to_thresholds();
    release_synchronized_plain_frees();
}

bool is_synchronized(struct mark mark)
{
    const struct stream *stream = handle_object(STREAM, mark.stream);
    return !mark.context || mark.context->synchronized_ticket >= mark.ticket ||
           (stream && stream->synchronized_ticket >= mark.ticket);
}
