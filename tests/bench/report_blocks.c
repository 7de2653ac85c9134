// Holds argv[1] blocks from argv[2] sites until its input ends. Each site is another path through the
// functions.
#include "support.h"

#include <stdlib.h>

enum {
    BRANCHES = 100,
    SHARED_FRAMES = 12
};

static void descend(unsigned path, unsigned levels);

// The additions keep the functions from being merged, and their calls from becoming jumps.
static volatile unsigned visits;
#define BRANCH(number)                                                                                       \
    __attribute__((noinline)) static void branch_##number(unsigned path, unsigned levels)                    \
    {                                                                                                        \
        descend(path, levels);                                                                               \
        visits += 1##number;                                                                                 \
    }
#define ADDRESS(number) branch_##number,
#define TEN(each, tens)                                                                                      \
    each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5) each(tens##6)        \
        each(tens##7) each(tens##8) each(tens##9)
#define HUNDRED(each)                                                                                        \
    TEN(each, 0)                                                                                             \
    TEN(each, 1)                                                                                             \
    TEN(each, 2) TEN(each, 3) TEN(each, 4) TEN(each, 5) TEN(each, 6) TEN(each, 7) TEN(each, 8) TEN(each, 9)

HUNDRED(BRANCH)

static void (*const branches[BRANCHES])(unsigned, unsigned) = {HUNDRED(ADDRESS)};

static void descend(unsigned path, unsigned levels)
{
    CUdeviceptr block;
    if (levels)
        branches[path % BRANCHES](path / BRANCHES, levels - 1);
    else
        CHECK(cuMemAllocAsync(&block, 512, NULL));
}

int main(int argc, char **argv)
{
    EXPECT_EQ(argc, 3);
    unsigned long blocks = strtoul(argv[1], NULL, 10), sites = strtoul(argv[2], NULL, 10);
    use_primary_context(0);
    for (unsigned long block = 0; block < blocks; block++)
        descend((unsigned)(block % sites), SHARED_FRAMES + 2);
    say("ready");
    hear();
    return 0;
}
