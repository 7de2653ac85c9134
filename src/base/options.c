#include "base/options.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/spelling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "VACATE_"
#define AT(field) offsetof(struct options, field)

const struct option_spec option_specs[] = {
    {"VACATE_MODE", "mode", OPTION_CHOICE, AT(mode), "on|observe|off", "on",
     "observe records and changes nothing; off passes every call through"},
    {"VACATE_NAME", "name", OPTION_NAME, AT(name), "NAME", "",
     "what the command, messages and metrics call it, in place of its script, module or program"},
    {"VACATE_SIGNAL", "signal", OPTION_SIGNAL, AT(signal), "SIGNAL", "USR1",
     "the signal that trims, or none"},
    {"VACATE_SIGNAL_FORWARD", "signal-forward", OPTION_YES_NO, AT(signal_forward), "yes|no", "yes",
     "also run the server's own handler for that signal"},
    {"VACATE_KEEP", "keep", OPTION_SIZE, AT(keep), "SIZE", "0", "idle bytes that a trim leaves in each pool"},
    {"VACATE_DEEP_TRIM", "deep-trim", OPTION_YES_NO, AT(deep_trim), "yes|no", "no",
     "a trim also returns the local memory that large kernels made the driver reserve"},
    {"VACATE_TRIM_CACHES", "trim-caches", OPTION_CHOICE, AT(trim_caches), "auto|yes|no", "auto",
     "a trim or a sleep empties PyTorch's and CuPy's caches; auto does not while a graph exists"},
    {"VACATE_IDLE_TRIM", "idle-trim", OPTION_DURATION, AT(idle_trim), "TIME", "off",
     "trim after this long without GPU work"},
    {"VACATE_IDLE_SLEEP", "idle-sleep", OPTION_DURATION, AT(idle_sleep), "TIME", "off",
     "sleep after this long without GPU work"},
    {"VACATE_FAST_SLEEP", "fast-sleep", OPTION_YES_NO, AT(fast_sleep), "yes|no", "no",
     "move memory with several threads, for a quicker sleep and wake; --share turns it on, and so does "
     "--idle-sleep in a process that sees one GPU"},
    {"VACATE_SLEEP_CONTEXT", "sleep-context", OPTION_CHOICE, AT(sleep_context), "auto|release|keep", "auto",
     "whether a sleep takes the context off the GPU too; auto does wherever its wake can wait for room"},
    {"VACATE_HOST_CACHE", "host-cache", OPTION_SIZE_OR_AUTO, AT(host_cache), "SIZE", "0",
     "with fast sleep, host copies to keep while awake, so that a sleep moves only what has changed; or "
     "auto"},
    {"VACATE_HOST_LIMIT", "host-limit", OPTION_SIZE_OR_NONE, AT(host_limit), "SIZE", "none",
     "the most host memory that fast sleep's copies may take"},
    {"VACATE_SLEEP_DIR", "sleep-dir", OPTION_PATH, AT(sleep_dir), "PATH", "",
     "with fast sleep, a folder for what does not fit in host memory"},
    {"VACATE_LIMIT", "limit", OPTION_LIMIT, AT(limit), "SIZE", "none",
     "the most that the process may hold on a GPU, which it then sees as the GPU's size; or a share such as "
     "40%"},
    {"VACATE_SHARE", "share", OPTION_YES_NO, AT(share), "yes|no", "no",
     "take turns on the GPU with other servers that have this on; implies fast sleep, a host cache of auto "
     "and a wait of 60s"},
    {"VACATE_SHARE_DIR", "share-dir", OPTION_PATH, AT(share_dir), "PATH", "",
     "where sharing servers meet, in place of the record folder; a group-writable one joins several users"},
    {"VACATE_SHARE_FREE", "share-free", OPTION_CHOICE, AT(share_free), "obtainable|real", "obtainable",
     "what a sharing server is told is free: all that it could get, or only what is free now"},
    {"VACATE_PRIORITY", "priority", OPTION_CHOICE, AT(priority), "low|normal|high", "normal",
     "the lowest priority gives memory up first, and at once to a higher one"},
    {"VACATE_PIN", "pin", OPTION_YES_NO, AT(pin), "yes|no", "no",
     "a sharing server that never gives memory up for another"},
    {"VACATE_TURN", "turn", OPTION_DURATION_OR_AUTO, AT(turn), "TIME", "auto",
     "how long a busy sharing server keeps the GPU while an equal waits; auto is 8 switches, and at least "
     "2s"},
    {"VACATE_WAIT", "wait", OPTION_DURATION, AT(wait), "TIME", "off",
     "how long an allocation waits for room before it fails as out of memory"},
    {"VACATE_REPORT", "report", OPTION_DESTINATION, AT(report), "PATH", "stderr",
     "where the exit report goes (%p is the pid; .json and .html give those formats), or none"},
    {"VACATE_DIR", "dir", OPTION_PATH, AT(dir), "PATH", "",
     "the folder for records and sockets, in place of a private one under /tmp"},
    {"VACATE_STACKS", "stacks", OPTION_CHOICE, AT(stacks), "sampled|all|off", "sampled",
     "which blocks get a stack: sampled means every large one, and small ones by chance"},
    {"VACATE_MAX_BLOCKS", "max-blocks", OPTION_COUNT, AT(max_blocks), "COUNT", "8000000",
     "the most live blocks to record; past it the totals are marked partial"},
    {"VACATE_SUPPRESSIONS", "suppressions", OPTION_PATH, AT(suppressions), "PATH", "",
     "a file of leak:PATTERN lines, for sites that are not leaks"},
    {"VACATE_LEAK_EXITCODE", "leak-exitcode", OPTION_EXIT_STATUS, AT(leak_exitcode), "STATUS", "none",
     "the exit status of an otherwise successful run that leaks"},
    {"VACATE_LOG", "log", OPTION_CHOICE, AT(log), "quiet|warn|info|debug", "info", "how much goes to stderr"},
};

