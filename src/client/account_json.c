#include "base/options.h"
#include "client/account.h"

#include <inttypes.h>
#include <stdio.h>

static void add_sleep(const struct account *account, struct json *json)
{
    const struct record_header *header = &account->snapshot->header;
    const struct record_sleep *sleep = &header->sleep;
    const struct record_sleep_detail *detail = &header->sleep_detail;
    json_object(json, "sleep");
    json_unsigned(json, "sleeps", sleep->sleeps);
    json_unsigned(json, "wakes", sleep->wakes);
    json_seconds(json, "last_sleep_seconds", sleep->last_sleep_duration);
    json_seconds(json, "last_wake_seconds", sleep->last_wake_duration);
    json_seconds(json, "total_sleep_seconds", sleep->total_sleep_duration);
    json_seconds(json, "total_wake_seconds", sleep->total_wake_duration);
    json_bool(json, "checkpointed", sleep->state != STATE_AWAKE && sleep->checkpointed);
    json_unsigned(json, "moved_bytes", sleep->moved_bytes);
    json_string(json, "woken_by", *sleep->woken_by ? sleep->woken_by : NULL);
    json_string(json, "waiting_for", *sleep->waiting_for ? sleep->waiting_for : NULL);
    json_string(json, "refusal", *detail->refusal ? detail->refusal : NULL);
    json_unsigned(json, "wake_bytes", account_wake_bytes(account));
    json_unsigned(json, "host_copy_bytes", detail->host_copy_bytes);
    json_unsigned(json, "file_bytes", detail->file_bytes);
    json_bool(json, "shares", detail->shares);
    json_unsigned(json, "yields", detail->yields);
    json_unsigned(json, "yielded_bytes", detail->yielded_bytes);
    json_string(json, "cannot_yield", *detail->cannot_yield ? detail->cannot_yield : NULL);
    json_end_object(json);
}

static void add_gpu(const struct record_header *header, const struct device_account *gpu, struct json *json)
{
    static const char *const sources[] = {
        [SOURCE_ROWS] = "rows", [SOURCE_NVML] = "nvml", [SOURCE_RECORD] = "record"};
    const struct snapshot_device *device = gpu->device;
    json_object(json, NULL);
    json_unsigned(json, "ordinal", gpu->ordinal);
    json_string(json, "name", device->entry.name);
    json_string(json, "uuid", device->entry.uuid);
    json_unsigned(json, "total_bytes", device->entry.total_bytes);
    json_unsigned(json, "limit_bytes", option_limit_bytes(header->limit, device->entry.total_bytes));
    json_unsigned(json, "held_bytes", gpu->held);
    json_string(json, "held_source", sources[gpu->source]);
    json_unsigned(json, "reclaimable_bytes", gpu->reclaimable);
    json_object(json, "rows");
    for (enum row row = 0; row < ROW_COUNT; row++)
        json_unsigned(json, row_specs[row].key, gpu->rows[row].bytes);
    json_end_object(json);
    json_unsigned(json, "on_host_bytes", gpu->on_host);
    json_unsigned(json, "excess_bytes", gpu->excess);
    json_unsigned(json, "managed_bytes", device->held[BLOCK_MANAGED].bytes);
    json_unsigned(json, "live_bytes", device->usage.live.bytes);
    json_unsigned(json, "tensor_bytes", gpu->tensors.in_use_bytes);
    json_unsigned(json, "cached_bytes", gpu->tensors.cached_bytes);
    json_unsigned(json, "fragmented_cache_bytes", device->fragmented_cache_bytes);
    json_unsigned(json, "live_blocks", device->usage.live.blocks);
    json_end_object(json);
}

void account_add_json(const struct account *account, struct json *json)
{
    json_signed(json, "pid", account->pid);
    json_signed(json, "parent_pid", account->parent_pid);
    json_string(json, "name", account->name);
    char job[24];
    snprintf(job, sizeof job, "%" PRIx64, account_job(account));
    json_string(json, "job", account_job(account) ? job : NULL);
    json_string(json, "command", account->command);
    json_string(json, "state", account_state(account));
    json_string(json, "phase",
                account->snapshot ? sleep_phase_name(account->snapshot->header.sleep_detail.phase) : NULL);
    json_unsigned(json, "held_bytes", account->held);
    json_unsigned(json, "reclaimable_bytes", account->reclaimable);
    json_bool(json, "refreshed", account->is_fresh);
    uint64_t idle;
    if (account->snapshot && account_idle_time(account, &idle))
        json_seconds(json, "idle_seconds", idle);
    if (account->snapshot)
        add_sleep(account, json);
    json_array(json, "devices");
    for (unsigned i = 0; account->snapshot && i < account->gpu_count; i++)
        add_gpu(&account->snapshot->header, &account->gpus[i], json);
    json_end_array(json);
}
