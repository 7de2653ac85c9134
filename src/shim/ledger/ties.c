#include "ledger/ties.h"

#include "base/lock.h"
#include "gate/worker_wakeup.h"

#include <stdbool.h>
#include <stddef.h>

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct ties ties;
    uint64_t uses[2][TIES_OF_A_SIDE];
} ours;

// Its place, or else the first free one, or else TIES_OF_A_SIDE.
static size_t place_of(enum tie_side side, uint64_t tie)
{
    const uint64_t *ties = ours.ties.of[side];
    size_t place = 0;
    while (place < TIES_OF_A_SIDE && ties[place] && ties[place] != tie)
        place++;
    return place;
}

uint64_t ties_add(enum tie_side side, uint64_t tie)
{
    lock_take(&ours.lock, LOCK_LEAF);
    size_t place = place_of(side, tie);
    bool is_kept = tie && place < TIES_OF_A_SIDE, is_new = is_kept && !ours.ties.of[side][place];
    if (is_kept) {
        ours.ties.of[side][place] = tie;
        ours.uses[side][place] = is_new ? 1 : ours.uses[side][place] + 1;
    }
    ours.ties.serial++;
    lock_release(&ours.lock, LOCK_LEAF);
    if (is_new)
        worker_wakeup_send();
    return is_kept ? tie : 0;
}

void ties_end_import(uint64_t tie)
{
    if (!tie)
        return;
    lock_take(&ours.lock, LOCK_LEAF);
    uint64_t *ties = ours.ties.of[AS_IMPORTER], *uses = ours.uses[AS_IMPORTER];
    size_t place = place_of(AS_IMPORTER, tie);
    if (place < TIES_OF_A_SIDE && ties[place] && !--uses[place]) {
        size_t last = place_of(AS_IMPORTER, 0) - 1;
        ties[place] = ties[last];
        uses[place] = uses[last];
        ties[last] = 0;
    }
    lock_release(&ours.lock, LOCK_LEAF);
}

struct ties ties_get(void)
{
    lock_take(&ours.lock, LOCK_LEAF);
    struct ties ties = ours.ties;
    lock_release(&ours.lock, LOCK_LEAF);
    return ties;
}

void ties_clear(uint64_t serial)
{
    lock_take(&ours.lock, LOCK_LEAF);
    if (ours.ties.serial == serial)
        ours.ties = (struct ties){.serial = serial};
    lock_release(&ours.lock, LOCK_LEAF);
}
