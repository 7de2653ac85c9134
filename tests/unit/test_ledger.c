// Random operations on the ledger and on a plain model of it. LEDGER_SEED picks another sequence.
#include "base/options.h"
#include "gate/worker_wakeup.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/record.h"
#include "ledger/ties.h"
#include "ledger/vmm.h"
#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    STEPS = 300000,
    AUDIT_PERIOD = 2000,
    ADDRESSES = 3000, // enough for several chunks, and for every shard to grow
    CONTEXTS = 4,
    ALLOCATIONS = 24,
    PAGES = 48,
    PAGE = 2 << 20,
    DRIVER_HANDLES = 8, // few, so that a value often comes back while the server still has it
};

static struct {
    // A size of 0 means no block. VMM blocks are in `allocations`.
    struct record_block blocks[SPACE_VMM][ADDRESSES];
    struct {
        uint32_t id; // 0 while it does not exist
        uint32_t generation;
    } contexts[CONTEXTS];
    struct allocation {
        struct record_block block;
        uint64_t name, handle;
        unsigned references, mappings;
    } allocations[ALLOCATIONS];
    struct allocation *pages[PAGES];
} model;

static unsigned short seed[3];

static unsigned random_below(unsigned limit)
{
    return (unsigned)(nrand48(seed) % limit);
}

static uint64_t address_of(unsigned index)
{
    return (index + UINT64_C(1)) * 512;
}

static CUcontext handle_of(unsigned context)
{
    return (CUcontext)address_of(context);
}

static void assert_same_block(struct record_block actual, const struct record_block *expected)
{
    actual.sequence = actual.link = 0;
    assert_memory_equal(&actual, expected, sizeof actual);
}

static struct record_block random_block(enum block_kind kind, uint64_t address)
{
    return (struct record_block){.address = address,
                                 .size = (uint64_t)(1 + random_below(1 << 20)) << random_below(16),
                                 .stream = random_below(100),
                                 .time = random_below(1 << 30),
                                 .site = random_below(100),
                                 .thread = random_below(100),
                                 .context = model.contexts[random_below(CONTEXTS)].id,
                                 .pool = random_below(100),
                                 .kind = (uint8_t)kind,
                                 .device = (uint8_t)random_below(8),
                                 .flags = kind == BLOCK_VMM ? 0 : (uint8_t)random_below(4)};
}

static void add_block(void)
{
    static const struct {
        enum block_kind kind;
        enum block_space space;
    } kinds[] = {{BLOCK_PLAIN, SPACE_DEVICE},   {BLOCK_PITCHED, SPACE_DEVICE}, {BLOCK_POOL, SPACE_DEVICE},
                 {BLOCK_MANAGED, SPACE_DEVICE}, {BLOCK_GRAPH, SPACE_DEVICE},   {BLOCK_ARRAY, SPACE_ARRAY},
                 {BLOCK_PINNED, SPACE_HOST},    {BLOCK_REGISTERED, SPACE_HOST}};
    unsigned choice = random_below(END_OF(kinds) - kinds), index = random_below(ADDRESSES);
    struct record_block *block = &model.blocks[kinds[choice].space][index];
    *block = random_block(kinds[choice].kind, address_of(index));
    assert_true(blocks_add(block));
}

static void find_take_or_drop_block(void)
{
    enum block_space space = random_below(SPACE_VMM);
    unsigned index = random_below(ADDRESSES);
    struct record_block *expected = &model.blocks[space][index], actual;
    bool takes = random_below(2);
    enum block_lookup found = (takes ? blocks_take : blocks_find)(space, address_of(index), &actual);
    if (!expected->size) {
        assert_int_equal(found, BLOCK_UNKNOWN);
        return;
    }
    assert_int_equal(found, expected->flags & BLOCK_FREE_QUEUED ? BLOCK_IS_QUEUED : BLOCK_FOUND);
    assert_same_block(actual, expected);
    bool drops = found == BLOCK_IS_QUEUED && random_below(2);
    if (drops)
        blocks_drop(&actual);
    if (drops || (takes && found == BLOCK_FOUND))
        expected->size = 0;
}

static void create_or_destroy_context(void)
{
    unsigned index = random_below(CONTEXTS);
    uint32_t id = model.contexts[index].id;
    struct context *context = contexts_find(handle_of(index));
    assert_int_equal(context ? context->id : 0, id);
    if (!context) {
        context = contexts_add(&(struct record_context){.handle = address_of(index)}, 0);
        assert_int_equal(context->entry->generation, ++model.contexts[index].generation);
        model.contexts[index].id = context->id;
        return;
    }
    contexts_remove(context);
    model.contexts[index].id = 0;
    for (int space = 0; space < SPACE_VMM; space++)
        for (struct record_block *block = model.blocks[space]; block < END_OF(model.blocks[space]); block++)
            if (block->context == id && block->kind != BLOCK_POOL && block->kind != BLOCK_GRAPH)
                block->size = 0;
}

static bool is_alive(const struct allocation *allocation)
{
    return allocation->references || allocation->mappings;
}

static void take_name(struct allocation *allocation, const struct vmm_allocation *actual, uint64_t handle)
{
    for (const struct allocation *other = model.allocations; other < END_OF(model.allocations); other++)
        assert_false(other->references && other->name == actual->name);
    allocation->name = actual->name;
    allocation->handle = handle;
    allocation->references = 1;
}

