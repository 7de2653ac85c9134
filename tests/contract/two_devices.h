/* For programs that use two GPUs. The first is "near", and its context is current unless a case says
 * otherwise. */
#pragma once

#include "common.h"

enum {
    NEAR,
    FAR
};

extern CUcontext contexts[2];
extern struct kernels kernels[2];

/* Both skip the test where that can't be had. */
void open_two_devices(void);
void require_peer_access(void);

void use(int device);
void reset(int device);
CUdeviceptr plain_block_on(int device, size_t size);
CUdeviceptr mapped_block_on(int device, size_t size);
CUmemAccessDesc grant_to(int device, CUmemAccess_flags flags);

/* In the context of the block's own device. They touch the first WORDS words. */
void fill_on(int device, CUdeviceptr block, uint32_t value);
void expect_on(int device, CUdeviceptr block, uint32_t value);

/* Under vacate, the process sleeps here. */
void rest(void);
