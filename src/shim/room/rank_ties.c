#include "room/rank_ties.h"

// All of the processes in question, in any order.
struct company {
    const struct entry *own;
    struct neighbours others;
};

typedef bool relation(const struct entry *one, const struct entry *other, const struct company *company);

#define FOR_EACH_TIE(tie, entry, side)                                                                       \
    for (const uint64_t *(tie) = (entry)->body.rank.ties[side];                                              \
         (tie) < (entry)->body.rank.ties[side] + TIES_OF_A_SIDE && *(tie); (tie)++)

static bool has_tie(const struct entry *rank, enum tie_side side, uint64_t wanted)
{
    FOR_EACH_TIE (tie, rank, side)
        if (*tie == wanted)
            return true;
    return false;
}

static bool are_tied(const struct entry *one, const struct entry *other,
                     const struct company *company __attribute__((unused)))
{
    for (enum tie_side side = AS_EXPORTER; side <= AS_IMPORTER; side++)
        FOR_EACH_TIE (tie, one, side)
            if (has_tie(other, AS_EXPORTER, *tie) || has_tie(other, AS_IMPORTER, *tie))
                return true;
    return false;
}

static bool is_exported(uint64_t tie, const struct company *company)
{
    FOR_EACH_NEIGHBOUR (rank, &company->others)
        if (has_tie(rank, AS_EXPORTER, tie))
            return true;
    return has_tie(company->own, AS_EXPORTER, tie);
}

static bool may_have_more(const struct entry *rank, enum tie_side side)
{
    return rank->body.rank.ties[side][TIES_OF_A_SIDE - 1] != 0;
}

// Memory that no rank has exported, such as a registered file, belongs to all that map it.
static bool maps(const struct entry *user, const struct entry *owner, const struct company *company)
{
    FOR_EACH_TIE (tie, user, AS_IMPORTER)
        if (has_tie(owner, AS_EXPORTER, *tie) ||
            (has_tie(owner, AS_IMPORTER, *tie) && !is_exported(*tie, company)))
            return true;
    // An entry has only the first ties of each side, so two ranks may show no common one at all.
    return (may_have_more(user, AS_IMPORTER) && owner->body.rank.ties[AS_EXPORTER][0]) ||
           (may_have_more(owner, AS_EXPORTER) && user->body.rank.ties[AS_IMPORTER][0]);
}

static bool is_mapped_by(const struct entry *owner, const struct entry *user, const struct company *company)
{
    return maps(user, owner, company);
}

// Moves those that the rank is related to up to `rest`. Returns where the others now begin.
static struct entry *gather(const struct entry *rank, relation *is_related, const struct company *company,
                            struct entry *rest, struct entry *end)
{
    for (struct entry *other = rest; other != end; other++) {
        if (is_related(rank, other, company)) {
            struct entry displaced = *rest;
            *rest++ = *other;
            *other = displaced;
        }
    }
    return rest;
}

static struct neighbours reached_by(relation *is_related, const struct company *company,
                                    struct neighbours among)
{
    struct entry *rest = gather(company->own, is_related, company, among.entries, among.end);
    for (const struct entry *rank = among.entries; rank != rest; rank++)
        rest = gather(rank, is_related, company, rest, among.end);
    among.end = rest;
    return among;
}

struct neighbours rank_ties_job(const struct entry *own, struct neighbours all)
{
    return reached_by(are_tied, &(struct company){own, all}, all);
}

struct neighbours rank_ties_lockstep(const struct entry *own, struct neighbours job)
{
    const struct company company = {own, job};
    return reached_by(is_mapped_by, &company, reached_by(maps, &company, job));
}
