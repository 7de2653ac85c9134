// The settings. One table feeds the variables, the flags of `vacate run`, the help and the man page.
#pragma once

#include "base/name.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum mode {
    MODE_ON,
    MODE_OBSERVE,
    MODE_OFF
};
enum sleep_context {
    SLEEP_CONTEXT_AUTO,
    SLEEP_CONTEXT_RELEASE,
    SLEEP_CONTEXT_KEEP
};
enum trim_caches {
    TRIM_CACHES_AUTO,
    TRIM_CACHES_YES,
    TRIM_CACHES_NO
};
enum stack_choice {
    STACKS_SAMPLED,
    STACKS_ALL,
    STACKS_OFF
};
enum log_level {
    LOG_QUIET,
    LOG_WARN,
    LOG_INFO,
    LOG_DEBUG
};

enum share_free {
    SHARE_FREE_OBTAINABLE,
    SHARE_FREE_REAL
};

enum priority {
    PRIORITY_LOW,
    PRIORITY_NORMAL,
    PRIORITY_HIGH
};

enum {
    OPTION_PATH_SIZE = 1024,
    OPTION_REMARK_SIZE = 160
};

struct options {
    int mode;
    char name[NAME_SIZE]; // empty for the default
    int signal;           // 0 for none
    bool signal_forward;
    uint64_t keep;
    bool deep_trim;
    int trim_caches;
    uint64_t idle_trim; // nanoseconds, 0 for never; the next likewise
    uint64_t idle_sleep;
    bool fast_sleep;
    int sleep_context;
    uint64_t host_cache;              // UINT64_MAX for auto
    uint64_t host_limit;              // UINT64_MAX for none
    char sleep_dir[OPTION_PATH_SIZE]; // empty for none
    uint64_t limit;                   // 0 for none; see option_limit_bytes
    bool share;
    char share_dir[OPTION_PATH_SIZE]; // empty for the record's folder
    int share_free;
    int priority;
    bool pin;
    uint64_t turn;                 // UINT64_MAX for auto
    uint64_t wait;                 // 0 for no limit
    char report[OPTION_PATH_SIZE]; // a path, "stderr" or "none"
    char dir[OPTION_PATH_SIZE];    // empty for the default
    int stacks;
    uint64_t max_blocks;
    char suppressions[OPTION_PATH_SIZE]; // empty for none
    int leak_exitcode;                   // 0 for none
    int log;
};

enum option_type {
    OPTION_CHOICE,
    OPTION_YES_NO,
    OPTION_SIZE,
    OPTION_SIZE_OR_AUTO,
    OPTION_SIZE_OR_NONE,
    OPTION_LIMIT,
    OPTION_COUNT,
    OPTION_DURATION,
    OPTION_DURATION_OR_AUTO,
    OPTION_SIGNAL,
    OPTION_EXIT_STATUS,
    OPTION_NAME,
    OPTION_PATH,
    OPTION_DESTINATION, // a path, "stderr" or "none"
};

struct option_spec {
    const char *variable;
    const char *flag; // without the dashes
    enum option_type type;
    size_t offset;
    const char *value;    // how help shows the value: "SIZE", or the choices joined by '|'
    const char *fallback; // the default, as a user would type it
    const char *help;
};

extern const struct option_spec option_specs[];
extern const size_t option_count;

// The settings of this process, once options_load has run.
extern struct options options;

// NULL if there is none.
const struct option_spec *option_with_flag(const char *flag);

// Stores `text` in `into` and returns true, or changes nothing if the option does not accept it.
bool option_parse(const struct option_spec *spec, const char *text, struct options *into);

// What a value of VACATE_LIMIT comes to on a GPU of that size.
uint64_t option_limit_bytes(uint64_t limit, uint64_t total_bytes);

bool option_is_relative_path(const struct option_spec *spec, const char *text);

// What the option accepts, to follow the word "expected".
const char *option_accepts(const struct option_spec *spec);

// Reads the environment. A bad value leaves the default, and is kept for options_warn.
void options_load(void);

// When CUDA starts. Fast sleep that only VACATE_IDLE_SLEEP has turned on is for a process that sees one GPU.
void options_note_gpus(int count);

// What to say about each variable that options_load found with our prefix but no meaning. False past the
// last.
bool options_describe_unknown(size_t index, char text[OPTION_REMARK_SIZE]);

// Makes relative paths absolute, since the server may change its working folder.
void options_anchor_paths(void);

// One warning for each bad value or name. Apart from the loading, so that a process without CUDA stays
// silent.
void options_warn(void);
