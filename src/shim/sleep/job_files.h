// Ranks whose GPUs can't reach each other may meet in files of NCCL's instead, which they map and register as
// host memory. No CUDA call shows that these are shared. For the worker.
#pragma once

#include <stdbool.h>

// Keeps a tie for each such file, once registered memory has changed. Returns whether there are any.
bool job_files_tie(void);
