#include "core.h"

#include <stdio.h>

#undef cuDeviceGetUuid

static int card_of(CUdevice device)
{
    return card_settings()->card_of[device];
}

API(cuDeviceGetCount, int *count)
{
    ENTER(WHILE_LOCKED);
    *count = card_settings()->devices;
    return CUDA_SUCCESS;
}

API(cuDeviceGet, CUdevice *device, int ordinal)
{
    ENTER(WHILE_LOCKED);
    REQUIRE_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

API(cuDeviceGetName, char *name, int size, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    snprintf(name, size, CARD_NAME);
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid_v2, CUuuid *uuid, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    card_uuid(card_of(device), (unsigned char *)uuid->bytes);
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid, CUuuid *uuid, CUdevice device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

API(cuDeviceGetPCIBusId, char *bus_id, int size, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    snprintf(bus_id, size, CARD_BUS_ID_FORMAT, 4, 0, card_bus(card_of(device)));
    return CUDA_SUCCESS;
}

API(cuDeviceTotalMem_v2, size_t *bytes, CUdevice device)
{
    ENTER(0);
    REQUIRE_DEVICE(device);
    *bytes = card_settings()->capacity;
    return CUDA_SUCCESS;
}

API(cuDeviceGetAttribute, int *value, CUdevice_attribute attribute, CUdevice device)
{
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = MULTIPROCESSORS,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = THREADS_PER_MULTIPROCESSOR,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED] = 1,
    };
    ENTER(0);
    REQUIRE_DEVICE(device);
    REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? (int)card_bus(card_of(device)) : values[attribute];
    return CUDA_SUCCESS;
}

API(cuMemGetInfo_v2, size_t *free_bytes, size_t *total_bytes)
{
    ENTER(NEEDS_CONTEXT | WHILE_LOCKED);
    REQUIRE(sim->state == CU_PROCESS_STATE_RUNNING || sim->state == CU_PROCESS_STATE_LOCKED,
            OPERATING_SYSTEM);
    if (free_bytes)
        *free_bytes = card_settings()->capacity - card_used_bytes(card_of(current_context()->device));
    if (total_bytes)
        *total_bytes = card_settings()->capacity;
    return CUDA_SUCCESS;
}
