// Native code for Python to call.
#include "support.h"

static CUdevice chosen_device;

void start_cuda(int device)
{
    use_primary_context(device);
}

void choose_device(int device)
{
    use_primary_context(chosen_device = device);
}

CUdeviceptr allocate(size_t size)
{
    CUdeviceptr block;
    use_primary_context(chosen_device);
    CHECK(cuMemAlloc(&block, size));
    return block;
}

CUdeviceptr allocate_in_pool(size_t size)
{
    CUdeviceptr block;
    use_primary_context(0);
    CHECK(cuMemAllocAsync(&block, size, NULL));
    return block;
}

void release(CUdeviceptr block)
{
    CHECK(cuMemFree(block));
}

// The caches of the stand-in for CuPy, whose pool acts on the current device.
static struct cache {
    struct {
        CUdeviceptr address;
        size_t size;
    } blocks[4096];
    _Atomic size_t count;
} caches[2];

static struct cache *current_cache(void)
{
    CUdevice device = 0;
    cuCtxGetDevice(&device);
    return &caches[device];
}

void cache(CUdeviceptr block, size_t size)
{
    struct cache *cache = current_cache();
    EXPECT(cache->count < COUNT_OF(cache->blocks));
    cache->blocks[cache->count].address = block;
    cache->blocks[cache->count].size = size;
    cache->count++;
}

size_t cached_bytes(void)
{
    const struct cache *cache = current_cache();
    size_t bytes = 0;
    for (size_t i = 0; i < cache->count; i++)
        bytes += cache->blocks[i].size;
    return bytes;
}

void release_cached(void)
{
    for (struct cache *cache = current_cache(); cache->count;)
        release(cache->blocks[--cache->count].address);
}

void free_one_way(CUdeviceptr block)
{
    CHECK(cuMemFreeAsync(block, NULL));
}

void free_another_way(CUdeviceptr block)
{
    EXPECT_RESULT(cuMemFreeAsync(block, CU_STREAM_LEGACY), CUDA_SUCCESS);
}

void call_back(void (*function)(void))
{
    function();
    sleep_ms(0);
}

void churn_for_ever(void)
{
    for (;;)
        release(allocate(MIB));
}

static CUgraph graph;

void capture_graph(void)
{
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamEndCapture(stream, &graph));
}

void create_graph(void)
{
    CHECK(cuGraphCreate(&graph, 0));
}

void destroy_graph(void)
{
    CHECK(cuGraphDestroy(graph));
}

void make_graph(void)
{
    CUgraphExec instance;
    capture_graph();
    CHECK(cuGraphInstantiateWithFlags(&instance, graph, 0));
    destroy_graph();
}

static uint32_t *flag;

// Keeps the legacy stream busy until the next function is called.
void block_stream(void)
{
    static struct kernels kernels;
    static CUdeviceptr word;
    if (!flag) {
        word = allocate(sizeof *flag);
        kernels = load_kernels();
        flag = new_flag();
    }
    __atomic_store_n(flag, 0, __ATOMIC_RELAXED);
    CHECK(launch_fill_after_flag(&kernels, NULL, word, 1, 1, flag));
}

void unblock_stream(void)
{
    raise_flag(flag);
    CHECK(cuStreamSynchronize(NULL));
}

void say_and_wait(unsigned milliseconds)
{
    say("waiting");
    sleep_ms(milliseconds);
}

static CUstream other_stream;

void create_stream(void)
{
    CHECK(cuStreamCreate(&other_stream, CU_STREAM_NON_BLOCKING));
}

int new_work_ends_at_once(void)
{
    CHECK(cuMemsetD32Async(allocate(MIB), 0, 1, other_stream));
    sleep_ms(100);
    return cuStreamQuery(other_stream) == CUDA_SUCCESS;
}
