// The objects that no global or variable leads to. As in Python's collector, those that only each other refer
// to are garbage. Unlike it, this writes nothing to them.
#pragma once

#include "frameworks/holders/tree.h"

// Both are Python's objects, and hold until the GIL is released. Start from {0}.
struct leftovers {
    struct referents cycles; // one object of each, if possible of a class of the server's
    struct referents held;   // by something that is no Python object
    bool is_complete;
};

// Looks at the newest objects first, for about that long.
void garbage_find(struct tree *tree, uint64_t span, struct leftovers *found);
