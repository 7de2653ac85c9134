/* Verbs that read and write blocks: on a stream, or from the host. */
#include "interpreter.h"

#include <string.h>

VERB(fill)
{
    FOR_WINDOWS (window)
        CALL(launch_fill(kernels_for(given[0]), stream_at(given[0]), window_of(given[1], window),
                         WINDOW_WORDS, given[2]));
}

VERB(fill_with_large_frame)
{
    FOR_WINDOWS (window)
        CALL(launch_fill_with_large_frame(kernels_for(given[0]), stream_at(given[0]),
                                          window_of(given[1], window), WINDOW_WORDS, given[2]));
}

VERB(add)
{
    FOR_WINDOWS (window)
        CALL(launch_add(kernels_for(given[0]), stream_at(given[0]), window_of(given[1], window), WINDOW_WORDS,
                        given[2]));
}

VERB(memset)
{
    FOR_WINDOWS (window)
        CALL(cuMemsetD32Async(window_of(given[1], window), given[2], WINDOW_WORDS, stream_at(given[0])));
}

VERB(memset_whole)
{
    const struct block *block = &blocks[given[1]];
    CALL(cuMemsetD32Async(block->device, given[2], block->size / sizeof(uint32_t), stream_at(given[0])));
}

VERB(copy)
{
    FOR_WINDOWS (window)
        CALL(cuMemcpyAsync(window_of(given[1], window), window_of(given[2], window), WINDOW_BYTES,
                           stream_at(given[0])));
}

/* In a capture, this makes graph memory. */
VERB(fill_through_scratch)
{
    CUstream stream = stream_at(given[0]);
    const size_t size = given[3];
    CUdeviceptr scratch;
    CALL(cuMemAllocAsync(&scratch, size, stream));
    FOR_WINDOWS (window) {
        const CUdeviceptr words = scratch + window_offset(size, window);
        CALL(launch_fill(&kernels, stream, words, WINDOW_WORDS, given[2]));
        CALL(cuMemcpyAsync(window_of(given[1], window), words, WINDOW_BYTES, stream));
    }
    CALL(cuMemFreeAsync(scratch, stream));
}

/* In a capture, this draws the second stream into it. */
VERB(fill_on_branch)
{
    CUstream trunk = stream_at(given[0]), branch = stream_at(given[3]);
    CUevent event;
    CALL(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CALL(cuEventRecord(event, trunk));
    CALL(cuStreamWaitEvent(branch, event, 0));
    verb_fill((const size_t[]){given[3], given[1], given[2]});
    CALL(cuEventRecord(event, branch));
    CALL(cuStreamWaitEvent(trunk, event, 0));
    CALL(cuEventDestroy(event));
}

static uint32_t *host_window(const struct block *block, int window)
{
    return (uint32_t *)(block->host + window_offset(block->size, window));
}

static void increment(void *block)
{
    FOR_WINDOWS (window)
        for (size_t i = 0; i < WINDOW_WORDS; i++)
            host_window(block, window)[i]++;
    __sync_synchronize(); /* for write-combined memory */
}

VERB(host_increment)
{
    CALL(cuLaunchHostFunc(stream_at(given[0]), increment, &blocks[given[1]]));
}

VERB(poke)
{
    FOR_WINDOWS (window)
        for (size_t i = 0; i < WINDOW_WORDS; i++)
            host_window(&blocks[given[0]], window)[i] = given[1];
    __sync_synchronize();
}

VERB(peek)
{
    uint32_t words[WINDOWS][WINDOW_WORDS];
    FOR_WINDOWS (window)
        memcpy(words[window], host_window(&blocks[given[0]], window), WINDOW_BYTES);
    note_windows(words);
}

VERB(write)
{
    const struct block *block = &blocks[given[0]];
    uint32_t words[WINDOW_WORDS];
    for (size_t i = 0; i < WINDOW_WORDS; i++)
        words[i] = given[1];
    FOR_WINDOWS (window) {
        if (block->kind == ARRAY)
            CALL(cuMemcpyHtoA(block->array, window_offset(block->size, window), words, WINDOW_BYTES));
        else
            CALL(cuMemcpyHtoD(window_of(given[0], window), words, WINDOW_BYTES));
    }
}

VERB(read)
{
    const struct block *block = &blocks[given[0]];
    uint32_t words[WINDOWS][WINDOW_WORDS];
    FOR_WINDOWS (window) {
        if (block->kind == ARRAY)
            CALL(cuMemcpyAtoH(words[window], block->array, window_offset(block->size, window), WINDOW_BYTES));
        else
            CALL(cuMemcpyDtoH(words[window], window_of(given[0], window), WINDOW_BYTES));
    }
    note_windows(words);
}

VERB(read_far)
{
    use_device(FAR);
    verb_read(given);
}

/* Serves requests on a stream and blocks of its own, so it can run beside any other thread. */
VERB(churn)
{
    const size_t size = given[1];
    uint32_t words[WINDOWS][WINDOW_WORDS];
    CUstream stream;
    CALL(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (size_t round = 0; round < given[0]; round++) {
        CUdeviceptr plain, pooled;
        CALL(cuMemAlloc(&plain, size));
        CALL(cuMemAllocFromPoolAsync(&pooled, size, pool_at(0), stream));
        FOR_WINDOWS (window) {
            const size_t offset = window_offset(size, window);
            CALL(launch_fill(&kernels, stream, pooled + offset, WINDOW_WORDS, given[2] + round));
            CALL(cuMemcpyAsync(plain + offset, pooled + offset, WINDOW_BYTES, stream));
        }
        CALL(cuMemFreeAsync(pooled, stream));
        FOR_WINDOWS (window)
            CALL(cuMemcpyDtoHAsync(words[window], plain + window_offset(size, window), WINDOW_BYTES, stream));
        CALL(cuStreamSynchronize(stream));
        CALL(cuMemFree(plain));
        note_windows(words);
    }
    CALL(cuStreamDestroy(stream));
}
