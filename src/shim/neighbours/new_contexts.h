// Keeps members from making contexts while one makes a checkpoint. A context can't reserve room, since the
// driver does not say how much it takes, and a checkpoint that finds too little is the process's last.
//
// Each side publishes its step before it reads the other's entry, so at least one sees the other. The new
// context gives way.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// For a thread of the server's. The first returns false if it should wait, which it never does if it
// `insists`. Otherwise the second must follow.
bool new_contexts_begin(uint64_t id, bool insists);
void new_contexts_end(void);

// For the worker, around a checkpoint. The first waits some seconds at most for those that have begun.
void new_contexts_hold_off(void);
void new_contexts_allow(void);
