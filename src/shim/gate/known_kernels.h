// Kernels whose launches need no hook any more. stub.S looks them up in the same way, and calls the driver
// itself. One that another has pushed out only reaches the hook again.
#pragma once

#include "arch/x86_64/stub_layout.h"

#include <stdbool.h>
#include <stdint.h>

extern const void *gate_known_kernels[1 << KNOWN_KERNEL_BITS];

static inline const void **gate_place_of_kernel(const void *kernel)
{
    return &gate_known_kernels[(uintptr_t)kernel * KNOWN_KERNEL_FACTOR >> (64 - KNOWN_KERNEL_BITS)];
}

static inline bool gate_knows_kernel(const void *kernel)
{
    return __atomic_load_n(gate_place_of_kernel(kernel), __ATOMIC_RELAXED) == kernel;
}

static inline void gate_note_known_kernel(const void *kernel)
{
    __atomic_store_n(gate_place_of_kernel(kernel), kernel, __ATOMIC_RELAXED);
}
