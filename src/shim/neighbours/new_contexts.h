// Keeps one member's new context out of the room that another's checkpoint needs. A context can't reserve
// room, since the driver does not say how much it takes, and a checkpoint that finds too little is the
// process's last.
//
// Each side publishes what it is about to do before it reads the other's entry, so they never both go ahead
// on a tight GPU. The new context gives way.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// For a thread of the server's. The first returns false if it should wait, and otherwise the second must
// follow.
bool new_contexts_begin(uint64_t id, bool (*read_free)(int slot, uint64_t *free_bytes));
void new_contexts_end(void);

// For the worker, after queue_set_checkpoint_room. Waits a few seconds for the new contexts that could take
// that room, and returns false if one still could.
bool new_contexts_await_end(bool (*read_free)(int slot, uint64_t *free_bytes));
