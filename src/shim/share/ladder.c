#include "share/ladder.h"

#include "base/options.h"
#include "base/units.h"
#include "share/ranks.h"
#include "sleep/checkpoint.h"

// A pool gives memory back in pieces of this size.
#define WORTH_A_TRIM (32 * MIB)
// Enough for a request, so that one which has passed the queue has not woken in vain.
#define PASSERS_TURN (250 * MILLISECOND)
#define USE_HALF_LIFE (30 * SECOND)
// Loading a model says little about how often it will be wanted.
#define LONGEST_COUNTED_USE SECOND

enum standing {
    STANDING_IDLE,
    STANDING_DUE, // busy, and its turn is over
    STANDING_IN_TURN,
    STANDING_TIED,
    STANDING_ABSENT, // it is stopped, or does not answer
    STANDING_ABOVE,  // it has a higher priority, and would not get its room back
    STANDING_NONE,   // it is no member on this GPU, or is of our own job
};

enum rung {
    RUNG_TRIM,
    RUNG_MEMORY,
    RUNG_STACKS,
    RUNG_CONTEXT
};

// The members up to a standing and a priority.
struct reach {
    const struct shortage *shortage;
    const struct neighbours *neighbours;
    enum standing standing;
    uint32_t priority;
};

static uint64_t turn_against(const struct entry_body *body, const struct shortage *shortage)
{
    // One slow switch would otherwise give one of two equals the larger share.
    uint64_t turn = body->flags & MEMBER_HAS_SET_TURN ? body->turn_length
                                                      : larger(body->turn_length, shortage->automatic_turn);
    uint64_t came_later_by = subtract_or_zero(body->turn_ticket, shortage->own->body.queued_at[GPU_QUEUE]);
    return !came_later_by ? turn : came_later_by < SMALL_NEEDS_HEAD_START ? smaller(turn, PASSERS_TURN) : 0;
}

static enum standing standing_alone(const struct entry *member, const struct reach *reach)
{
    const struct entry_body *body = &member->body, *own = &reach->shortage->own->body;
    uint64_t now = reach->neighbours->read_at;
    if (body->set_priority > own->set_priority && !reach->shortage->could_give_back)
        return STANDING_ABOVE;
    if (entry_is_silent(member, now) || entry_is_deaf(member, now))
        return STANDING_ABSENT;
    if (body->flags & MEMBER_IS_TIED)
        return STANDING_TIED;
    // It waits for another GPU, and its turn comes before ours.
    if (precedence_is_ahead(member, own, now) && !reach->shortage->is_restoring)
        return STANDING_IN_TURN;
    if (body->idle_since)
        return STANDING_IDLE;
    // One of lower priority is promoted when it has waited for long.
    if (body->priority != own->priority)
        return body->priority < own->priority ? STANDING_DUE : STANDING_IN_TURN;
    uint64_t turn_began = larger(smaller(body->turn_began, now), own->queued_at[GPU_QUEUE]);
    return now >= turn_began + turn_against(body, reach->shortage) ? STANDING_DUE : STANDING_IN_TURN;
}

// A rank that is awake can only yield if its whole job stops.
static enum standing standing_of(const struct entry *member, const struct reach *reach)
{
    if (!entry_shares(member, reach->shortage->gpu) || entry_is_of_job(member, &reach->shortage->own->body))
        return STANDING_NONE;
    enum standing standing = standing_alone(member, reach);
    if (member->body.job && !(member->body.flags & MEMBER_SLEEPS))
        FOR_EACH_NEIGHBOUR (other, reach->neighbours)
            if (ranks_is_peer(other, member, reach->neighbours->read_at) &&
                !(other->body.flags & MEMBER_SLEEPS))
                standing = larger(standing, standing_alone(other, reach));
    return standing;
}

// For one whose standing is not STANDING_NONE.
static int slot_of(const struct entry *member, const struct reach *reach)
{
    return entry_find(member, reach->shortage->gpu);
}

