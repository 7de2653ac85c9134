// Copies of our own memory that another thread may unmap at any moment. The kernel makes them, through a
// pipe: a system call filter may kill the server for process_vm_readv. For one thread at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// If it fails, nothing can be read.
bool peek_open(void);
void peek_close(void);

// Returns how many bytes there were.
size_t peek(uintptr_t address, void *to, size_t size);
