// Room on each GPU that is meant for other processes, as the worker last saw it. An allocation that might
// take some asks the worker first.
#pragma once

#include "room/entry.h"

// For the worker, by CUDA ordinal.
void promises_set(const uint64_t bytes[ENTRY_GPUS]);
// Notes what the pools have idle, since an allocation from that takes no room.
void promises_note_idle_pools(void);

// For any thread: what such an allocation has to leave free.
uint64_t promises_against(int device, uint64_t size);
// Whether there are any. Inline, because allocations ask.
extern bool promises_exist;
