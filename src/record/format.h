// The layout of a record file, shared by the shim that writes it and by everything that reads it.
//
// A record is a header followed by chunks. A chunk holds entries of one table, and an entry's id is its
// position among all entries of that table, from 1; id 0 means "none". Integers are little-endian, times are
// nanoseconds since the record began, and text is NUL-padded bytes of no particular encoding.
//
// The writer can be killed between any two stores, and is usually running while a reader looks. So a field
// called a commit mark is stored last, with release order, and an entry without it does not exist.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RECORD_MAGIC "VACATE\r\n"
#define RECORD_VERSION 3 // each only adds to the one before, in places that were zero there

enum {
    RECORD_HEADER_SIZE = 128 << 10,
    RECORD_CHUNK_SIZE = 64 << 10,
    RECORD_MAX_DEVICES = 32,
    RECORD_MAX_FRAMES = 56,
    RECORD_MAX_PYTHON_FRAMES = 126,
    RECORD_MAX_MARKS = 64,
    RECORD_MAX_SAMPLES = 1024,
    RECORD_MAX_EVENTS = 256,
    RECORD_MAX_NEIGHBOURS = 4,
    RECORD_MAX_HELD = 20,
    RECORD_WAIT_BUCKETS = 10,
    RECORD_NO_DEVICE = 0xff,
};

// A block this large always gets a stack; of smaller ones, one in about this many bytes does.
enum {
    SAMPLE_INTERVAL = 512 << 10,
    // An object's size is unknown. It is recorded with this one, so that it is sampled as blocks are.
    OBJECT_SIZE = 4 << 10,
};

enum record_table {
    TABLE_BLOCKS = 1,
    TABLE_SITES,
    TABLE_THREADS,
    TABLE_CONTEXTS,
    TABLE_POOLS,
    TABLE_MODULES,
    TABLE_BASELINES,
    TABLE_PYTHON_STACKS,
    TABLE_PYTHON_FRAMES,
    TABLE_TALLIES,
    TABLE_END,
};

// As many whole entries as fit follow this, zeroed until they are used.
struct record_chunk {
    uint32_t table;
    uint32_t entry_size;
    uint8_t reserved[56];
};

enum block_kind {
    BLOCK_PLAIN = 1, // cuMemAlloc
    BLOCK_PITCHED,
    BLOCK_POOL,
    BLOCK_MANAGED,
    BLOCK_ARRAY,      // the address is the array's handle
    BLOCK_VMM,        // the address is a serial number: one allocation may have many mappings, or none
    BLOCK_GRAPH,      // from a graph's allocation node: its bytes are part of the device's graph memory
    BLOCK_PINNED,     // host memory, like the next: neither counts towards a device
    BLOCK_REGISTERED, // cuMemHostRegister
    BLOCK_TENSOR,     // inside a segment, and recorded only if it has a stack
    BLOCK_STREAM,     // the rest are objects of the driver, whose handle is the address
    BLOCK_EVENT,
    BLOCK_MODULE,
    BLOCK_LIBRARY,
    BLOCK_GRAPH_INSTANCE,
    BLOCK_KIND_END,
};

enum block_flag {
    BLOCK_FREE_FAILED = 1, // the server tried to free it, and the driver refused
    BLOCK_FREE_QUEUED = 2, // the server freed it and the shim has yet to tell the driver: not a leak
    BLOCK_SAMPLED = 4,     // picked by chance to have a stack, so it stands for `sample_interval` bytes
    BLOCK_MIPMAPPED = 8,
    BLOCK_MOVABLE = 16, // a cuMemAlloc block that the shim made from VMM, for fast sleep
    BLOCK_SEGMENT = 32, // PyTorch's allocator cuts tensors from it
    BLOCK_WRITE_COMBINED = 64,
    BLOCK_TALLIED = 128, // it counts in its site's tally
};

struct record_block {
    uint32_t sequence; // commit mark: odd while the block is live; a copy is good if it has not changed
    uint32_t link;     // the writer's own
    uint64_t address;
    uint64_t size;
    union {
        uint64_t stream;
        uint64_t mapped_at; // of a VMM segment; 0 if unknown
    };
    uint64_t time; // usually up to a second early, but on the right side of every mark
    uint32_t site;
    uint32_t thread;
    uint32_t context;
    uint32_t pool;
    uint8_t kind;
    uint8_t device;
    uint8_t flags;
    uint8_t reserved[5];
};

