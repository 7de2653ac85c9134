// Prometheus's text format. Processes are labelled by name, because a command line can hold a secret.
#include "base/clock.h"
#include "cli/command.h"
#include "cli/endpoint.h"
#include "cli/output_file.h"
#include "client/account.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A number that is kept at a fixed place in a structure.
struct metric {
    const char *name;
    size_t offset;
    const char *help;
};

#define WAITS "wait_seconds"
#define IN_SNAPSHOT(field) offsetof(struct snapshot, field)
#define IN_GPU(field) offsetof(struct device_account, field)

static const struct metric process_metrics[] = {
    {"rescued_frees_total", IN_SNAPSHOT(totals.rescued_frees), "Frees that the shim completed."},
    {"rescued_bytes_total", IN_SNAPSHOT(totals.rescued_bytes),
     "Memory of the frees that the shim completed."},
    {"failed_frees_total", IN_SNAPSHOT(totals.failed_frees), "Frees that the driver refused."},
    {"pinned_host_bytes", IN_SNAPSHOT(totals.usage.host.bytes), "Pinned and registered host memory."},
    {"live_bytes", IN_SNAPSHOT(totals.usage.live.bytes), "The blocks that it holds, asleep or awake."},
    {"host_copy_bytes", IN_SNAPSHOT(header.sleep_detail.host_copy_bytes),
     "The shim's copies of its GPU memory in host memory."},
    {"file_bytes", IN_SNAPSHOT(header.sleep_detail.file_bytes), "The shim's copies in VACATE_SLEEP_DIR."},
    {"trims_total", IN_SNAPSHOT(header.trims), "Trims."},
    {"trimmed_bytes_total", IN_SNAPSHOT(header.trimmed_bytes), "Memory that trims returned."},
    {"sleeps_total", IN_SNAPSHOT(header.sleep.sleeps), "Sleeps."},
    {"wakes_total", IN_SNAPSHOT(header.sleep.wakes), "Wakes."},
    {"yields_total", IN_SNAPSHOT(header.sleep_detail.yields),
     "Times that it gave memory up for another process."},
    {"yielded_bytes_total", IN_SNAPSHOT(header.sleep_detail.yielded_bytes), "Memory that it gave up then."},
    {"transferred_bytes_total", IN_SNAPSHOT(header.transferred_bytes),
     "What the shim has sent to the host and back, after packing."},
    {"sleep_seconds_total", IN_SNAPSHOT(header.sleep.total_sleep_duration), "Time spent falling asleep."},
    {"wake_seconds_total", IN_SNAPSHOT(header.sleep.total_wake_duration), "Time spent waking."},
    {"last_sleep_seconds", IN_SNAPSHOT(header.sleep.last_sleep_duration),
     "How long it last took to fall asleep."},
    {"last_wake_seconds", IN_SNAPSHOT(header.sleep.last_wake_duration), "How long it last took to wake."},
};

static const struct metric device_metrics[] = {
    {"held_bytes", IN_GPU(held), "GPU memory of the process, by NVML where that is known."},
    {"reclaimable_bytes", IN_GPU(reclaimable), "What a trim would return."},
    {"tensor_bytes", IN_GPU(tensors.in_use_bytes), "What PyTorch's tensors use."},
    {"cached_bytes", IN_GPU(tensors.cached_bytes), "What PyTorch's allocator holds beyond that."},
    {"on_host_bytes", IN_GPU(on_host), "What a sleep has taken off the GPU."},
};

static void add_family(struct text *text, const char *name, const char *help)
{
    text_line(text, "# HELP vacate_%s %s", name, help);
    text_line(text, "# TYPE vacate_%s %s", name,
              strstr(name, "_total")     ? "counter"
              : strcmp(name, WAITS) == 0 ? "histogram"
                                         : "gauge");
}

static void add_label(struct text *text, const char *name, const char *value)
{
    text_add(text, ",%s=\"", name);
    while (*value) {
        int plain = (int)strcspn(value, "\\\"");
        text_add(text, "%.*s", plain, value);
        if (*(value += plain))
            text_add(text, "\\%c", *value++);
    }
    text_raw(text, "\"");
}