// It may have more memory than it has told of.
static bool is_compiling_here(const struct entry *member, enum standing up_to, const struct reach *reach)
{
    return member->body.flags & MEMBER_IS_COMPILING && standing_of(member, reach) <= up_to &&
           member->body.held[slot_of(member, reach)];
}

// It halves at each half-life, and falls in a straight line between.
static uint64_t recent_use(const struct entry_body *body, uint64_t now)
{
    uint64_t age = body->idle_since ? subtract_or_zero(now, body->idle_since) : 0;
    uint64_t use = body->use >> smaller(age / USE_HALF_LIFE, 63);
    return use - (uint64_t)((double)use * (double)(age % USE_HALF_LIFE) / (double)(2 * USE_HALF_LIFE));
}

void ladder_note_idleness(struct entry_body *own, bool is_idle, uint64_t now)
{
    if (is_idle && !own->idle_since) {
        own->use += smaller(now - own->busy_since, LONGEST_COUNTED_USE);
        own->idle_since = now;
    } else if (!is_idle && own->idle_since) {
        own->use = recent_use(own, now);
        own->busy_since = now;
        own->idle_since = 0;
    }
}

static double use_for_size(const struct entry_body *body, uint64_t now)
{
    return (double)recent_use(body, now) / (double)larger(body->size, 1);
}

static bool gives_before(const struct entry *one, const struct entry *other, const struct reach *reach)
{
    const struct entry_body *a = &one->body, *b = &other->body;
    if (a->priority != b->priority)
        return a->priority < b->priority;
    enum standing standing = standing_of(one, reach), other_standing = standing_of(other, reach);
    if (standing != other_standing)
        return standing < other_standing;
    // One that waits for room only looks idle.
    if (!a->queued_at[GPU_QUEUE] != !b->queued_at[GPU_QUEUE])
        return !a->queued_at[GPU_QUEUE];
    uint64_t now = reach->neighbours->read_at;
    double gap = standing == STANDING_IDLE ? use_for_size(a, now) - use_for_size(b, now) : 0;
    if (gap != 0)
        return gap < 0;
    return a->turn_began != b->turn_began ? a->turn_began < b->turn_began : one < other;
}

static uint64_t offer_of(const struct entry *member, enum rung rung, const struct reach *reach)
{
    if (standing_of(member, reach) > reach->standing || member->body.priority > reach->priority)
        return 0;
    const struct offer *offer = &member->body.offers[slot_of(member, reach)];
    if (rung == RUNG_TRIM)
        return offer->can_trim >= WORTH_A_TRIM ? offer->can_trim : 0;
    uint64_t bytes = offer->can_move + (rung == RUNG_STACKS ? offer->stacks : 0);
    return rung == RUNG_CONTEXT ? offer->can_give : bytes > offer->can_trim ? bytes : 0;
}

static uint64_t total_offer(enum rung rung, const struct reach *reach)
{
    uint64_t bytes = 0;
    FOR_EACH_NEIGHBOUR (other, reach->neighbours)
        bytes += offer_of(other, rung, reach);
    return bytes;
}

// The first after `previous`, which may be NULL.
static const struct entry *next_giver(const struct entry *previous, enum rung rung, const struct reach *reach)
{
    const struct entry *next = NULL;
    FOR_EACH_NEIGHBOUR (other, reach->neighbours)
        if (offer_of(other, rung, reach) && (!previous || gives_before(previous, other, reach)) &&
            (!next || gives_before(other, next, reach)))
            next = other;
    return next;
}

static const struct entry *first_of_standing(enum standing standing, enum rung rung, struct reach reach)
{
    reach.standing = standing;
    const struct entry *giver = NULL;
    while ((giver = next_giver(giver, rung, &reach)) && standing_of(giver, &reach) != standing)
        ;
    return giver;
}

static struct ladder_choice wait_for(enum reason reason, const struct entry *member)
{
    return (struct ladder_choice){.verdict = LADDER_WAIT, .reason = reason, .member = member};
}