enum site_flag {
    SITE_CALLER_ONLY = 1, // no stack was taken: the one frame is the driver's direct caller
    SITE_SEGMENT = 2,     // the call came through PyTorch's allocator
    SITE_WORKSPACE = 4,   // its blocks are cuBLAS's own, or its tensors are set aside for cuBLAS
    SITE_NO_BLOCKS = 8, // it frees, or creates something else; a line of Python may do that and allocate too
};

// A place that allocates, frees or creates. Frames are return addresses, innermost first, without the shim's.
// With a Python stack, they are those of the first call: calls that differ only in them share the site.
struct record_site {
    uint32_t committed;
    uint32_t link; // the writer's own
    uint16_t depth;
    uint16_t flags;
    uint32_t module_count;  // a frame belongs to the last module up to this id that contains it
    uint64_t rescued_frees; // these count the frees issued here, of device and host memory alike
    uint64_t rescued_bytes;
    uint64_t failed_frees;
    uint64_t failed_bytes; // of blocks that the ledger knew: a second free adds none
    uint32_t last_error;   // CUresult of the latest of them
    uint32_t last_thread;
    uint32_t python_stack;
    uint8_t kind; // of the tensors or objects made here; 0 for a site of the driver's blocks
    uint8_t reserved[3];
    uint64_t frames[RECORD_MAX_FRAMES];
};

// Marks the outermost of the frames that one native call of the interpreter's loop was running.
#define PYTHON_FRAME_IS_ENTRY (UINT32_C(1) << 31)

struct record_python_stack {
    uint32_t committed;
    uint32_t depth;
    uint32_t frames[RECORD_MAX_PYTHON_FRAMES]; // ids, innermost first, perhaps with that mark
};

struct record_python_frame {
    uint32_t committed;
    uint32_t link;      // the writer's own
    uint32_t line;      // 0 if unknown
    uint32_t cell;      // the number of a notebook's cell, stored later; 0 if it is in none
    char function[112]; // in UTF-8, like the file. Of one that is too long, the end is kept.
    char file[384];
};

struct record_thread {
    uint32_t committed;
    uint32_t tid; // 0 in the one entry that all threads share once the table is full
    char name[16];
    uint32_t ended;
    uint32_t reserved;
    uint64_t allocations;
    uint64_t frees;
    uint64_t rescued_frees;
    uint64_t failed_frees;
};

enum context_flag {
    CONTEXT_PRIMARY = 1,
    CONTEXT_FOREIGN = 2, // first seen in use, not at its creation: the shim never acts in it
    CONTEXT_DESTROYED = 4,
};

// One generation of a context: a handle that comes back after a reset gets a new entry.
struct record_context {
    uint32_t committed;
    uint32_t flags;
    uint64_t handle;
    uint32_t device;
    uint32_t generation; // from 1
    uint32_t site;
    uint32_t thread;
    uint64_t time;
    uint64_t own_bytes;   // what creating it cost by NVML; 0 if unknown
    uint64_t local_bytes; // local memory that it has gained since, as of `refreshed`
    uint64_t stack_limit;
};

enum pool_flag {
    POOL_DEFAULT = 1,
    POOL_DESTROYED = 2, // its blocks can outlive it
};

struct record_pool {
    uint32_t committed;
    uint32_t flags;
    uint64_t handle;
    uint32_t device; // RECORD_NO_DEVICE for a pool of host memory
    uint32_t site;
    uint64_t reserved_bytes; // the driver's figures, as of `refreshed`
    uint64_t used_bytes;
    uint64_t release_threshold;
    uint64_t reserved[2];
};

struct record_module {
    uint32_t committed;
    uint32_t build_id_size;
    uint64_t bias; // run-time address minus ELF address
    uint64_t start;
    uint64_t end;
    uint8_t build_id[32];
    char path[960];
};

