/* Questions about a pointer. */
#include "memory.h"

#define ANSWER(type, answer)                                                                                 \
    *(type *)value = (answer);                                                                               \
    return CUDA_SUCCESS

struct range mapping_of(const struct block *block)
{
    const size_t unit = block->arena ? block->arena->chunk_size : 1;
    const CUdeviceptr start = block->range.start / unit * unit;
    return (struct range){start, ROUND_UP(block->range.start + block->range.size - start, unit)};
}

static CUresult describe(const struct block *block, CUdeviceptr address, CUpointer_attribute attribute,
                         void *value)
{
    /* Of VMM memory, the range is the whole reservation. */
    const struct range *range =
        block->kind == MAPPED_BLOCK ? range_find(&sim->reservations, address, 1) : &block->range;
    const CUmemorytype type = is_host_block(block) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    const bool is_in_reach = address && (!current_context() || current_context()->device == block->device ||
                                         can_reach(current_context(), block));
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        ANSWER(CUcontext, block->context ? block->context->handle : NULL);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        ANSWER(unsigned, address ? type : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = is_in_reach ? address : 0;
        return is_in_reach ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(void **)value = is_host_block(block) || block->kind == MANAGED_BLOCK ? (void *)address : NULL;
        return *(void **)value ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        ANSWER(unsigned, block->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        ANSWER(unsigned long long, block->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        ANSWER(unsigned, block->kind == MANAGED_BLOCK);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        ANSWER(int, block->device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        ANSWER(unsigned, address && block->kind == PLAIN_BLOCK);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        ANSWER(CUdeviceptr, range->start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        ANSWER(size_t, range->size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        ANSWER(unsigned, address != 0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        ANSWER(unsigned, block->kind == MAPPED_BLOCK ? mapping_handle_types(block) : 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        ANSWER(unsigned, address && block->kind == PLAIN_BLOCK);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        ANSWER(unsigned, is_in_reach ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : 0);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        ANSWER(size_t, mapping_of(block).size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        ANSWER(CUdeviceptr, mapping_of(block).start);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        ANSWER(CUmemoryPool, block->kind == POOL_BLOCK ? block->pool : NULL);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

API(cuPointerGetAttribute, void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(0);
    const struct block *block = block_around(address);
    REQUIRE(block && value, INVALID_VALUE);
    return describe(block, address, attribute, value);
}

/* Unlike the call for one attribute, this gives empty answers where that gives an invalid value. */
API(cuPointerGetAttributes, unsigned count, CUpointer_attribute *attributes, void **values,
    CUdeviceptr address)
{
    static const struct block nothing = {.device = CU_DEVICE_INVALID};
    ENTER(0);
    const struct block *block = block_around(address);
    for (unsigned i = 0; i < count; i++) {
        const CUresult result =
            describe(block ? block : &nothing, block ? address : 0, attributes[i], values[i]);
        REQUIRE(result != CUDA_ERROR_NOT_SUPPORTED, NOT_SUPPORTED);
    }
    return CUDA_SUCCESS;
}

API(cuPointerSetAttribute, const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(0);
    struct block *block = block_around(address);
    REQUIRE(block && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE);
    REQUIRE(block->kind != MAPPED_BLOCK, NOT_SUPPORTED);
    block->sync_memops = *(const unsigned *)value;
    return CUDA_SUCCESS;
}

API(cuMemGetAddressRange_v2, CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    const struct block *block = block_around(address);
    REQUIRE(block, NOT_FOUND);
    if (start)
        *start = block->range.start;
    if (size)
        *size = block->range.size;
    return CUDA_SUCCESS;
}
