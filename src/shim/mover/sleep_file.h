// The file in VACATE_SLEEP_DIR. It has no name, so it goes with the process, and it exists only while it
// holds something. Functions that can fail return 0 or an errno.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Takes the disk space now.
int sleep_file_reserve(uint64_t size, uint64_t *offset);
void sleep_file_release(uint64_t offset, uint64_t size);
uint64_t sleep_file_bytes(void);

// Whether the folder is on a file system that lives in host memory.
bool sleep_file_is_in_memory(void);
// Whether it holds something, and the server has closed our descriptor.
bool sleep_file_is_lost(void);

// One page, packed or plain, in an aligned buffer. For any thread.
int sleep_file_write(uint64_t offset, const void *page, size_t size);
int sleep_file_read(uint64_t offset, void *page, size_t size);

// In a forked child, which would keep the disk space taken.
void sleep_file_disown(void);
