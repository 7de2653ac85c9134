// Half of an empty context is a stack for each thread that the GPU can run at once. A sleeper needs none. For
// the worker, with the claim and the gate closed.
#pragma once

#include <cuda.h>
#include <stdint.h>

// Lowers the limit of each context on the device, until its stacks take `kept` bytes. A context that won't
// have that keeps them all, and has none to spare until a later try works.
void stack_limit_lower(CUdevice device, uint64_t kept);
// What that would give up, by the limits that were last recorded. It needs neither the claim nor the gate.
uint64_t stack_limit_spare_on(CUdevice device, uint64_t kept);

// Puts back the limits that were read then, before the gate opens. It can be tried again after an error, such
// as a lack of room. `device` is then where that was.
CUresult stack_limit_restore(CUdevice *device);

// The GPU memory that this needs on a device, and on all. For any thread.
uint64_t stack_limit_absent_on(CUdevice device);
uint64_t stack_limit_absent_bytes(void);
