#include "ledger/ties.h"

#include "base/lock.h"
#include "gate/worker_wakeup.h"

#include <stdbool.h>
#include <string.h>

// More than are shown, so that later imports move up when the first ones end.
enum {
    MOST_KEPT = 1024
};

static PER_PROCESS struct {
    pthread_mutex_t lock;
    uint64_t serial;
    uint64_t of[2][MOST_KEPT], uses[2][MOST_KEPT];
} ours;

// Its place, or else the first free one, or else MOST_KEPT.
static size_t place_of(enum tie_side side, uint64_t tie)
{
    const uint64_t *ties = ours.of[side];
    size_t place = 0;
    while (place < MOST_KEPT && ties[place] && ties[place] != tie)
        place++;
    return place;
}

uint64_t ties_add(enum tie_side side, uint64_t tie)
{
    lock_take(&ours.lock, LOCK_LEAF);
    size_t place = place_of(side, tie);
    bool is_kept = tie && place < MOST_KEPT, is_new = is_kept && !ours.of[side][place];
    if (is_kept) {
        ours.of[side][place] = tie;
        ours.uses[side][place] = is_new ? 1 : ours.uses[side][place] + 1;
    }
    ours.serial++;
    lock_release(&ours.lock, LOCK_LEAF);
    if (is_new && place < TIES_OF_A_SIDE)
        worker_wakeup_send();
    return is_kept ? tie : 0;
}

void ties_end_import(uint64_t tie)
{
    if (!tie)
        return;
    lock_take(&ours.lock, LOCK_LEAF);
    uint64_t *ties = ours.of[AS_IMPORTER], *uses = ours.uses[AS_IMPORTER];
    size_t place = place_of(AS_IMPORTER, tie);
    if (place < MOST_KEPT && ties[place] && !--uses[place]) {
        size_t last = place_of(AS_IMPORTER, 0) - 1;
        memmove(ties + place, ties + place + 1, (last - place) * sizeof *ties);
        memmove(uses + place, uses + place + 1, (last - place) * sizeof *uses);
        ties[last] = 0;
    }
    lock_release(&ours.lock, LOCK_LEAF);
}

struct ties ties_get(void)
{
    lock_take(&ours.lock, LOCK_LEAF);
    struct ties ties = {.serial = ours.serial};
    for (enum tie_side side = AS_EXPORTER; side <= AS_IMPORTER; side++)
        memcpy(ties.of[side], ours.of[side], sizeof ties.of[side]);
    lock_release(&ours.lock, LOCK_LEAF);
    return ties;
}

void ties_clear(uint64_t serial)
{
    lock_take(&ours.lock, LOCK_LEAF);
    if (ours.serial == serial)
        memset(ours.of, 0, sizeof ours.of);
    lock_release(&ours.lock, LOCK_LEAF);
}