enum {
    OPTION_COUNT_IN_TABLE = sizeof option_specs / sizeof *option_specs
};
const size_t option_count = OPTION_COUNT_IN_TABLE;

struct options options = {.log = LOG_INFO};

static char rejected[OPTION_COUNT_IN_TABLE][48];

static bool is_fast_only_for_idleness;

// Copied at load, since servers overwrite their environment to set a title.
static char unknown_variables[8][48];

static bool parse_path(const char *text, char *path)
{
    size_t length = strlen(text);
    if (length >= OPTION_PATH_SIZE)
        return false;
    memcpy(path, text, length + 1);
    return true;
}

// Words that nobody means as the name of a file. Not "stdout": that is the server's.
static bool is_unusable_destination(const char *text)
{
    int word;
    return parse_choice(text, "-|stdout|&1|text|json|html", &word);
}

// "stderr" or "none" for any way to say that, and else NULL.
static const char *destination_keyword(const char *text)
{
    int word;
    bool is_wanted;
    if (parse_yes_no(text, &is_wanted))
        return is_wanted ? "stderr" : "none";
    if (parse_choice(text, "stderr|2|&2", &word))
        return "stderr";
    return parse_choice(text, "none|never|null|disable|disabled", &word) ? "none" : NULL;
}

static bool parse_destination(const char *text, char *destination)
{
    const char *keyword = destination_keyword(text);
    return !is_unusable_destination(text) && parse_path(keyword ? keyword : text, destination);
}

// Any way to say yes or no will do for a choice that has such a word.
static bool parse_choice_or_synonym(const char *text, const char *choices, int *index)
{
    bool is_yes;
    return parse_choice(text, choices, index) ||
           (parse_yes_no(text, &is_yes) && (parse_choice(is_yes ? "yes" : "no", choices, index) ||
                                            parse_choice(is_yes ? "on" : "off", choices, index)));
}

static bool parse_size_or_word(const char *text, const char *word, uint64_t *bytes)
{
    int index;
    if (!parse_choice(text, word, &index))
        return parse_size(text, bytes);
    *bytes = UINT64_MAX;
    return true;
}

// A share is kept in millionths, which no size that makes sense can be mistaken for.
static bool parse_limit(const char *text, uint64_t *limit)
{
    uint64_t value;
    bool is_set;
    if (parse_size_or_word(text, "none|unlimited", &value) && value > WHOLE_SHARE)
        *limit = value == UINT64_MAX ? 0 : value;
    else if (parse_share(text, &value) && value)
        *limit = value;
    else if (parse_yes_no(text, &is_set) && !is_set)
        *limit = 0;
    else
        return false;
    return true;
}