// False if that member is asked already, or no more can be.
static bool add_ask(struct ladder_choice *choice, const struct entry *giver, enum rung rung, uint64_t bytes,
                    const struct reach *reach)
{
    bool is_idle = standing_of(giver, reach) == STANDING_IDLE;
    enum ask_step step = rung == RUNG_TRIM     ? ASK_TRIM
                         : rung < RUNG_CONTEXT ? (is_idle ? ASK_IDLE_MEMORY : ASK_BUSY_MEMORY)
                                               : (is_idle ? ASK_IDLE_CONTEXT : ASK_BUSY_CONTEXT);
    for (int i = 0; i < ENTRY_ASKS && choice->asks[i].of != giver->body.stamp; i++) {
        if (!choice->asks[i].of) {
            choice->asks[i] = (struct ask){giver->body.stamp, reach->shortage->gpu, bytes, step};
            choice->member = choice->member ? choice->member : giver;
            return true;
        }
    }
    return false;
}

// As few contexts as make up what memory and stacks can't.
static uint64_t ask_for_contexts(struct ladder_choice *choice, uint64_t shortfall, const struct reach *reach)
{
    uint64_t lacking = subtract_or_zero(shortfall, total_offer(RUNG_STACKS, reach)), asked = 0;
    for (const struct entry *giver = NULL; lacking && (giver = next_giver(giver, RUNG_CONTEXT, reach));) {
        uint64_t all = offer_of(giver, RUNG_CONTEXT, reach);
        uint64_t beyond_memory = subtract_or_zero(all, offer_of(giver, RUNG_STACKS, reach));
        if (beyond_memory && add_ask(choice, giver, RUNG_CONTEXT, all, reach)) {
            lacking = subtract_or_zero(lacking, beyond_memory);
            asked += all;
        }
    }
    return asked;
}

static struct ladder_choice ask(enum rung rung, uint64_t shortfall, const struct reach *reach)
{
    struct ladder_choice choice = {.verdict = LADDER_ASK, .reason = REASON_YIELD_UNDER_WAY};
    if (rung == RUNG_CONTEXT) {
        shortfall = subtract_or_zero(shortfall, ask_for_contexts(&choice, shortfall, reach));
        rung = RUNG_STACKS;
    }
    for (const struct entry *giver = NULL; shortfall && (giver = next_giver(giver, rung, reach));) {
        uint64_t bytes = smaller(shortfall, offer_of(giver, rung, reach));
        shortfall -= add_ask(&choice, giver, rung, bytes, reach) ? bytes : 0;
    }
    return choice;
}

// Nobody is made to yield before all that is needed can be had.
static struct ladder_choice ask_or_await_turn(enum rung rung, uint64_t shortfall, struct reach reach)
{
    reach.standing = STANDING_DUE;
    return total_offer(rung, &reach) >= shortfall
               ? ask(rung, shortfall, &reach)
               : wait_for(REASON_TURN, first_of_standing(STANDING_IN_TURN, rung, reach));
}

static struct ladder_choice climb(struct reach reach, uint64_t shortfall,
                                  const struct entry *stopped_reserver)
{
    reach.standing = STANDING_IN_TURN;
    if (!reach.shortage->has_asked_for_trims && total_offer(RUNG_TRIM, &reach))
        return ask(RUNG_TRIM, shortfall, &reach);
    for (reach.priority = PRIORITY_LOW; reach.priority <= PRIORITY_HIGH; reach.priority++)
        if (total_offer(RUNG_MEMORY, &reach) >= shortfall)
            return ask_or_await_turn(RUNG_MEMORY, shortfall, reach);
    FOR_EACH_NEIGHBOUR (other, reach.neighbours)
        if (is_compiling_here(other, STANDING_IN_TURN, &reach))
            return wait_for(REASON_YIELD_UNDER_WAY, other);
    for (enum rung rung = RUNG_STACKS; rung <= RUNG_CONTEXT; rung++)
        if (total_offer(rung, &reach) >= shortfall)
            return ask_or_await_turn(rung, shortfall, reach);

    reach.standing = STANDING_TIED;
    const struct entry *tied = first_of_standing(STANDING_TIED, RUNG_CONTEXT, reach);
    if (total_offer(RUNG_CONTEXT, &reach) >= shortfall) {
        struct ladder_choice choice = {.verdict = LADDER_ASK, .reason = REASON_NEIGHBOUR_TIED};
        add_ask(&choice, tied, offer_of(tied, RUNG_STACKS, &reach) ? RUNG_STACKS : RUNG_CONTEXT, shortfall,
                &reach);
        return choice;
    }
    const struct entry *absent = first_of_standing(STANDING_ABSENT, RUNG_CONTEXT, reach);
    bool is_running = absent && !entry_is_silent(absent, reach.neighbours->read_at);
    return wait_for(is_running ? REASON_NEIGHBOUR_DOES_NOT_ANSWER : REASON_NEIGHBOUR_STOPPED,
                    absent ? absent : stopped_reserver);
}

