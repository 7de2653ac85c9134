#include "client/overview.h"

#include "base/units.h"

#include <stdio.h>
#include <stdlib.h>

// NVML may be missing, or know a MIG instance by another UUID. Returns NULL if there are too many.
static const struct gpu *find_or_add_gpu(struct gpus *gpus, const struct device_account *device)
{
    const struct record_device *entry = &device->device->entry;
    const struct gpu *found = gpus_find(gpus, entry->uuid);
    if (!found && gpus->count == MAX_GPUS)
        return NULL;
    struct gpu *gpu = &gpus->items[found ? (size_t)(found - gpus->items) : gpus->count++];
    if (!found) {
        *gpu = (struct gpu){.index = device->ordinal, .total = entry->total_bytes};
        snprintf(gpu->name, sizeof gpu->name, "%s", entry->name);
        snprintf(gpu->uuid, sizeof gpu->uuid, "%s", entry->uuid);
    }
    if (!gpu->is_listed) {
        gpu->used += device->held;
        gpu->free = subtract_or_zero(gpu->total, gpu->used);
    }
    return gpu;
}

static void add_account(struct overview *overview, const struct account *account)
{
    struct holder holder = {.account = account, .pid = account->pid};
    snprintf(holder.name, sizeof holder.name, "%s", account->name);
    if (account->snapshot && !account->gpu_count)
        overview->holders[overview->holder_count++] = holder;
    for (unsigned i = 0; i < account->gpu_count; i++) {
        holder.device = &account->gpus[i];
        holder.gpu = find_or_add_gpu(&overview->gpus, holder.device);
        holder.bytes = holder.device->held;
        overview->holders[overview->holder_count++] = holder;
    }
}

static void add_outsiders(struct overview *overview, const struct gpu *gpu)
{
    for (const struct gpu_process *each = gpu->processes; each < gpu->processes + gpu->process_count;
         each++) {
        bool is_counted = false, may_be_counted = false;
        for (size_t i = 0; i < overview->holder_count; i++) {
            const struct holder *other = &overview->holders[i];
            is_counted |= other->gpu == gpu && other->pid == each->pid;
            may_be_counted |=
                other->gpu == gpu && other->device && other->bytes && other->device->source != SOURCE_NVML;
        }
        // In a container NVML may give the host's pids, under which we would count our own processes again.
        struct holder holder = {.gpu = gpu, .pid = each->pid, .bytes = each->bytes, .name = "?"};
        if (!is_counted && (procfs_read_name(each->pid, holder.name) || !may_be_counted))
            overview->holders[overview->holder_count++] = holder;
    }
}

static int compare_holders(const void *left, const void *right)
{
    const struct holder *first = left, *second = right;
    if (first->gpu != second->gpu)
        return !first->gpu || (second->gpu && first->gpu > second->gpu) ? 1 : -1;
    if (!first->account != !second->account)
        return first->account ? -1 : 1;
    return (first->pid > second->pid) - (first->pid < second->pid);
}

static void merge_ranks(struct overview *overview)
{
    struct holder *kept = overview->holders;
    for (const struct holder *rank = kept; rank < overview->holders + overview->holder_count; rank++) {
        struct holder *job = overview->holders;
        while (job < kept && (job->gpu != rank->gpu || !accounts_are_one_job(job->account, rank->account)))
            job++;
        if (job == kept) {
            *kept++ = *rank;
            continue;
        }
        job->bytes += rank->bytes;
        if (account_that_tells_more(job->account, rank->account) == rank->account) {
            job->account = rank->account;
            job->device = rank->device;
        }
    }
    overview->holder_count = (size_t)(kept - overview->holders);
}

// On every GPU a job has the pid and the name of its first rank.
static void name_job(const struct accounts *accounts, struct holder *holder)
{
    const struct account *first = NULL;
    unsigned count = 0;
    for (size_t i = 0; i < accounts->count; i++)
        if (accounts_are_one_job(holder->account, accounts->items[i]) && !count++)
            first = accounts->items[i];
    if (count > 1) {
        holder->pid = first->pid;
        snprintf(holder->name, sizeof holder->name, "%.40s (%u ranks)", first->name, count);
    }
}

struct overview *overview_read(enum snapshot_part part)
{
    struct overview *overview = calloc(1, sizeof *overview);
    if (!overview)
        return NULL;
    gpus_read(&overview->gpus);
    overview->accounts = accounts_watch_all(&overview->gpus, part);
    size_t most = 1;
    for (size_t i = 0; i < overview->accounts.count; i++)
        most += 1 + overview->accounts.items[i]->gpu_count;
    for (size_t i = 0; i < overview->gpus.count; i++)
        most += overview->gpus.items[i].process_count;
    if (!(overview->holders = calloc(most, sizeof *overview->holders))) {
        overview_free(overview);
        return NULL;
    }
    for (size_t i = 0; i < overview->accounts.count; i++)
        add_account(overview, overview->accounts.items[i]);
    for (size_t i = 0; i < overview->gpus.count; i++)
        add_outsiders(overview, &overview->gpus.items[i]);
    merge_ranks(overview);
    for (size_t i = 0; i < overview->holder_count; i++)
        name_job(&overview->accounts, &overview->holders[i]);
    qsort(overview->holders, overview->holder_count, sizeof *overview->holders, compare_holders);
    return overview;
}

void overview_free(struct overview *overview)
{
    if (!overview)
        return;
    gpus_free(&overview->gpus);
    accounts_free(&overview->accounts);
    free(overview->holders);
    free(overview);
}
