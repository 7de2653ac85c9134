#include "client/service.h"

#include "base/notes.h"
#include "base/spelling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Pids are read one after another, so reused ones could form a circle.
#define MOST_GENERATIONS 256

// In rising order. Only the highest that a service has counts: a server's front end often starts CUDA only to
// count the GPUs.
enum use {
    USES_NOTHING,
    USES_CUDA,
    USES_GPU,
};

struct candidate {
    struct service_process process;
    bool is_visible, is_asked_for;
    enum use use;
    uint64_t job;
    const struct candidate *root; // its furthest ancestor that was asked for, or itself if that was, or NULL
};

struct search {
    const char *name; // or NULL, and then:
    pid_t parent;
    struct service_hints *hints;
    struct spelling spelling;
    struct candidate *all;
    size_t count;
    bool has_run_out;
};

bool target_uses_gpu(const struct target *target)
{
    for (unsigned device = 0; target->record && device < RECORD_MAX_DEVICES; device++)
        if (target->record->devices[device].committed)
            return true;
    return false;
}

static void note_hints(struct search *search, const struct target *target, const struct candidate *candidate)
{
    if (candidate->is_asked_for) {
        memcpy(search->hints->without_cuda, candidate->process.locator, PATH_MAX);
        return;
    }
    spelling_consider(&search->spelling, target->name);
    if (search->spelling.meant == target->name)
        search->spelling.meant = memcpy(search->hints->nearest_name, target->name, NAME_SIZE);
}

static void add_candidate(struct target *target, void *argument)
{
    struct search *search = argument;
    struct candidate *all = reallocarray(search->all, search->count + 1, sizeof *all);
    search->has_run_out |= !all;
    if (!all)
        return;
    search->all = all;
    struct candidate *candidate = &all[search->count++];
    *candidate = (struct candidate){
        .process.pid = target->pid,
        .is_visible = target->is_visible,
        .is_asked_for = search->name ? strcmp(target->name, search->name) == 0
                                     : target->is_visible && target->pid == search->parent,
        .use = target_uses_gpu(target) ? USES_GPU
               : target->record        ? USES_CUDA
                                       : USES_NOTHING,
        .job = target->record ? target->record->job : 0,
    };
    if (target->is_visible)
        snprintf(candidate->process.locator, PATH_MAX, "%d", (int)target->pid);
    else
        snprintf(candidate->process.locator, PATH_MAX, "%s", target->path);
    if (search->name)
        note_hints(search, target, candidate);
}

static const struct candidate *find_root(const struct search *search, const struct candidate *candidate)
{
    const struct candidate *root = candidate->is_asked_for ? candidate : NULL;
    struct process process = {.parent_pid = candidate->process.pid};
    for (int generation = 0; candidate->is_visible && generation < MOST_GENERATIONS && process.parent_pid &&
                             procfs_inspect(process.parent_pid, &process);
         generation++)
        for (const struct candidate *other = search->all; other < search->all + search->count; other++)
            if (other->is_asked_for && other->is_visible && other->process.pid == process.pid)
                root = other;
    return root;
}

// Ranks that were started one by one are one service all the same.
static void join_ranks(struct candidate *all, struct candidate *end)
{
    for (const struct candidate *rank = all; rank < end; rank++)
        for (struct candidate *other = all; rank->job && rank->root && other < end; other++)
            if (other->job == rank->job)
                other->root = rank->root;
}

static bool is_outdone(const struct search *search, const struct candidate *candidate)
{
    for (const struct candidate *other = search->all; other < search->all + search->count; other++)
        if (other->root == candidate->root && other->use > candidate->use)
            return true;
    return false;
}

static enum service_search find(struct service *service, struct search *search)
{
    target_for_each(add_candidate, search);
    *service = (struct service){calloc(search->count + 1, sizeof *service->processes), 0};
    if (search->has_run_out || !service->processes) {
        note("out of memory");
        search->count = 0;
    }
    struct candidate *end = search->all + search->count;
    for (struct candidate *candidate = search->all; candidate < end; candidate++)
        candidate->root = candidate->use ? find_root(search, candidate) : NULL;
    join_ranks(search->all, end);
    const struct candidate *root = NULL;
    enum service_search result = SERVICE_UNKNOWN;
    for (const struct candidate *candidate = search->all; candidate < end; candidate++) {
        if (!candidate->root || is_outdone(search, candidate))
            continue;
        service->processes[service->count++] = candidate->process;
        root = root ? root : candidate->root;
        if (result != SERVICE_AMBIGUOUS)
            result = candidate->root == root ? SERVICE_FOUND : SERVICE_AMBIGUOUS;
    }
    free(search->all);
    return result;
}

enum service_search service_find_named(struct service *service, const char *name, struct service_hints *hints)
{
    *hints = (struct service_hints){0};
    return find(
        service,
        &(struct search){.name = name, .hints = hints, .spelling = {.typed = name, .length = strlen(name)}});
}

enum service_search service_find_under(struct service *service, pid_t parent)
{
    return find(service, &(struct search){.parent = parent});
}