// What one site held in memory (queued frees apart), tensors or objects when a mark was made.
struct record_baseline {
    uint32_t mark; // commit mark: that mark's serial
    uint32_t site;
    uint64_t bytes;
    uint64_t blocks;
    uint32_t sampled_blocks; // those among them with BLOCK_SAMPLED
    uint32_t is_on_host;     // a site has a second entry for those
    uint64_t sampled_bytes;
};

enum moment {
    MOMENT_PEAK,    // of the memory in use, which leaves out PyTorch's cache
    MOMENT_FAILURE, // the latest for want of memory
    MOMENT_COUNT,
};

// The totals at a moment, over all devices.
struct record_moment {
    uint64_t serial; // commit mark: how often there has been such a moment
    uint64_t time;
    uint64_t block_bytes; // without PyTorch's segments; blocks without a stack are estimated
    uint64_t tensor_bytes;
    uint64_t cached_bytes;
};

struct record_amount {
    uint64_t bytes;
    uint64_t sampled_bytes;
    uint32_t blocks;
    uint32_t sampled_blocks;
};

// One site's tensors, or its device blocks other than segments, as far as they have a stack. Before `now`
// first changes after a moment, it is copied to `then`. So if the serial is not the moment's, `now` holds.
struct record_tally {
    uint64_t site; // commit mark
    struct record_amount now;
    struct {
        uint64_t serial;
        struct record_amount amount;
    } then[MOMENT_COUNT];
};

struct record_device {
    uint32_t committed;
    uint32_t released_stack_mib; // what its contexts have given up for the present sleep
    char name[64];
    char uuid[48]; // as nvidia-smi spells it
    uint64_t total_bytes;
    uint64_t graph_reserved_bytes; // as of `refreshed`, like the next two
    uint64_t graph_used_bytes;
    uint64_t process_bytes; // NVML's figure for this process; 0 if NVML does not list it
};

struct record_mark {
    uint32_t serial; // commit mark: from 1, in slot (serial - 1) % RECORD_MAX_MARKS
    uint32_t reserved;
    uint64_t time;
    char name[64];
};

enum process_state {
    STATE_AWAKE,
    STATE_ASLEEP,
    STATE_WAKING,
};

// The detail behind the state.
enum sleep_phase {
    PHASE_UNRECORDED, // by a writer that knew only the state
    PHASE_AWAKE,
    PHASE_FALLING_ASLEEP,
    PHASE_ASLEEP,
    PHASE_WAITING_FOR_ROOM,
    PHASE_WAKING,
    PHASE_LOST,
    PHASE_END,
};

// A full timeline is thinned in place, so a reader drops any sample that is no later than the one before.
struct record_sample {
    uint64_t time;
    uint64_t live_bytes; // device blocks, all devices
    uint64_t idle_bytes; // reserved but unused, in pools and graph memory
    uint32_t state;
    uint32_t moved_mib; // the part of the live bytes that is off the GPU
};

enum event_kind {
    EVENT_TRIM = 1,
    EVENT_SLEEP,
    EVENT_WAKE,
    EVENT_OUT_OF_MEMORY,
    EVENT_YIELD,     // it gave memory up; the cause is for whom
    EVENT_ROOM_FROM, // it was given room; the cause is by whom
};

struct record_event {
    uint32_t serial; // commit mark: from 1, in slot (serial - 1) % RECORD_MAX_EVENTS
    uint32_t kind;
    uint64_t time;
    uint64_t duration;
    uint64_t bytes; // released, brought back or asked for
    char cause[64]; // "signal", "idle", "request", or the call that woke the process
};

struct record_sleep {
    uint32_t state;
    uint32_t checkpointed; // while not awake: whether the contexts have left the GPU too
    uint64_t sleeps;
    uint64_t wakes;
    uint64_t total_sleep_duration; // spent falling asleep
    uint64_t total_wake_duration;
    uint64_t last_sleep_duration;
    uint64_t last_wake_duration;
    uint64_t moved_bytes;    // now in the shim's host copies
    uint64_t progress_bytes; // of the copy under way
    uint64_t progress_total; // 0 when there is none
    char woken_by[64];
    char waiting_for[192]; // why a wake is delayed or has failed; empty otherwise
};

