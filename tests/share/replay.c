/* replay SEED CARD_MIB: a fleet's random requests, served on a made-up clock by the shim's own policy.
 *
 * It reads the fleet from stdin, a line for each server:
 *
 *     NAME PRIORITY CONTEXT_MIB MEMORY_MIB WEIGHT MILLISECONDS
 *
 * A weight of 0 is a trainer, whose steps take that long. It prints a line for each request, and the totals.
 * Only memory is modelled: servers that run together don't slow each other. */
#include "base/options.h"
#include "base/units.h"
#include "share/demand.h"
#include "share/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* About what an H100 takes. */
#define LINK_BYTES_PER_TICK (45 * MIB)
#define PIECE (128 * MIB)
#define CHECKPOINT_TIME (350 * MILLISECOND)
#define YIELD_TIME (10 * MILLISECOND)

#define TICK MILLISECOND
#define IDLE_TIME (200 * MILLISECOND)
#define BEGINNING (100 * SECOND)

enum {
    MOST_SERVERS = 32,
    /* The first are not counted, since nobody has been used yet. */
    WARM_UP = 120,
    REQUESTS = WARM_UP + 240,
    REQUESTS_PER_SECOND = 4,
    GPU_ID = 1,
    SLOT = GPU_SLOT(0),
};

static struct server {
    char name[32];
    uint64_t context, memory, weight, duration;
    struct member member;
    uint64_t present; /* of its memory */
    bool has_context, is_awake;
    size_t passed; /* of the requests, which are served or for others */
    uint64_t next_step, busy_until;
    uint64_t copying_until; /* its own memory in */
    struct {
        struct answered_ask answer;
        uint64_t left, begins, ends;
        bool takes_context;
    } yield;
} servers[MOST_SERVERS];
static struct entry entries[MOST_SERVERS];
static size_t server_count;

static struct arrival {
    struct server *server;
    uint64_t arrives, ends;
} requests[REQUESTS];

static uint64_t now = BEGINNING, card, link_busy_until, asks_open_until;
static struct {
    uint64_t bytes_in, checkpoints, steps;
} totals;

#define FOR_EACH_SERVER(each)                                                                                \
    for (struct server * (each) = servers; (each) < servers + server_count; (each)++)

static void require(bool is_true, const char *what)
{
    if (!is_true) {
        fprintf(stderr, "replay: %s\n", what);
        exit(1);
    }
}

static uint64_t held_by(const struct server *server)
{
    return server->present + (server->has_context ? server->context : 0);
}

static uint64_t lacked_by(const struct server *server)
{
    return server->context + server->memory - held_by(server);
}

static uint64_t free_bytes(void)
{
    uint64_t held = 0;
    FOR_EACH_SERVER (server)
        held += held_by(server);
    require(held <= card, "the card is overfilled");
    return card - held;
}

/* They last until the next call. */
static struct neighbours neighbours_of(const struct server *own)
{
    static struct entry others[MOST_SERVERS];
    struct neighbours neighbours = {others, others, now};
    FOR_EACH_SERVER (server)
        if (server != own)
            *neighbours.end++ = *server->member.entry;
    return neighbours;
}

static void publish(struct server *server)
{
    struct entry_body *body = &server->member.entry->body;
    body->heartbeat = body->looked_at = now;
    if (server->yield.answer.asker)
        return;
    body->held[SLOT] = body->offers[SLOT].can_give = held_by(server);
    body->offers[SLOT].can_move = server->present;
    body->size = server->context + server->memory;
    ladder_note_idleness(body, !server->is_awake || now >= server->busy_until + IDLE_TIME, now);
}

static void notify_next_in_line(const struct server *own)
{
    struct neighbours neighbours = neighbours_of(own);
    const struct entry *next = precedence_next_member(&neighbours, GPU_ID);
    if (next)
        servers[next->body.stamp - 1].next_step = now;
}

static void end_wake(struct server *server)
{
    struct entry *entry = server->member.entry;
    server->is_awake = true;
    server->busy_until = now;
    member_begin_turn(&server->member, entry->body.queued_at[GPU_QUEUE], false, now);
    entry->body.queued_at[GPU_QUEUE] = entry->body.wanted[SLOT] = 0;
    entry->head.resources[SLOT].reserved = 0;
    publish(server);
    member_rest(&server->member, true, now);
    notify_next_in_line(server);
}

