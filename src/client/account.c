#include "client/account.h"

#include "base/clock.h"
#include "base/notes.h"
#include "base/units.h"
#include "client/record_file.h"
#include "driver/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct row_spec row_specs[ROW_COUNT] = {
    [ROW_PLAIN] = {"plain", "live, from cuMemAlloc", BLOCK_PLAIN},
    [ROW_PITCHED] = {"pitched", "live, pitched", BLOCK_PITCHED},
    [ROW_POOL] = {"pool", "live, in pools", BLOCK_POOL},
    [ROW_ARRAY] = {"array", "live, in arrays", BLOCK_ARRAY},
    [ROW_VMM] = {"vmm", "live, from cuMemCreate", BLOCK_VMM},
    [ROW_GRAPH] = {"graph", "live, from graphs", BLOCK_GRAPH},
    [ROW_FAILED_FREES] = {"failed_frees", "left by failed frees", 0},
    [ROW_POOL_IDLE] = {"pool_idle", "idle in pools", 0},
    [ROW_POOL_FRAGMENTED] = {"pool_fragmented", "pinned by fragmentation", 0},
    [ROW_GRAPH_IDLE] = {"graph_idle", "idle graph memory", 0},
    [ROW_LOCAL] = {"local", "local memory of kernels", 0},
    [ROW_CONTEXTS] = {"contexts", "contexts", 0},
    [ROW_OTHER] = {"other", "other", 0},
};

// Returns their sum.
static uint64_t fill_rows(struct holding rows[ROW_COUNT], const struct snapshot_device *device)
{
    rows[ROW_FAILED_FREES] = device->usage.failed;
    rows[ROW_POOL_IDLE].bytes = device->pool_idle_bytes;
    rows[ROW_POOL_FRAGMENTED].bytes = device->pool_pinned_bytes;
    rows[ROW_GRAPH_IDLE].bytes = device->graph_idle_bytes;
    rows[ROW_LOCAL].bytes = device->local_bytes;
    rows[ROW_CONTEXTS].bytes = device->context_bytes;
    uint64_t sum = 0;
    for (enum row row = 0; row < ROW_COUNT; row++) {
        if (row_specs[row].kind)
            rows[row] = device->held[row_specs[row].kind];
        sum += rows[row].bytes;
    }
    return sum;
}

// Without `gpus`, it asks NVML now.
static bool find_in_nvml(const struct gpus *gpus, const char *uuid, pid_t pid, uint64_t *held)
{
    if (!gpus)
        return survey_process_use(uuid, pid, held);
    const struct gpu_process *process = gpu_find_process(gpus_find(gpus, uuid), pid);
    if (process)
        *held = process->bytes;
    return process;
}

static enum figure_source find_figure(const struct target *target, const struct gpus *gpus,
                                      const struct record_device *device, bool has_left, uint64_t *held)
{
    if (target->life == LIFE_ENDED)
        return SOURCE_ROWS;
    if (target->is_visible && find_in_nvml(gpus, device->uuid, target->pid, held))
        return SOURCE_NVML;
    if (!has_left && !device->process_bytes)
        return SOURCE_ROWS;
    *held = has_left ? 0 : device->process_bytes;
    return SOURCE_RECORD;
}

// The local memory of large kernels is a part of them, and the rest came with the contexts. Returns the sum.
static uint64_t take_off_released_stacks(struct device_account *gpu)
{
    uint64_t released = gpu->device->entry.released_stack_mib * MIB;
    uint64_t local = smaller(released, gpu->rows[ROW_LOCAL].bytes);
    gpu->context_shrinkage = smaller(released - local, gpu->rows[ROW_CONTEXTS].bytes);
    gpu->rows[ROW_LOCAL].bytes -= local;
    gpu->rows[ROW_CONTEXTS].bytes -= gpu->context_shrinkage;
    return local + gpu->context_shrinkage;
}

