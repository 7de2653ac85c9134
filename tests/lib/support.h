/* Helpers for test programs that run unchanged on the simulated driver and on a GPU.
 *
 * The helpers reach the driver by dlopen, so they also serve programs that do not link it. */
#pragma once

#include "driver_abi.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* A failed check prints the actual value and ends the program with status 1. */
#define CHECK(call) EXPECT_RESULT(call, CUDA_SUCCESS)
#define EXPECT_RESULT(call, expected) expect_result(__FILE__, __LINE__, #call, (call), (expected))
#define EXPECT(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "%s is false", #condition))
#define EXPECT_EQ(actual, expected) EXPECT_NEAR(actual, expected, 0)
#define EXPECT_NEAR(actual, expected, slack)                                                                 \
    expect_near(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected), (int64_t)(slack))
#define EXPECT_BETWEEN(actual, low, high)                                                                    \
    expect_between(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(low), (int64_t)(high))
#define EXPECT_GE(actual, low) EXPECT_BETWEEN(actual, low, INT64_MAX)
#define EXPECT_LE(actual, high) EXPECT_BETWEEN(actual, INT64_MIN, high)

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line, const char *format,
                                                             ...);
void expect_result(const char *file, int line, const char *call, CUresult actual, CUresult expected);
void expect_near(const char *file, int line, const char *what, int64_t actual, int64_t expected,
                 int64_t slack);
void expect_between(const char *file, int line, const char *what, int64_t actual, int64_t low, int64_t high);

/* Ends the program with status 77, which the harness shows as a skip. */
__attribute__((noreturn)) void skip_because(const char *reason);

/* For main: runs the case that argv[1] names. Without an argument it prints the names. */
struct test_case {
    const char *name;
    void (*run)(void);
};
#define TEST_CASE(function) ((struct test_case){#function, function})
int run_named_case(int argc, char **argv, const struct test_case *cases, size_t count);

/* Conversation with the harness, a line at a time. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* The next line of stdin without its newline, valid until the next call; NULL at the end. */
const char *hear(void);

/* Runs the function to its end on a new thread, named "bare", that has no CUDA context. */
void run_on_bare_thread(void (*function)(void *), void *argument);
void sleep_ms(unsigned milliseconds);

double seconds_now(void);
/* Polls, and fails if the condition is still false after that many seconds. */
#define AWAIT(condition, seconds)                                                                            \
    for (const double deadline = seconds_now() + (seconds); !(condition); sleep_ms(2))                       \
    seconds_now() < deadline ? (void)0 : fail_at(__FILE__, __LINE__, "%s stays false", #condition)

/* Shortages on the host. The first leaves this many descriptors unused, and the second this many bytes of
 * address space. The third leaves no descriptor: closing one does not help. */
void take_descriptors(unsigned spare);
void limit_address_space(size_t spare);
void forbid_descriptors(void);
void end_shortages(void);
unsigned count_descriptors(void);
/* A figure of /proc/self/status, such as "VmRSS", in bytes. */
size_t process_bytes(const char *key);

/* DRIVER(cuMemAlloc)(&pointer, size) calls what dlsym finds on the driver's handle. */
#define DRIVER(name) ((__typeof__(&(name)))driver_symbol(SYMBOL_NAME(name)))
#define SYMBOL_NAME(name) #name
void *driver_symbol(const char *name);

/* Both initialise the driver and leave the context current. */
CUcontext use_primary_context(CUdevice device);
CUcontext use_new_context(CUdevice device);

/* What nvidia-smi shows for this process. Until NVML has listed its pid, the use of all devices. */
size_t device_bytes_used(void);

/* The kernels work on 32-bit words. Load them once in each context. */
struct kernels {
    CUfunction fill, add, fill_after_delay, fill_after_flag, fill_with_large_frame;
};
struct kernels load_kernels(void);
CUresult launch_fill(const struct kernels *kernels, CUstream stream, CUdeviceptr words, size_t count,
                     uint32_t value);
CUresult launch_add(const struct kernels *kernels, CUstream stream, CUdeviceptr words, size_t count,
                    uint32_t value);
CUresult launch_fill_after_delay(const struct kernels *kernels, CUstream stream, CUdeviceptr words,
                                 size_t count, uint32_t value, unsigned milliseconds);
/* Runs until the host raises the flag. */
CUresult launch_fill_after_flag(const struct kernels *kernels, CUstream stream, CUdeviceptr words,
                                size_t count, uint32_t value, const uint32_t *flag);
/* Its frame of 16 KiB makes the driver raise the stack limit. */
CUresult launch_fill_with_large_frame(const struct kernels *kernels, CUstream stream, CUdeviceptr words,
                                      size_t count, uint32_t value);

/* A lowered flag in pinned host memory; cuMemFreeHost releases it. */
uint32_t *new_flag(void);
void raise_flag(uint32_t *flag);

/* Copies on the legacy stream, so synchronize a non-blocking stream first. */
size_t count_words_other_than(CUdeviceptr words, size_t count, uint32_t value);
#define EXPECT_FILLED(words, count, value) EXPECT_EQ(count_words_other_than(words, count, value), 0)
