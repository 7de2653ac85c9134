#include "sleep/job_files.h"

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "blocks/ipc_ties.h"
#include "ledger/blocks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX " /dev/shm/nccl-"
// Reading the list of mappings holds up the server's calls of mmap.
#define LEAST_INTERVAL (500 * MILLISECOND)

static PER_PROCESS struct {
    uint64_t ties[TIES_OF_A_SIDE];
    size_t tie_count;
    uint64_t read_at;
    uint32_t blocks_then;
    bool exist;
} files;

// Ranks map their files in different orders, so only a choice by value gives them the same ones.
static void keep_if_among_smallest(uint64_t tie)
{
    for (uint64_t *kept = files.ties; kept < files.ties + files.tie_count; kept++) {
        uint64_t displaced = larger(*kept, tie);
        *kept = smaller(*kept, tie);
        tie = displaced;
    }
    if (files.tie_count < TIES_OF_A_SIDE)
        files.ties[files.tie_count++] = tie;
}

static bool tie_if_registered(const char *mapping)
{
    const char *path = strstr(mapping, PREFIX);
    struct record_block block;
    if (!path || blocks_find(SPACE_HOST, strtoull(mapping, NULL, 16), &block) != BLOCK_FOUND)
        return false;
    // The name is random. Once the file is removed, a remark follows it.
    const char *name = path + strlen(PREFIX);
    keep_if_among_smallest(ipc_tie_of_handle(name, strcspn(name, " \n")));
    return true;
}

bool job_files_tie(void)
{
    uint32_t blocks = blocks_totals().fragile_host_blocks;
    if (blocks == files.blocks_then || clock_now() - files.read_at < LEAST_INTERVAL)
        return files.exist;
    files.read_at = clock_now();
    FILE *mappings = fopen("/proc/self/maps", "re");
    if (!mappings)
        return files.exist;
    files.blocks_then = blocks;
    files.exist = false;
    while (files.tie_count)
        ties_end_import(files.ties[--files.tie_count]);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mappings) > 0;)
        files.exist |= tie_if_registered(line);
    for (size_t i = 0; i < files.tie_count; i++)
        files.ties[i] = ties_add(AS_IMPORTER, files.ties[i]);
    free(line);
    fclose(mappings);
    return files.exist;
}
