#include "cli/top/table.h"

#include "base/clock.h"
#include "base/units.h"
#include "cli/top/chart.h"
#include "client/thrashing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum figure {
    FIGURE_HELD,
    FIGURE_IN_USE,
    FIGURE_CACHED,
    FIGURE_HOST,
    FIGURE_DISK,
    FIGURE_WAKE,
    FIGURE_COUNT
};

// Each with the gap beside it.
enum {
    PID_WIDTH = 8,
    GPU_WIDTH = 4,
    PHASE_WIDTH = 8,
    IDLE_WIDTH = 6,
    SHORT_FIGURE_WIDTH = 7,
    LONG_FIGURE_WIDTH = 10,
    NARROWEST_NAME = 8,
    NARROWEST_WAIT = 70,
    WIDTH_FOR_LONG_FIGURES = 100,
};

struct remark {
    const char *prefix; // for a line of its own
    char text[sizeof((struct record_sleep *)NULL)->waiting_for];
};

// Thrashing, or else what it waits for.
static struct remark remark_on(const struct holder *holder)
{
    struct thrashing thrashing = thrashing_of(holder->account);
    struct remark remark = {*thrashing.text ? "" : "for ", ""};
    if (holder->account)
        snprintf(remark.text, sizeof remark.text, "%s",
                 *thrashing.text ? thrashing.text : holder->account->snapshot->header.sleep.waiting_for);
    return remark;
}

static int rows_of(const struct table *table, size_t index)
{
    return 1 + (table->waits_go_below && *remark_on(&table->overview->holders[index]).text);
}

struct table table_plan(const struct overview *overview, int width)
{
    struct table table = {
        .overview = overview,
        .width = width,
        .name_width = 2 * NARROWEST_NAME,
        .figure_width = width < WIDTH_FOR_LONG_FIGURES ? SHORT_FIGURE_WIDTH : LONG_FIGURE_WIDTH,
        .shows_gpu = overview->gpus.count > 1,
        .rows = overview->holder_count ? 1 : 2,
    };
    for (size_t i = 0; i < overview->holder_count; i++)
        table.name_width = (int)larger((uint64_t)table.name_width, strlen(overview->holders[i].name) + 1);
    int spare = width - PID_WIDTH - table.shows_gpu * GPU_WIDTH - PHASE_WIDTH -
                FIGURE_COUNT * table.figure_width - IDLE_WIDTH;
    if (table.name_width > spare)
        table.name_width = spare > NARROWEST_NAME ? spare : NARROWEST_NAME;
    table.waits_go_below = spare - table.name_width < NARROWEST_WAIT;
    for (size_t i = 0; i < overview->holder_count; i++)
        table.rows += rows_of(&table, i);
    return table;
}

size_t table_scroll(const struct table *table, size_t first, size_t selected, int rows)
{
    if (rows >= table->rows)
        return 0;
    size_t earliest = selected;
    for (int needed = 1 + (selected < table->overview->holder_count ? rows_of(table, selected) : 0);
         earliest > first && (needed += rows_of(table, earliest - 1)) <= rows;)
        earliest--;
    return earliest;
}

enum ink table_phase_ink(const struct account *account)
{
    const struct record_header *header = &account->snapshot->header;
    if (account->life != LIFE_RUNNING || *header->sleep.waiting_for)
        return INK_BAD;
    return header->sleep_detail.phase == PHASE_AWAKE    ? INK_GOOD
           : header->sleep_detail.phase == PHASE_ASLEEP ? INK_RESTING
                                                        : INK_CHANGING;
}

static void add_figures(const struct account *account, const struct device_account *device,
                        uint64_t figures[FIGURE_COUNT])
{
    figures[FIGURE_IN_USE] +=
        subtract_or_zero(device->device->usage.live.bytes, device->tensors.cached_bytes);
    figures[FIGURE_CACHED] += device->tensors.cached_bytes + device->rows[ROW_POOL_IDLE].bytes +
                              device->rows[ROW_POOL_FRAGMENTED].bytes + device->rows[ROW_GRAPH_IDLE].bytes;
    // The rest is known only for the whole process, and stands with its first GPU.
    if (device != account->gpus) {
        figures[FIGURE_HOST] += device->on_host;
        return;
    }
    const struct record_sleep_detail *detail = &account->snapshot->header.sleep_detail;
    figures[FIGURE_HOST] +=
        larger(detail->host_copy_bytes, subtract_or_zero(device->on_host, detail->file_bytes));
    figures[FIGURE_DISK] += detail->file_bytes;
    figures[FIGURE_WAKE] += account_wake_bytes(account);
}

static void find_figures(const struct overview *overview, const struct holder *holder,
                         uint64_t figures[FIGURE_COUNT])
{
    figures[FIGURE_HELD] = holder->bytes;
    if (!holder->device)
        return;
    add_figures(holder->account, holder->device, figures);
    for (size_t i = 0; i < overview->accounts.count; i++) {
        const struct account *rank = overview->accounts.items[i];
        if (rank == holder->account || !accounts_are_one_job(rank, holder->account))
            continue;
        for (const struct device_account *device = rank->gpus; device < rank->gpus + rank->gpu_count;
             device++)
            if (gpus_find(&overview->gpus, device->device->entry.uuid) == holder->gpu)
                add_figures(rank, device, figures);
    }
}

