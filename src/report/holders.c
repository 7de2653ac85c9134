#include "report/holders.h"

#include "base/units.h"

#include <inttypes.h>

static const struct {
    const char *key, *noun;
} frameworks[] = {[HELD_PYTORCH] = {"pytorch", "tensor"},
                  [HELD_CUPY] = {"cupy", "CuPy array"},
                  [HELD_JAX] = {"jax", "JAX array"}};

static const struct {
    const char *key, *words;
} routes[] = {[HELD_DIRECTLY] = {"direct", ""},
              [HELD_AS_GRADIENT] = {"gradient", ", as gradients"},
              [HELD_BY_GRAPH] = {"graph", ", through autograd's graph"}};

static const struct {
    enum search_gap gap;
    const char *key, *words;
} gaps[] = {
    {GAP_TIME, "time", "The time ran out, so this is only a part: --timeout gives it more."},
    {GAP_MEMORY, "memory",
     "There were too many objects, or too long a chain of them, so this is only a part."},
    {GAP_GARBAGE, "garbage",
     "There was no time to look at all objects for garbage: 'vacate trim --collect' frees any."},
    {GAP_TENSORS, "tensors", "Tensors are missing, because the server had too few file descriptors left."},
};

static uint32_t count_groups(const struct record_search *search)
{
    uint32_t count = 0;
    while (count < RECORD_MAX_HELD && search->groups[count].bytes)
        count++;
    return count;
}

static void add_keeper(struct text *text, const struct record_held *held)
{
    if (held->keeper == KEEPER_GARBAGE)
        text_add(text, "garbage in cycles of %s", held->class_name);
    else if (held->keeper == KEEPER_UNREACHED)
        text_add(text, "kept by a %s that is new, or that only native code or a running expression refers to",
                 held->class_name);
    else
        text_add(text, "kept by %s", held->path);
    text_raw(text, routes[held->route].words);
}

// Tensors that no Python object was found to lead to, without cuBLAS's.
static uint64_t unexplained_bytes(const struct snapshot *snapshot)
{
    uint64_t explained = snapshot->header.search.found_bytes[HELD_PYTORCH];
    for (const struct snapshot_site *site = snapshot->sites; site < snapshot->sites + snapshot->site_count;
         site++)
        if (site->entry.kind == BLOCK_TENSOR && site->entry.flags & SITE_WORKSPACE)
            explained += site->held.bytes;
    return subtract_or_zero(snapshot->totals.tensors.in_use_bytes, explained);
}

static void write_group(const struct writer *writer, const struct record_held *held)
{
    struct text *text = writer->text;
    if (held->is_estimate)
        text_add(text, "about %s in %ss: ", SIZE_TEXT(held->bytes), frameworks[held->framework].noun);
    else
        text_add(text, "%s in %" PRIu32 " %s%s: ", SIZE_TEXT(held->bytes), held->count,
                 frameworks[held->framework].noun, held->count == 1 ? "" : "s");
    add_keeper(text, held);
    text_raw(text, "\n");
    if (held->keeper == KEEPER_GARBAGE)
        text_line(text, "        'vacate trim --collect %" PRIu32 "' returns it",
                  writer->snapshot->header.pid);
    else if (held->keeper == KEEPER_VARIABLE)
        text_line(text, "        of class %s, reached from a variable of %s", held->class_name, held->scope);
    else if (held->keeper == KEEPER_GLOBAL)
        text_line(text, "        of class %s, reached from a global", held->class_name);
    if (*held->example)
        text_line(text, "        the largest is %s", held->example);
    if (held->site) {
        text_raw(text, held->count == 1 ? "        made by " : "        the largest was made by ");
        stacks_describe(writer->report->stacks, held->site, text);
        text_raw(text, "\n");
    }
}

