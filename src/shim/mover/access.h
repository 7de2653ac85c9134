// Which devices may use a mapping. Unmapping ends that, and peer access between contexts does not cover it.
#pragma once

#include "ledger/vmm.h"

// Asks the driver about each mapping. Returns the address at which the allocation's own device can read and
// write all of it, or 0.
CUdeviceptr access_note(struct vmm_allocation *allocation);

CUresult access_restore(const struct vmm_mapping *mapping);
