#include "blocks/arena.h"

#include "base/process.h"
#include "blocks/backing.h"
#include "blocks/stream_order.h"
#include "driver/driver.h"

// As in the driver's pools.
#define GROWTH (32 * MIB)

#define NOT_FOUND SIZE_MAX

static PER_PROCESS uint64_t last_block_id;

// What a run of vacant spans may include, beyond memory that the stream can use at once.
enum allowance {
    ALLOW_UNBACKED = 1,
    ALLOW_FENCED = 2
};

struct request {
    size_t size;
    CUstream stream;
    stream_id id;
    const struct past *past; // not looked up at first
};

// Each free adds at most one vacant span, and must not fail.
static bool make_room_for_spans(struct arena *arena, size_t more)
{
    return spans_reserve(&arena->blocks, arena->blocks.count + 1) &&
           spans_reserve(&arena->vacant, arena->vacant.count + arena->blocks.count + more);
}

bool arena_open(struct arena *arena, CUdevice device)
{
    size_t total;
    CUdeviceptr address;
    // Twice the GPU's size, so that gaps between blocks don't use the addresses up.
    if (driver.device_total(&total, device) || !make_room_for_spans(arena, 1) ||
        driver.vmm_reserve(&address, round_up(2 * total, GROWTH), 0, 0, 0))
        return false;
    arena->device = device;
    __atomic_store_n(&arena->address, address, __ATOMIC_RELAXED);
    __atomic_store_n(&arena->size, round_up(2 * total, GROWTH), __ATOMIC_RELEASE);
    spans_insert(&arena->vacant, 0, (struct span){.address = address, .size = arena->size});
    return true;
}

void arena_close(struct arena *arena)
{
    size_t size = __atomic_exchange_n(&arena->size, 0, __ATOMIC_ACQ_REL);
    if (size)
        driver.vmm_unreserve(arena->address, size);
    free(arena->blocks.at);
    free(arena->vacant.at);
    arena->blocks = arena->vacant = (struct spans){0};
    arena->reserved_high = arena->used_high = 0;
}

static bool is_inside(CUdeviceptr address, const void *arena)
{
    return address - ((const struct arena *)arena)->address < ((const struct arena *)arena)->size;
}

CUresult arena_set_peers(struct arena *arena, device_set peers)
{
    CUresult result = backing_change_peers_where(is_inside, arena, arena->peers, peers);
    if (!result)
        arena->peers = peers;
    return result;
}

static bool is_in_order(const struct fence *fence, const struct request *request)
{
    return !fence || fence->stream == request->id || past_includes(request->past, fence);
}

static size_t find_run(const struct spans *vacant, const struct request *request, unsigned allowed)
{
    size_t first = NOT_FOUND;
    for (size_t i = 0; i < vacant->count; i++) {
        const struct span *span = &vacant->at[i];
        bool is_usable = span->is_backed ? allowed & ALLOW_FENCED || is_in_order(span->fence, request)
                                         : allowed & ALLOW_UNBACKED;
        if (!is_usable) {
            first = NOT_FOUND;
            continue;
        }
        if (first == NOT_FOUND || span_end(span - 1) != span->address)
            first = i;
        if (span_end(span) - vacant->at[first].address >= request->size)
            return first;
    }
    return NOT_FOUND;
}

static void join_equal_neighbours(struct spans *vacant)
{
    size_t kept = 0;
    for (size_t i = 0; i < vacant->count; i++) {
        struct span *last = kept ? &vacant->at[kept - 1] : NULL, span = vacant->at[i];
        if (last && span_end(last) == span.address && !last->fence && !span.fence &&
            last->is_backed == span.is_backed)
            last->size += span.size;
        else
            vacant->at[kept++] = span;
    }
    vacant->count = kept;
}

static void drop_passed_fences(struct arena *arena)
{
    for (struct span *span = arena->vacant.at; span < arena->vacant.at + arena->vacant.count; span++) {
        if (span->fence && fence_is_passed(span->fence)) {
            fence_recycle(span->fence);
            span->fence = NULL;
        }
    }
    join_equal_neighbours(&arena->vacant);
}

// Cuts a span that has no fence in two, unless the address is at its edge. Returns the index of what lies
// from there on.
static size_t split(struct spans *vacant, size_t index, CUdeviceptr address)
{
    struct span *span = &vacant->at[index], upper = *span;
    if (address == span->address || address == span_end(span))
        return index + (address != span->address);
    upper.address = address;
    upper.size = span_end(span) - address;
    span->size -= upper.size;
    spans_insert(vacant, index + 1, upper);
    return index + 1;
}

