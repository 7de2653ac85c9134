// The ladder's choices for all of a member's GPUs, as one: that for the GPU which is furthest from having
// room. So nobody is asked until all of the room can be had. It only decides: nothing in here has an effect.
#pragma once

#include "share/ladder.h"

struct gpu_need {
    uint64_t least, wanted; // 0 where nothing is lacking
    uint64_t free_bytes;
};

struct joint_choice {
    struct ladder_choice choice; // with the asks for the other GPUs that are as far
    int device;
    uint64_t bytes[ENTRY_GPUS]; // that can be taken now
    uint64_t lacking;
    bool needs_any;
};

// The shortage has what holds for all GPUs.
struct joint_choice joint_choice_make(struct shortage shortage, const struct gpu_need needs[ENTRY_GPUS],
                                      const struct neighbours *neighbours);