// `gpu` and `label` may be NULL. Times are given in nanoseconds.
static void add_sample(struct text *text, const char *name, const struct account *account,
                       const struct device_account *gpu, const char *label, const char *label_value,
                       uint64_t value)
{
    text_add(text, "vacate_%s{pid=\"%d\"", name, (int)account->pid);
    add_label(text, "command", account->snapshot->header.name);
    add_label(text, "name", account->name);
    if (gpu) {
        text_add(text, ",device=\"%u\"", gpu->ordinal);
        add_label(text, "gpu_uuid", gpu->device->entry.uuid);
    }
    if (label)
        add_label(text, label, label_value);
    if (strstr(name, "_seconds") && !strstr(name, "_bucket") && !strstr(name, "_count"))
        text_line(text, "} %" PRIu64 ".%09" PRIu64, value / SECOND, value % SECOND);
    else
        text_line(text, "} %" PRIu64, value);
}

static uint64_t read_metric(const struct metric *metric, const void *from)
{
    return *(const uint64_t *)((const char *)from + metric->offset);
}

typedef void sampler(struct text *text, const struct metric *metric, const struct account *account);

static void sample_process(struct text *text, const struct metric *metric, const struct account *account)
{
    add_sample(text, metric->name, account, NULL, NULL, NULL, read_metric(metric, account->snapshot));
}

static void sample_devices(struct text *text, const struct metric *metric, const struct account *account)
{
    for (const struct device_account *each = account->gpus; each < account->gpus + account->gpu_count; each++)
        add_sample(text, metric->name, account, each, NULL, NULL, read_metric(metric, each));
}

static void sample_rows(struct text *text, const struct metric *metric, const struct account *account)
{
    for (const struct device_account *each = account->gpus; each < account->gpus + account->gpu_count; each++)
        for (enum row row = 0; row < ROW_COUNT; row++)
            add_sample(text, metric->name, account, each, "use", row_specs[row].key, each->rows[row].bytes);
}

static void sample_state(struct text *text, const struct metric *metric, const struct account *account)
{
    static const char *const states[] = {"awake", "asleep", "waking", "stopped"};
    for (size_t i = 0; i < sizeof states / sizeof *states; i++)
        add_sample(text, metric->name, account, NULL, "state", states[i],
                   !strcmp(states[i], account_state(account)));
}

static void sample_waker(struct text *text, const struct metric *metric, const struct account *account)
{
    const char *woken_by = account->snapshot->header.sleep.woken_by;
    if (*woken_by)
        add_sample(text, metric->name, account, NULL, "woken_by", woken_by, 1);
}

static void sample_phase(struct text *text, const struct metric *metric, const struct account *account)
{
    for (unsigned phase = PHASE_AWAKE; phase < PHASE_END; phase++)
        add_sample(text, metric->name, account, NULL, "phase", sleep_phase_name(phase),
                   phase == account->snapshot->header.sleep_detail.phase);
}

static void sample_wake_delay(struct text *text, const struct metric *metric, const struct account *account)
{
    const struct record_sleep *sleep = &account->snapshot->header.sleep;
    add_sample(text, metric->name, account, NULL, NULL, NULL,
               *sleep->waiting_for && sleep->state != STATE_AWAKE);
}

static void sample_call_delay(struct text *text, const struct metric *metric, const struct account *account)
{
    const struct record_sleep *sleep = &account->snapshot->header.sleep;
    add_sample(text, metric->name, account, NULL, NULL, NULL,
               *sleep->waiting_for && sleep->state == STATE_AWAKE);
}

static void sample_need(struct text *text, const struct metric *metric, const struct account *account)
{
    add_sample(text, metric->name, account, NULL, NULL, NULL, account_wake_bytes(account));
}

static void sample_idleness(struct text *text, const struct metric *metric, const struct account *account)
{
    uint64_t idle;
    if (account_idle_time(account, &idle))
        add_sample(text, metric->name, account, NULL, NULL, NULL, idle);
}