static uint64_t kept_by(const struct entry *member, const struct reach *reach)
{
    int slot = slot_of(member, reach);
    return subtract_or_zero(member->body.held[slot], member->body.offers[slot].can_give);
}

static struct ladder_choice blame(struct reach reach, const struct precedence *precedence)
{
    const struct shortage *shortage = reach.shortage;
    reach.standing = STANDING_ABOVE;
    if (shortage->free_bytes + total_offer(RUNG_CONTEXT, &reach) >= shortage->least)
        return (struct ladder_choice){.verdict = LADDER_IMPOSSIBLE,
                                      .reason = REASON_NEIGHBOUR_IS_ABOVE,
                                      .member = first_of_standing(STANDING_ABOVE, RUNG_CONTEXT, reach)};
    const struct entry *keeper = NULL;
    FOR_EACH_NEIGHBOUR (other, reach.neighbours)
        if (standing_of(other, &reach) != STANDING_NONE &&
            kept_by(other, &reach) > (keeper ? kept_by(keeper, &reach) : 0))
            keeper = other;
    bool is_to_blame =
        keeper && keeper->body.held[slot_of(keeper, &reach)] + shortage->free_bytes >= shortage->least;
    return (struct ladder_choice){.verdict = LADDER_IMPOSSIBLE,
                                  .reason =
                                      is_to_blame ? REASON_NEIGHBOUR_CANNOT_YIELD : REASON_TOO_LITTLE_FREE,
                                  .member = keeper ? keeper : precedence->largest_neighbour};
}

static bool is_impossible(const struct reach *reach)
{
    uint64_t bytes = reach->shortage->free_bytes + total_offer(RUNG_CONTEXT, reach);
    FOR_EACH_NEIGHBOUR (other, reach->neighbours) {
        if (is_compiling_here(other, STANDING_TIED, reach))
            return false;
        // What it has reserved may have been taken by now, so that counts on top of what is free.
        if (entry_shares(other, reach->shortage->gpu))
            bytes += other->head.resources[slot_of(other, reach)].reserved;
    }
    return bytes < reach->shortage->least;
}

// What others have reserved, and what the checkpoints that they have asked for need.
static uint64_t spoken_for(const struct reach *reach, const struct precedence *precedence)
{
    uint64_t bytes = precedence->reserved;
    FOR_EACH_NEIGHBOUR (other, reach->neighbours)
        for (int i = 0; other->body.flags & MEMBER_GATHERS && i < ENTRY_ASKS; i++)
            if (ask_takes_context(&other->body.asks[i]) && other->body.asks[i].gpu == reach->shortage->gpu &&
                standing_alone(other, reach) < STANDING_ABSENT)
                bytes += ROOM_FOR_CHECKPOINT;
    return bytes;
}

