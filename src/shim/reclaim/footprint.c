#include "reclaim/footprint.h"

#include "base/units.h"
#include "blocks/pool_blocks.h"
#include "driver/driver.h"
#include "driver/nvml.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/pools.h"
#include "mover/mover.h"
#include "mover/stack_limit.h"

#define ALL_DEVICES (-1)

static void update_pool(struct record_pool *pool)
{
    CUmemoryPool handle = (CUmemoryPool)pool->handle;
    cuuint64_t reserved, used, threshold;
    if (pool_blocks_attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved) ||
        pool_blocks_attribute(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used) ||
        pool_blocks_attribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold))
        return;
    RECORD_SET(pool->reserved_bytes, reserved);
    RECORD_SET(pool->used_bytes, used);
    RECORD_SET(pool->release_threshold, threshold);
}

static void update_current_context(struct context *context)
{
    size_t limit;
    if (!driver.context_get_limit(&limit, CU_LIMIT_STACK_SIZE)) {
        RECORD_SET(context->entry->stack_limit, limit);
        RECORD_SET(context->entry->local_bytes,
                   subtract_or_zero(limit, context->first_stack_limit) * context->resident_threads);
    }
    cuuint64_t reserved, used;
    if (!driver.graph_memory_attribute(context->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved) &&
        !driver.graph_memory_attribute(context->device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used)) {
        RECORD_SET(record.header->devices[context->device].graph_reserved_bytes, reserved);
        RECORD_SET(record.header->devices[context->device].graph_used_bytes, used);
    }
}

void footprint_update_pools(void)
{
    for (uint32_t id = pools_next(0); id; id = pools_next(id))
        update_pool(pools_entry(id));
}

void footprint_update(void)
{
    footprint_update_pools();
    FOR_EACH_CONTEXT (context) {
        if (driver.context_push(context->handle) == CUDA_SUCCESS) {
            update_current_context(context);
            driver_pop_context();
        }
    }
    RECORD_SET(record.header->refreshed, record_now());
}

static bool is_among(uint32_t ordinal, int device)
{
    return device == ALL_DEVICES || ordinal == (uint32_t)device;
}

struct footprint footprint_recorded_on(int device)
{
    struct footprint footprint = {0};
    for (uint32_t id = pools_next(0); id; id = pools_next(id)) {
        const struct record_pool *pool = pools_entry(id);
        if (!is_among(pool->device, device))
            continue;
        footprint.reserved += RECORD_GET(pool->reserved_bytes);
        footprint.idle += subtract_or_zero(RECORD_GET(pool->reserved_bytes), RECORD_GET(pool->used_bytes));
    }
    for (uint32_t ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++) {
        const struct record_device *entry = &record.header->devices[ordinal];
        if (!is_among(ordinal, device))
            continue;
        footprint.reserved += RECORD_GET(entry->graph_reserved_bytes);
        footprint.idle +=
            subtract_or_zero(RECORD_GET(entry->graph_reserved_bytes), RECORD_GET(entry->graph_used_bytes));
    }
    for (uint32_t id = record_count(TABLE_CONTEXTS); id; id--) {
        const struct record_context *context = record_entry(TABLE_CONTEXTS, id);
        if (RECORD_GET(context->committed) && !(RECORD_GET(context->flags) & CONTEXT_DESTROYED) &&
            is_among(context->device, device)) {
            footprint.local += RECORD_GET(context->local_bytes);
            footprint.contexts += RECORD_GET(context->own_bytes);
        }
    }
    return footprint;
}

struct footprint footprint_recorded(void)
{
    return footprint_recorded_on(ALL_DEVICES);
}

static uint64_t known(struct footprint footprint, uint64_t unpooled, uint64_t absent)
{
    return subtract_or_zero(unpooled + footprint.reserved + footprint.local + footprint.contexts, absent);
}

uint64_t footprint_known_on(int device)
{
    return known(footprint_recorded_on(device), blocks_unpooled_bytes_on(device),
                 mover_absent_on(device) + stack_limit_absent_on(device));
}

uint64_t footprint_known(void)
{
    return known(footprint_recorded(), blocks_totals().unpooled_bytes,
                 mover_absent_bytes() + stack_limit_absent_bytes());
}

static struct device_usage measure_usage(int device)
{
    struct record_device *entry = &record.header->devices[device];
    if (!RECORD_GET(entry->committed))
        return (struct device_usage){0};
    struct device_usage usage = nvml_usage(device);
    RECORD_SET(entry->process_bytes, usage.ours);
    return usage;
}

uint64_t footprint_held_on(int device)
{
    struct device_usage usage = measure_usage(device);
    return usage.lists_us ? usage.ours : footprint_known_on(device);
}

uint64_t footprint_held(void)
{
    bool is_listed = false;
    uint64_t listed = 0;
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        struct device_usage usage = measure_usage(device);
        listed += usage.ours;
        is_listed |= usage.lists_us;
    }
    return is_listed ? listed : footprint_known();
}
