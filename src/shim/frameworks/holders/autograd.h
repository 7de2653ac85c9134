// PyTorch's C++ objects: the memory behind a tensor, its gradient, and what its graph has saved.
//
// PyTorch's own getters would race with its backward threads, which don't hold the GIL, and some of them
// change a graph or run the server's hooks. So the kernel copies each object for us, and type information
// tells what it is. An object that has been freed meanwhile, or a layout that has changed, can only cost an
// answer. None of this needs the GIL, and all of it needs peek_open.
#pragma once

#include "base/map.h"
#include "record/format.h"

#include <stdbool.h>

// Start from the first two fields.
struct autograd_reader {
    // Is told the address of each tensor's memory, and returns whether it knows of memory there.
    bool (*found)(uint64_t address, enum held_route route, void *argument);
    void *argument;
    struct map classes; // by their table of virtual functions
    struct map nodes;   // that have been read
    uintptr_t *pending;
    size_t pending_count, capacity;
};

// For a TensorImpl or a StorageImpl. False if it is neither.
bool autograd_read_memory(struct autograd_reader *reader, uintptr_t object);

// For a TensorImpl. False if the deadline has cut it short.
bool autograd_read_graph(struct autograd_reader *reader, uintptr_t tensor, uint64_t deadline);

void autograd_close(struct autograd_reader *reader);