struct record_sleep_detail {
    uint32_t phase;
    uint32_t shares;            // whether it takes turns with other processes
    uint64_t wake_bytes;        // while not awake: the GPU memory that a wake needs
    uint64_t copied_bytes;      // what the latest sleep copied off the GPU: not what was unchanged, or zero
    uint64_t host_copy_bytes;   // the shim's copies of GPU memory in host memory, asleep or awake
    uint64_t file_bytes;        // and in its file
    uint64_t transferred_bytes; // `copied_bytes` as they crossed the link, some of them packed
    uint64_t reserved_figures[2];
    char refusal[256];      // why the latest attempt to sleep was refused; empty if it was not
    char kept_because[128]; // why the latest sleep left the contexts on the GPU; empty if it did not
    uint64_t yields;        // how often it gave memory up for another process
    uint64_t yielded_bytes;
    char cannot_yield[256]; // why it can't do that now; empty if it can
};

// The latest allocation that failed for want of memory, and that no framework got over by itself.
struct record_oom {
    uint32_t committed;
    uint8_t kind;
    uint8_t device;
    uint16_t is_at_frameworks_limit; // so the driver was not asked
    uint64_t size;
    uint64_t time;
    uint32_t site;
    uint32_t thread;
};

// What PyTorch's allocator last said of one device. All zeros if it has said nothing.
struct record_tensors {
    uint64_t in_use_bytes;
    uint64_t reserved_bytes; // too high after its cache was emptied
};

struct tensor_totals {
    uint64_t in_use_bytes;
    uint64_t cached_bytes;
};

// The totals when a mark was made, over all devices.
struct record_mark_totals {
    uint64_t process_bytes; // by NVML; 0 if unknown
    uint64_t block_bytes;   // without managed memory, which NVML leaves out
    uint64_t idle_bytes;    // in pools and graph memory
    uint64_t local_bytes;
    uint64_t context_bytes;
    uint64_t segment_bytes;
    uint64_t tensor_bytes;
    uint64_t reserved;
};

// The latest launch that made the driver reserve more local memory.
struct record_large_kernel {
    uint32_t committed;
    uint32_t site;
    uint64_t stack_limit; // that it led to
    char name[240];       // mangled; empty if the driver does not tell
};

enum python_state {
    PYTHON_ABSENT,
    PYTHON_READABLE,
    PYTHON_UNKNOWN, // a version or build whose frames the shim can't read
};

struct record_python {
    uint32_t state;
    uint32_t minor_version;
    uint64_t loop_start; // the addresses of the interpreter's loop
    uint64_t loop_end;
};

// How the latest attempt to empty the frameworks' caches went.
enum cache_reason {
    CACHE_NO_REASON, // none was made, there is no such framework, or all went well
    CACHE_TURNED_OFF,
    CACHE_HAS_GRAPHS,
    CACHE_SEVERAL_DEVICES,
    CACHE_NO_PYTHON,
    CACHE_PYTHON_IS_ENDING,
    CACHE_GIL_IS_BUSY,
    CACHE_ALLOCATOR_IS_BUSY,
    CACHE_CALL_FAILED,
    CACHE_REASON_END,
};

enum setting_flag {
    SETTING_TRIMS_CACHES = 1,        // VACATE_TRIM_CACHES is auto or yes
    SETTING_ALWAYS_TRIMS_CACHES = 2, // it is yes
    SETTING_KEEPS_CONTEXT = 4,
};

// What is in force in the process, as of the start of CUDA.
struct record_settings {
    uint32_t committed;
    uint32_t flags;
    uint64_t keep_bytes;
    char environment[1008]; // a line of NAME=value for each variable that steers a framework's allocator
};

struct record_device_totals {
    uint32_t used; // by a block, a context or a pool
    uint32_t contexts;
    uint64_t bytes[BLOCK_PINNED]; // by kind, without the next
    uint64_t failed_bytes;
    uint64_t segment_bytes;
    uint64_t pool_idle_bytes;
    uint64_t pool_pinned_bytes;
    uint64_t graph_idle_bytes;
    uint64_t context_bytes;
    uint64_t local_bytes;
};

