// A service is a process under the shim with its descendants. Its name, or the pid of a parent that uses no
// GPU itself, stands for all of them that use CUDA, and for the other ranks of their jobs.
#pragma once

#include "client/target.h"

struct service_process {
    pid_t pid;
    char locator[PATH_MAX]; // for target_open
};

struct service {
    struct service_process *processes;
    size_t count;
};

enum service_search {
    SERVICE_FOUND,
    SERVICE_UNKNOWN,   // no live process that uses CUDA
    SERVICE_AMBIGUOUS, // the processes are of several services
};

// What the search has seen besides. Each is empty if there was none.
struct service_hints {
    char without_cuda[PATH_MAX]; // the locator of a process of that name
    char nearest_name[NAME_SIZE];
};

// Whatever they return, free `service->processes`.
enum service_search service_find_named(struct service *service, const char *name,
                                       struct service_hints *hints);
enum service_search service_find_under(struct service *service, pid_t parent);

bool target_uses_gpu(const struct target *target);