void holders_as_text(const struct writer *writer)
{
    const struct snapshot *snapshot = writer->snapshot;
    const struct record_search *search = &snapshot->header.search;
    struct text *text = writer->text;
    text_line(text, "  %-22s %" PRIu64 " Python objects in %s, with the GIL for at most %s at a time",
              "Searched", search->objects, DURATION_TEXT(search->duration),
              DURATION_TEXT(search->longest_slice));
    for (size_t i = 0; i < sizeof gaps / sizeof *gaps; i++)
        if (search->gaps & gaps[i].gap)
            text_line(text, "  %s", gaps[i].words);
    if (snapshot->totals.tensors.in_use_bytes && !snapshot->header.tensor_site)
        text_line(text, "  Tensors are missing, because VACATE_STACKS is off.");
    uint32_t count = count_groups(search), shown = begin_list(writer, "What keeps it", count);
    uint64_t rest =
        search->found_bytes[HELD_PYTORCH] + search->found_bytes[HELD_CUPY] + search->found_bytes[HELD_JAX];
    for (uint32_t i = 0; i < shown; i++) {
        text_add(text, "%3" PRIu32 ". ", i + 1);
        write_group(writer, &search->groups[i]);
        rest = subtract_or_zero(rest, search->groups[i].bytes);
    }
    if (!count)
        text_line(text, "  No Python object was found to keep GPU memory of PyTorch, CuPy or JAX.");
    else if (rest)
        text_line(text, "  and %s in smaller groups, or let go of during the search", SIZE_TEXT(rest));
    bool has_seen_all = !search->gaps && snapshot->header.tensor_site;
    if (unexplained_bytes(snapshot) >= MIB)
        text_line(text, "  No Python object was found for %s of tensors%s.",
                  SIZE_TEXT(unexplained_bytes(snapshot)),
                  has_seen_all ? ": native code keeps them, or they are new" : "");
}

static void write_text_or_null(struct json *json, const char *key, const char *text)
{
    json_string(json, key, text && *text ? text : NULL);
}

static void group_as_json(const struct report *report, const struct record_held *held, struct json *json)
{
    static const char *const keepers[] = {[KEEPER_GLOBAL] = "global",
                                          [KEEPER_VARIABLE] = "variable",
                                          [KEEPER_GARBAGE] = "garbage",
                                          [KEEPER_UNREACHED] = "native"};
    struct text words = {0}, place = {0};
    add_keeper(&words, held);
    if (held->site)
        stacks_describe(report->stacks, held->site, &place);
    json_object(json, NULL);
    json_unsigned(json, "bytes", held->bytes);
    json_unsigned(json, "count", held->count);
    json_bool(json, "estimated", held->is_estimate);
    json_string(json, "framework", frameworks[held->framework].key);
    json_string(json, "keeper", keepers[held->keeper]);
    json_string(json, "route", routes[held->route].key);
    json_string(json, "class", held->class_name);
    write_text_or_null(json, "path", held->path);
    write_text_or_null(json, "scope", held->scope);
    write_text_or_null(json, "largest", held->example);
    write_text_or_null(json, "made_by", place.data);
    write_text_or_null(json, "text", words.data);
    json_end_object(json);
    text_free(&words);
    text_free(&place);
}

void holders_as_json(const struct report *report, struct json *json)
{
    const struct record_search *search = &report->snapshot->header.search;
    json_unsigned(json, "objects", search->objects);
    json_seconds(json, "duration", search->duration);
    json_seconds(json, "longest_gil_hold", search->longest_slice);
    json_unsigned(json, "unexplained_tensor_bytes", unexplained_bytes(report->snapshot));
    json_array(json, "gaps");
    for (size_t i = 0; i < sizeof gaps / sizeof *gaps; i++)
        if (search->gaps & gaps[i].gap)
            json_string(json, NULL, gaps[i].key);
    json_end_array(json);
    json_array(json, "groups");
    for (uint32_t i = 0; i < count_groups(search); i++)
        group_as_json(report, &search->groups[i], json);
    json_end_array(json);
}
