#include "base/units.h"
#include "report/ranking.h"
#include "report/report.h"

#include <inttypes.h>
#include <stdlib.h>

// The arguments for "%" PRIu64 " thing%s".
#define COUNTED(count) (uint64_t)(count), (count) == 1 ? "" : "s"

struct writer {
    const struct report *report;
    const struct snapshot *snapshot;
    struct text_limits limits;
    struct text *text;
};

// What a site has to show in one list.
struct entry {
    uint64_t bytes;
    uint64_t count; // 0 keeps it off the list
    bool estimated;
};

struct list {
    const char *title;
    struct entry (*entry_of)(const struct report_row *row);
    bool of_frees;
    bool of_failures;
};

static struct entry failed_frees(const struct report_row *row)
{
    return (struct entry){row->site->entry.failed_bytes, row->site->entry.failed_frees, false};
}

static struct entry left_by_failed_frees(const struct report_row *row)
{
    return (struct entry){row->site->usage.failed.bytes, row->site->usage.failed.blocks, false};
}

static struct entry rescued_frees(const struct report_row *row)
{
    return (struct entry){row->site->entry.rescued_bytes, row->site->entry.rescued_frees, false};
}

static struct entry merely_held(const struct report_row *row)
{
    const struct usage *usage = &row->site->usage;
    uint64_t bytes = subtract_or_zero(row->bytes, usage->failed.bytes);
    return (struct entry){bytes, bytes ? usage->live.blocks - usage->failed.blocks : 0, row->estimated};
}

static struct entry held_on_host(const struct report_row *row)
{
    return (struct entry){row->site->usage.host.bytes, row->site->usage.host.blocks, false};
}

static struct entry gained(const struct report_row *row)
{
    uint64_t blocks = row->gained_blocks > 0 ? (uint64_t)row->gained_blocks : row->site->usage.live.blocks;
    return (struct entry){(uint64_t)row->gained_bytes, row->gained_bytes > 0 ? blocks : 0, row->estimated};
}

static const struct list growth = {"Gained and kept, by where it was allocated", gained, false, false};
static const struct list lists[] = {
    {"Frees that failed", failed_frees, true, true},
    {"Left behind by failed frees, by where it was allocated", left_by_failed_frees, false, false},
    {"Frees that vacate rescued: without it they would leak", rescued_frees, true, false},
    {"Still held, by where it was allocated", merely_held, false, false},
    {"Pinned host memory still held", held_on_host, false, false},
};

static void add_thread_name(const struct writer *writer, uint32_t id)
{
    const struct record_thread *thread = &writer->snapshot->threads[id].entry;
    if (thread->tid)
        text_add(writer->text, "thread \"%s\" (%" PRIu32 ")", thread->name, thread->tid);
    else
        text_raw(writer->text, thread->committed ? "other threads" : "an unknown thread");
}

static void add_error(struct text *text, uint32_t error)
{
    const char *name = error == 1     ? "INVALID_VALUE"
                       : error == 4   ? "DEINITIALIZED"
                       : error == 201 ? "INVALID_CONTEXT"
                                      : NULL;
    if (name)
        text_add(text, ", CUDA_ERROR_%s", name);
    else
        text_add(text, ", CUDA error %" PRIu32, error);
}

static void write_stack(const struct writer *writer, uint32_t site)
{
    const struct stack *stack = stacks_get(writer->report->stacks, site);
    // Where not all of it fits, the frames inside the headline are the first to go.
    uint32_t first = stack->depth > writer->limits.frames && stack->headline > 2 ? stack->headline : 0;
    uint32_t end =
        stack->depth - first > writer->limits.frames ? first + writer->limits.frames : stack->depth;
    if (first)
        text_line(writer->text, "        (%" PRIu32 " inner frames)", first);
    for (uint32_t i = first; i < end; i++) {
        text_raw(writer->text, i == stack->headline ? "      > " : "        ");
        frame_describe(stack->frames[i], writer->text);
        text_raw(writer->text, stack->frames[i]->inlined ? " (inlined)\n" : "\n");
    }
    if (end < stack->depth)
        text_line(writer->text, "        (%" PRIu64 " outer frame%s)", COUNTED(stack->depth - end));
    if (writer->snapshot->sites[site].entry.flags & SITE_CALLER_ONLY)
        text_line(writer->text, "        (no stack was taken; VACATE_STACKS=all takes every one)");
}

