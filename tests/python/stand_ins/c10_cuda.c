// A caching allocator that behaves as PyTorch's does towards the driver and the profiler. A segment is cut
// from front to back, and used again once it is empty.
#include "c10.h"
#include "support.h"

#include <pthread.h>
#include <unistd.h>

static struct segment {
    CUdeviceptr start;
    size_t size, cut, tensors;
} segments[4096];

static size_t segment_count;
pthread_mutex_t allocator_lock = PTHREAD_MUTEX_INITIALIZER;
size_t in_use, reserved;

// Settings for empty_cache.
int64_t delay_ms;           // under the lock
int64_t waits_for_file;     // before it
int64_t synchronizes_first; // as for an expandable segment
int64_t limit;              // as set_per_process_memory_fraction sets
int64_t tries_again;        // after a failure, with its cache emptied
int64_t gives_up_after_ms;  // PyTorch first asks NVML about the other processes
int64_t device;             // of new segments
int64_t visits_devices;     // how many it makes current, as a device guard does
// The end of a freed tensor's use on another stream, as after record_stream.
static CUevent last_use;

static struct segment *segment_for(size_t size)
{
    for (struct segment *segment = segments + segment_count; segment-- > segments;)
        if (segment->size - segment->cut >= size && (size >= MIB) == (segment->size > 2 * MIB))
            return segment;
    struct segment added = {.size = size < MIB ? 2 * MIB : (size + 4 * MIB - 1) / (4 * MIB) * (4 * MIB)};
    EXPECT(segment_count < COUNT_OF(segments));
    use_primary_context((CUdevice)device);
    if ((limit && reserved + added.size > (size_t)limit) || cuMemAlloc(&added.start, added.size))
        return NULL;
    reserved += added.size;
    segments[segment_count] = added;
    return &segments[segment_count++];
}

static void release_unused(void)
{
    for (struct segment *segment = segments + segment_count; segment-- > segments;) {
        if (segment->tensors)
            continue;
        if (synchronizes_first && cuStreamSynchronize(NULL))
            break;
        CHECK(cuMemFree(segment->start));
        reserved -= segment->size;
        *segment = segments[--segment_count];
    }
}

void *tensor_allocate(size_t size)
{
    pthread_mutex_lock(&allocator_lock);
    struct segment *segment = segment_for(size);
    if (!segment && tries_again) {
        release_unused();
        segment = segment_for(size);
    }
    if (!segment) {
        sleep_ms((unsigned)gives_up_after_ms);
        REPORT_FAILURE((int64_t)size, in_use, reserved, (struct device){1, 0});
    }
    void *tensor = segment ? (void *)(segment->start + segment->cut) : NULL;
    if (segment) {
        segment->cut += size;
        segment->tensors++;
        REPORT_TENSOR(tensor, (int64_t)size, in_use += size, reserved, (struct device){1, 0});
    }
    pthread_mutex_unlock(&allocator_lock);
    return tensor;
}

void tensor_free(void *tensor, size_t size)
{
    pthread_mutex_lock(&allocator_lock);
    struct segment *segment = segments;
    while ((CUdeviceptr)tensor - segment->start >= segment->size)
        segment++;
    if (--segment->tensors == 0)
        segment->cut = 0;
    else if ((CUdeviceptr)tensor + size == segment->start + segment->cut)
        segment->cut -= size;
    REPORT_TENSOR(tensor, -(int64_t)size, in_use -= size, reserved, (struct device){1, 0});
    pthread_mutex_unlock(&allocator_lock);
}

// A pool's own allocator runs under the lock.
void call_under_lock(void (*function)(void))
{
    pthread_mutex_lock(&allocator_lock);
    sleep_ms(1);
    function();
    pthread_mutex_unlock(&allocator_lock);
}

size_t reserved_bytes(void)
{
    pthread_mutex_lock(&allocator_lock);
    size_t bytes = reserved;
    pthread_mutex_unlock(&allocator_lock);
    return bytes;
}

void record_last_use(CUstream stream)
{
    pthread_mutex_lock(&allocator_lock);
    CHECK(cuEventCreate(&last_use, CU_EVENT_DISABLE_TIMING));
    CHECK(cuEventRecord(last_use, stream));
    pthread_mutex_unlock(&allocator_lock);
}

void empty_cache(void)
{
    if (waits_for_file) {
        say("waiting to empty");
        AWAIT(access("empty", F_OK) == 0, 60);
    }
    pthread_mutex_lock(&allocator_lock);
    if (delay_ms) {
        say("emptying");
        sleep_ms((unsigned)delay_ms);
    }
    for (CUdevice visited = 0; visited < visits_devices; visited++)
        cuDevicePrimaryCtxRetain(&(CUcontext){0}, visited);
    if (last_use)
        CHECK(cuEventSynchronize(last_use));
    release_unused();
    pthread_mutex_unlock(&allocator_lock);
    if (waits_for_file)
        say("emptied");
}
