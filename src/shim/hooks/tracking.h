// What the hooks have in common: putting blocks into the ledger, and taking them out.
#pragma once

#include "base/process.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "reclaim/frees.h"

// The stream as the driver will take it, in a form that means the same to every function.
CUstream track_explicit_stream(CUstream stream);

// These note a context that is new to us, and give NULL if there is none or no room for it.
struct context *track_context(CUcontext handle);
struct context *track_current_context(void);
struct context *track_stream_context(CUstream stream);
// -1 with no context.
int track_current_device(void);

// What a thread has found out about a stream, context or pool holds while the era, never 0, is the same.
// Begin a new one before any of their handles can mean something else.
extern uint64_t track_era;
void track_forget_handles(void);

// Describes the device in the record, the first time. False for one beyond what the record holds.
bool track_device(CUdevice device);

// Fills in a block that this thread is allocating in the context, which may be NULL.
void track_describe(struct record_block *block, enum block_kind kind, uint64_t address, uint64_t size,
                    const struct context *context);

// Gives the block its time, and puts it into the ledger.
bool track_add(struct record_block *block);

void track_failed_allocation(CUresult result, enum block_kind kind, uint64_t size, int device);

// Notes the block, or the failure, of an allocation in the current context. Returns `result`.
CUresult track_allocation(CUresult result, enum block_kind kind, uint64_t address, uint64_t size,
                          unsigned flags);

// The whole of a free. `call` is the driver's function, which takes the address and perhaps the stream.
CUresult track_free(free_function *call, enum block_space space, uint64_t address, CUstream stream,
                    enum free_style style);