static void write_entry(const struct writer *writer, const struct list *list, const struct report_row *row)
{
    struct text *text = writer->text;
    struct entry entry = list->entry_of(row);
    if (entry.estimated)
        text_add(text, "about %s (estimated by sampling), ", SIZE_TEXT(entry.bytes));
    else
        text_add(text, "%s in %" PRIu64 " %s%s, ", SIZE_TEXT(entry.bytes), entry.count,
                 list->of_frees ? "free" : "block", entry.count == 1 ? "" : "s");
    add_thread_name(writer, list->of_frees ? row->site->entry.last_thread : row->site->thread);
    if (!list->of_frees && row->site->several_threads)
        text_raw(text, " and others");
    if (list->of_failures)
        add_error(text, row->site->entry.last_error);
    text_raw(text, "\n");
    write_stack(writer, row->id);
}

// Returns how many of the items to show.
static uint32_t begin_list(const struct writer *writer, const char *title, uint32_t count)
{
    if (count) {
        text_raw(writer->text, "\n");
        text_line(writer->text, "%s", title);
    }
    return count < writer->limits.rows ? count : writer->limits.rows;
}

static void end_list(const struct writer *writer, struct ranked *items, uint32_t count)
{
    uint64_t bytes = 0;
    for (uint32_t i = writer->limits.rows; i < count; i++)
        bytes += items[i].size;
    if (count > writer->limits.rows)
        text_line(writer->text, "  and %" PRIu32 " more, with %s", count - writer->limits.rows,
                  SIZE_TEXT(bytes));
    writer->text->failed |= !items;
    free(items);
}

static void write_sites(const struct writer *writer, const struct list *list)
{
    const struct report *report = writer->report;
    struct ranked *items = calloc(report->row_count + 1, sizeof *items);
    uint32_t count = 0;
    for (uint32_t i = 0; items && i < report->row_count; i++) {
        struct entry entry = list->entry_of(&report->rows[i]);
        if (entry.count && !report->rows[i].suppressed)
            items[count++] = (struct ranked){i, entry.bytes};
    }
    ranking_sort(items, count);
    for (uint32_t i = 0, shown = begin_list(writer, list->title, count); items && i < shown; i++) {
        text_add(writer->text, "%3" PRIu32 ". ", i + 1);
        write_entry(writer, list, &report->rows[items[i].index]);
    }
    end_list(writer, items, count);
}

static void add_usage(struct text *text, const struct usage *usage)
{
    text_add(text, "  %10s in %" PRIu64 " block%s: ", SIZE_TEXT(usage->live.bytes),
             COUNTED(usage->live.blocks));
}

static void write_devices(const struct writer *writer)
{
    struct ranked items[RECORD_MAX_DEVICES];
    uint32_t count = rank_devices(writer->snapshot, items);
    begin_list(writer, "By device", count);
    for (uint32_t i = 0; i < count; i++) {
        const struct snapshot_device *device = &writer->snapshot->devices[items[i].index];
        add_usage(writer->text, &device->usage);
        text_add(writer->text, "GPU %" PRIu32 " %s", items[i].index, device->entry.name);
        if (device->pool_idle_bytes)
            text_add(writer->text, "; %s more is idle in pools", SIZE_TEXT(device->pool_idle_bytes));
        text_raw(writer->text, "\n");
    }
}

static void write_contexts(const struct writer *writer)
{
    uint32_t count;
    struct ranked *items = rank_contexts(writer->snapshot, &count);
    while (count && !items[count - 1].size)
        count--;
    for (uint32_t i = 0, shown = begin_list(writer, "By context", count); i < shown; i++) {
        const struct snapshot_context *context = &writer->snapshot->contexts[items[i].index];
        uint32_t flags = context->entry.flags;
        add_usage(writer->text, &context->usage);
        if (context->entry.committed)
            text_add(writer->text, "%scontext %" PRIu32 " on GPU %" PRIu32 "%s",
                     flags & CONTEXT_PRIMARY ? "primary " : "", items[i].index, context->entry.device,
                     flags & CONTEXT_DESTROYED ? " (destroyed)" : "");
        else
            text_raw(writer->text, "no context");
        if (context->entry.site) {
            text_raw(writer->text, ", created by ");
            stacks_describe(writer->report->stacks, context->entry.site, writer->text);
        }
        text_raw(writer->text, "\n");
    }
    end_list(writer, items, count);
}

