#include "report/ranking.h"

#include <stdlib.h>

static int by_falling_size(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->size != b->size)
        return a->size < b->size ? 1 : -1;
    return a->index < b->index ? -1 : 1;
}

void ranking_sort(struct ranked *items, uint32_t count)
{
    if (count)
        qsort(items, count, sizeof *items, by_falling_size);
}

static void consider(struct ranked *items, uint32_t *count, uint32_t index, bool exists,
                     const struct usage *usage)
{
    if (exists || !usage_is_empty(usage))
        items[(*count)++] = (struct ranked){index, usage->live.bytes};
}

struct ranked *rank_threads(const struct snapshot *snapshot, uint32_t *count)
{
    struct ranked *items = calloc(snapshot->thread_count, sizeof *items);
    *count = 0;
    for (uint32_t id = 0; items && id < snapshot->thread_count; id++)
        consider(items, count, id, snapshot->threads[id].entry.committed, &snapshot->threads[id].usage);
    ranking_sort(items, *count);
    return items;
}

struct ranked *rank_contexts(const struct snapshot *snapshot, uint32_t *count)
{
    struct ranked *items = calloc(snapshot->context_count, sizeof *items);
    *count = 0;
    for (uint32_t id = 0; items && id < snapshot->context_count; id++)
        consider(items, count, id, snapshot->contexts[id].entry.committed, &snapshot->contexts[id].usage);
    ranking_sort(items, *count);
    return items;
}

uint32_t rank_devices(const struct snapshot *snapshot, struct ranked items[RECORD_MAX_DEVICES])
{
    uint32_t count = 0;
    for (uint32_t ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++)
        consider(items, &count, ordinal, snapshot->devices[ordinal].used, &snapshot->devices[ordinal].usage);
    ranking_sort(items, count);
    return count;
}
