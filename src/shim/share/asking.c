#include "share/asking.h"

#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "ledger/record.h"
#include "ledger/timeline.h"
#include "room/notices.h"

#include <string.h>

#define ANSWER_PATIENCE (30 * SECOND)

enum {
    MOST_UNHEARD = 2 * ENTRY_ASKS
};

static PER_PROCESS struct {
    struct unheard_ask {
        uint64_t of, serial;
        uint64_t made_at; // a time of the record
    } unheard[MOST_UNHEARD];
    unsigned asks_made;
    struct told {
        uint64_t place, outlook, is_called;
    } told; // to the other ranks
} asking;

static bool is_unheard(const struct unheard_ask *ask)
{
    return ask->of && record_now() - ask->made_at < ANSWER_PATIENCE;
}

bool asking_expects_answers(void)
{
    for (int i = 0; i < MOST_UNHEARD; i++)
        if (is_unheard(&asking.unheard[i]))
            return true;
    return false;
}

void asking_hear_answers(const struct neighbours *neighbours)
{
    for (struct unheard_ask *ask = asking.unheard; ask < asking.unheard + MOST_UNHEARD; ask++) {
        const struct entry *giver = is_unheard(ask) ? entry_with_stamp(neighbours, ask->of) : NULL;
        const struct answered_ask *answer = giver ? &giver->body.answered : NULL;
        if (!answer || answer->asker != entries_own()->body.stamp || answer->serial != ask->serial)
            continue;
        ask->of = 0;
        if (answer->bytes) {
            timeline_event(EVENT_ROOM_FROM, ask->made_at, answer->bytes, entry_label(giver).text);
            log_info("got %s from %s", SIZE_TEXT(answer->bytes), entry_label(giver).text);
        }
    }
}

// The other ranks of a job that sleeps wait for a change of these.
static void tell_ranks(const struct neighbours *neighbours)
{
    const struct entry_body *own = &entries_own()->body;
    const struct told now = {own->queued_at[GPU_QUEUE], own->outlook, own->flags & MEMBER_IS_CALLED};
    if (own->flags & MEMBER_SLEEPS && memcmp(&now, &asking.told, sizeof now) != 0)
        notices_send_to_job(neighbours, own);
    asking.told = now;
}

static bool is_asked(const struct entry *other)
{
    const struct entry_body *own = &entries_own()->body;
    for (const struct ask *ask = own->asks; ask < own->asks + ENTRY_ASKS; ask++)
        if (ask->of && ask->of == other->body.stamp)
            return true;
    return false;
}

void asking_send_notices(const struct member *member, const struct member_action *action,
                         const struct neighbours *neighbours)
{
    const struct entry_body *own = &entries_own()->body;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        if (!action->tells_asked || !is_asked(other))
            continue;
        asking.unheard[asking.asks_made++ % MOST_UNHEARD] =
            (struct unheard_ask){other->body.stamp, own->ask_serial, record_now()};
        if (other->body.job)
            notices_send_to_job(neighbours, &other->body);
        else
            notices_send(other);
    }
    for (int device = 0; action->tells_busy && device < ENTRY_GPUS; device++)
        if (own->wanted[GPU_SLOT(device)])
            notices_send_to_busy(neighbours, entry_gpu_id(entries_own(), device));
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (action->tells_unconfirmed && member_awaits_confirmation(member, other, neighbours->read_at))
            notices_send(other);
    tell_ranks(neighbours);
}
