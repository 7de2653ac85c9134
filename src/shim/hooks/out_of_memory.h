// The one place where a call is held to the limit, and tried again if it runs out of GPU memory.
#pragma once

#include "base/process.h"
#include "reclaim/limit.h"
#include "share/finding_room.h"
#include "share/promises.h"

// Makes a call that takes `size` bytes on a device, and again for as long as room can be found for it. Gives
// its last result. The process may sleep between two attempts, so hold no lock, and after an error make no
// call to the driver.
#define RETRY_WITH_ROOM(device, size, call)                                                                  \
    __extension__({                                                                                          \
        struct attempts attempts_ = {(size), 0, 0, 0};                                                       \
        CUresult result_ = SELDOM(__atomic_load_n(&promises_exist, __ATOMIC_RELAXED))                        \
                               ? finding_room_honour_promises((device), &attempts_)                          \
                               : CUDA_SUCCESS;                                                               \
        while (!result_ && SELDOM((result_ = (call)) == CUDA_ERROR_OUT_OF_MEMORY))                           \
            result_ = finding_room_for_hook((device), &attempts_);                                           \
        if (SELDOM(attempts_.granted))                                                                       \
            finding_room_end();                                                                              \
        result_;                                                                                             \
    })

// Gives the result of a call that takes memory in the current context, or refuses it. track_allocation must
// follow.
#define WITHIN_LIMIT(bytes, call)                                                                            \
    (SELDOM(limit_is_set()) &&                                                                               \
             !limit_admit((struct limit_demand){.device = track_current_device(), .size = (bytes)})          \
         ? CUDA_ERROR_OUT_OF_MEMORY                                                                          \
         : (call))

// Both.
#define ALLOCATE_HERE(size, call) WITHIN_LIMIT(size, RETRY_WITH_ROOM(track_current_device(), size, call))
