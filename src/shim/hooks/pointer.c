// Questions about a pointer, which must not show that a block was made from VMM.
#include "blocks/ipc_anchors.h"
#include "blocks/ipc_import.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "gate/gate.h"
#include "hooks/hooks.h"
#include "ledger/record.h"

// Some headers lack these.
enum {
    ATTRIBUTE_MAPPING_SIZE = 18,
    ATTRIBUTE_MAPPING_BASE = 19,
    ATTRIBUTE_MEMORY_BLOCK_ID = 20,
    ATTRIBUTE_CAN_DECOMPRESS = 21,
    CONTEXT_SYNCS_MEMORY_OPERATIONS = 0x80
};

static struct movable_block find_block(CUdeviceptr pointer)
{
    struct movable_block block =
        pool_blocks_contain(pointer) ? pool_blocks_find(pointer) : movable_find(pointer);
    return block.address || block.mapping.size ? block : ipc_import_find(pointer);
}

// The driver's differs from extent to extent and changes with each sleep. Its own count never gets this far.
static unsigned long long unique_id(const struct movable_block *block, uint64_t id)
{
    return id | 1ULL << (block->is_pooled ? 61 : 62);
}

static void correct(const struct movable_block *block, CUpointer_attribute attribute, void *value)
{
    if (!block->address || !value)
        return;
    switch ((int)attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = block->context;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(unsigned *)value = block->syncs_memory_operations;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = unique_id(block, block->id);
        break;
    case ATTRIBUTE_MEMORY_BLOCK_ID:
        *(unsigned long long *)value = unique_id(block, block->is_pooled ? block->id : block->mapping_id);
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case ATTRIBUTE_CAN_DECOMPRESS: // the driver says so of its own blocks, even on a GPU that has no engine
                                   // for it
        *(bool *)value = !block->is_pooled;
        break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        *(bool *)value = *(bool *)value && !block->is_pooled;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = block->address;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = block->size;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(unsigned *)value = CU_MEM_HANDLE_TYPE_NONE;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)value = block->pool;
        break;
    case ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)value = block->is_pooled ? *(size_t *)value : block->mapping.size;
        break;
    case ATTRIBUTE_MAPPING_BASE:
        *(CUdeviceptr *)value = block->is_pooled ? *(CUdeviceptr *)value : block->mapping.address;
        break;
    default:
        break;
    }
}

// What lies between our blocks is mapped too, but the driver must see no block there.
static CUdeviceptr as_driver_sees(CUdeviceptr pointer, const struct movable_block *block)
{
    return !block->address && (block->mapping.size || pool_blocks_contain(pointer)) ? 0 : pointer;
}

CUresult hook_get_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr pointer)
{
    struct movable_block block = find_block(pointer);
    CUresult result = REAL(hook_get_address_range)(base, size, as_driver_sees(pointer, &block));
    if (!result) {
        correct(&block, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, base);
        correct(&block, CU_POINTER_ATTRIBUTE_RANGE_SIZE, size);
    }
    return result;
}

CUresult hook_get_pointer_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    struct movable_block block = find_block(pointer);
    CUresult result = REAL(hook_get_pointer_attribute)(value, attribute, as_driver_sees(pointer, &block));
    if (!result)
        correct(&block, attribute, value);
    if (!result && attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
        gate_note_sharing();
    return result;
}

CUresult hook_get_pointer_attributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr pointer)
{
    struct movable_block block = find_block(pointer);
    CUresult result =
        REAL(hook_get_pointer_attributes)(count, attributes, values, as_driver_sees(pointer, &block));
    for (unsigned i = 0; !result && i < count; i++)
        correct(&block, attributes[i], values[i]);
    return result;
}

// VMM memory has no such setting of its own, so the driver offers it for a whole context.
static CUresult sync_memory_operations(CUcontext context)
{
    unsigned flags;
    CUresult result = driver.context_push(context);
    if (result)
        return result;
    if (!(result = driver.context_get_flags(&flags)))
        result = driver.context_set_flags(flags | CONTEXT_SYNCS_MEMORY_OPERATIONS);
    driver_pop_context();
    return result;
}

// A pool's block belongs to no context, and any may use it.
static CUresult sync_wherever_used(const struct movable_block *block)
{
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_CONTEXT (context) {
        CUcontext handle = context->handle;
        if (!result && handle && (block->is_pooled || handle == block->context))
            result = sync_memory_operations(handle);
    }
    return result;
}

// The one attribute that can be set prepares a block for RDMA.
static CUresult anchor_on_success(CUresult result, CUdeviceptr address, size_t size)
{
    if (!result && !ipc_anchor_range(address, size))
        gate_note_sharing();
    return result;
}

CUresult hook_set_pointer_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    struct movable_block block = find_block(pointer);
    if (!block.address || !value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return anchor_on_success(
            REAL(hook_set_pointer_attribute)(value, attribute, as_driver_sees(pointer, &block)), pointer, 1);
    bool syncs = *(const unsigned char *)value;
    CUresult result = syncs ? sync_wherever_used(&block) : CUDA_SUCCESS;
    if (result)
        return result;
    // Each passes over a pointer that is not its own.
    movable_set_syncing(pointer, syncs);
    pool_blocks_set_syncing(pointer, syncs);
    ipc_import_set_syncing(pointer, syncs);
    return anchor_on_success(result, block.address, block.size);
}
