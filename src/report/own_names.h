// Names for the addresses of the process that the shim is in: from `vacate symbolize` where the command is
// installed, and otherwise from the symbols that the modules export.
#pragma once

#include "report/stacks.h"

// The command reads these one at a time. It answers each with a uint32_t size and that many bytes, which hold
// three NUL-terminated strings for each place: the function, the file and the line.
struct name_request {
    uint64_t record_version;
    uint64_t address;
    struct record_module module;
};

// Start from own_names_begin.
struct own_names {
    struct namer namer;
    bool may_start;
    int socket;
    uint64_t deadline;
    char *reply;
};

// The command is started when the first name is needed, and never unless `use_command`.
struct own_names own_names_begin(bool use_command);
void own_names_end(struct own_names *names);
