/* Verbs for a second GPU, the far one. Between lines, every thread has the near one's context. */
#include "interpreter.h"

CUcontext far_context;
struct kernels far_kernels;

CUcontext context_on(size_t device)
{
    return device == FAR ? far_context : context;
}

void use_device(size_t device)
{
    if (far_context)
        CALL(cuCtxSetCurrent(context_on(device)));
}

CUmemAccessDesc access_for(size_t device, bool is_open)
{
    return (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)device},
                             is_open ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE};
}

VERB(open_far)
{
    far_context = use_primary_context(FAR);
    far_kernels = load_kernels();
}

VERB(reset_far)
{
    destroy_graphs();
    destroy_streams_and_events();
    CALL(cuDevicePrimaryCtxReset(FAR));
    forget_blocks_of_context(FAR);
    verb_open_far(given);
}

void close_far(void)
{
    if (far_context)
        CALL(cuDevicePrimaryCtxReset(FAR));
    far_context = NULL;
}

VERB(enable_peer)
{
    use_device(given[0]);
    CALL(cuCtxEnablePeerAccess(context_on(!given[0]), 0));
}

VERB(disable_peer)
{
    use_device(given[0]);
    CALL(cuCtxDisablePeerAccess(context_on(!given[0])));
}

VERB(open_mapping)
{
    const struct block *block = &blocks[given[0]];
    const CUmemAccessDesc access = access_for(!block->gpu, given[1]);
    CALL(cuMemSetAccess(block->device, block->size, &access, 1));
}

VERB(peer_copy)
{
    FOR_WINDOWS (window)
        CALL(cuMemcpyPeerAsync(window_of(given[1], window), context_on(blocks[given[1]].gpu),
                               window_of(given[2], window), context_on(blocks[given[2]].gpu), WINDOW_BYTES,
                               stream_at(given[0])));
}

VERB(copy_rows)
{
    FOR_WINDOWS (window) {
        const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                    .srcDevice = window_of(given[2], window),
                                    .srcPitch = WINDOW_BYTES / 2,
                                    .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                    .dstDevice = window_of(given[1], window),
                                    .dstPitch = WINDOW_BYTES / 2,
                                    .WidthInBytes = WINDOW_BYTES / 2,
                                    .Height = 2};
        CALL(cuMemcpy2DAsync(&rows, stream_at(given[0])));
    }
}
