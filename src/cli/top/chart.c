#include "cli/top/chart.h"

#include "base/units.h"

#include <stdio.h>
#include <string.h>

enum {
    AXIS_WIDTH = 10
};

unsigned chart_colour_of(const struct overview *overview, const struct account *account)
{
    unsigned colour = 0;
    for (size_t i = 0; overview->accounts.items[i] != account &&
                       !accounts_are_one_job(overview->accounts.items[i], account);
         i++)
        colour += overview->accounts.items[i]->snapshot != NULL;
    return colour % PALETTE_SIZE;
}

// A stretch of a GPU's memory, measured in cells.
struct part {
    int start, end;
    enum ink ink;
    const char *name;
    uint64_t bytes;
};

// Start from the first three fields.
struct stacking {
    const struct overview *overview;
    const struct gpu *gpu;
    int cells;
    size_t next;
    uint64_t below;
    struct part part;
};

// The holders, then what is used by nobody that we know of, then what is free.
static bool next_part(struct stacking *stacking)
{
    const struct overview *overview = stacking->overview;
    const struct gpu *gpu = stacking->gpu;
    while (stacking->next < overview->holder_count && overview->holders[stacking->next].gpu != gpu)
        stacking->next++;
    struct part part = {.start = stacking->part.end, .ink = INK_OUTSIDE_FILL};
    if (stacking->next < overview->holder_count) {
        const struct holder *holder = &overview->holders[stacking->next];
        part.name = holder->name;
        part.bytes = holder->bytes;
        if (holder->account)
            part.ink = INK_FILL + chart_colour_of(overview, holder->account);
    } else if (stacking->next == overview->holder_count) {
        part.name = "other";
        part.bytes = subtract_or_zero(gpu->used, stacking->below);
    } else if (stacking->next == overview->holder_count + 1) {
        part = (struct part){.start = part.start, .ink = INK_PLAIN, .name = "free", .bytes = gpu->free};
    } else {
        return false;
    }
    stacking->next++;
    stacking->below += part.bytes;
    double share = (double)stacking->below / (double)larger(gpu->used + gpu->free, 1);
    part.end = share < 1 && part.ink != INK_PLAIN ? (int)(share * stacking->cells + 0.5) : stacking->cells;
    part.end = part.end > part.start ? part.end : part.start;
    stacking->part = part;
    return true;
}

// Without colour, neighbouring parts are told apart by their pattern.
static void fill(struct canvas *canvas, struct span span, enum ink ink)
{
    static const char patterns[PALETTE_SIZE] = {'#', '=', '%', '+', '@', '*'};
    if (ink == INK_PLAIN)
        canvas_fill(canvas, span, INK_FAINT, '.');
    else if (canvas->has_colour)
        canvas_fill(canvas, span, ink, ' ');
    else
        canvas_fill(canvas, span, INK_PLAIN,
                    (char)(ink == INK_OUTSIDE_FILL ? ':' : patterns[ink - INK_FILL]));
}

static void draw_label(struct canvas *canvas, struct span span, const struct part *part)
{
    char label[NAME_SIZE + 32];
    int length = snprintf(label, sizeof label, " %s %s ", part->name, SIZE_TEXT(part->bytes));
    if (length > span.width)
        length = snprintf(label, sizeof label, "%s", part->name);
    int margin = length < span.width ? (span.width - length) / 2 : 0;
    if (length <= span.width || span.width > 3)
        canvas_write(canvas, (struct span){span.row, span.column + margin, span.width - margin},
                     canvas->has_colour ? part->ink : INK_BOLD, "%s", label);
}

void chart_draw_bar(struct canvas *canvas, struct span span, const struct overview *overview,
                    const struct gpu *gpu)
{
    canvas_fill(canvas, (struct span){span.row, span.column, 1}, INK_BOLD, '[');
    canvas_fill(canvas, (struct span){span.row, span.column + span.width - 1, 1}, INK_BOLD, ']');
    struct stacking stacking = {.overview = overview, .gpu = gpu, .cells = span.width - 2};
    for (const struct part *part = &stacking.part; next_part(&stacking);) {
        struct span place = {span.row, span.column + 1 + part->start, part->end - part->start};
        fill(canvas, place, part->ink);
        draw_label(canvas, place, part);
    }
}

void chart_remember(struct history *history, const struct overview *overview)
{
    for (size_t i = 0; i < overview->gpus.count; i++) {
        uint8_t *levels = history->levels[i][history->count % HISTORY_LENGTH];
        struct stacking stacking = {
            .overview = overview, .gpu = &overview->gpus.items[i], .cells = HISTORY_LEVELS};
        for (const struct part *part = &stacking.part; next_part(&stacking);)
            memset(levels + part->start, part->ink, (size_t)(part->end - part->start));
    }
    history->count++;
}

void chart_draw_history(struct canvas *canvas, int top, int rows, const struct history *history,
                        const struct overview *overview, const struct gpu *gpu)
{
    int height = rows - 1, bottom = top + height,
        columns = (int)smaller(subtract_or_zero((uint64_t)canvas->width, AXIS_WIDTH + 1), HISTORY_LENGTH);
    canvas_write(canvas, (struct span){top, 0, AXIS_WIDTH}, INK_FAINT, "%9s", SIZE_TEXT(gpu->total));
    canvas_write(canvas, (struct span){bottom - 1, 0, AXIS_WIDTH}, INK_FAINT, "%9s", "0");
    canvas_write(canvas, (struct span){bottom, 0, AXIS_WIDTH}, INK_BOLD, "GPU %u", gpu->index);
    canvas_fill(canvas, (struct span){bottom, AXIS_WIDTH, columns + 1}, INK_FAINT, '-');
    for (int age = 30; age + 4 < columns; age += 30)
        canvas_write(canvas, canvas_rest_of_row(canvas, bottom, AXIS_WIDTH + columns - age - 3), INK_FAINT,
                     " %d s ", age);
    canvas_write(canvas, canvas_rest_of_row(canvas, bottom, AXIS_WIDTH + columns - 3), INK_FAINT, " now");
    for (int step = 0; step < height; step++) {
        int row = bottom - 1 - step, level = (2 * step + 1) * HISTORY_LEVELS / (2 * height);
        canvas_fill(canvas, (struct span){row, AXIS_WIDTH, 1}, INK_FAINT, '|');
        for (int age = 0; age < columns && (size_t)age < history->count; age++) {
            size_t moment = (history->count - 1 - (size_t)age) % HISTORY_LENGTH;
            enum ink ink = history->levels[gpu - overview->gpus.items][moment][level];
            if (ink != INK_PLAIN)
                fill(canvas, (struct span){row, AXIS_WIDTH + columns - age, 1}, ink);
        }
    }
}
