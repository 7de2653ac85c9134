// The server's contexts. The record has every generation; this is the list of those that exist now.
#pragma once

#include "record/format.h"

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>

enum {
    MAX_LIVE_CONTEXTS = 160
};

typedef uint32_t device_set;
_Static_assert(RECORD_MAX_DEVICES <= 32, "a bit for each");

static inline device_set device_bit(CUdevice device)
{
    return (device_set)1 << device;
}

// See reclaim/synchronizer.h.
struct synchronizer {
    pthread_t thread;
    bool is_running, is_calling;
    bool is_owed; // the running one began too early to cover all the work
};

// Its memory is never freed, but after contexts_remove it may come to describe another context. That can
// happen while a thread without the claim reads it, so what such a thread may read is atomic.
struct context {
    _Atomic CUcontext handle; // NULL for a free place
    _Atomic uint32_t id;
    _Atomic CUdevice device;
    _Atomic unsigned flags;
    struct record_context *_Atomic entry;
    _Atomic unsigned references; // that we have seen taken and not released
    _Atomic size_t resident_threads;
    _Atomic size_t first_stack_limit;
    _Atomic size_t wanted_stack_limit; // the server's own, or the one that the context began with
    _Atomic bool keeps_stacks;         // the latest try to lower its limit failed
    _Atomic device_set peers;          // see blocks/peers.h

    // The holder of the claim owns these.
    CUstream own_stream;
    CUevent own_event;
    struct synchronizer synchronizer;

    CUevent wake_event; // see sleep/late_events.c
};

// Fills in what `description` leaves out (the generation) and returns the context. If the handle is already
// live, that one is returned. NULL if there is no room, which contexts_are_all_known then tells.
struct context *contexts_add(const struct record_context *description, size_t resident_threads);

// Also drops the blocks that end with a context: all but pool, graph and VMM blocks.
void contexts_remove(struct context *context);

struct context *contexts_find(CUcontext handle);
struct context *contexts_find_primary(CUdevice device);
// The first of any kind.
struct context *contexts_find_on(CUdevice device);

// The block's context if that still exists, else any other on its device, else NULL. Never a foreign one.
struct context *contexts_find_for(const struct record_block *block);

// Walks the contexts that the shim may act in. Start with NULL.
struct context *contexts_next(const struct context *previous);

// False while there is a foreign context, or if one ever went unrecorded.
bool contexts_are_all_known(void);

// Whether there have ever been contexts on different GPUs. Every copy asks.
extern bool contexts_spanned_devices;
static inline bool contexts_have_spanned_devices(void)
{
    return __atomic_load_n(&contexts_spanned_devices, __ATOMIC_RELAXED);
}

#define FOR_EACH_CONTEXT(context)                                                                            \
    for (struct context * (context) = contexts_next(NULL); context; (context) = contexts_next(context))
