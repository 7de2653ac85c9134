#include "share/member.h"

#include "base/options.h"
#include "base/units.h"
#include "share/demand.h"

#include <string.h>

#define PROGRESS_PATIENCE (30 * SECOND)
#define CONFIRMATION_PATIENCE (3 * SECOND)
// The driver frees a process's memory some time after its entry has gone.
#define DEATH_SETTLE (5 * SECOND)
#define PROMOTION_TIME (30 * SECOND)
#define SHORTEST_TURN (2 * SECOND)
// It takes the link about 50 ms.
#define SMALL_NEED (2 * GIB)
// The driver's own unit. A larger step could pass both what is needed and what can be had.
#define UNCOUNTED_STEP (2 * MIB)

enum {
    SWITCHES_IN_A_TURN = 8,
    MOST_TRIMS = 8,
    MOST_SHORTAGES = 256
};

static const struct {
    uint32_t flags;
    bool must_progress; // the others end with a turn, with the confirmation, or by VACATE_WAIT
    uint64_t interval;
} states[] = {
    [SHARE_CONTENT] = {0, false, NEVER},
    // Each step reads every entry, so a long queue that polled would slow the switch at its head. The next in
    // line gets a notice.
    [SHARE_IN_LINE] = {0, true, 500 * MILLISECOND},
    [SHARE_AWAITING_TURN] = {MEMBER_AWAITS_TURN, false, 20 * MILLISECOND},
    [SHARE_AWAITING_WAKE] = {0, true, 20 * MILLISECOND},
    // The copy starts as room appears.
    [SHARE_GATHERING] = {MEMBER_GATHERS, true, 2 * MILLISECOND},
    [SHARE_HAS_ROOM] = {MEMBER_GATHERS, true, 2 * MILLISECOND},
    [SHARE_DOUBTING] = {MEMBER_IS_BLOCKED, false, 20 * MILLISECOND},
    [SHARE_BLOCKED] = {MEMBER_IS_BLOCKED, false, 20 * MILLISECOND},
};

static void enter(struct member *member, enum member_state state)
{
    struct entry_body *own = &member->entry->body;
    member->state = state;
    own->flags = (own->flags & ~MEMBER_STATE_FLAGS) | states[state].flags;
}

uint64_t member_step_interval(const struct member *member)
{
    return states[member->state].interval;
}

static uint64_t turn_length(const struct member *member)
{
    return member->set_turn != UINT64_MAX ? member->set_turn
                                          : larger(SHORTEST_TURN, SWITCHES_IN_A_TURN * member->switch_time);
}

static bool is_in_turn(const struct member *member, bool is_awake, uint64_t now)
{
    return is_awake && now < member->turn_ends;
}

void member_note_shortage(struct member *member, int device)
{
    member->shortages[device] += member->shortages[device] < MOST_SHORTAGES;
}

static void forget_shortages(struct member *member)
{
    memset(member->shortages, 0, sizeof member->shortages);
}

// Nothing at first, since another may merely have taken the room at that moment.
static uint64_t uncounted_need(const struct member *member, int device)
{
    return subtract_or_zero(member->shortages[device], 1) * UNCOUNTED_STEP;
}

static struct member_need with_uncounted(struct member_need need, const struct member *member)
{
    for (int device = 0; device < ENTRY_GPUS; device++) {
        if (need.on[device].wanted) {
            need.on[device].least += uncounted_need(member, device);
            need.on[device].wanted += uncounted_need(member, device);
        }
    }
    return need;
}

void member_begin_turn(struct member *member, uint64_t ticket, bool was_awake, uint64_t now)
{
    struct entry_body *own = &member->entry->body;
    forget_shortages(member);
    if (is_in_turn(member, was_awake, now))
        return;
    own->turn_ticket = ticket;
    own->turn_began = now;
    own->turn_length = turn_length(member);
    member->turn_ends = now + own->turn_length;
    ladder_note_idleness(own, false, now);
}

void member_rest(struct member *member, bool is_awake, uint64_t now)
{
    struct entry_body *own = &member->entry->body;
    enter(member, SHARE_CONTENT);
    forget_shortages(member);
    own->turn_length = turn_length(member);
    if (!is_in_turn(member, is_awake, now))
        own->priority = own->set_priority;
}

// Within its turn a member keeps the place that won it, or a model of many blocks would load one a turn.
static void take_place(struct member *member, const struct member_need *need,
                       const struct neighbours *neighbours)
{
    struct entry_body *own = &member->entry->body;
    uint64_t now = neighbours->read_at, wanted = 0;
    bool has_turn = is_in_turn(member, need->is_awake, now);
    if (!own->queued_at[GPU_QUEUE]) {
        member_rest(member, need->is_awake, now);
        member->wait = (struct member_wait){0};
        member->doubts_since = member->neighbour_count = member->lost_neighbour_at = member->trims_asked = 0;
        own->queued_at[GPU_QUEUE] = has_turn ? own->turn_ticket : now;
        own->flags |= MEMBER_NEEDS_LITTLE;
    }
    ranks_share_place(member->entry, neighbours);
    for (int device = 0; device < ENTRY_GPUS; device++) {
        own->wanted[GPU_SLOT(device)] = need->on[device].wanted;
        if (need->on[device].wanted)
            wanted +=
                need->on[device].wanted +
                ranks_lack_behind(member->entry, entry_gpu_id(member->entry, device), neighbours).wanted;
    }
    if (wanted > SMALL_NEED)
        own->flags &= ~MEMBER_NEEDS_LITTLE;
    if (subtract_or_zero(now, own->queued_at[GPU_QUEUE]) >= PROMOTION_TIME && !has_turn)
        own->priority = PRIORITY_HIGH;
}