static void create_map_or_release(void)
{
    struct allocation *allocation = &model.allocations[random_below(ALLOCATIONS)];
    unsigned page = random_below(PAGES);
    if (!is_alive(allocation)) {
        uint64_t handle = 1 + random_below(DRIVER_HANDLES);
        struct vmm_allocation *made = vmm_add(handle, PAGE);
        take_name(allocation, made, handle);
        allocation->block = random_block(BLOCK_VMM, made->serial);
        assert_true(blocks_add(&allocation->block));
    } else if (allocation->references) {
        struct vmm_allocation *actual = vmm_find(allocation->name);
        assert_non_null(actual);
        assert_int_equal(actual->serial, allocation->block.address);
        assert_int_equal(actual->handle, allocation->handle);
        if (model.pages[page]) {
            vmm_release(actual);
            allocation->references--;
        } else {
            assert_true(vmm_map(actual, (CUdeviceptr)page * PAGE, PAGE, 0));
            model.pages[page] = allocation;
            allocation->mappings++;
        }
    }
}

static void retain_or_unmap(void)
{
    unsigned page = random_below(PAGES);
    struct allocation *allocation = model.pages[page];
    struct vmm_mapping *mapping = vmm_find_mapping((CUdeviceptr)page * PAGE + random_below(PAGE));
    assert_int_equal(mapping ? mapping->allocation->serial : 0, allocation ? allocation->block.address : 0);
    if (mapping && allocation && !allocation->references && random_below(2)) {
        uint64_t handle = 1 + random_below(DRIVER_HANDLES);
        assert_true(vmm_name_again(mapping->allocation, handle));
        take_name(allocation, mapping->allocation, handle);
        return;
    }
    unsigned end = page + 1 + random_below(3);
    vmm_unmap((CUdeviceptr)page * PAGE, (size_t)(end - page) * PAGE);
    for (; page < end && page < PAGES; page++) {
        if (model.pages[page])
            model.pages[page]->mappings--;
        model.pages[page] = NULL;
    }
}

struct census {
    struct block_totals totals;
    size_t entries;
};

static void count(struct census *census, const struct record_block *block, enum block_space space)
{
    struct record_block actual;
    assert_int_not_equal(blocks_find(space, block->address, &actual), BLOCK_UNKNOWN);
    assert_same_block(actual, block);
    census->entries++;
    if (!(block->flags & BLOCK_FREE_QUEUED))
        census->totals.fragile_host_blocks +=
            block->kind == BLOCK_REGISTERED || block->flags & BLOCK_WRITE_COMBINED;
    if (space == SPACE_HOST || block->flags & BLOCK_FREE_QUEUED)
        return;
    census->totals.blocks++;
    census->totals.bytes += block->size;
    census->totals.unpooled_bytes +=
        block->kind == BLOCK_POOL || block->kind == BLOCK_GRAPH ? 0 : block->size;
    census->totals.managed_blocks += block->kind == BLOCK_MANAGED;
}

// Both views must agree with the model: the shim's own, and that of a reader who has only the record.
static void audit(void)
{
    struct census census = {0};
    for (int space = 0; space < SPACE_VMM; space++)
        for (struct record_block *block = model.blocks[space]; block < END_OF(model.blocks[space]); block++)
            if (block->size)
                count(&census, block, space);
    for (struct allocation *each = model.allocations; each < END_OF(model.allocations); each++)
        if (is_alive(each))
            count(&census, &each->block, SPACE_VMM);
    struct block_totals totals = blocks_totals();
    assert_memory_equal(&totals, &census.totals, sizeof totals);

    size_t committed = 0;
    for (uint32_t id = record_count(TABLE_BLOCKS); id; id--)
        committed += ((const struct record_block *)record_entry(TABLE_BLOCKS, id))->sequence % 2;
    assert_int_equal(committed, census.entries);
}

UNIT_TEST(the_ledger_agrees_with_the_model)
{
    void (*const operations[])(void) = {add_block, find_take_or_drop_block, find_take_or_drop_block,
                                        create_map_or_release, retain_or_unmap};
    const char *chosen = getenv("LEDGER_SEED");
    seed[1] = chosen ? (unsigned short)strtoul(chosen, NULL, 10) : 1;
    options_load();
    assert_true(record_create(0));
    vmm_lock();
    for (unsigned step = 1; step <= STEPS; step++) {
        operations[random_below(END_OF(operations) - operations)]();
        if (random_below(1000) == 0)
            create_or_destroy_context();
        if (step % AUDIT_PERIOD == 0)
            audit();
    }
    vmm_unlock();
    // Several times as many blocks were added, so entries must have been used again.
    assert_in_range(record_count(TABLE_BLOCKS), ADDRESSES / 2, SPACE_VMM * ADDRESSES);
    assert_false(record.header->flags & RECORD_PARTIAL);
    if (record_path())
        unlink(record_path());
}

// There is no worker here.
void worker_wakeup_send(void)
{
}

UNIT_TEST(a_tie_gives_its_place_up_with_its_last_import)
{
    for (uint64_t tie = 1; tie <= TIES_OF_A_SIDE; tie++)
        assert_int_equal(ties_add(AS_IMPORTER, tie), tie);
    assert_int_equal(ties_add(AS_IMPORTER, 1), 1);
    ties_end_import(1);
    assert_int_equal(ties_add(AS_IMPORTER, 99), 99);
    assert_int_equal(ties_get().of[AS_IMPORTER][TIES_OF_A_SIDE - 1], TIES_OF_A_SIDE);
    ties_end_import(1);
    assert_int_equal(ties_get().of[AS_IMPORTER][TIES_OF_A_SIDE - 1], 99);
    for (uint64_t tie = 2; tie <= TIES_OF_A_SIDE; tie++)
        ties_end_import(tie);
    struct ties left = ties_get();
    assert_int_equal(left.of[AS_IMPORTER][0], 99);
    assert_int_equal(left.of[AS_IMPORTER][1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_tie_gives_its_place_up_with_its_last_import),
                                       cmocka_unit_test(the_ledger_agrees_with_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
