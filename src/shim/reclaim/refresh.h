// Keeps the driver's figures in the record up to date, since pools and local memory grow without a word to
// us. For the worker, while the process is awake.
#pragma once

#include <stdint.h>

// Does nothing if the server has been idle, or if the last refresh is more recent than `interval`. With an
// interval, a server that has worked since the last call counts as busy: its contexts are read less often.
void refresh_if_stale(uint64_t interval);
