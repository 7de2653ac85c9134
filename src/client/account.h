// Where the memory of one process is: its record, set against what NVML says that it holds.
#pragma once

#include "client/gpus.h"
#include "client/target.h"
#include "record/snapshot.h"
#include "report/json.h"

// Managed memory has no row: it moves between host and GPU, and NVML leaves it out of a process's figure.
enum row {
    ROW_PLAIN,
    ROW_PITCHED,
    ROW_POOL,
    ROW_ARRAY,
    ROW_VMM,
    ROW_GRAPH,
    ROW_FAILED_FREES,
    ROW_POOL_IDLE,
    ROW_POOL_FRAGMENTED,
    ROW_GRAPH_IDLE,
    ROW_LOCAL,
    ROW_CONTEXTS,
    ROW_OTHER,
    ROW_COUNT,
};

struct row_spec {
    const char *key; // in JSON and metrics
    const char *label;
    enum block_kind kind; // of a row of live blocks, or 0
};

extern const struct row_spec row_specs[ROW_COUNT];

enum figure_source {
    SOURCE_ROWS, // NVML's figure is unknown, so the rows are all that we know, and "other" is empty
    SOURCE_NVML,
    SOURCE_RECORD, // the shim's last reading of NVML, or its word that the process has left the GPU
};

// One GPU. The rows, less `on_host` and `excess`, add up to `held`.
struct device_account {
    unsigned ordinal;
    const struct snapshot_device *device;
    enum figure_source source;
    uint64_t held;
    struct holding rows[ROW_COUNT];
    uint64_t on_host;           // the part of the rows that a sleep has taken off the GPU
    uint64_t excess;            // by how much the rows overshoot NVML's figure
    uint64_t context_shrinkage; // how much smaller its contexts are during this sleep; their row has it off
    uint64_t reclaimable;
    struct tensor_totals tensors; // a part of the live rows
};

struct account {
    pid_t pid;
    pid_t parent_pid;
    enum life life;
    bool is_fresh;        // the process has just updated the driver's figures
    bool is_visible;      // as a target is
    char *path;           // of its record, or NULL
    char name[NAME_SIZE]; // not yet safe to print, like the next
    char command[512];
    struct snapshot *snapshot; // NULL if it has not started CUDA
    unsigned gpu_count;
    struct device_account gpus[RECORD_MAX_DEVICES];
    uint64_t held; // over all GPUs, like the next
    uint64_t reclaimable;
    bool held_is_known;
    enum cache_reason cache_obstacle; // why a trim would leave the frameworks' caches
};

struct accounts {
    struct account **items; // by rising pid
    size_t count;
};

// Refreshes the target first. On failure it leaves a note and returns NULL.
struct account *account_read(struct target *target);
void account_free(struct account *account);

// Both leave a note of each process that they have to leave out. The second asks no process anything.
struct accounts accounts_read_all(void);
struct accounts accounts_watch_all(const struct gpus *gpus, enum snapshot_part part);
void accounts_free(struct accounts *accounts);

// "awake", "asleep", "waking", "stopped", "ended" or "no-cuda".
const char *account_state(const struct account *account);

// The same for people, with "leaving", "waiting" and "lost" besides.
const char *account_phase(const struct account *account);

// The same for all running ranks of a job, and 0 for a process that is alone.
uint64_t account_job(const struct account *account);
bool accounts_are_one_job(const struct account *one, const struct account *other);
// Of two ranks, the one whose phase stands for the job: one in trouble before one that is awake.
const struct account *account_that_tells_more(const struct account *one, const struct account *other);

// These need a snapshot. The first is the record's clock at this moment.
uint64_t account_now(const struct account *account);
// How long ago it last gave the GPU work. False if that is unknown.
bool account_idle_time(const struct account *account, uint64_t *idle);
// The GPU memory that a wake needs, or 0 while it is awake.
uint64_t account_wake_bytes(const struct account *account);

// Adds the members that `ps` and `status` have in common to an open object.
void account_add_json(const struct account *account, struct json *json);