static void write_threads(const struct writer *writer)
{
    uint32_t count;
    struct ranked *items = rank_threads(writer->snapshot, &count);
    while (count && !items[count - 1].size)
        count--;
    for (uint32_t i = 0, shown = begin_list(writer, "By thread", count); i < shown; i++) {
        const struct snapshot_thread *thread = &writer->snapshot->threads[items[i].index];
        add_usage(writer->text, &thread->usage);
        add_thread_name(writer, items[i].index);
        text_raw(writer->text, thread->entry.ended ? ", ended\n" : "\n");
    }
    end_list(writer, items, count);
}

static void write_out_of_memory(const struct writer *writer)
{
    const struct record_oom *oom = &writer->snapshot->header.oom;
    text_raw(writer->text, "\n");
    text_add(writer->text, "Out of memory after %s: ", DURATION_TEXT(oom->time));
    add_thread_name(writer, oom->thread);
    text_add(writer->text, " asked for %s of %s memory", SIZE_TEXT(oom->size), block_kind_name(oom->kind));
    if (oom->device < RECORD_MAX_DEVICES && block_kind_is_on_device(oom->kind)) {
        uint64_t total = writer->snapshot->devices[oom->device].entry.total_bytes;
        text_add(writer->text, " on GPU %u", oom->device);
        if (total)
            text_add(writer->text, ", which has %s for all its processes", SIZE_TEXT(total));
    }
    text_raw(writer->text, "\n");
    write_stack(writer, oom->site);
}

static void write_holding(struct text *text, const char *label, struct holding holding)
{
    text_line(text, "  %-22s %s in %" PRIu64 " block%s", label, SIZE_TEXT(holding.bytes),
              COUNTED(holding.blocks));
}

static void write_summary(const struct writer *writer)
{
    static const char *const titles[] = {[OCCASION_REQUEST] = "report",
                                         [OCCASION_EXIT] = "exit report",
                                         [OCCASION_OUT_OF_MEMORY] = "out-of-memory report"};
    const struct report *report = writer->report;
    const struct record_header *header = &writer->snapshot->header;
    const struct snapshot_totals *totals = &writer->snapshot->totals;
    struct text *text = writer->text;
    text_line(text, "vacate %s for %s (pid %" PRIu32 ")", titles[report->occasion], header->name,
              header->pid);
    write_holding(text, "Device memory held", totals->usage.live);
    if (report->since) {
        uint64_t change = (uint64_t)report->gained_bytes;
        bool lost = report->gained_bytes < 0;
        text_line(text, "  %-22s %c%s since \"%s\", in %s", "Net change", lost ? '-' : '+',
                  SIZE_TEXT(lost ? -change : change), report->since->name,
                  DURATION_TEXT(writer->snapshot->latest_time - report->since->time));
    }
    if (totals->usage.host.blocks)
        write_holding(text, "Host memory pinned", totals->usage.host);
    if (totals->failed_frees)
        text_line(text, "  %-22s %" PRIu64 ", leaving %s on the device", "Failed frees", totals->failed_frees,
                  SIZE_TEXT(totals->usage.failed.bytes));
    if (totals->rescued_frees)
        text_line(text, "  %-22s %" PRIu64 ", of %s", "Rescued frees", totals->rescued_frees,
                  SIZE_TEXT(totals->rescued_bytes));
    if (report->suppressed.blocks)
        write_holding(text, "Suppressed below", report->suppressed);
    if (header->flags & RECORD_PARTIAL)
        text_line(text, "  Some blocks went unrecorded, so these totals are lower bounds.");
    if (totals->damaged_entries)
        text_line(text, "  The record is damaged: %" PRIu64 " part%s of it had to be left out.",
                  COUNTED(totals->damaged_entries));
}

void report_as_text(const struct report *report, struct text_limits limits, struct text *text)
{
    const struct writer writer = {report, report->snapshot, limits, text};
    write_summary(&writer);
    if (report->since) {
        write_sites(&writer, &growth);
        return;
    }
    if (report->snapshot->header.oom.committed)
        write_out_of_memory(&writer);
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        write_sites(&writer, &lists[i]);
    write_devices(&writer);
    write_contexts(&writer);
    write_threads(&writer);
}