uint64_t option_limit_bytes(uint64_t limit, uint64_t total_bytes)
{
    uint64_t bytes = limit > WHOLE_SHARE ? limit : total_bytes * limit / WHOLE_SHARE;
    return limit && bytes < total_bytes ? bytes : total_bytes;
}

static bool parse_duration_or_auto(const char *text, uint64_t *nanoseconds)
{
    int index;
    if (!parse_choice(text, "auto", &index))
        return parse_duration(text, nanoseconds);
    *nanoseconds = UINT64_MAX;
    return true;
}

const struct option_spec *option_with_flag(const char *flag)
{
    for (size_t i = 0; i < option_count; i++)
        if (strcmp(option_specs[i].flag, flag) == 0)
            return &option_specs[i];
    return NULL;
}

bool option_parse(const struct option_spec *spec, const char *text, struct options *into)
{
    void *field = (char *)into + spec->offset;
    switch (spec->type) {
    case OPTION_CHOICE:
        return parse_choice_or_synonym(text, spec->value, field);
    case OPTION_YES_NO:
        return parse_yes_no(text, field);
    case OPTION_SIZE:
        return parse_size(text, field);
    case OPTION_SIZE_OR_AUTO:
        return parse_size_or_word(text, "auto", field);
    case OPTION_SIZE_OR_NONE:
        return parse_size_or_word(text, "none", field);
    case OPTION_LIMIT:
        return parse_limit(text, field);
    case OPTION_COUNT:
        return parse_count(text, field);
    case OPTION_DURATION:
        return parse_duration(text, field);
    case OPTION_DURATION_OR_AUTO:
        return parse_duration_or_auto(text, field);
    case OPTION_SIGNAL:
        return parse_signal(text, field);
    case OPTION_EXIT_STATUS:
        return parse_exit_status(text, field);
    case OPTION_NAME:
        return (!*text || name_is_valid(text)) && snprintf(field, NAME_SIZE, "%s", text) >= 0;
    case OPTION_PATH:
        return parse_path(text, field);
    case OPTION_DESTINATION:
        return parse_destination(text, field);
    }
    return false;
}

bool option_is_relative_path(const struct option_spec *spec, const char *text)
{
    bool is_path =
        spec->type == OPTION_PATH ||
        (spec->type == OPTION_DESTINATION && !destination_keyword(text) && !is_unusable_destination(text));
    return is_path && *text && *text != '/';
}

const char *option_accepts(const struct option_spec *spec)
{
    switch (spec->type) {
    case OPTION_SIZE:
        return "a size such as 512M or 1.5GiB";
    case OPTION_SIZE_OR_AUTO:
        return "a size such as 512M or 1.5GiB, or auto";
    case OPTION_SIZE_OR_NONE:
        return "a size such as 512M or 1.5GiB, or none";
    case OPTION_LIMIT:
        return "a size such as 8G, a share of the GPU such as 40%, or none";
    case OPTION_COUNT:
        return "a whole number";
    case OPTION_DURATION:
        return "a time such as 90s, 5m or 1h30m, or off";
    case OPTION_DURATION_OR_AUTO:
        return "a time such as 500ms or 10s, or auto";
    case OPTION_SIGNAL:
        return "USR1, USR2, HUP, WINCH, URG, PWR, RTMIN+n, the number of one of them, or none";
    case OPTION_EXIT_STATUS:
        return "an exit status from 0 to 255, or none";
    case OPTION_NAME:
        return "a name of under 64 bytes that is not a number";
    case OPTION_PATH:
        return "a path of under 1024 bytes";
    case OPTION_DESTINATION:
        return "stderr, none, or a path of under 1024 bytes such as report.json (stdout is the server's)";
    default:
        return spec->value;
    }
}

static bool is_known_variable(const char *name, size_t length)
{
    for (size_t i = 0; i < option_count; i++)
        if (strlen(option_specs[i].variable) == length && memcmp(option_specs[i].variable, name, length) == 0)
            return true;
    return false;
}

