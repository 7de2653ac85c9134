// Writes indented JSON. Start from {.text = &text}. `key` is NULL for the outermost value and inside arrays.
// The result is valid UTF-8 whatever the strings hold, and has no '<', so it can stand inside HTML.
#pragma once

#include "report/text.h"

struct json {
    struct text *text;
    unsigned depth;
    unsigned flat_from; // the depth from which everything is on one line, or 0
    bool needs_comma;
};

void json_object(struct json *json, const char *key);
void json_object_on_one_line(struct json *json, const char *key);
void json_end_object(struct json *json);
void json_array(struct json *json, const char *key);
void json_end_array(struct json *json);

// A NULL string is written as null, and invalid UTF-8 as U+FFFD.
void json_string(struct json *json, const char *key, const char *string);
void json_unsigned(struct json *json, const char *key, uint64_t number);
void json_signed(struct json *json, const char *key, int64_t number);
void json_bool(struct json *json, const char *key, bool value);
void json_seconds(struct json *json, const char *key, uint64_t nanoseconds);
