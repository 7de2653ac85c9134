/* A member's data on the GPU: blocks in which each MiB holds a value of its own, so that a misplaced one
 * shows. */
#pragma once

#include "support.h"

/* Those of the current context. */
extern struct kernels kernels;

/* Makes that device's primary context the current one, in which the model grows from then on. */
CUresult model_use_device(CUdevice device);

/* The kinds are plain, pitch, pool and vmm. After a failure the model is as it was. */
CUresult model_grow(const char *kind, size_t bytes, size_t block_size);
void model_drop(void);

size_t model_block_count(void);
void model_change_block(size_t index);
/* Both end the program at a wrong word. The second reads only the last one. */
void model_check_block(size_t index);
void model_check_end_of_block(size_t index);