// `moved` is what the shim has copied to the host and no earlier GPU accounts for.
static void account_for_device(struct device_account *gpu, const struct target *target,
                               const struct gpus *gpus, const struct record_sleep *sleep, uint64_t *moved)
{
    uint64_t sum = fill_rows(gpu->rows, gpu->device);
    bool has_left = sleep->state != STATE_AWAKE && sleep->checkpointed;
    if (!has_left)
        sum -= take_off_released_stacks(gpu);
    uint64_t live = gpu->device->usage.live.bytes, movable = live < sum ? live : sum;
    gpu->on_host = has_left ? sum : *moved < movable ? *moved : movable;
    *moved = subtract_or_zero(*moved, gpu->on_host);

    uint64_t explained = gpu->held = sum - gpu->on_host;
    gpu->source = find_figure(target, gpus, &gpu->device->entry, has_left, &gpu->held);
    gpu->rows[ROW_OTHER].bytes = subtract_or_zero(gpu->held, explained);
    gpu->excess = subtract_or_zero(explained, gpu->held);
    if (!has_left && target->life != LIFE_ENDED)
        gpu->reclaimable = gpu->rows[ROW_POOL_IDLE].bytes + gpu->rows[ROW_GRAPH_IDLE].bytes;
}

static enum cache_reason find_cache_obstacle(const struct snapshot *snapshot)
{
    const struct record_header *header = &snapshot->header;
    if (!(header->settings.flags & SETTING_TRIMS_CACHES))
        return CACHE_TURNED_OFF;
    if (header->python.state == PYTHON_ABSENT)
        return CACHE_NO_PYTHON;
    if (header->settings.flags & SETTING_ALWAYS_TRIMS_CACHES)
        return CACHE_NO_REASON;
    // The record does not list a graph that has no instance, but the last trim has seen it.
    return snapshot->totals.objects[BLOCK_GRAPH_INSTANCE] || snapshot->header.cache_reason == CACHE_HAS_GRAPHS
               ? CACHE_HAS_GRAPHS
               : CACHE_NO_REASON;
}

static void account_for_devices(struct account *account, const struct target *target, const struct gpus *gpus)
{
    const struct snapshot *snapshot = account->snapshot;
    account->cache_obstacle = find_cache_obstacle(snapshot);
    uint64_t moved = snapshot->header.sleep.moved_bytes;
    for (unsigned ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++) {
        if (!snapshot->devices[ordinal].used)
            continue;
        struct device_account *gpu = &account->gpus[account->gpu_count++];
        *gpu = (struct device_account){.ordinal = ordinal, .device = &snapshot->devices[ordinal]};
        account_for_device(gpu, target, gpus, &snapshot->header.sleep, &moved);
        gpu->tensors = gpu->device->tensors;
        if (!account->cache_obstacle && target->life != LIFE_ENDED &&
            snapshot->header.sleep.state == STATE_AWAKE)
            gpu->reclaimable += gpu->tensors.cached_bytes - gpu->device->fragmented_cache_bytes;
        account->held += gpu->held;
        account->reclaimable += gpu->reclaimable;
        account->held_is_known &= gpu->source != SOURCE_ROWS;
    }
}

struct reading {
    const struct gpus *gpus; // NULL to have the process and NVML give fresh figures
    enum snapshot_part part;
    struct accounts accounts;
};

static struct account *read_one(struct target *target, const struct reading *reading)
{
    struct account *account = malloc(sizeof *account);
    if (!account) {
        note("out of memory");
        return NULL;
    }
    *account = (struct account){.pid = target->pid,
                                .parent_pid = target->parent_pid,
                                .life = target->life,
                                .is_visible = target->is_visible,
                                .held_is_known = target->record};
    memcpy(account->name, target->name, sizeof account->name);
    if (!target->record) {
        procfs_read_command(target->pid, account->command, sizeof account->command);
        return account;
    }
    account->is_fresh = !reading->gpus && target_refresh(target);
    const char *problem;
    account->snapshot = snapshot_read_part(target->record, target->size, reading->part, &problem);
    if (!account->snapshot || record_file_was_cut()) {
        note("cannot read %s: %s", target->path,
             record_file_was_cut() ? "it was cut short while it was being read" : problem);
        account_free(account);
        return NULL;
    }
    snprintf(account->command, sizeof account->command, "%s", account->snapshot->header.command);
    account->path = strdup(target->path);
    account_for_devices(account, target, reading->gpus);
    return account;
}

struct account *account_read(struct target *target)
{
    return read_one(target, &(struct reading){.part = SNAPSHOT_WHOLE});
}

