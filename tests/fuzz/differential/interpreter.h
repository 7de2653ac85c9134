/* Runs the scripts that generator.py writes. model.py says what each verb means and when it is correct. */
#pragma once

#include "support.h"

/* Of each kind of object, a script may name this many. */
#define SLOTS 512
#define THREADS 4
#define MAX_ARGUMENTS 5

/* Work touches a block in three windows: at its start, in its middle and at its end. */
#define WINDOWS 3
#define WINDOW_WORDS ((size_t)64)
#define WINDOW_BYTES (WINDOW_WORDS * sizeof(uint32_t))
#define FOR_WINDOWS(window) for (int(window) = 0; (window) < WINDOWS; (window)++)

/* A name such as b3 is its number, and a word such as `plain` one of the values below. */
typedef const size_t *arguments;

struct verb {
    const char *name;
    void (*run)(arguments given);
};
/* Defines a verb and lists it for script.c. */
#define VERB(name)                                                                                           \
    static void verb_##name(arguments given);                                                                \
    static const struct verb name##_entry                                                                    \
        __attribute__((used, section("verbs"), aligned(8))) = {#name, verb_##name};                          \
    static void verb_##name(__attribute__((unused)) arguments given)

struct line {
    int number, thread;
    bool overlaps; /* the next line does not wait for it */
    const struct verb *verb;
    size_t given[MAX_ARGUMENTS];
};

enum stream_slot {
    LEGACY_STREAM,
    OWN_STREAM
};
enum block_kind {
    UNUSED,
    PLAIN,
    PITCHED,
    MANAGED,
    PINNED,
    COMBINED,
    REGISTERED,
    VMM,
    ARRAY,
    POOLED
};
enum waiter {
    KERNEL,
    VALUE,
    FUNCTION
};

enum gpu {
    NEAR,
    FAR
};

struct block {
    enum block_kind kind;
    bool is_of_graph; /* its memory comes with each launch */
    size_t gpu;
    size_t size;
    CUdeviceptr device;
    char *host;
    CUarray array;
    CUmemoryPool pool;
};

extern CUcontext context;
extern struct kernels kernels;
extern struct block blocks[SLOTS];

/* interpreter.c */
extern struct setting {
    bool has_storm, can_see_own_memory;
    unsigned sleeps; /* how many of each program's are made */
} setting;
/* A result of the current line, which must be the same in every run. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
/* Every call of a script succeeds without the shim, so a failure ends the process. */
#define CALL(call) require_success(#call, call)
void require_success(const char *call, CUresult result);

/* script.c */
struct line parse_line(char *text, int number);

/* watchdog.c */
void watchdog_start(double patience_seconds);
void watchdog_enter(int line_number);
/* The words that held streams wait for. */
void allocate_flags(void);
/* Before a reset, which frees them. */
void forget_flags(void);
uint32_t *lower_flag(size_t slot);
void raise_all_flags(void);

/* process.c */
void open_context(void);
void start_measuring(void);
void finish_process_state(void);

/* streams.c */
/* Also makes its context current, for the rest of the line. */
CUstream stream_at(size_t slot);
size_t gpu_of_stream(size_t slot);
const struct kernels *kernels_for(size_t stream_slot);
void synchronize_contexts(void);
bool is_capturing(CUstream stream);
void destroy_streams_and_events(void);

/* blocks.c */
size_t window_offset(size_t size, int window);
CUdeviceptr window_of(size_t slot, int window);
/* The value of each window, or "mixed" if its words differ. */
void note_windows(uint32_t words[WINDOWS][WINDOW_WORDS]);
void free_all_blocks(void);
/* After a reset, which has freed them. */
void forget_blocks_of_context(size_t gpu);

/* pools.c */
CUmemoryPool pool_at(size_t slot);
size_t reserved_by_pools(void);
void restore_pools(void);

/* graphs.c */
void destroy_graphs(void);

/* far.c. The context is NULL in a program that has not opened it. */
extern CUcontext far_context;
extern struct kernels far_kernels;
CUcontext context_on(size_t device);
void use_device(size_t device);
CUmemAccessDesc access_for(size_t device, bool is_open);
void close_far(void);

/* peer.c */
void serve_as_peer(void);
void take_back_all(void);
void end_peer(void);
