// The GPU memory that a wake needs. A restore can't give back what it has taken, so it only begins once that
// memory has been reserved. Two could otherwise wait for each other, each half done.
#pragma once

#include "base/result.h"

// Before anything leaves the GPU. Returns false if NVML can't watch a device that is in use.
bool wake_memory_measure_awake(void);
// What is free now on the fullest of those devices, of the ones that NVML answers for.
uint64_t wake_memory_least_free(void);
// After the checkpoint, for where NVML does not list the process and its size shows only by what it freed.
void wake_memory_measure_checkpoint(void);
// Tells the record and the neighbours what the process now holds and needs.
void wake_memory_publish(void);

// What would be free on the device if the checkpointed process came back as it left, wrapping
// below zero. For any thread.
bool wake_memory_free_after_restore(int device, uint64_t *free_bytes);

// On all devices, and on one.
uint64_t wake_memory_needed(void);
uint64_t wake_memory_needed_on(int device);
// What will do for a wake in steps. The margin of the restore is free again before the memory comes back, so
// one room can serve both.
uint64_t wake_memory_least_on(int device);
// The part that the contexts and their stacks need, which comes back on all devices at once.
uint64_t wake_memory_needed_by_contexts(int device);
// All that is needed there as it was last published, for any thread.
uint64_t wake_memory_published_need(int device);

// Reserves up to `most` on each device, or all that is needed if that is NULL. On success no other wake takes
// the memory until wake_memory_release. Otherwise the process keeps its place in the queue.
struct result wake_memory_reserve(const uint64_t *most);
// For the driver's thread, in a restore: whether there is room for a request that must not be refused.
bool wake_memory_is_ample(uint64_t bytes_taken);
// The contexts are back, so their part of the reservation is no longer to come.
void wake_memory_note_restore(void);
void wake_memory_release(bool keeps_place);