// The short form of "4.00 GiB" is "4.00G".
static struct size_text figure_text(const struct table *table, uint64_t bytes)
{
    struct size_text size = bytes ? format_size(bytes) : (struct size_text){"-"};
    char *gap = strchr(size.text, ' ');
    if (gap && table->figure_width == SHORT_FIGURE_WIDTH) {
        gap[0] = gap[1];
        gap[1] = '\0';
    }
    return size;
}

static struct duration_text idle_text(const struct account *account)
{
    static const struct {
        uint64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    uint64_t idle;
    if (!account || !account_idle_time(account, &idle) || *account->snapshot->header.sleep.waiting_for)
        return (struct duration_text){"-"};
    struct duration_text text = {"busy"};
    if (idle < IDLE_AFTER && account->snapshot->header.sleep.state != STATE_ASLEEP)
        return text;
    size_t unit = 0;
    while (units[unit].seconds > 1 && idle / SECOND < 2 * units[unit].seconds)
        unit++;
    snprintf(text.text, sizeof text.text, "%" PRIu64 "%c", idle / SECOND / units[unit].seconds,
             units[unit].letter);
    return text;
}

// Moves the span on to the next column of the table.
static struct span next(struct span *span, int width)
{
    *span = (struct span){span->row, span->column + span->width, width};
    return *span;
}

static void draw_heading(struct canvas *canvas, const struct table *table, int row)
{
    static const char *const titles[] = {"ON GPU", "IN USE", "CACHED", "HOST", "DISK", "WAKE"};
    struct span span = {.row = row};
    canvas_write(canvas, next(&span, PID_WIDTH), INK_PLAIN, "%*s", PID_WIDTH - 1, "PID");
    canvas_write(canvas, next(&span, table->name_width), INK_PLAIN, "NAME");
    canvas_write(canvas, next(&span, table->shows_gpu * GPU_WIDTH), INK_PLAIN, "GPU");
    canvas_write(canvas, next(&span, PHASE_WIDTH), INK_PLAIN, "PHASE");
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        canvas_write(canvas, next(&span, table->figure_width), INK_PLAIN, "%*s", table->figure_width,
                     titles[figure]);
    canvas_write(canvas, next(&span, IDLE_WIDTH), INK_PLAIN, "%*s", IDLE_WIDTH, "IDLE");
    if (!table->waits_go_below)
        canvas_write(canvas, next(&span, canvas->width), INK_PLAIN, "  WAITS FOR");
    canvas_tint(canvas, (struct span){row, 0, table->width}, INK_HEADING);
}

static void draw_holder(struct canvas *canvas, const struct table *table, const struct holder *holder,
                        int row)
{
    const struct account *account = holder->account;
    enum ink ink = account ? INK_PLAIN : INK_FAINT;
    struct span span = {.row = row}, name;
    canvas_write(canvas, next(&span, PID_WIDTH), ink, "%*d", PID_WIDTH - 1, (int)holder->pid);
    name = next(&span, table->name_width);
    name.width--;
    canvas_write(canvas, name, account ? INK_NAME + chart_colour_of(table->overview, account) : ink, "%s",
                 holder->name);
    next(&span, table->shows_gpu * GPU_WIDTH);
    if (holder->gpu)
        canvas_write(canvas, span, ink, "%3u", holder->gpu->index);
    canvas_write(canvas, next(&span, PHASE_WIDTH), account ? table_phase_ink(account) : ink, "%s",
                 account ? account_phase(account) : "outside");
    uint64_t figures[FIGURE_COUNT] = {0};
    find_figures(table->overview, holder, figures);
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        canvas_write(canvas, next(&span, table->figure_width), figures[figure] ? ink : INK_FAINT, "%*s",
                     table->figure_width, figure_text(table, figures[figure]).text);
    canvas_write(canvas, next(&span, IDLE_WIDTH), ink, "%*s", IDLE_WIDTH, idle_text(account).text);
    if (!table->waits_go_below)
        canvas_write(canvas, next(&span, canvas->width), INK_BAD, "  %s", remark_on(holder).text);
}

void table_draw(struct canvas *canvas, const struct table *table, int top, int rows, size_t first,
                size_t selected)
{
    const struct overview *overview = table->overview;
    int row = top + 1, end = top + rows;
    if (rows > 0)
        draw_heading(canvas, table, top);
    if (!overview->holder_count && row < end)
        canvas_write(canvas, canvas_rest_of_row(canvas, row, 0), INK_FAINT,
                     "No process that you may inspect uses a GPU. Start one with 'vacate run'.");
    for (size_t i = first; i < overview->holder_count && row < end; row += rows_of(table, i++)) {
        draw_holder(canvas, table, &overview->holders[i], row);
        if (i == selected)
            canvas_tint(canvas, (struct span){row, 0, table->width}, INK_SELECTED);
        if (rows_of(table, i) > 1 && row + 1 < end)
            canvas_write(canvas, canvas_rest_of_row(canvas, row + 1, 2), INK_BAD, "%s%s",
                         remark_on(&overview->holders[i]).prefix, remark_on(&overview->holders[i]).text);
    }
}
