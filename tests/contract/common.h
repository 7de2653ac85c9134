/* What the contract programs share. */
#pragma once

#include "resources.h"

/* How far a figure of device memory may be from the expected one. */
#define SLACK (24 * MIB)
#define WORDS ((size_t)1024)