static void find_unknown_variables(void)
{
    size_t count = 0, capacity = sizeof unknown_variables / sizeof *unknown_variables;
    memset(unknown_variables, 0, sizeof unknown_variables);
    for (char **entry = environ; entry && *entry && count < capacity; entry++) {
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
            continue;
        size_t length = strcspn(*entry, "=");
        if ((*entry)[length] && (*entry)[length + 1] && !is_known_variable(*entry, length))
            snprintf(unknown_variables[count++], sizeof *unknown_variables, "%.*s", (int)length, *entry);
    }
}

bool options_describe_unknown(size_t index, char text[OPTION_REMARK_SIZE])
{
    if (index >= sizeof unknown_variables / sizeof *unknown_variables || !*unknown_variables[index])
        return false;
    const char *name = unknown_variables[index];
    struct spelling spelling = {.typed = name + strlen(PREFIX), .length = strlen(name) - strlen(PREFIX)};
    for (size_t i = 0; i < option_count; i++)
        spelling_consider(&spelling, option_specs[i].variable + strlen(PREFIX));
    if (spelling.meant)
        snprintf(text, OPTION_REMARK_SIZE, "%s is ignored: did you mean " PREFIX "%s?", name, spelling.meant);
    else
        snprintf(text, OPTION_REMARK_SIZE, "%s is ignored: 'vacate run --help' lists the options", name);
    return true;
}

// A value that was rejected leaves the default, and so does not count.
static bool is_set(const char *variable)
{
    const char *text = secure_getenv(variable);
    for (size_t i = 0; i < option_count; i++)
        if (strcmp(option_specs[i].variable, variable) == 0 && rejected[i][0])
            return false;
    return text && *text;
}

static void apply_what_sharing_implies(void)
{
    if (!is_set("VACATE_HOST_CACHE"))
        options.host_cache = UINT64_MAX;
    if (!is_set("VACATE_WAIT"))
        options.wait = 60 * SECOND;
}

void options_load(void)
{
    find_unknown_variables();
    for (size_t i = 0; i < option_count; i++) {
        const struct option_spec *spec = &option_specs[i];
        option_parse(spec, spec->fallback, &options);
        // A set-uid program must not write reports to a path that its caller picks.
        const char *text = secure_getenv(spec->variable);
        if (text && *text && !option_parse(spec, text, &options))
            snprintf(rejected[i], sizeof rejected[i], "%s", text);
    }
    options.share = options.share && options.mode == MODE_ON;
    options.limit = options.mode == MODE_ON ? options.limit : 0;
    if (options.share)
        apply_what_sharing_implies();
    if (!is_set("VACATE_FAST_SLEEP")) {
        options.fast_sleep = options.share || options.idle_sleep;
        is_fast_only_for_idleness = options.fast_sleep && !options.share;
    }
}

void options_note_gpus(int count)
{
    if (is_fast_only_for_idleness)
        options.fast_sleep = count == 1;
}

void options_anchor_paths(void)
{
    for (size_t i = 0; i < option_count; i++) {
        char *path = (char *)&options + option_specs[i].offset, anchored[2 * OPTION_PATH_SIZE];
        if (!option_is_relative_path(&option_specs[i], path) || !getcwd(anchored, OPTION_PATH_SIZE))
            continue;
        size_t length = strlen(anchored);
        snprintf(anchored + length, sizeof anchored - length, "/%s", path);
        parse_path(anchored, path);
    }
}

void options_warn(void)
{
    for (size_t i = 0; i < option_count; i++) {
        const struct option_spec *spec = &option_specs[i];
        if (rejected[i][0])
            log_warn("ignoring %s=%s: expected %s; the default%s%s applies", spec->variable, rejected[i],
                     option_accepts(spec), *spec->fallback ? " " : "", spec->fallback);
        rejected[i][0] = '\0';
    }
    if (!options.fast_sleep && options.sleep_context != SLEEP_CONTEXT_KEEP &&
        (options.host_cache || options.host_limit != UINT64_MAX || *options.sleep_dir))
        log_warn("VACATE_HOST_CACHE, VACATE_HOST_LIMIT and VACATE_SLEEP_DIR need VACATE_FAST_SLEEP=yes");
    char remark[OPTION_REMARK_SIZE];
    for (size_t i = 0; options_describe_unknown(i, remark); i++)
        log_warn("%s", remark);
    memset(unknown_variables, 0, sizeof unknown_variables);
}