static void sample_waits(struct text *text, const struct metric *metric, const struct account *account)
{
    (void)metric;
    const struct record_header *header = &account->snapshot->header;
    uint64_t count = 0;
    for (unsigned bucket = 0; bucket < RECORD_WAIT_BUCKETS; bucket++) {
        char bound[16] = "+Inf";
        if (bucket < RECORD_WAIT_BUCKETS - 1)
            snprintf(bound, sizeof bound, "%g", (double)record_wait_bound(bucket) / SECOND);
        add_sample(text, WAITS "_bucket", account, NULL, "le", bound, count += header->wait_counts[bucket]);
    }
    add_sample(text, WAITS "_sum", account, NULL, NULL, NULL, header->wait_duration);
    add_sample(text, WAITS "_count", account, NULL, NULL, NULL, count);
}

static void add_metric(struct text *text, const struct accounts *accounts, sampler *sample,
                       struct metric metric)
{
    add_family(text, metric.name, metric.help);
    for (size_t i = 0; i < accounts->count; i++)
        if (accounts->items[i]->snapshot)
            sample(text, &metric, accounts->items[i]);
}

static void add_accounts(struct text *text, const struct accounts *accounts)
{
    static const struct {
        sampler *sample;
        struct metric metric;
    } derived[] = {
        {sample_state, {"state", 0, "1 for the state that the process is in."}},
        {sample_phase, {"phase", 0, "1 for the phase that the process is in."}},
        {sample_rows, {"memory_bytes", 0, "The rows of vacate status."}},
        {sample_waker, {"last_wake_info", 0, "What last woke the process."}},
        {sample_wake_delay, {"wake_blocked", 0, "1 while a wake waits for room, or has failed."}},
        {sample_call_delay, {"allocation_blocked", 0, "1 while an allocation waits for room."}},
        {sample_need, {"wake_bytes", 0, "The GPU memory that a wake needs."}},
        {sample_waits, {WAITS, 0, "How long wakes took, and allocations that asked for room."}},
        {sample_idleness, {"idle_seconds", 0, "Time since it last gave the GPU work."}},
    };
    add_family(text, "processes", "Processes under the shim, with or without CUDA.");
    text_line(text, "vacate_processes %zu", accounts->count);
    for (size_t i = 0; i < sizeof derived / sizeof *derived; i++)
        add_metric(text, accounts, derived[i].sample, derived[i].metric);
    for (size_t i = 0; i < sizeof device_metrics / sizeof *device_metrics; i++)
        add_metric(text, accounts, sample_devices, device_metrics[i]);
    for (size_t i = 0; i < sizeof process_metrics / sizeof *process_metrics; i++)
        add_metric(text, accounts, sample_process, process_metrics[i]);
}

static void add_all(struct text *text)
{
    struct gpus gpus;
    gpus_read(&gpus);
    struct accounts accounts = accounts_watch_all(&gpus, SNAPSHOT_TOTALS);
    add_accounts(text, &accounts);
    accounts_free(&accounts);
    gpus_free(&gpus);
}

enum {
    METRICS_OUTPUT,
    METRICS_LISTEN,
    METRICS_FLAG_COUNT
};

static int run(const struct arguments *arguments)
{
    const char *output = arguments->values[METRICS_OUTPUT], *address = arguments->values[METRICS_LISTEN];
    if (address && output)
        return command_misused(&command_metrics, "--listen and --output exclude each other");
    if (address) {
#ifdef HAVE_MICROHTTPD
        return endpoint_serve(address, add_all);
#else
        return command_fail(
            "this build has no --listen: install libmicrohttpd-dev and build again, or use --output");
#endif
    }
    struct text text = {0};
    add_all(&text);
    return output_file_write(output, &text);
}

static const struct flag flags[] = {
    [METRICS_OUTPUT] = {"output", "FILE", "replace this file in one step, for a textfile collector", 'o',
                        false},
    [METRICS_LISTEN] = {.name = "listen",
                        .value = "[HOST]:PORT",
                        .help = "serve them at /metrics, on loopback unless HOST says otherwise"},
};

const struct command command_metrics = {
    .name = "metrics",
    .operands = "",
    .summary = "print or serve Prometheus metrics for all processes",
    .flags = flags,
    .flag_count = METRICS_FLAG_COUNT,
    .run = run,
};
