// Which processes are a job, and which of them are in lockstep.
#include "base/units.h"
#include "room/rank_ties.h"
#include "unit.h"

enum {
    COUNT = 5,
    FILE_TIE = 100,
    UNRELATED_TIES = 200
};

struct processes {
    struct entry entries[COUNT];
};

static void add_tie(struct entry *entry, enum tie_side side, uint64_t tie)
{
    uint64_t *place = entry->body.rank.ties[side];
    while (*place && *place != tie)
        place++;
    *place = tie;
}

// Such as "01 10", in which process 0 maps the memory of process 1, and the other way round.
static struct processes mapping(const char *pairs)
{
    struct processes all = {0};
    for (int i = 0; i < COUNT; i++)
        all.entries[i].body.stamp = (uint64_t)i;
    for (; *pairs; pairs += pairs[2] ? 3 : 2) {
        add_tie(&all.entries[pairs[0] - '0'], AS_IMPORTER, (uint64_t)pairs[1]);
        add_tie(&all.entries[pairs[1] - '0'], AS_EXPORTER, (uint64_t)pairs[1]);
    }
    return all;
}

static unsigned set_of(struct neighbours others, int own)
{
    unsigned set = 1U << own;
    FOR_EACH_NEIGHBOUR (other, &others)
        set |= 1U << other->body.stamp;
    return set;
}

// Each set has a bit for each process, and all that are in lockstep must find the same ones.
static void expect_sets(const struct processes *all, unsigned job, unsigned lockstep)
{
    for (int own = 0; own < COUNT; own++) {
        if (!(lockstep & 1U << own))
            continue;
        struct processes others = *all;
        others.entries[own] = others.entries[0];
        const struct neighbours ranks = rank_ties_job(
            &all->entries[own], (struct neighbours){others.entries + 1, END_OF(others.entries), 0});
        assert_int_equal(set_of(rank_ties_lockstep(&all->entries[own], ranks), own), lockstep);
        assert_int_equal(set_of(ranks, own), job);
    }
}

UNIT_TEST(a_ring_is_in_lockstep)
{
    const struct processes all = mapping("03 31 12 20");
    expect_sets(&all, 0xf, 0xf);
    expect_sets(&all, 0x10, 0x10);
}

UNIT_TEST(servers_that_map_the_weights_of_one_trainer_are_each_alone)
{
    const struct processes all = mapping("10 20");
    for (int own = 0; own < 3; own++)
        expect_sets(&all, 0x7, 1U << own);
}

UNIT_TEST(the_ranks_of_a_trainer_and_those_of_its_server_are_in_lockstep_apart)
{
    const struct processes all = mapping("01 10 23 32 20 31");
    expect_sets(&all, 0xf, 0x3);
    expect_sets(&all, 0xf, 0xc);
}

UNIT_TEST(ranks_that_register_one_file_are_in_lockstep)
{
    struct processes all = mapping("20");
    add_tie(&all.entries[0], AS_IMPORTER, FILE_TIE);
    add_tie(&all.entries[1], AS_IMPORTER, FILE_TIE);
    expect_sets(&all, 0x7, 0x3);
}

static void fill_ties(struct entry *entry, enum tie_side side)
{
    for (uint64_t tie = UNRELATED_TIES; !entry->body.rank.ties[side][TIES_OF_A_SIDE - 1]; tie++)
        add_tie(entry, side, tie);
}

UNIT_TEST(a_tie_that_may_have_been_left_out_counts)
{
    struct processes all = mapping("10");
    add_tie(&all.entries[1], AS_EXPORTER, FILE_TIE);
    expect_sets(&all, 0x3, 0x1);
    fill_ties(&all.entries[0], AS_IMPORTER);
    expect_sets(&all, 0x3, 0x3);
}

// Each has mapped the weights of its own rank of the trainer before their first collective.
UNIT_TEST(ranks_with_no_place_left_for_each_others_ties_are_in_lockstep)
{
    struct processes all = mapping("01 10 20 31");
    for (uint64_t rank = 2; rank < 4; rank++) {
        add_tie(&all.entries[rank], AS_EXPORTER, '0' + rank);
        for (uint64_t place = 1; place < TIES_OF_A_SIDE; place++)
            add_tie(&all.entries[rank], AS_IMPORTER, rank * UNRELATED_TIES + place);
    }
    expect_sets(&all, 0xf, 0x3);
    expect_sets(&all, 0xf, 0xc);
}

UNIT_TEST(many_handles_that_go_one_way_are_no_lockstep)
{
    struct processes all = mapping("10");
    fill_ties(&all.entries[0], AS_EXPORTER);
    fill_ties(&all.entries[1], AS_IMPORTER);
    expect_sets(&all, 0x3, 0x1);
    expect_sets(&all, 0x3, 0x2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_is_in_lockstep),
        cmocka_unit_test(servers_that_map_the_weights_of_one_trainer_are_each_alone),
        cmocka_unit_test(the_ranks_of_a_trainer_and_those_of_its_server_are_in_lockstep_apart),
        cmocka_unit_test(ranks_that_register_one_file_are_in_lockstep),
        cmocka_unit_test(a_tie_that_may_have_been_left_out_counts),
        cmocka_unit_test(ranks_with_no_place_left_for_each_others_ties_are_in_lockstep),
        cmocka_unit_test(many_handles_that_go_one_way_are_no_lockstep)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