static bool grow(struct arena *arena, const struct request *request, unsigned allowed)
{
    struct spans *vacant = &arena->vacant;
    size_t first =
        make_room_for_spans(arena, 2) ? find_run(vacant, request, allowed | ALLOW_UNBACKED) : NOT_FOUND;
    if (first == NOT_FOUND)
        return false;
    CUdeviceptr end = vacant->at[first].address + request->size;
    for (size_t i = first; i < vacant->count && vacant->at[i].address < end; i++) {
        struct span *span = &vacant->at[i];
        if (span->is_backed)
            continue;
        size_t added = smaller(span->size, round_up(end - span->address, GROWTH));
        if (backing_add(span->address, added, arena->device, arena->peers))
            return false;
        split(vacant, i, span->address + added);
        span->is_backed = true;
        arena->reserved += added;
        arena->reserved_high = larger(arena->reserved_high, arena->reserved);
    }
    return true;
}

// The driver moves idle memory from the gaps between blocks to where it is needed. We leave a little there,
// so that a server whose steps are all alike soon needs no more of that.
static void empty_gaps(struct arena *arena, size_t size)
{
    uint64_t bound = larger(arena->used_high, arena->used + size) / 4 * 5 + LARGEST_EXTENT;
    if (arena->reserved + size > bound)
        arena_trim(arena, subtract_or_zero(bound, size + LARGEST_EXTENT));
}

static size_t make_run(struct arena *arena, const struct request *request)
{
    drop_passed_fences(arena);
    size_t first = find_run(&arena->vacant, request, 0);
    if (first != NOT_FOUND)
        return first;
    empty_gaps(arena, request->size);
    if (grow(arena, request, 0) || (arena_trim(arena, 0) && grow(arena, request, 0)))
        return find_run(&arena->vacant, request, 0);
    // As the driver does when the GPU is full: the stream waits for the frees of others.
    if (find_run(&arena->vacant, request, ALLOW_FENCED) == NOT_FOUND)
        grow(arena, request, ALLOW_FENCED);
    return find_run(&arena->vacant, request, ALLOW_FENCED);
}

static bool wait_for_run(const struct spans *vacant, size_t first, const struct request *request)
{
    CUdeviceptr end = vacant->at[first].address + request->size;
    for (size_t i = first; i < vacant->count && vacant->at[i].address < end; i++) {
        const struct fence *fence = vacant->at[i].fence;
        if (fence && fence->stream != request->id &&
            driver.stream_wait_event(request->stream, fence->event, 0))
            return false;
    }
    return true;
}

RARE static size_t look_further(struct arena *arena, struct request *request)
{
    CUstreamCaptureMode mode = driver_relax_capture_mode();
    request->past = stream_order_past(request->stream, request->id);
    size_t first = find_run(&arena->vacant, request, 0);
    if (first == NOT_FOUND)
        first = make_run(arena, request);
    if (first != NOT_FOUND && !wait_for_run(&arena->vacant, first, request))
        first = NOT_FOUND;
    driver_restore_capture_mode(mode);
    return first;
}

CUdeviceptr arena_allocate(struct arena *arena, size_t size, CUstream stream, stream_id id)
{
    struct spans *vacant = &arena->vacant;
    if (size > arena->size)
        return 0;
    size_t padded = round_up(size, BLOCK_ALIGNMENT);
    struct request request = {padded, stream, id, NULL};
    size_t first = find_run(vacant, &request, 0);
    if (first == NOT_FOUND)
        first = look_further(arena, &request);
    if (first == NOT_FOUND || !make_room_for_spans(arena, 1))
        return 0;
    CUdeviceptr address = vacant->at[first].address, end = address + padded;
    size_t next = first;
    for (; next < vacant->count && span_end(&vacant->at[next]) <= end; next++)
        fence_recycle(vacant->at[next].fence);
    if (next < vacant->count && vacant->at[next].address < end) {
        vacant->at[next].size -= end - vacant->at[next].address;
        vacant->at[next].address = end;
    }
    spans_remove(vacant, first, next - first);

    struct span block = {.address = address,
                         .size = padded,
                         .id = ++last_block_id,
                         .stream = id,
                         .padding = (uint16_t)(padded - size)};
    spans_insert(&arena->blocks, spans_search(&arena->blocks, address), block);
    arena->used += size;
    arena->used_high = larger(arena->used_high, arena->used);
    return address;
}

struct span *arena_find(const struct arena *arena, CUdeviceptr address)
{
    size_t index = spans_search(&arena->blocks, address);
    return index < arena->blocks.count && arena->blocks.at[index].address <= address
               ? &arena->blocks.at[index]
               : NULL;
}