static void take(struct server *server, uint64_t bytes)
{
    uint64_t copy_begins = larger(now, link_busy_until);
    if (!server->has_context) {
        if (bytes < server->context)
            return;
        bytes -= server->context;
        server->has_context = true;
        copy_begins += CHECKPOINT_TIME;
    }
    uint64_t absent = server->memory - server->present;
    bytes = bytes >= absent ? absent : bytes - bytes % PIECE;
    server->present += bytes;
    totals.bytes_in += bytes;
    link_busy_until = larger(now, link_busy_until) + bytes * TICK / LINK_BYTES_PER_TICK;
    server->copying_until = larger(server->copying_until, copy_begins + bytes * TICK / LINK_BYTES_PER_TICK);
}

static void gather(struct server *server)
{
    if (!lacked_by(server) || now < server->next_step)
        return;
    struct neighbours neighbours = neighbours_of(server);
    const struct member_need need = {{{lacked_by(server), lacked_by(server) + WAKE_MARGIN, free_bytes()}},
                                     .could_give_back = true};
    struct member_action action = member_step(&server->member, &need, &neighbours);
    asks_open_until = server->member.state == SHARE_GATHERING ? now + 2 * TICK : asks_open_until;
    take(server, action.bytes[0]);
    server->member.entry->body.wanted[SLOT] = lacked_by(server);
    /* Until the last copy has ended. Its room is taken already. */
    server->member.entry->head.resources[SLOT].reserved = !lacked_by(server);
    server->next_step = now + member_step_interval(&server->member);
}

static bool begin_yield(struct server *server)
{
    if (now > asks_open_until)
        return false;
    struct neighbours neighbours = neighbours_of(server);
    const struct demand demand = demand_find(server->member.entry, &neighbours);
    const struct entry *asker = demand.asker;
    if (!asker || now < server->copying_until)
        return false;
    bool is_refused = !demand.is_of_busy && !server->member.entry->body.idle_since;
    uint64_t pieces = (demand.bytes[0] + PIECE - 1) / PIECE * PIECE;
    server->yield.answer = (struct answered_ask){asker->body.stamp, asker->body.ask_serial, 0};
    server->yield.left = is_refused ? 0 : smaller(server->present, pieces);
    server->yield.takes_context = !is_refused && demand.takes_context;
    server->yield.begins = is_refused ? now : larger(now, server->busy_until) + YIELD_TIME;
    server->yield.ends = server->yield.begins + (server->yield.takes_context ? CHECKPOINT_TIME : 0);
    server->is_awake &= is_refused;
    return true;
}

/* Only a trainer's memory changes. The others' copies on the host are still good. */
static void go_on_yielding(struct server *server)
{
    if (now < server->yield.begins)
        return;
    uint64_t bytes = smaller(server->yield.left, server->weight ? UINT64_MAX : LINK_BYTES_PER_TICK);
    server->present -= bytes;
    server->yield.left -= bytes;
    if (server->yield.left || now < server->yield.ends)
        return;
    totals.checkpoints += server->yield.takes_context;
    server->has_context &= !server->yield.takes_context;
    server->member.entry->body.answered = server->yield.answer;
    server->yield.answer.asker = 0;
}

static struct arrival *first_waiting_for(struct server *server)
{
    for (; server->passed < REQUESTS; server->passed++) {
        struct arrival *request = &requests[server->passed];
        if (request->server == server && !request->ends)
            return request->arrives <= now ? request : NULL;
    }
    return NULL;
}

static void run(struct server *server)
{
    struct arrival *request = first_waiting_for(server);
    bool has_work = request || !server->weight;
    if (server->member.entry->head.resources[SLOT].reserved && now >= server->copying_until)
        end_wake(server);
    if (server->yield.answer.asker || begin_yield(server)) {
        go_on_yielding(server);
    } else if (has_work && !server->is_awake) {
        gather(server);
    }
    if (has_work && server->is_awake && !server->yield.answer.asker && now >= server->busy_until) {
        server->busy_until = now + server->duration;
        if (request)
            request->ends = server->busy_until;
        totals.steps += !request;
    }
    if (server->is_awake)
        member_rest(&server->member, true, now);
    publish(server);
}

