// Private host memory in huge pages, kept out of forked children and core dumps.
#pragma once

#include "base/units.h"

#include <stddef.h>

#define HUGE_PAGE (2 * MIB)

// NULL if there is none. Any whole huge pages of it can be unmapped on their own.
char *host_pages_map(size_t size);
void host_pages_unmap(char *memory, size_t size);
