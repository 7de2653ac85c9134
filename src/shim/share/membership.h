// Being one of the servers that take turns on their GPUs: joining them, and following what they want.
#pragma once

#include "base/result.h"
#include "room/entries.h"

// When CUDA starts, before there is a worker. Without VACATE_SHARE it does nothing.
void membership_start(void);
// If there is to be no worker after all.
void membership_cancel(void);

// These are for any thread.
bool membership_is_active(void);
// For the worker of a member, once its priority, pin or turn has changed.
void membership_follow_options(void);
// How many GPUs it sees, and so shares. The functions below take their CUDA ordinals.
int membership_gpu_count(void);
// False too in a process that is no member.
bool membership_has_gpu(int device);
bool membership_read_free(int slot, uint64_t *free_bytes);
// What the neighbours could give up, or 0 if the server is to be told only what is free.
uint64_t membership_obtainable(int device);

// The rest is for the worker.

// Around the loading of the digest, which keeps the worker from these duties for a while.
void membership_note_compiling(bool is_compiling);

// When the entries were last read: after each notice, and now and then.
uint64_t membership_last_look(void);

// Reads the entries if that is due, and yields if we are asked to.
// Returns how soon to call it again.
uint64_t membership_attend(void);
