#include "report/report.h"

#include "report/estimate.h"

#include <stdlib.h>

static int by_falling_gain(const void *left, const void *right)
{
    const struct report_row *a = left, *b = right;
    if (a->gained_bytes != b->gained_bytes)
        return a->gained_bytes < b->gained_bytes ? 1 : -1;
    return a->id < b->id ? -1 : 1;
}

static void fill_shares(const struct report *report, struct site_share *now, struct site_share *then)
{
    const struct snapshot *snapshot = report->snapshot;
    for (uint32_t id = 0; id < snapshot->site_count; id++)
        now[id] = (struct site_share){.live = snapshot->sites[id].usage.live,
                                      .sampled = snapshot->sites[id].sampled};
    for (uint32_t id = 1; report->since && id < snapshot->baseline_count; id++) {
        const struct record_baseline *baseline = &snapshot->baselines[id];
        if (baseline->mark == report->since->serial)
            then[baseline->site] =
                (struct site_share){.live = {baseline->bytes, baseline->blocks},
                                    .sampled = {baseline->sampled_bytes, baseline->sampled_blocks}};
    }
}

static void add_row(struct report *report, uint32_t id, const struct site_share *now,
                    const struct site_share *then)
{
    const struct snapshot_site *site = &report->snapshot->sites[id];
    bool leaks = site->usage.live.blocks || site->usage.host.blocks || site->entry.failed_frees;
    if (!leaks && !site->entry.rescued_frees && !then->live.blocks)
        return;
    bool suppressed = report->suppressions && report->suppressions->patterns.length &&
                      suppressions_match(report->suppressions, stacks_get(report->stacks, id));
    report->rows[report->row_count++] = (struct report_row){
        .id = id,
        .site = site,
        .bytes = now->estimate,
        .gained_bytes = (int64_t)(now->estimate - then->estimate),
        .gained_blocks = (int64_t)(now->live.blocks - then->live.blocks),
        .estimated = now->estimate != now->live.bytes || then->estimate != then->live.bytes,
        .suppressed = suppressed,
    };
    if (suppressed) {
        report->suppressed.bytes += site->usage.live.bytes + site->usage.host.bytes;
        report->suppressed.blocks += site->usage.live.blocks + site->usage.host.blocks;
    } else {
        report->leaks |= leaks;
        report->rescues |= site->entry.rescued_frees > 0;
    }
}

bool report_open(struct report *report, struct namer *namer)
{
    const struct snapshot *snapshot = report->snapshot;
    struct site_share *now = calloc(snapshot->site_count, sizeof *now);
    struct site_share *then = calloc(snapshot->site_count, sizeof *then);
    report->stacks = stacks_open(snapshot, namer);
    report->rows = calloc(snapshot->site_count, sizeof *report->rows);
    bool enough = now && then && report->stacks && report->rows;
    if (enough)
        fill_shares(report, now, then);
    enough = enough && estimate_shares(snapshot, now) && estimate_shares(snapshot, then);
    if (enough) {
        struct holding gained = snapshot->totals.usage.live;
        for (uint32_t id = 0; id < snapshot->site_count; id++) {
            add_row(report, id, &now[id], &then[id]);
            gained.bytes -= then[id].live.bytes;
            gained.blocks -= then[id].live.blocks;
        }
        report->gained_bytes = (int64_t)gained.bytes;
        report->gained_blocks = (int64_t)gained.blocks;
        qsort(report->rows, report->row_count, sizeof *report->rows, by_falling_gain);
    }
    free(now);
    free(then);
    return enough;
}

void report_close(struct report *report)
{
    stacks_close(report->stacks);
    free(report->rows);
}
