// What a call of the server's does when it runs out of GPU memory, on the server's thread.
#pragma once

#include "gate/slot.h"

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

struct attempts {
    uint64_t size; // 0 if it is not known
    uint64_t granted;
    unsigned count;
    unsigned reliefs; // from the process's own idle memory
};

// For a hook, with -1 if it does not know the device. Returns CUDA_SUCCESS if the call is to be made again,
// and otherwise its result.
CUresult finding_room_for_hook(int device, struct attempts *attempts);
// The same before the first attempt, while room is promised to another process.
CUresult finding_room_honour_promises(int device, struct attempts *attempts);
// After the last attempt, if any room was granted.
void finding_room_end(void);

// For the gate, after an attempt of a call whose needs are not known.
bool finding_room_after_attempt(const struct gate_slot *slot, int result, unsigned retries);
// For the hook of such a call, when it has run out of memory on a device that it names.
void finding_room_note_device(int device);
