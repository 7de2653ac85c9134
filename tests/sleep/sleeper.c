#include "sleeper.h"

#define MIB_WORDS (MIB / sizeof(uint32_t))

void write_pattern(CUdeviceptr start, size_t size, uint32_t first)
{
    for (size_t i = 0; i < size / MIB; i++)
        CHECK(cuMemsetD32(start + i * MIB, first + i, MIB_WORDS));
    CHECK(cuCtxSynchronize());
}

void expect_pattern(CUdeviceptr start, size_t size, uint32_t first)
{
    for (size_t i = 0; i < size / MIB; i++)
        EXPECT_FILLED(start + i * MIB, MIB_WORDS, first + i);
}

CUmemGenericAllocationHandle exportable_memory(CUmemAllocationHandleType type)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes = type,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle handle;
    const CUresult result = cuMemCreate(&handle, GRAIN, &properties, 0);
    if (result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED)
        skip_because("this machine has no such handles");
    CHECK(result);
    return handle;
}

CUdeviceptr map_grain(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, GRAIN, 0, 0, 0));
    map_allocation(start, GRAIN, handle);
    return start;
}

static uint32_t first_value(const struct model *model, size_t block)
{
    return model->version << 16 | (uint32_t)block << 8;
}

static void write_next_version(struct model *model)
{
    model->version++;
    for (size_t i = 0; i < COUNT_OF(model->blocks); i++)
        write_pattern(model->blocks[i].start, model->blocks[i].size, first_value(model, i));
}

struct model load_model(void)
{
    return load_model_with(13 * MIB);
}

struct model load_model_with(size_t largest_block)
{
    CUmemGenericAllocationHandle kept, released;
    use_primary_context(0);
    struct model model = {.blocks = {
                              {plain_block(MIB), MIB},
                              {plain_block(largest_block), largest_block},
                              {pool_block(MIB, NULL), MIB},
                              {mapped_block(GRAIN, &kept), GRAIN},
                              {mapped_block(GRAIN, &released), GRAIN},
                          }};
    CHECK(cuMemRelease(released));
    write_next_version(&model);
    return model;
}

void use_model(struct model *model)
{
    for (size_t i = 0; i < COUNT_OF(model->blocks); i++)
        expect_pattern(model->blocks[i].start, model->blocks[i].size, first_value(model, i));
    write_next_version(model);
}

size_t fall_asleep(void)
{
    struct vacate_result result;
    if (vacate_sleep(&result) != VACATE_DONE)
        fail_at(__FILE__, __LINE__, "no sleep: %s", result.message);
    EXPECT(is_asleep());
    return result.held_before - result.held_after;
}

bool is_asleep(void)
{
    return totals().asleep;
}

void expect_refusal(const char *reason)
{
    struct vacate_result result;
    if (vacate_sleep(&result) != VACATE_REFUSED || !strstr(result.message, reason))
        fail_at(__FILE__, __LINE__, "expected a refusal with \"%s\", got: %s", reason, result.message);
    EXPECT(!is_asleep());
}