// Takes a neighbour into the freed span, if the latter's fence covers it too.
static bool absorb(struct spans *vacant, size_t index, struct span *freed)
{
    const struct span *span = &vacant->at[index];
    if (!span->fence || span->fence->stream != freed->fence->stream ||
        (span_end(span) != freed->address && span->address != span_end(freed)))
        return false;
    freed->address = smaller(freed->address, span->address);
    freed->size += span->size;
    fence_recycle(span->fence);
    spans_remove(vacant, index, 1);
    return true;
}

// The extents of a given-up block may not have come back from the sleep, so they can't be used again.
RARE static void free_given_up(struct arena *arena, size_t index, struct span freed)
{
    struct address_range whole = backing_whole_extents(freed.address, freed.size);
    // What can't be noted or removed is left out of use for good.
    if (!make_room_for_spans(arena, 3) || backing_remove(whole.address, whole.size))
        return;
    spans_insert(&arena->vacant, index, freed);
    if (whole.size) {
        index = split(&arena->vacant, index, whole.address);
        split(&arena->vacant, index, whole.address + whole.size);
        arena->vacant.at[index].is_backed = false;
        arena->reserved -= whole.size;
    }
    join_equal_neighbours(&arena->vacant);
}

void arena_free(struct arena *arena, struct span *block, struct fence *fence)
{
    struct spans *vacant = &arena->vacant;
    struct span was = *block,
                freed = {.address = was.address, .size = was.size, .fence = fence, .is_backed = true};
    spans_remove(&arena->blocks, (size_t)(block - arena->blocks.at), 1);
    arena->used -= was.size - was.padding;
    size_t index = spans_search(vacant, freed.address);
    if (was.is_given_up) {
        free_given_up(arena, index, freed);
        return;
    }
    // Where one stream allocates and another frees, joining would keep pushing the fence ahead of the first.
    if (fence && fence->stream == was.stream) {
        if (index < vacant->count)
            absorb(vacant, index, &freed);
        if (index && absorb(vacant, index - 1, &freed))
            index--;
    }
    spans_insert(vacant, index, freed);
    if (!fence)
        join_equal_neighbours(vacant);
}

// Releases the span's highest whole extent. What lies below that keeps the span's index.
static bool trim_span(struct arena *arena, size_t index, uint64_t keep)
{
    const struct span *span = &arena->vacant.at[index];
    if (!span->is_backed || span->fence || span->size < GROWTH)
        return false;
    struct address_range extent = backing_extent_at(span_end(span) - 1);
    if (extent.address + extent.size > span_end(span) && extent.address > span->address)
        extent = backing_extent_at(extent.address - 1);
    if (extent.address < span->address || extent.address + extent.size > span_end(span) ||
        arena->reserved - extent.size < keep || !make_room_for_spans(arena, 2) ||
        backing_remove(extent.address, extent.size))
        return false;
    index = split(&arena->vacant, index, extent.address);
    split(&arena->vacant, index, extent.address + extent.size);
    arena->vacant.at[index].is_backed = false;
    arena->reserved -= extent.size;
    return true;
}

uint64_t arena_trim(struct arena *arena, uint64_t keep)
{
    uint64_t before = arena->reserved;
    drop_passed_fences(arena);
    for (size_t i = arena->vacant.count; i--;)
        while (trim_span(arena, i, keep))
            ;
    join_equal_neighbours(&arena->vacant);
    return before - arena->reserved;
}

uint64_t arena_releasable(const struct arena *arena)
{
    uint64_t bytes = 0;
    const struct span *span = arena->vacant.at, *end = span + arena->vacant.count;
    for (; span < end; span++) {
        CUdeviceptr start = span->address;
        while (span->is_backed && span + 1 < end && span[1].is_backed && span[1].address == span_end(span))
            span++;
        if (span->is_backed && span_end(span) - start >= GROWTH)
            bytes += backing_whole_extents(start, span_end(span) - start).size;
    }
    for (size_t i = 0; i < arena->blocks.count; i++)
        if (arena->blocks.at[i].is_given_up)
            bytes += backing_whole_extents(arena->blocks.at[i].address, arena->blocks.at[i].size).size;
    return bytes;
}

bool arena_has_fences(const struct arena *arena)
{
    for (size_t i = 0; i < arena->vacant.count; i++)
        if (arena->vacant.at[i].fence)
            return true;
    return false;
}

void arena_forget_context(struct arena *arena, CUcontext context)
{
    for (size_t i = 0; i < arena->vacant.count; i++)
        fence_drop_if_in(&arena->vacant.at[i].fence, context);
    join_equal_neighbours(&arena->vacant);
}