static void read_fleet(void)
{
    unsigned priority;
    for (struct server *server = servers; server < servers + MOST_SERVERS; server++, server_count++) {
        /* NOLINTNEXTLINE(cert-err34-c): only the tests write these lines. */
        if (scanf("%31s %u %" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64, server->name, &priority,
                  &server->context, &server->memory, &server->weight, &server->duration) != 6)
            return;
        server->context *= MIB;
        server->memory *= MIB;
        server->duration *= MILLISECOND;
        server->has_context = free_bytes() >= server->context;
        server->member = (struct member){&entries[server_count], .set_turn = UINT64_MAX};
        struct entry *entry = server->member.entry;
        entry->head.resources[SLOT].id = GPU_ID;
        entry->body = (struct entry_body){.stamp = server_count + 1,
                                          .flags = MEMBER_SHARES,
                                          .priority = priority,
                                          .set_priority = priority,
                                          .busy_since = now};
        publish(server);
    }
}

/* As much as fits is there at the beginning. */
static void load_fleet(void)
{
    FOR_EACH_SERVER (server) {
        server->present = server->has_context ? smaller(server->memory, free_bytes()) : 0;
        server->is_awake = !lacked_by(server);
    }
}

static int compare_arrivals(const void *left, const void *right)
{
    const struct arrival *a = left, *b = right;
    return (a->arrives > b->arrives) - (a->arrives < b->arrives);
}

static void make_requests(void)
{
    uint64_t weights = 0;
    FOR_EACH_SERVER (server)
        weights += server->weight;
    require(weights, "no server takes requests");
    for (struct arrival *request = requests; request < requests + REQUESTS; request++) {
        request->arrives = now + (uint64_t)(drand48() * REQUESTS / REQUESTS_PER_SECOND * SECOND);
        request->server = servers;
        for (uint64_t lot = (uint64_t)lrand48() % weights; lot >= request->server->weight; request->server++)
            lot -= request->server->weight;
    }
    qsort(requests, REQUESTS, sizeof *requests, compare_arrivals);
}

/* A trainer is wanted again at once. */
static const struct arrival *next_use(const struct server *server, const struct arrival *after)
{
    while (server->weight && ++after < requests + REQUESTS && after->server != server)
        ;
    return after;
}

static void bring_with_foresight(uint64_t present[], struct server *wanted, const struct arrival *at,
                                 uint64_t room)
{
    present[wanted - servers] = wanted->memory;
    for (;;) {
        uint64_t used = 0;
        struct server *giver = NULL;
        FOR_EACH_SERVER (server) {
            used += present[server - servers];
            if (server != wanted && present[server - servers] &&
                (!giver || next_use(server, at) > next_use(giver, at)))
                giver = server;
        }
        if (used <= room || !giver)
            return;
        present[giver - servers] -= smaller(present[giver - servers], used - room);
    }
}

/* What comes in if the memory that leaves is always that which is wanted last. No policy that keeps the
 * contexts, and has its trainers back between requests, brings in less. */
static uint64_t bytes_with_foresight(void)
{
    uint64_t present[MOST_SERVERS] = {0}, room = card, bytes = 0;
    FOR_EACH_SERVER (server) {
        room = subtract_or_zero(room, server->context);
        present[server - servers] = server->present;
    }
    for (const struct arrival *request = requests; request < requests + REQUESTS; request++) {
        bytes = request == requests + WARM_UP ? 0 : bytes;
        bytes += request->server->memory - present[request->server - servers];
        bring_with_foresight(present, request->server, request, room);
        FOR_EACH_SERVER (server) {
            if (!server->weight) {
                bytes += server->memory - present[server - servers];
                bring_with_foresight(present, server, request, room);
            }
        }
    }
    return bytes;
}

static bool is_all_served(void)
{
    for (const struct arrival *request = requests + REQUESTS; request-- > requests;)
        if (!request->ends)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    require(argc == 3, "give a seed, and the card's size in MiB");
    srand48(strtol(argv[1], NULL, 10));
    card = strtoull(argv[2], NULL, 10) * MIB;
    read_fleet();
    load_fleet();
    make_requests();
    uint64_t least_bytes = bytes_with_foresight();
    uint64_t counted_from = requests[WARM_UP].arrives;
    for (; !is_all_served(); now += TICK) {
        require(now < requests[REQUESTS - 1].arrives + 120 * SECOND, "a request is never served");
        if (now < counted_from)
            totals.bytes_in = totals.checkpoints = totals.steps = 0;
        FOR_EACH_SERVER (server)
            run(server);
    }
    for (const struct arrival *request = requests + WARM_UP; request < requests + REQUESTS; request++)
        printf("%s %.3f\n", request->server->name, (double)(request->ends - request->arrives) / SECOND);
    printf("%.3f %" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
           (double)totals.steps * SECOND / (double)(now - counted_from), totals.checkpoints, totals.bytes_in,
           least_bytes);
    return 0;
}
