#include "memory.h"

enum {
    BINS = 64,
    TRIES_IN_OWN_BIN = 8
};

static int bin_of(size_t size)
{
    return BINS - 1 - __builtin_clzl(size);
}

static void make_vacant(struct address_space *space, struct span *span)
{
    span->vacant = true;
    LIST_INSERT_HEAD(&space->bins[bin_of(span->range.size)], span, bin_link);
}

void space_init(struct address_space *space, struct range range)
{
    struct span *all = NEW(span);
    all->range = range;
    make_vacant(space, all);
}

void space_destroy(struct address_space *space)
{
    for (int bin = 0; bin < BINS; bin++)
        free(LIST_FIRST(&space->bins[bin]));
}

static struct span *find_vacant(struct address_space *space, size_t size)
{
    for (int bin = bin_of(size); bin < BINS; bin++) {
        struct span *span = LIST_FIRST(&space->bins[bin]);
        for (int tries = 0; span && tries < TRIES_IN_OWN_BIN; tries++, span = LIST_NEXT(span, bin_link))
            if (span->range.size >= size)
                return span;
    }
    return NULL;
}

struct span *span_take(struct address_space *space, size_t size)
{
    struct span *span = find_vacant(space, size);
    if (!span)
        return NULL;
    LIST_REMOVE(span, bin_link);
    span->vacant = false;
    if (span->range.size > size) {
        struct span *rest = NEW(span);
        rest->range = (struct range){span->range.start + size, span->range.size - size};
        rest->before = span;
        rest->after = span->after;
        if (rest->after)
            rest->after->before = rest;
        span->after = rest;
        span->range.size = size;
        make_vacant(space, rest);
    }
    return span;
}

static void absorb_next(struct span *span)
{
    struct span *next = span->after;
    span->range.size += next->range.size;
    span->after = next->after;
    if (span->after)
        span->after->before = span;
    free(next);
}

void span_give_back(struct address_space *space, struct span *span)
{
    if (span->after && span->after->vacant) {
        LIST_REMOVE(span->after, bin_link);
        absorb_next(span);
    }
    if (span->before && span->before->vacant) {
        span = span->before;
        LIST_REMOVE(span, bin_link);
        absorb_next(span);
    }
    make_vacant(space, span);
}