// The tables as the writer last summed them. A reader may get some figures of one summing and some of the
// next.
struct record_totals {
    uint64_t committed;
    uint64_t host_bytes;
    uint64_t graph_instances;
    uint64_t rescued_frees;
    uint64_t rescued_bytes;
    uint64_t failed_frees;
    struct record_device_totals devices[RECORD_MAX_DEVICES];
};

enum neighbour_flag {
    NEIGHBOUR_UNDER_SHIM = 1,
    NEIGHBOUR_SHARES = 2,
};

// Another process on the same GPU.
struct record_neighbour {
    uint64_t bytes; // commit mark
    uint64_t idle;  // since its last work, if it is under the shim
    uint32_t pid;
    uint32_t flags;
    char name[64];
};

enum held_framework {
    HELD_PYTORCH,
    HELD_CUPY,
    HELD_JAX,
    HELD_FRAMEWORK_END,
};

enum held_keeper {
    KEEPER_GLOBAL,
    KEEPER_VARIABLE,  // of a call under way
    KEEPER_GARBAGE,   // in a cycle
    KEEPER_UNREACHED, // an object that only native code refers to
    KEEPER_END,
};

// From the keeper's tensors to the memory.
enum held_route {
    HELD_DIRECTLY,
    HELD_AS_GRADIENT,
    HELD_BY_GRAPH,
    HELD_ROUTE_END,
};

// The tensors or arrays that one Python object keeps.
struct record_held {
    uint64_t bytes; // 0 ends the list
    uint32_t count;
    uint32_t site; // of the largest
    uint8_t framework;
    uint8_t keeper;
    uint8_t route;
    uint8_t is_estimate;
    char class_name[60];
    char scope[80];    // a variable's function and file
    char path[160];    // from a global or a variable
    char example[192]; // the path of the largest, if that is longer
};

enum search_gap {
    GAP_TIME = 1,
    GAP_MEMORY = 2,
    GAP_GARBAGE = 4, // the oldest objects were not looked at for it
    GAP_TENSORS = 8, // the process had no descriptors to read them with
};

// The latest search for what keeps memory.
struct record_search {
    uint32_t committed;
    uint32_t gaps;
    uint64_t duration;
    uint64_t longest_slice; // with the GIL
    uint64_t objects;
    uint64_t found_bytes[HELD_FRAMEWORK_END];
    struct record_held groups[RECORD_MAX_HELD]; // the largest first
};

enum record_flag {
    RECORD_PARTIAL = 1, // some blocks went unrecorded, so totals are lower bounds
    RECORD_EXITED = 2,  // the exit handler ran
    RECORD_OBSERVE = 4,
};

struct record_header {
    char magic[8]; // commit mark
    uint32_t version;
    uint32_t chunk_count; // commit mark for the chunks
    uint32_t flags;
    uint32_t pid; // in the process's own namespace
    uint32_t parent_pid;
    uint32_t driver_version;
    uint64_t start_ticks;   // field 22 of /proc/PID/stat: tells the process from a later one with its pid
    uint64_t pid_namespace; // inode of /proc/PID/ns/pid
    uint64_t began_unix_time;
    uint64_t began_monotonic_time;
    uint64_t sample_interval;
    uint64_t refreshed; // when the driver's figures were last read
    uint64_t trims;
    uint64_t trimmed_bytes;
    char shim_version[16];
    char name[16];         // the process's
    char command[512];     // its arguments, joined by spaces
    uint32_t sample_count; // commit mark for the samples
    uint32_t reserved;
    struct record_oom oom;
    struct record_sleep sleep;
    struct record_device devices[RECORD_MAX_DEVICES]; // by CUDA ordinal
    struct record_mark marks[RECORD_MAX_MARKS];
    struct record_event events[RECORD_MAX_EVENTS];
    struct record_sample samples[RECORD_MAX_SAMPLES];
    struct record_sleep_detail sleep_detail;

