// The movable blocks of other processes that this one has open. For any thread.
#pragma once

#include "blocks/movable.h"

// Whether the handle was made by the shim, in any process.
bool ipc_is_movable_handle(const CUipcMemHandle *handle);

// Waits for the exporter to wake. Opening it again in one context gives the same address, to be closed again.
CUresult ipc_import(const CUipcMemHandle *handle, const struct context *context, CUdeviceptr *address);
CUresult ipc_import_close(CUdeviceptr address);
void ipc_import_close_context(CUcontext context);

// After a change of the context's `peers`. A GPU that can't reach the exporter's goes without.
void ipc_import_change_peers(CUcontext context, device_set before, device_set now);

struct movable_block ipc_import_find(CUdeviceptr pointer);
void ipc_import_set_syncing(CUdeviceptr pointer, bool syncs);
bool ipc_imports_are_open(void);

// In a forked child.
void ipc_import_disown(void);