static void count_neighbours(struct member *member, const struct neighbours *neighbours)
{
    uint64_t count = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours)
        count += entry_shares_with(other, member->entry);
    if (count < member->neighbour_count)
        member->lost_neighbour_at = neighbours->read_at;
    member->neighbour_count = count;
}

// Those that we have asked, and that have yet to answer.
struct givers {
    const struct entry *at_work, *tied;
    bool has_context;
};

static struct givers follow_asks(struct entry_body *own, const struct neighbours *neighbours)
{
    struct givers givers = {0};
    for (struct ask *ask = own->asks; ask < own->asks + ENTRY_ASKS; ask++) {
        const struct entry *giver = ask->of ? entry_with_stamp(neighbours, ask->of) : NULL;
        if (!giver || demand_is_answered(&giver->body, own) || entry_is_silent(giver, neighbours->read_at) ||
            entry_is_deaf(giver, neighbours->read_at)) {
            ask->of = 0;
        } else if (giver->body.flags & MEMBER_IS_TIED) {
            givers.tied = giver;
        } else {
            givers.at_work = giver;
            givers.has_context |= ask_takes_context(ask);
        }
    }
    return givers;
}

// Of the ranks that wake with us, the one that is furthest from having room.
struct slowest_rank {
    const struct entry *entry;
    enum member_state state;
};

static struct slowest_rank find_slowest_rank(const struct entry *own, const struct neighbours *neighbours)
{
    struct slowest_rank slowest = {NULL, SHARE_CONTENT};
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        enum member_state state =
            other->body.queued_at[GPU_QUEUE] ? smaller(other->body.outlook, SHARE_BLOCKED) : SHARE_IN_LINE;
        if (ranks_wakes_with(other, own, neighbours->read_at) && state > slowest.state)
            slowest = (struct slowest_rank){other, state};
    }
    return slowest;
}

static bool asks_for_context(const struct entry_body *own)
{
    for (const struct ask *ask = own->asks; ask < own->asks + ENTRY_ASKS; ask++)
        if (ask_takes_context(ask))
            return true;
    return false;
}

// Returns whether anything new is asked.
static bool renew_asks(struct member *member, struct ladder_choice *choice, struct givers givers,
                       enum member_state of_job)
{
    struct entry_body *own = &member->entry->body;
    // While members are yielding their figures are in flux, so we only check that it is still our go.
    bool job_waits = of_job > SHARE_GATHERING;
    bool is_over = choice->verdict == LADDER_ROOM || choice->reason == REASON_EARLIER_IN_QUEUE || job_waits;
    if (givers.at_work && (givers.has_context || !is_over)) {
        *choice = (struct ladder_choice){LADDER_WAIT, REASON_YIELD_UNDER_WAY, .member = givers.at_work};
        return false;
    }
    // We have asked for the other ranks' room too.
    if (givers.at_work && choice->verdict == LADDER_ROOM && of_job == SHARE_GATHERING)
        return false;
    if (choice->reason == REASON_NEIGHBOUR_TIED && choice->member == givers.tied)
        return false;
    memset(own->asks, 0, sizeof own->asks);
    if (choice->verdict != LADDER_ASK || (job_waits && choice->reason != REASON_NEIGHBOUR_TIED))
        return false;
    memcpy(own->asks, choice->asks, sizeof own->asks);
    own->ask_serial++;
    member->trims_asked += choice->asks[0].step == ASK_TRIM;
    return true;
}

bool member_awaits_confirmation(const struct member *member, const struct entry *other, uint64_t now)
{
    return entry_shares_with(other, member->entry) && !entry_is_silent(other, now) &&
           other->body.confirmed_at < member->doubts_since;
}

// A neighbour may have grown since it last told its figures.
static bool has_doubts(struct member *member, const struct neighbours *neighbours)
{
    uint64_t now = neighbours->read_at;
    member->doubts_since = member->doubts_since ? member->doubts_since : now;
    if (member->lost_neighbour_at && now - member->lost_neighbour_at < DEATH_SETTLE)
        return true;
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (member_awaits_confirmation(member, other, now))
            return now - member->doubts_since < CONFIRMATION_PATIENCE;
    return false;
}

