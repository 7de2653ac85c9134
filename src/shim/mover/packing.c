#include "mover/packing.h"

#include "driver/driver.h"

struct launches {
    const struct kernels *kernels;
    enum kernel kernel;
    CUstream stream;
    CUresult error;
    size_t pages_in_all, count;
    struct page *pages[BATCH_PAGES];
    struct page_batch batch;
};

// A launch that is accepted will run, and one that is not has done nothing. So no page is ever packed or
// unpacked twice.
static void flush(struct launches *launches)
{
    if (launches->count && !launches->error)
        launches->error = kernels_start(launches->kernels, launches->kernel, &launches->batch,
                                        launches->count, launches->stream);
    for (size_t i = 0; !launches->error && i < launches->count; i++)
        launches->pages[i]->is_packed_on_gpu = launches->kernel == KERNEL_PACK;
    launches->count = 0;
}

static void add(struct launches *launches, const struct extent *extent, struct page *page)
{
    launches->pages[launches->count] = page;
    launches->batch.addresses[launches->count] = page_address(extent, page);
    launches->pages_in_all++;
    if (++launches->count == BATCH_PAGES)
        flush(launches);
}

static bool leaves_packed(const struct page *page)
{
    return page->must_copy && page->is_packed;
}

bool packing_is_due(const struct extent *extent)
{
    FOR_EACH_PAGE (extent, page)
        if (leaves_packed(page))
            return true;
    return false;
}

// Whole extents, until they make a batch. Copying that takes longer than a neighbour's turn on the GPU.
static CUresult start_some(struct mover_device *device, size_t *started, CUstream stream)
{
    struct launches launches = {.kernels = &device->kernels, .kernel = KERNEL_PACK, .stream = stream};
    while (*started < device->chosen_count && launches.pages_in_all < BATCH_PAGES) {
        struct extent *extent = device->chosen[(*started)++];
        FOR_EACH_PAGE (extent, page)
            if (leaves_packed(page))
                add(&launches, extent, page);
    }
    flush(&launches);
    return launches.error;
}

CUresult packing_await(struct mover_device *device, size_t index, struct packing_progress *progress,
                       CUstream stream)
{
    if (index < progress->done)
        return CUDA_SUCCESS;
    CUresult result =
        index < progress->started ? CUDA_SUCCESS : start_some(device, &progress->started, stream);
    if (result || (result = driver.stream_synchronize(stream)))
        return result;
    progress->done = progress->started;
    return start_some(device, &progress->started, stream);
}

CUresult packing_unpack_arrivals(struct mover_device *device)
{
    struct launches launches = {
        .kernels = &device->kernels, .kernel = KERNEL_UNPACK, .stream = CU_STREAM_LEGACY};
    FOR_EACH_EXTENT_ON (device, extent)
        FOR_EACH_PAGE (extent, page)
            if (extent->is_arriving && page->is_packed_on_gpu)
                add(&launches, extent, page);
    flush(&launches);
    return launches.error || !launches.pages_in_all ? launches.error
                                                    : driver.stream_synchronize(launches.stream);
}