    // From version 2.
    struct record_settings settings;
    struct record_python python;
    uint32_t cache_reason;
    uint32_t tensor_site; // stands for the tensors that have no stack; 0 if no tensors are recorded
    struct record_tensors tensors[RECORD_MAX_DEVICES];
    struct record_large_kernel large_kernel;
    struct record_site unknown_site;                         // counts the frees of sites that found no room
    struct record_mark_totals mark_totals[RECORD_MAX_MARKS]; // committed with the mark of the same slot
    struct tensor_totals sample_tensors[RECORD_MAX_SAMPLES]; // likewise with the sample
    char display_name[64];                                   // VACATE_NAME, or its default
    uint64_t last_work_time; // of the latest call that was work, up to a second late
    uint32_t last_work_site; // with `last_work_call`, a recent one of those calls, if any was sampled
    uint32_t reserved_word;
    char last_work_call[64];
    uint64_t idle_sleep; // VACATE_IDLE_SLEEP
    struct record_totals totals;
    struct record_neighbour oom_neighbours[RECORD_MAX_NEIGHBOURS]; // the largest first, when `oom` happened

    // From version 3.
    uint64_t oom_idle_bytes; // in its own pools and graph memory
    struct record_moment moments[MOMENT_COUNT];
    uint64_t fragmented_cache_bytes[RECORD_MAX_DEVICES]; // summed with `totals`
    struct record_search search;
    uint64_t limit;           // VACATE_LIMIT: 0 for none, up to a million for a share in millionths, or bytes
    uint64_t oom_limit_bytes; // that limit, if it was what refused the allocation
    uint64_t transferred_bytes;                // by the mover, to the host and back
    uint64_t wait_duration;                    // of all wakes, and all allocations that asked for room
    uint64_t wait_counts[RECORD_WAIT_BUCKETS]; // each of those counts in the first whose bound covers it
    uint64_t job; // the same in processes that share GPU memory; 0 for one that is alone
};

_Static_assert(sizeof(struct record_header) <= RECORD_HEADER_SIZE, "the header outgrew its space");
_Static_assert(sizeof(struct record_block) == 64, "a block fills one cache line");

static inline size_t record_entry_size(enum record_table table)
{
    static const size_t sizes[] = {
        [TABLE_BLOCKS] = sizeof(struct record_block),
        [TABLE_SITES] = sizeof(struct record_site),
        [TABLE_THREADS] = sizeof(struct record_thread),
        [TABLE_CONTEXTS] = sizeof(struct record_context),
        [TABLE_POOLS] = sizeof(struct record_pool),
        [TABLE_MODULES] = sizeof(struct record_module),
        [TABLE_BASELINES] = sizeof(struct record_baseline),
        [TABLE_PYTHON_STACKS] = sizeof(struct record_python_stack),
        [TABLE_PYTHON_FRAMES] = sizeof(struct record_python_frame),
        [TABLE_TALLIES] = sizeof(struct record_tally),
    };
    return sizes[table];
}

static inline int block_kind_is_on_device(unsigned kind)
{
    return kind < BLOCK_PINNED;
}

// Whether it is memory from the driver, on the device or the host.
static inline int block_kind_is_memory(unsigned kind)
{
    return kind < BLOCK_TENSOR;
}

static inline int block_kind_is_object(unsigned kind)
{
    return kind >= BLOCK_STREAM && kind < BLOCK_KIND_END;
}

// In nanoseconds. The last bucket has no bound.
static inline uint64_t record_wait_bound(unsigned bucket)
{
    static const uint32_t milliseconds[RECORD_WAIT_BUCKETS - 1] = {10,   30,    100,   300,   1000,
                                                                   3000, 10000, 30000, 100000};
    return bucket < RECORD_WAIT_BUCKETS - 1 ? milliseconds[bucket] * UINT64_C(1000000) : UINT64_MAX;
}

// Splits what PyTorch holds. Without stacks no block is known for a segment, and `live_bytes` has to do.
static inline struct tensor_totals split_segments(struct record_tensors tensors, uint64_t segment_bytes,
                                                  uint64_t live_bytes)
{
    uint64_t held = tensors.reserved_bytes < live_bytes ? tensors.reserved_bytes : live_bytes;
    if (tensors.reserved_bytes && segment_bytes)
        held = segment_bytes;
    uint64_t in_use = tensors.in_use_bytes < held ? tensors.in_use_bytes : held;
    return (struct tensor_totals){in_use, held - in_use};
}
