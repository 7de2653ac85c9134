// Standard output, which is styled only for a terminal.
#pragma once

#include "report/text.h"

enum style {
    STYLE_PLAIN,
    STYLE_HEADING,
    STYLE_GOOD,
    STYLE_RESTING,
    STYLE_BAD,
};

// Whether the descriptor is a terminal that understands escape sequences.
bool terminal_is_capable(int descriptor);

// Sets the style of what is added next. It honours NO_COLOR.
void terminal_style(struct text *text, enum style style);

// Adds words and a newline, continuing at column `indent`, where the text is taken to be already.
void terminal_wrap(struct text *text, const char *words, int indent);

// Prints the text and frees it. Returns `status`, or a failure if memory ran out while the text was made.
int terminal_print(struct text *text, int status);
