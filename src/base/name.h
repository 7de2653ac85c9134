// What a process is called where VACATE_NAME does not say.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    NAME_SIZE = 64
};

// Its Python script or module, or else its program; never another argument, which could be a secret.
// `arguments` is /proc/PID/cmdline, with a NUL after its `length` bytes, and `task` is /proc/PID/comm.
void name_from_command(const char *arguments, size_t length, const char *task, char name[NAME_SIZE]);
// Makes one line of such arguments, in place.
void name_join_arguments(char *arguments, size_t length);

// A name must fit, and must not read as a pid.
bool name_is_valid(const char *name);
