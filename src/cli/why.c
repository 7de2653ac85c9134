#include "cli/why.h"

#include "base/units.h"
#include "client/thrashing.h"
#include "symbols/symbolize.h"

enum {
    NAMED_HOLDERS = 3
};

// "its wake is waiting for ..."
static bool add_wait(struct text *text, const struct account *account)
{
    const struct record_header *header = &account->snapshot->header;
    if (*header->sleep.waiting_for)
        text_add(text, "%s is waiting for %s",
                 header->sleep.state == STATE_AWAKE ? "an allocation" : "its wake",
                 header->sleep.waiting_for);
    return *header->sleep.waiting_for;
}

static bool is_neighbour(const struct overview *overview, const struct holder *holder,
                         const struct account *account)
{
    bool is_near = !account->gpu_count;
    for (unsigned i = 0; i < account->gpu_count; i++)
        is_near |= holder->gpu == gpus_find(&overview->gpus, account->gpus[i].device->entry.uuid);
    return is_near && holder->bytes && holder->pid != account->pid &&
           !accounts_are_one_job(holder->account, account);
}

static void add_holder(struct text *text, const struct holder *holder)
{
    const struct account *account = holder->account;
    uint64_t idle;
    text_add(text, "%s (pid %d, ", holder->name, (int)holder->pid);
    if (!account)
        text_add(text, "not under vacate");
    else if (account->life != LIFE_RUNNING || account->snapshot->header.sleep.state != STATE_AWAKE ||
             !account_idle_time(account, &idle))
        text_add(text, "%s", account_state(account));
    else if (idle < IDLE_AFTER)
        text_add(text, "busy");
    else
        text_add(text, "idle for %s", DURATION_TEXT(idle));
    text_add(text, ") holds %s", SIZE_TEXT(holder->bytes));
}

static bool comes_before(const struct holder *one, const struct holder *other)
{
    return one->bytes != other->bytes ? one->bytes > other->bytes : one < other;
}

bool why_add_holders(struct text *text, const struct overview *overview, const struct account *account)
{
    const struct holder *previous = NULL, *end = overview->holders + overview->holder_count;
    for (int named = 0; named < NAMED_HOLDERS; named++) {
        const struct holder *next = NULL;
        for (const struct holder *each = overview->holders; each < end; each++)
            if (is_neighbour(overview, each, account) && (!previous || comes_before(previous, each)) &&
                (!next || comes_before(each, next)))
                next = each;
        if (!next)
            break;
        text_raw(text, previous ? "; " : "");
        add_holder(text, previous = next);
    }
    return previous;
}

bool why_add_last_work(struct text *text, const struct account *account)
{
    const struct record_header *header = &account->snapshot->header;
    if (!*header->last_work_call)
        return false;
    text_add(text, "%s from ", header->last_work_call);
    struct namer *namer = symbolizer_open(account->is_visible ? account->pid : 0);
    struct stack_set *stacks = namer ? stacks_open(account->snapshot, namer) : NULL;
    text->failed |= !stacks;
    if (stacks) {
        stacks_describe(stacks, header->last_work_site, text);
        stacks_close(stacks);
    }
    if (namer)
        symbolizer_close(namer);
    return true;
}

static uint64_t time_awake(const struct account *account)
{
    const struct snapshot *snapshot = account->snapshot;
    uint64_t woke = 0;
    for (uint32_t i = 0; i < snapshot->event_count; i++)
        if (snapshot->events[i].kind == EVENT_WAKE)
            woke = snapshot->events[i].time;
    return subtract_or_zero(account_now(account), woke);
}

static bool add_overdue_sleep(struct text *text, const struct account *account)
{
    const struct record_header *header = &account->snapshot->header;
    if (!header->idle_sleep || time_awake(account) / 2 < header->idle_sleep || !*header->last_work_call)
        return false;
    text_add(text, "it is to sleep after %s without work, but is kept awake by ",
             DURATION_TEXT(header->idle_sleep));
    return why_add_last_work(text, account);
}

bool why_add_trouble(struct text *text, const struct overview *overview, const struct account *account)
{
    if (!account->snapshot)
        return false;
    const struct record_header *header = &account->snapshot->header;
    // Before a wait, which such a member is in half of the time.
    struct thrashing thrashing = thrashing_of(account);
    if (*thrashing.text) {
        text_add(text, "%s. Give one of them a higher --priority or a longer --turn, or cap it with --limit",
                 thrashing.text);
        return true;
    }
    if (add_wait(text, account)) {
        struct text holders = {0};
        if (overview && header->sleep_detail.phase != PHASE_LOST &&
            why_add_holders(&holders, overview, account))
            text_add(text, ". On its GPU, %s", holders.failed ? "" : holders.data);
        text_free(&holders);
        return true;
    }
    if (header->sleep.state != STATE_AWAKE)
        return false;
    // With a refusal, the quiet spell came, so no call is to blame.
    if (!*header->sleep_detail.refusal)
        return add_overdue_sleep(text, account);
    text_add(text, "its latest sleep was refused: %s", header->sleep_detail.refusal);
    return true;
}