static enum member_state state_for(struct member *member, const struct ladder_choice *choice,
                                   const struct neighbours *neighbours)
{
    if (choice->verdict == LADDER_IMPOSSIBLE)
        return has_doubts(member, neighbours) ? SHARE_DOUBTING : SHARE_BLOCKED;
    member->doubts_since = 0;
    switch (choice->reason) {
    case REASON_NONE:
        return SHARE_HAS_ROOM;
    case REASON_YIELD_UNDER_WAY:
        return SHARE_GATHERING;
    case REASON_TURN:
        return SHARE_AWAITING_TURN;
    case REASON_ROOM_RESERVED:
        return SHARE_AWAITING_WAKE;
    case REASON_EARLIER_IN_QUEUE:
        return SHARE_IN_LINE;
    default:
        return SHARE_BLOCKED;
    }
}

// One that is ahead of us has deadlines of its own, so it is enough that it goes on taking steps.
static bool is_overdue(struct member_wait *wait, enum member_state state, const struct entry *subject,
                       uint64_t lacking, uint64_t now)
{
    if (!states[state].must_progress) {
        *wait = (struct member_wait){0};
        return false;
    }
    uint64_t sign_of_life =
        states[state].flags & MEMBER_GATHERS || !subject ? 0 : subject->body.stamp + subject->body.looked_at;
    if (state != wait->state || sign_of_life != wait->sign_of_life || lacking < wait->least_lacking)
        *wait = (struct member_wait){state, now + PROGRESS_PATIENCE, sign_of_life, lacking};
    return now >= wait->deadline;
}

struct member_action member_step(struct member *member, const struct member_need *counted,
                                 const struct neighbours *neighbours)
{
    const struct member_need whole = with_uncounted(*counted, member), *need = &whole;
    struct entry_body *own = &member->entry->body;
    uint64_t now = own->looked_at = neighbours->read_at;
    take_place(member, need, neighbours);
    count_neighbours(member, neighbours);
    struct givers givers = follow_asks(own, neighbours);
    const struct shortage shortage = {
        .own = member->entry,
        .automatic_turn = member->set_turn == UINT64_MAX ? turn_length(member) : 0,
        .has_asked_for_trims = member->trims_asked >= MOST_TRIMS,
        .could_give_back = need->could_give_back || need->is_restoring,
        .is_restoring = need->is_restoring,
    };
    struct joint_choice joint = joint_choice_make(shortage, need->on, neighbours);
    struct ladder_choice *choice = &joint.choice;
    struct slowest_rank rank =
        need->is_restoring ? (struct slowest_rank){0} : find_slowest_rank(member->entry, neighbours);
    struct member_action action = {.tells_asked = renew_asks(member, choice, givers, rank.state)};

    enum member_state state = state_for(member, choice, neighbours);
    bool is_held_back = rank.state > larger(state, SHARE_GATHERING);
    // The other ranks have deadlines of their own.
    if (is_held_back || (!joint.needs_any && !givers.at_work) ||
        (choice->member && ranks_wakes_with(choice->member, member->entry, now))) {
        member->wait = (struct member_wait){0};
    } else if (is_overdue(&member->wait, state, choice->member, joint.lacking, now)) {
        state = SHARE_BLOCKED;
        choice->reason = REASON_NEIGHBOUR_DOES_NOT_ANSWER;
    }
    own->outlook = state;
    if (is_held_back) {
        state = rank.state;
        *choice = (struct ladder_choice){LADDER_WAIT,
                                         state == SHARE_BLOCKED ? REASON_RANK_WAITS : REASON_REST_OF_ROOM,
                                         .member = rank.entry};
    }
    action.tells_busy = states[state].flags & ~own->flags & MEMBER_GATHERS;
    action.tells_unconfirmed = state == SHARE_DOUBTING;
    enter(member, state);

    // A wake that has its room and keeps failing lets others pass, and goes on trying.
    bool has_room = choice->verdict == LADDER_ROOM;
    bool is_refused = state == SHARE_BLOCKED && choice->verdict == LADDER_IMPOSSIBLE &&
                      !uncounted_need(member, joint.device);
    // That is only a guess, so it must not keep a wake from trying.
    if (state == SHARE_BLOCKED)
        forget_shortages(member);
    action.kind = has_room ? STEP_RESERVE : is_refused ? STEP_REFUSE : STEP_WAIT;
    // What appears while a context is leaving may be the room that its checkpoint needs.
    if (has_room || (state == SHARE_GATHERING && !asks_for_context(own)))
        memcpy(action.bytes, joint.bytes, sizeof action.bytes);
    // Nobody is blamed on figures that may be out of date.
    action.reason = state == SHARE_DOUBTING ? REASON_REST_OF_ROOM : choice->reason;
    action.device = joint.device;
    action.subject = choice->member;
    return action;
}

bool member_may_return(const struct member *member, const struct member_need *need,
                       const struct neighbours *neighbours)
{
    for (int device = 0; device < ENTRY_GPUS; device++) {
        if (need->on[device].free_bytes < need->on[device].wanted)
            return false;
        FOR_EACH_NEIGHBOUR (other, neighbours) {
            int slot = need->on[device].wanted ? entry_find(other, entry_gpu_id(member->entry, device)) : -1;
            if (slot >= 0 && other->body.wanted[slot] && !entry_is_silent(other, neighbours->read_at))
                return false;
        }
    }
    return true;
}
