/* interpreter [-s] [-m] [-z SLEEPS] [-p SECONDS] SCRIPT
 *
 *   -s  a storm of SIGUSR1          -z  how many of each program's sleeps to make
 *   -m  NVML lists this process     -p  how long a line may take while a stream is held
 *
 * A line "end" ends a program, and the next starts with nothing allocated. Threads take turns in the order of
 * the lines, so that the results are fixed. Each line of output starts with the number of a line of the
 * script. */
#include "interpreter.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

struct setting setting;

static _Thread_local int current_line;

/* The first is the main thread, which also hands the others their lines. */
static struct worker {
    pthread_t thread;
    bool exists, is_busy, is_ending;
    sem_t has_line, is_done;
    struct line line;
} workers[THREADS];

void note(const char *format, ...)
{
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    say("%d %s", current_line, text);
}

void require_success(const char *call, CUresult result)
{
    if (!result)
        return;
    note("fails: %.*s gives %d", (int)strcspn(call, "("), call, result);
    raise_all_flags();
    _exit(1);
}

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        EXPECT_EQ(errno, EINTR);
}

static void run(const struct line *line)
{
    current_line = line->number;
    line->verb->run(line->given);
    use_device(NEAR);
}

static _Thread_local struct worker *self;

static void *work(void *worker)
{
    self = worker;
    current_line = self->line.number;
    CALL(cuCtxSetCurrent(context));
    while (!self->is_ending) {
        take(&self->has_line);
        run(&self->line);
        sem_post(&self->is_done);
    }
    return NULL;
}

VERB(end_thread)
{
    self->is_ending = true;
}

/* Any line waits for the one before it on its thread. */
VERB(join)
{
}

static void await_worker(struct worker *worker)
{
    if (!worker->is_busy)
        return;
    take(&worker->is_done);
    worker->is_busy = false;
    if (worker->is_ending) {
        pthread_join(worker->thread, NULL);
        worker->exists = worker->is_ending = false;
    }
}

static void dispatch(struct line line)
{
    if (line.thread == 0) {
        run(&line);
        return;
    }
    struct worker *worker = &workers[line.thread];
    await_worker(worker);
    worker->line = line;
    if (!worker->exists)
        EXPECT_EQ(pthread_create(&worker->thread, NULL, work, worker), 0);
    worker->exists = worker->is_busy = true;
    sem_post(&worker->has_line);
    if (!line.overlaps)
        await_worker(worker);
}

static void end_program(int number)
{
    current_line = number;
    for (int thread = 1; thread < THREADS; thread++)
        if (workers[thread].exists)
            dispatch((struct line){.number = number, .thread = thread, .verb = &end_thread_entry});
    synchronize_contexts();
    take_back_all();
    destroy_graphs();
    free_all_blocks();
    destroy_streams_and_events();
    use_device(NEAR);
    restore_pools();
    close_far();
    finish_process_state();
    note("ends");
    start_measuring();
}

static _Atomic bool is_storm_over;

static void *storm(void *unused)
{
    for (unsigned count = 0; !is_storm_over; count++) {
        kill(getpid(), SIGUSR1);
        usleep(200 + count * 7919 % 2000);
    }
    return unused;
}

static void run_script(FILE *script)
{
    char text[256];
    for (int number = 1; fgets(text, sizeof text, script); number++) {
        watchdog_enter(number);
        if (strcmp(text, "end\n") == 0)
            end_program(number);
        else
            dispatch(parse_line(text, number));
    }
}

int main(int argc, char **argv)
{
    double patience = 10;
    for (int option; (option = getopt(argc, argv, "smz:p:P")) != -1;) {
        EXPECT(option != '?');
        setting.has_storm |= option == 's';
        setting.can_see_own_memory |= option == 'm';
        if (option == 'z')
            setting.sleeps = strtoul(optarg, NULL, 10);
        if (option == 'p')
            patience = strtod(optarg, NULL);
        if (option == 'P') {
            serve_as_peer();
            return 0;
        }
    }
    FILE *script = optind < argc ? fopen(argv[optind], "re") : NULL;
    EXPECT(script);
    for (int thread = 1; thread < THREADS; thread++) {
        sem_init(&workers[thread].has_line, 0, 0);
        sem_init(&workers[thread].is_done, 0, 0);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    watchdog_start(patience);
    open_context();
    start_measuring();
    pthread_t storm_thread;
    const bool has_storm = setting.has_storm;
    if (has_storm)
        EXPECT_EQ(pthread_create(&storm_thread, NULL, storm, NULL), 0);
    run_script(script);
    fclose(script);
    is_storm_over = true;
    if (has_storm)
        pthread_join(storm_thread, NULL);
    end_peer();
    return 0;
}
