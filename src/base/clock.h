// Monotonic time in nanoseconds, and waits that are measured in it.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

static inline struct timespec clock_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

// It is no cancellation point, because the caller may be a thread of the server's that holds something of
// ours.
static inline void clock_pause(uint64_t duration)
{
    struct timespec left = clock_timespec(duration);
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    nanosleep(&left, NULL);
    pthread_setcancelstate(cancel_state, NULL);
}

// For waits that only take wall-clock times. It is at most a second away, in case that clock is set back.
static inline struct timespec clock_wall_deadline(uint64_t deadline)
{
    uint64_t now = clock_now();
    uint64_t left = deadline > now ? deadline - now : 0;
    return clock_timespec(clock_read(CLOCK_REALTIME) + (left < SECOND ? left : SECOND));
}

// Waits once, and returns false if the deadline has passed. It is no cancellation point, because a server's
// thread that was cancelled here would keep the mutex.
static inline bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline)
{
    if (clock_now() >= deadline)
        return false;
    int cancel_state;
    struct timespec wall = clock_wall_deadline(deadline);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_cond_timedwait(condition, mutex, &wall);
    pthread_setcancelstate(cancel_state, NULL);
    return true;
}
