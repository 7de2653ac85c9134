#include "report/json.h"

#include "base/characters.h"
#include "base/clock.h"

#include <inttypes.h>

static bool is_plain(uint32_t code)
{
    return code != '"' && code != '\\' && code != '<' &&
           ((code >= ' ' && code < 0x7f) || !is_control_character(code));
}

static void add_quoted(struct text *text, const char *string)
{
    text_raw(text, "\"");
    const char *plain = string;
    while (*string) {
        uint32_t code = (unsigned char)*string;
        size_t length = code < 0x80 ? 1 : utf8_decode(string, &code);
        if (length && is_plain(code)) {
            string += length;
            continue;
        }
        text_bytes(text, plain, (size_t)(string - plain));
        if (length && (code == '"' || code == '\\'))
            text_add(text, "\\%c", (char)code);
        else
            text_add(text, "\\u%04x", length ? code : 0xfffd);
        plain = string += length ? length : 1;
    }
    text_raw(text, plain);
    text_raw(text, "\"");
}

static void break_line(struct json *json)
{
    text_raw(json->text, "\n");
    for (unsigned level = 0; level < json->depth; level++)
        text_raw(json->text, "  ");
}

static void begin_value(struct json *json, const char *key)
{
    if (json->needs_comma)
        text_raw(json->text, json->flat_from ? ", " : ",");
    if (json->depth && !json->flat_from)
        break_line(json);
    if (key) {
        add_quoted(json->text, key);
        text_raw(json->text, ": ");
    }
    json->needs_comma = true;
}

static void open_container(struct json *json, const char *key, const char *bracket)
{
    begin_value(json, key);
    text_raw(json->text, bracket);
    json->depth++;
    json->needs_comma = false;
}

static void close_container(struct json *json, const char *bracket)
{
    json->depth--;
    if (json->needs_comma && !json->flat_from)
        break_line(json);
    if (json->depth < json->flat_from)
        json->flat_from = 0;
    text_raw(json->text, bracket);
    json->needs_comma = json->depth > 0;
    if (!json->depth)
        text_raw(json->text, "\n");
}

void json_object(struct json *json, const char *key)
{
    open_container(json, key, "{");
}

void json_object_on_one_line(struct json *json, const char *key)
{
    json_object(json, key);
    if (!json->flat_from)
        json->flat_from = json->depth;
}

void json_end_object(struct json *json)
{
    close_container(json, "}");
}

void json_array(struct json *json, const char *key)
{
    open_container(json, key, "[");
}

void json_end_array(struct json *json)
{
    close_container(json, "]");
}

void json_string(struct json *json, const char *key, const char *string)
{
    begin_value(json, key);
    if (string)
        add_quoted(json->text, string);
    else
        text_raw(json->text, "null");
}

void json_unsigned(struct json *json, const char *key, uint64_t number)
{
    begin_value(json, key);
    text_add(json->text, "%" PRIu64, number);
}

void json_signed(struct json *json, const char *key, int64_t number)
{
    begin_value(json, key);
    text_add(json->text, "%" PRId64, number);
}

void json_bool(struct json *json, const char *key, bool value)
{
    begin_value(json, key);
    text_raw(json->text, value ? "true" : "false");
}

void json_seconds(struct json *json, const char *key, uint64_t nanoseconds)
{
    begin_value(json, key);
    text_add(json->text, "%" PRIu64 ".%06" PRIu64, nanoseconds / SECOND, nanoseconds % SECOND / 1000);
}
