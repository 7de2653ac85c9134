// Lines on stderr. They keep errno, never raise SIGPIPE, and show control characters as '?'.
#pragma once

#include "base/options.h"

#include <stddef.h>

void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Call it at load. A server that starts without stderr gets that number for a file of its own.
void log_check_stderr(void);

// Writes all of `text` to a descriptor that may be a broken pipe. Returns whether it did.
bool write_fully(int descriptor, const char *text, size_t size);
bool write_to_stderr(const char *text, size_t size);

#define log_warn(...) log_line(LOG_WARN, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)

#define log_warn_once(...)                                                                                   \
    do {                                                                                                     \
        static bool warned;                                                                                  \
        if (!__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))                                           \
            log_warn(__VA_ARGS__);                                                                           \
    } while (0)
