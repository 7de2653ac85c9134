#include "room/entry.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/units.h"

#include <string.h>

#define MAGIC "VACATEM\n"
#define SILENCE_LIMIT (3 * SECOND)
#define DEAFNESS_LIMIT (6 * SECOND)
#define LARGEST_FIGURE (UINT64_C(1) << 48)

_Static_assert(sizeof(struct entry) <= ENTRY_SIZE, "the entry outgrew its file");

uint64_t entry_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

uint64_t entry_resource_id(const char *name)
{
    uint64_t hash = 0;
    while (*name)
        hash = entry_mix(hash, (unsigned char)*name++);
    return hash | 1;
}

static uint64_t checksum(const char bytes[ENTRY_SIZE])
{
    uint64_t hash = 1, word;
    for (size_t at = offsetof(struct entry_head, version); at < ENTRY_SIZE; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = entry_mix(hash, word);
    }
    return hash;
}

void entry_encode(const struct entry *entry, char bytes[ENTRY_SIZE])
{
    memset(bytes, 0, ENTRY_SIZE);
    memcpy(bytes, entry, sizeof *entry);
    memcpy(bytes, MAGIC, sizeof entry->head.magic);
    uint64_t sum = checksum(bytes);
    memcpy(bytes + offsetof(struct entry_head, checksum), &sum, sizeof sum);
}

static void limit(uint64_t *figure)
{
    *figure = *figure < LARGEST_FIGURE ? *figure : LARGEST_FIGURE;
}

bool entry_decode(const char *bytes, size_t size, struct entry *entry)
{
    if (size < ENTRY_SIZE)
        return false;
    memcpy(entry, bytes, sizeof *entry);
    if (memcmp(entry->head.magic, MAGIC, sizeof entry->head.magic) != 0 ||
        entry->head.checksum != checksum(bytes) || entry->head.version != ENTRY_VERSION)
        return false;
    for (int slot = 0; slot < ENTRY_RESOURCES; slot++) {
        limit(&entry->head.resources[slot].reserved);
        limit(&entry->body.wanted[slot]);
        limit(&entry->body.held[slot]);
        limit(&entry->body.lacks[slot]);
        limit(&entry->body.offers[slot].can_trim);
        limit(&entry->body.offers[slot].can_move);
        limit(&entry->body.offers[slot].can_give);
        limit(&entry->body.offers[slot].stacks);
    }
    limit(&entry->body.growth.bytes);
    limit(&entry->body.turn_length);
    limit(&entry->body.use);
    limit(&entry->body.host_room);
    limit(&entry->body.host_room_kept);
    limit(&entry->body.host_spare);
    entry->body.priority = (uint32_t)smaller(entry->body.priority, PRIORITY_HIGH);
    for (struct ask *ask = entry->body.asks; ask < entry->body.asks + ENTRY_ASKS; ask++) {
        limit(&ask->bytes);
        ask->of = ask->step < ASK_STEP_END ? ask->of : 0;
    }
    entry->body.name[sizeof entry->body.name - 1] = '\0';
    return true;
}

bool entry_is_silent(const struct entry *entry, uint64_t now)
{
    uint64_t heard = entry->body.heartbeat;
    return (now > heard ? now - heard : heard - now) > SILENCE_LIMIT;
}

bool entry_is_live_member(const struct entry *entry, uint64_t now)
{
    return entry->body.flags & MEMBER_SHARES && !entry_is_silent(entry, now);
}

bool entry_has_reserved_gpu(const struct entry *entry)
{
    for (int device = 0; device < ENTRY_GPUS; device++)
        if (entry->head.resources[GPU_SLOT(device)].reserved)
            return true;
    return false;
}

bool entry_is_deaf(const struct entry *entry, uint64_t now)
{
    uint32_t flags = entry->body.flags;
    return flags & MEMBER_SHARES && subtract_or_zero(now, entry->body.looked_at) > DEAFNESS_LIMIT &&
           !(flags & (MEMBER_IS_YIELDING | MEMBER_IS_COMPILING)) && !entry_has_reserved_gpu(entry);
}

const struct entry *entry_with_stamp(const struct neighbours *neighbours, uint64_t stamp)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (other->body.stamp == stamp)
            return other;
    return NULL;
}

bool entry_shares(const struct entry *entry, uint64_t id)
{
    return entry->body.flags & MEMBER_SHARES && entry_find(entry, id) > HOST_SLOT;
}

bool entry_shares_with(const struct entry *entry, const struct entry *own)
{
    for (int device = 0; device < ENTRY_GPUS; device++)
        if (entry_shares(entry, entry_gpu_id(own, device)))
            return true;
    return false;
}

int entry_find(const struct entry *entry, uint64_t id)
{
    for (int slot = 0; id && slot < ENTRY_RESOURCES; slot++)
        if (entry->head.resources[slot].id == id)
            return slot;
    return -1;
}
