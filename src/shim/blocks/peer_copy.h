// Copies that touch a plain block from another GPU. The driver knows the context of each block of its own,
// and so needs no peer access for them, and orders a copy on a default stream with the work of both ends. VMM
// memory has no context. So we name the contexts, by the peer form of the copy, and where that form does not
// exist we give the other GPU access. For any thread.
#pragma once

#include "base/options.h"
#include "base/process.h"
#include "blocks/ipc_import.h"
#include "ledger/contexts.h"

// Another process's block can be opened without fast sleep.
static inline bool copies_may_cross(void)
{
    return SELDOM(contexts_have_spanned_devices()) && (options.fast_sleep || ipc_imports_are_open());
}

// Whether a copy that `user` makes needs the peer form. If so it is now in that form.
bool peer_copy_prepare(CUDA_MEMCPY3D_PEER *copy, const struct context *user);

// The stream is never NULL, nor capturing. Without `is_async` it is a default stream.
CUresult peer_copy_make(const CUDA_MEMCPY3D_PEER *copy, CUstream stream, bool is_async);

// For an end of a copy that stays as it is, such as a graph's. `user` may be NULL.
void peer_copy_allow(CUdeviceptr pointer, const struct context *user);
