/* Device memory. A device address is the address of the host memory that stands for it. */
#pragma once

#include "work.h"

#pragma GCC visibility push(hidden)

#define PAGE_BYTES (2 * MIB)
#define POOL_CHUNK_BYTES (32 * MIB)
#define BLOCK_ALIGNMENT 512

struct range {
    CUdeviceptr start;
    size_t size;
};

/* block.c: trees of disjoint ranges. */
void range_insert(void **tree, struct range *range);
void range_remove(void **tree, struct range *range);
/* One that overlaps the given bytes, or NULL. */
void *range_find(void *const *tree, CUdeviceptr start, size_t size);
bool range_contains(const struct range *range, CUdeviceptr start, size_t size);
/* Inaccessible addresses, aligned to a page of the device or more. */
CUdeviceptr reserve_addresses(size_t size, size_t alignment);

/* span.c: hands out the addresses of one reservation. */
struct span {
    struct range range;
    bool vacant;
    struct span *before, *after;
    LIST_ENTRY(span) bin_link;
};

struct address_space {
    LIST_HEAD(, span) bins[64]; /* vacant spans, by the highest bit of their size */
};

void space_init(struct address_space *space, struct range range);
/* Every span must have been given back. */
void space_destroy(struct address_space *space);
struct span *span_take(struct address_space *space, size_t size);
void span_give_back(struct address_space *space, struct span *span);

/* arena.c: addresses, backed by device memory a chunk at a time. */
struct arena {
    int device;
    struct range range;
    struct address_space space;
    bool is_for_graphs; /* which get no memory from idle pools */
    bool is_open_to[MAX_DEVICES];
    size_t chunk_size, chunks_touched, idle_chunks;
    struct chunk *chunks;
    size_t reserved, reserved_peak, used, used_peak;
    SLIST_HEAD(, pending_free) pending;
    uint64_t settled_at;
};

enum trim_rule {
    SYNCHRONIZED_FREES,
    FINISHED_FREES
};

struct arena *arena_new(int device, size_t chunk_size);
void arena_destroy(struct arena *arena);
/* Whether it has that many addresses in all. The first call reserves them. */
bool arena_spans(struct arena *arena, size_t size);
/* The stream is the one that will use the span first, if that is known. NULL when memory is short. */
struct span *arena_allocate(struct arena *arena, size_t size, struct stream *stream);
void arena_free(struct arena *arena, struct span *span, struct mark when);
/* For a graph's blocks, which keep their addresses while they have no memory. */
CUresult arena_back(struct arena *arena, struct range range);
void arena_unback(struct arena *arena, struct range range, struct mark when);
void arena_trim(struct arena *arena, size_t keep, enum trim_rule rule);
/* One more than the shared memory that starts at this chunk, or 0. It ends when the chunk is given back. */
int *arena_segment(struct arena *arena, CUdeviceptr start);

enum block_kind {
    PLAIN_BLOCK,
    ARRAY_BLOCK,
    MANAGED_BLOCK,
    PINNED_BLOCK,
    REGISTERED_BLOCK,
    POOL_BLOCK,
    GRAPH_BLOCK,
    MAPPED_BLOCK,
    IMPORTED_BLOCK,
};

struct block {
    struct range range;
    enum block_kind kind;
    int device;
    uint64_t id;
    bool sync_memops;
    struct context *context; /* NULL for the kinds that outlive theirs */
    LIST_ENTRY(block) context_link;
    struct arena *arena;
    struct span *span;
    union {
        CUarray array;
        struct range view; /* the pages around an imported block */
        CUmemoryPool pool;
        struct {
            unsigned nodes;
            bool live;
        } graph;
        struct {
            struct physical *physical;
            uint8_t access[MAX_DEVICES], host_access;
        } mapping;
    };
};

/* block.c */
struct block *block_new(enum block_kind kind, CUdeviceptr start, size_t size, int device);
/* Leaves the memory behind it to the caller. */
void block_delete(struct block *block);
struct block *block_around(CUdeviceptr address);
struct block *block_at(CUdeviceptr start);
/* The visitor may not add or delete blocks. */
size_t count_blocks(bool (*visit)(const struct block *block));
bool is_host_block(const struct block *block);
/* A device, or ON_HOST. */
CUresult find_location(const CUmemLocation *location, int *device);
/* If the device is full, trims this process's pools of the frees that the host has seen. */
CUresult take_device_bytes(int device, size_t bytes);
bool request_plain_memory(int device, size_t bytes);

/* plain.c: blocks that belong to the current context. */
CUresult allocate_plain(enum block_kind kind, size_t size, struct block **block);
/* Waits for the work of the block's context first. */
CUresult free_plain(struct block *block);
void free_plain_in_order(struct block *block, struct stream *stream);
void release_synchronized_plain_frees(void);
void free_blocks_of(struct context *context);

/* pool.c */
struct pool {
    CUmemoryPool handle; /* NULL once destroyed, while blocks remain */
    struct arena *arena;
    uint64_t threshold;
    bool exportable;
    LIST_ENTRY(pool) link;
};
void shrink_pools_to_thresholds(void);
void free_pool_block(struct block *block, struct mark when);

/* pointer.c: the whole chunks that a block lies in. */
struct range mapping_of(const struct block *block);

/* peers.c */
bool devices_are_peers(int device, int other);
/* Whether a kernel in that context may touch the block. */
bool can_reach(struct context *user, const struct block *block);
bool task_faults(const struct task *task);
void end_peer_access_of(struct context *context);

/* copy.c */
enum direction {
    FROM_DEVICE = 1,
    TO_DEVICE = 2,
    ANY_DIRECTION = 0
};
struct copy {
    CUdeviceptr target, source;
    size_t size;
    unsigned direction;
    CUstream stream;
    bool blocks;
    struct context *target_context, *source_context; /* only in the peer form */
};
CUresult submit_copy(struct copy copy);
CUresult copy_and_wait(CUdeviceptr target, CUdeviceptr source, size_t size);
CUresult copy_task(CUdeviceptr target, CUdeviceptr source, size_t size, struct context *context,
                   struct task *task);
CUresult memset_task(CUdeviceptr target, uint32_t value, size_t width, size_t count, struct task *task);

/* graph.c */
CUresult free_graph_block(struct block *block, struct mark when);

/* vmm.c */
CUmemAllocationHandleType mapping_handle_types(const struct block *block);
bool is_allocation_handle(CUmemGenericAllocationHandle handle);
/* A multicast group has a handle like an allocation's. It reaches no memory here. */
CUmemGenericAllocationHandle new_multicast_group(size_t size);
bool is_multicast_group(CUmemGenericAllocationHandle handle);
/* Whether there are such groups, or imported allocations. */
bool has_foreign_memory(void);
/* Gives a mapping the access that was set for it. */
void protect_mapping(const struct block *block);

#pragma GCC visibility pop
