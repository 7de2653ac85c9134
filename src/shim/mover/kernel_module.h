// The mover's kernels, as PTX, so that the build needs no CUDA compiler and any GPU can run them.
#pragma once

#include "mover/digest_kernel.h"
#include "mover/packing_kernels.h"

static const char kernel_module[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n" DIGEST_KERNEL SURVEY_KERNEL PACK_KERNEL UNPACK_KERNEL;