// The part beyond the least is not worth a higher rung, nor a wait for those that are stopped.
static uint64_t find_goal(struct reach reach, uint64_t taken)
{
    const struct shortage *shortage = reach.shortage;
    reach.standing = STANDING_TIED;
    uint64_t reachable = 0;
    for (enum rung rung = RUNG_MEMORY; rung <= RUNG_CONTEXT; rung++) {
        reachable = subtract_or_zero(shortage->free_bytes + total_offer(rung, &reach), taken);
        if (reachable >= shortage->least)
            break;
    }
    return larger(shortage->least, smaller(shortage->wanted, reachable));
}

static struct ladder_choice choose(struct reach reach, const struct precedence *precedence, uint64_t taken,
                                   uint64_t usable)
{
    const struct shortage *shortage = reach.shortage;
    const struct entry *reserver = precedence->reserver;
    if (usable >= shortage->wanted)
        return (struct ladder_choice){.verdict = LADDER_ROOM, .bytes = shortage->wanted};
    const struct entry *asking_rank = ranks_find_asking(shortage->own, shortage->gpu, reach.neighbours);
    if (asking_rank)
        return wait_for(REASON_YIELD_UNDER_WAY, asking_rank);
    if (is_impossible(&reach))
        return blame(reach, precedence);
    if (precedence->first_ahead)
        return wait_for(REASON_EARLIER_IN_QUEUE, precedence->first_ahead);
    if (reserver && !entry_is_silent(reserver, reach.neighbours->read_at))
        return wait_for(reserver->body.flags & MEMBER_IS_BLOCKED ? REASON_NEIGHBOUR_WAITS
                                                                 : REASON_ROOM_RESERVED,
                        reserver);
    uint64_t goal = find_goal(reach, taken);
    if (usable >= goal)
        return (struct ladder_choice){.verdict = LADDER_ROOM, .bytes = goal};
    if (taken > precedence->reserved)
        return wait_for(REASON_YIELD_UNDER_WAY, NULL);
    return climb(reach, goal + taken - shortage->free_bytes, reserver);
}

struct ladder_choice ladder_choose(const struct shortage *shortage, const struct neighbours *neighbours,
                                   const struct precedence *precedence)
{
    const struct reach everybody = {shortage, neighbours, STANDING_ABSENT, PRIORITY_HIGH};
    uint64_t taken = spoken_for(&everybody, precedence);
    uint64_t usable = subtract_or_zero(shortage->free_bytes, taken + precedence->wanted_ahead);
    struct ladder_choice choice = choose(everybody, precedence, taken, usable);
    // Ranks that wake together are not in each other's way.
    if (choice.verdict == LADDER_WAIT && choice.member &&
        ranks_wakes_with(choice.member, shortage->own, neighbours->read_at))
        choice.reason = REASON_YIELD_UNDER_WAY;
    // A wake takes room as it appears, and may go on to ask for a context.
    choice.usable = subtract_or_zero(usable, ROOM_FOR_CHECKPOINT);
    return choice;
}

static uint64_t obtainable_up_to(uint32_t priority, const struct neighbours *neighbours, uint64_t id,
                                 uint64_t job)
{
    uint64_t each_alone = 0, with_copies = 0, host_spare = 0;
    FOR_EACH_NEIGHBOUR (other, neighbours) {
        const struct entry_body *body = &other->body;
        if (!entry_shares(other, id) || entry_is_silent(other, neighbours->read_at) ||
            body->set_priority > priority || (job && body->job == job))
            continue;
        const struct offer *offer = &body->offers[entry_find(other, id)];
        uint64_t storable = smaller(offer->can_give, offer->can_trim + body->host_room);
        each_alone += storable;
        with_copies += smaller(storable, offer->can_trim + body->host_room_kept);
        host_spare = larger(host_spare, body->host_spare);
    }
    return smaller(each_alone, with_copies + host_spare);
}

uint64_t ladder_obtainable(const struct neighbours *neighbours, uint64_t id, uint32_t priority,
                           uint64_t returnable, uint64_t job)
{
    return larger(obtainable_up_to(priority, neighbours, id, job),
                  smaller(obtainable_up_to(PRIORITY_HIGH, neighbours, id, job), returnable));
}
