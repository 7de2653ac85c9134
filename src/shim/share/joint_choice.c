#include "share/joint_choice.h"

#include "share/ranks.h"

enum distance {
    HAS_ROOM,
    GETS_ROOM,
    TRIMS_FIRST, // what can be had only shows afterwards
    AWAITS_TURN,
    AWAITS_WAKE,
    IS_IN_LINE,
    IS_BLOCKED,
    IS_HOPELESS,
    // A restore can't tell on which GPU it is stuck, so it asks wherever it can.
    ASKS_FOR_RESTORE,
};

static enum distance distance_of(const struct ladder_choice *choice, bool is_restoring)
{
    switch (choice->reason) {
    case REASON_NONE:
        return HAS_ROOM;
    case REASON_YIELD_UNDER_WAY:
        if (choice->verdict != LADDER_ASK)
            return GETS_ROOM;
        return is_restoring ? ASKS_FOR_RESTORE : choice->asks[0].step == ASK_TRIM ? TRIMS_FIRST : GETS_ROOM;
    case REASON_TURN:
        return AWAITS_TURN;
    case REASON_ROOM_RESERVED:
        return AWAITS_WAKE;
    case REASON_EARLIER_IN_QUEUE:
        return IS_IN_LINE;
    default:
        return choice->verdict == LADDER_IMPOSSIBLE ? IS_HOPELESS : IS_BLOCKED;
    }
}

static struct ladder_choice choose_on(int device, struct shortage shortage, const struct gpu_need *need,
                                      const struct neighbours *neighbours)
{
    shortage.gpu = entry_gpu_id(shortage.own, device);
    struct lack of_ranks = ranks_lack_behind(shortage.own, shortage.gpu, neighbours);
    shortage.free_bytes = need->free_bytes;
    shortage.least = need->least + (shortage.is_restoring ? 0 : of_ranks.least);
    shortage.wanted = need->wanted + of_ranks.wanted;
    const struct precedence precedence =
        shortage.is_restoring
            ? (struct precedence){0}
            : precedence_over(&shortage.own->body, neighbours, GPU_QUEUE, shortage.gpu, need->free_bytes);
    return ladder_choose(&shortage, neighbours, &precedence);
}

// What finds no place is asked in a later step.
static void add_asks(struct ladder_choice *choice, const struct ask *added)
{
    for (struct ask *ask = choice->asks; ask < choice->asks + ENTRY_ASKS; ask++)
        *ask = ask->of ? *ask : *added++;
}

struct joint_choice joint_choice_make(struct shortage shortage, const struct gpu_need needs[ENTRY_GPUS],
                                      const struct neighbours *neighbours)
{
    struct joint_choice joint = {.choice.verdict = LADDER_ROOM};
    enum distance furthest = HAS_ROOM;
    for (int device = 0; device < ENTRY_GPUS; device++) {
        const struct gpu_need *need = &needs[device];
        if (!need->wanted)
            continue;
        struct ladder_choice choice = choose_on(device, shortage, need, neighbours);
        joint.bytes[device] = choice.verdict == LADDER_ROOM ? choice.bytes : choice.usable;
        joint.lacking += subtract_or_zero(need->wanted, need->free_bytes);
        joint.needs_any = true;
        enum distance distance = distance_of(&choice, shortage.is_restoring);
        if (distance == furthest && joint.choice.verdict == LADDER_ASK) {
            add_asks(&joint.choice, choice.asks);
        } else if (distance >= furthest) {
            furthest = distance;
            joint.choice = choice;
            joint.device = device;
        }
    }
    return joint;
}
