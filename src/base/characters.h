// Which characters of a text are safe to show on a terminal.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The length of the UTF-8 character at `string`, which it stores in `*code`; 0 if it is invalid.
size_t utf8_decode(const char *string, uint32_t *code);

// Whether a terminal would act on the character, or reorder the text around it, instead of showing it.
bool is_control_character(uint32_t code);

// Puts one '?' in place of each such character and each invalid byte. Returns the new length.
size_t replace_unsafe_characters(char *string);
