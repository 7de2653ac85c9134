#include "cli/top/canvas.h"

#include "base/characters.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool canvas_open(struct canvas *canvas, int width, int height, bool has_colour)
{
    *canvas =
        (struct canvas){width, height, has_colour, calloc((size_t)width * height + 1, sizeof(struct cell))};
    for (int row = 0; canvas->cells && row < height; row++)
        canvas_fill(canvas, canvas_rest_of_row(canvas, row, 0), INK_PLAIN, ' ');
    return canvas->cells;
}

void canvas_close(struct canvas *canvas)
{
    free(canvas->cells);
}

static struct cell *cell_at(const struct canvas *canvas, int row, int column)
{
    bool is_inside = row >= 0 && row < canvas->height && column >= 0 && column < canvas->width;
    return is_inside ? &canvas->cells[(size_t)row * canvas->width + column] : NULL;
}

static void set(struct canvas *canvas, int row, int column, struct cell value)
{
    struct cell *cell = cell_at(canvas, row, column);
    if (cell)
        *cell = value;
}

int canvas_write(struct canvas *canvas, struct span span, enum ink ink, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    int column = span.column, end = span.column + span.width;
    end = end < canvas->width ? end : canvas->width;
    for (const char *next = text; *next && column < end;) {
        uint32_t code;
        size_t length = utf8_decode(next, &code);
        next += length ? length : 1;
        if (!length || is_control_character(code) || wcwidth((wchar_t)code) < 1)
            code = '?';
        int width = wcwidth((wchar_t)code);
        if (column + width + (*next != '\0') > end) {
            set(canvas, span.row, column, (struct cell){'~', ink});
            return column + 1;
        }
        set(canvas, span.row, column++, (struct cell){(wchar_t)code, ink});
        if (width > 1)
            set(canvas, span.row, column++, (struct cell){0, ink});
    }
    return column;
}

void canvas_fill(struct canvas *canvas, struct span span, enum ink ink, char character)
{
    for (int i = 0; i < span.width; i++)
        set(canvas, span.row, span.column + i, (struct cell){character, ink});
}

void canvas_tint(struct canvas *canvas, struct span span, enum ink ink)
{
    struct cell *cell;
    for (int i = 0; i < span.width && (cell = cell_at(canvas, span.row, span.column + i)); i++)
        cell->ink = ink;
}

void canvas_add_text(const struct canvas *canvas, int rows, struct text *text)
{
    for (int row = 0; row < rows && row < canvas->height; row++) {
        const struct cell *cells = cell_at(canvas, row, 0);
        int length = canvas->width;
        while (length && cells[length - 1].character == ' ')
            length--;
        for (int column = 0; column < length; column++)
            if (cells[column].character)
                text_add(text, "%lc", (wint_t)cells[column].character);
        text_raw(text, "\n");
    }
}
