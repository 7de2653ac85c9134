// All that the mover keeps for one GPU. Host memory, its limits and the file are the process's. For the
// mover's own files.
#pragma once

#include "mover/copier.h"
#include "mover/digest.h"
#include "mover/workspace.h"
#include "record/format.h"

struct mover_device {
    struct workspace workspace;
    struct digest digest;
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
