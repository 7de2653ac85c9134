// All that the mover keeps for one GPU. Host memory, its limits and the file are the process's. For the
// mover's own files.
#pragma once

#include "mover/kernels.h"
#include "record/format.h"

#define COPY_THREAD_NAME "vacate-copy"

enum {
    COPIER_MAX_THREADS = 16,
    COPIER_LANES = 2
};

// See mover/copier.h.
struct copier {
    char *buffers;
    size_t size;
    bool is_pinned;
    CUstream streams[COPIER_MAX_THREADS * COPIER_LANES];
    unsigned stream_count;
    bool evicts_early;
};

// See mover/workspace.h. A new context can have the handle of an old one, but not its id.
struct workspace {
    CUcontext handle;
    uint32_t id;
};

struct mover_device {
    struct workspace workspace;
    struct kernels kernels;
    struct copier copier;

    struct extent *extents;
    uint64_t absent_bytes;
    uint64_t forgotten_bytes; // were absent, until the server gave them up

    // What is to leave or to return next. It has room for every extent, so that a wake needs no new memory.
    struct extent **chosen;
    size_t chosen_count;
    uint64_t chosen_bytes;
    uint64_t new_host_bytes; // the first so many bytes that lack a home get one in host memory

    bool has_arrivals;
    bool is_stuck;
};

// By CUDA ordinal.
extern struct mover_device mover_devices[RECORD_MAX_DEVICES];

#define FOR_EACH_MOVER_DEVICE(device)                                                                        \
    for (struct mover_device * (device) = mover_devices; (device) < mover_devices + RECORD_MAX_DEVICES;      \
         (device)++)

static inline CUdevice ordinal_of(const struct mover_device *device)
{
    return (CUdevice)(device - mover_devices);
}

// Takes the step for each device that has extents chosen, all at once. Returns the first error.
CUresult devices_run_chosen(CUresult (*step)(struct mover_device *device));