void account_free(struct account *account)
{
    if (!account)
        return;
    snapshot_free(account->snapshot);
    free(account->path);
    free(account);
}

static void collect(struct target *target, void *argument)
{
    struct reading *reading = argument;
    struct accounts *accounts = &reading->accounts;
    // Two containers that share a folder with us can each have a process with this pid.
    for (size_t i = 0; i < accounts->count; i++) {
        struct account **earlier = &accounts->items[i];
        if ((*earlier)->pid != target->pid)
            continue;
        if ((*earlier)->snapshot) {
            note("leaving out %s: another process here has the same pid", target->path);
            return;
        }
        account_free(*earlier);
        *earlier = accounts->items[--accounts->count];
    }
    struct account **items = reallocarray(accounts->items, accounts->count + 1, sizeof(struct account *));
    if (items)
        accounts->items = items;
    else
        note("out of memory");
    if (items && (items[accounts->count] = read_one(target, reading)))
        accounts->count++;
}

static int compare_pids(const void *left, const void *right)
{
    pid_t first = (*(struct account *const *)left)->pid, second = (*(struct account *const *)right)->pid;
    return (first > second) - (first < second);
}

static struct accounts read_all(struct reading reading)
{
    record_file_survives_cuts = true;
    target_for_each(collect, &reading);
    record_file_survives_cuts = false;
    if (reading.accounts.count)
        qsort(reading.accounts.items, reading.accounts.count, sizeof(struct account *), compare_pids);
    return reading.accounts;
}

struct accounts accounts_read_all(void)
{
    return read_all((struct reading){.part = SNAPSHOT_WHOLE});
}

struct accounts accounts_watch_all(const struct gpus *gpus, enum snapshot_part part)
{
    return read_all((struct reading){.gpus = gpus, .part = part});
}

void accounts_free(struct accounts *accounts)
{
    for (size_t i = 0; i < accounts->count; i++)
        account_free(accounts->items[i]);
    free(accounts->items);
}

const char *account_state(const struct account *account)
{
    if (account->life != LIFE_RUNNING)
        return account->life == LIFE_STOPPED ? "stopped" : "ended";
    return account->snapshot ? process_state_name(account->snapshot->header.sleep.state) : "no-cuda";
}

const char *account_phase(const struct account *account)
{
    if (account->life != LIFE_RUNNING || !account->snapshot)
        return account_state(account);
    const struct record_header *header = &account->snapshot->header;
    return header->sleep_detail.phase == PHASE_LOST             ? "lost"
           : header->sleep_detail.phase == PHASE_FALLING_ASLEEP ? "leaving"
           : *header->sleep.waiting_for                         ? "waiting"
                                                                : account_state(account);
}

uint64_t account_job(const struct account *account)
{
    return account && account->snapshot && account->life != LIFE_ENDED ? account->snapshot->header.job : 0;
}

bool accounts_are_one_job(const struct account *one, const struct account *other)
{
    return account_job(one) && account_job(one) == account_job(other);
}

static int urgency(const struct account *account)
{
    const struct record_sleep *sleep = &account->snapshot->header.sleep;
    return account->life != LIFE_RUNNING ? 3 : *sleep->waiting_for ? 2 : sleep->state != STATE_ASLEEP;
}

const struct account *account_that_tells_more(const struct account *one, const struct account *other)
{
    return urgency(other) > urgency(one) ? other : one;
}

uint64_t account_now(const struct account *account)
{
    return subtract_or_zero(clock_now(), account->snapshot->header.began_monotonic_time);
}

bool account_idle_time(const struct account *account, uint64_t *idle)
{
    const struct record_header *header = &account->snapshot->header;
    bool is_wanted = *header->sleep.waiting_for || header->sleep.state == STATE_WAKING;
    *idle = is_wanted ? 0 : subtract_or_zero(account_now(account), header->last_work_time);
    return account->life != LIFE_ENDED && header->totals.committed;
}

uint64_t account_wake_bytes(const struct account *account)
{
    const struct record_header *header = &account->snapshot->header;
    return header->sleep.state == STATE_AWAKE ? 0 : header->sleep_detail.wake_bytes;
}
