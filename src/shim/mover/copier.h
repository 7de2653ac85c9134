// Copies extents between the GPU and their homes. A pinned page is copied directly. Any other goes through
// small pinned buffers, by several threads: pinning a whole copy takes longer than making it, and unpinned
// memory copies several times slower.
#pragma once

#include "mover/devices.h"

// A copy gives CUDA_ERROR_FILE_NOT_FOUND when the file fails in any way. This is the errno behind the latest.
int copier_file_errno(void);

// The size of the buffers that copying this much would use.
uint64_t copier_buffer_bytes(const struct copier *copier, uint64_t bytes);
// Sets them aside, until copier_release, so that a wake needs no new host memory.
bool copier_prepare(struct copier *copier, uint64_t bytes);
// Only once it is closed.
void copier_release(struct copier *copier);

// These are for the device's chosen extents, and need its workspace. Progress shows in the record. After a
// failure, copies may still be running. The first packs and copies what must be, and can evict each extent as
// soon as its copy is complete.
CUresult copier_move_out(struct mover_device *device, bool evicts_early);
// Recreates them, and fills them as they are stored. Copies may still be running.
CUresult copier_bring_back(struct mover_device *device);

// Streams and the buffers' pinning stay from one copy to the next, until this.
void copier_close(struct copier *copier);
bool copier_is_open(const struct copier *copier);
void copier_forget_context(struct copier *copier);
