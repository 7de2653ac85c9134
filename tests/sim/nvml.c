/* The simulated libnvidia-ml.so.1. */
#include "card.h"
#include "nvml_abi.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    UUID_TEXT_SIZE = 41,
    NVIDIA_VENDOR_ID = 0x10de,
    IDLE_CELSIUS = 30,
    IDLE_MILLIWATTS = 70000
};

struct nvml_device_opaque {
    char unused;
};

static struct nvml_device_opaque devices[MAX_DEVICES];
static atomic_int users;

static int enter(const char *symbol, bool needs_init)
{
    card_wait_until_restored();
    const int injected = card_injected_error(symbol);
    return injected ? injected : needs_init && users <= 0 ? NVML_NOT_INITIALIZED : NVML_OK;
}

#define ENTER(needs_init)                                                                                    \
    const int entered = enter(__func__, needs_init);                                                         \
    if (entered != NVML_OK)                                                                                  \
    return entered

#define ENTER_FOR(device)                                                                                    \
    ENTER(true);                                                                                             \
    if ((uintptr_t)(device) - (uintptr_t)devices >= (uintptr_t)card_settings()->cards)                       \
    return NVML_BAD_ARGUMENT

static int index_of(nvml_device device)
{
    return (int)(device - devices);
}

static int give_text(char *buffer, unsigned size, const char *text)
{
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? NVML_OK : NVML_BUFFER_TOO_SMALL;
}

int nvmlInitWithFlags(unsigned flags)
{
    ENTER(false);
    (void)flags;
    users++;
    return NVML_OK;
}

int nvmlInit_v2(void)
{
    ENTER(false);
    users++;
    return NVML_OK;
}

int nvmlShutdown(void)
{
    ENTER(true);
    users--;
    return NVML_OK;
}

const char *nvmlErrorString(int result)
{
    switch (result) {
    case NVML_OK:
        return "Success";
    case NVML_NOT_INITIALIZED:
        return "Uninitialized";
    case NVML_BAD_ARGUMENT:
        return "Invalid Argument";
    case NVML_NOT_FOUND:
        return "Not Found";
    case NVML_BUFFER_TOO_SMALL:
        return "Insufficient Size";
    default:
        return "Unknown Error";
    }
}

int nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    ENTER(true);
    const int cuda = card_settings()->driver_version;
    return give_text(version, size,
                     cuda >= 13000   ? "580.0.0"
                     : cuda >= 12090 ? "575.57.08"
                     : cuda >= 12080 ? "570.0.0"
                                     : "535.0.0");
}

int nvmlSystemGetNVMLVersion(char *version, unsigned size)
{
    ENTER(true);
    return give_text(version, size, "13.0.0");
}

int nvmlSystemGetCudaDriverVersion(int *version)
{
    return nvmlSystemGetCudaDriverVersion_v2(version);
}

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    ENTER(false);
    *version = card_settings()->driver_version;
    return NVML_OK;
}

static unsigned listed_cards(void)
{
    return card_settings()->hide_cards ? card_settings()->devices : card_settings()->cards;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    ENTER(true);
    *count = listed_cards();
    return NVML_OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device)
{
    ENTER(true);
    if (index >= listed_cards())
        return NVML_BAD_ARGUMENT;
    *device = &devices[card_settings()->hide_cards ? card_settings()->card_of[index] : (int)index];
    return NVML_OK;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvml_device *device)
{
    ENTER(true);
    const int index = card_with_bus_id(bus_id);
    if (index < 0)
        return NVML_NOT_FOUND;
    *device = &devices[index];
    return NVML_OK;
}

static const char *uuid_text(int index, char text[UUID_TEXT_SIZE])
{
    unsigned char uuid[16];
    card_uuid(index, uuid);
    char *end = stpcpy(text, "GPU");
    for (int i = 0; i < 16; i++)
        end += sprintf(end, "%s%02x", i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid[i]);
    return text;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, nvml_device *device)
{
    ENTER(true);
    char text[UUID_TEXT_SIZE];
    for (int index = 0; index < card_settings()->cards; index++) {
        if (strcmp(uuid, uuid_text(index, text)) == 0) {
            *device = &devices[index];
            return NVML_OK;
        }
    }
    return NVML_NOT_FOUND;
}

int nvmlDeviceGetUUID(nvml_device device, char *uuid, unsigned size)
{
    ENTER_FOR(device);
    char text[UUID_TEXT_SIZE];
    return give_text(uuid, size, uuid_text(index_of(device), text));
}

int nvmlDeviceGetName(nvml_device device, char *name, unsigned size)
{
    ENTER_FOR(device);
    return give_text(name, size, CARD_NAME);
}

int nvmlDeviceGetMinorNumber(nvml_device device, unsigned *minor)
{
    ENTER_FOR(device);
    *minor = index_of(device);
    return NVML_OK;
}

int nvmlDeviceGetIndex(nvml_device device, unsigned *index)
{
    return nvmlDeviceGetMinorNumber(device, index);
}

int nvmlDeviceGetPciInfo_v3(nvml_device device, struct pci_info *pci)
{
    ENTER_FOR(device);
    *pci = (struct pci_info){.bus = card_bus(index_of(device)), .device_id = NVIDIA_VENDOR_ID};
    snprintf(pci->short_bus_id, sizeof pci->short_bus_id, CARD_BUS_ID_FORMAT, 4, 0, pci->bus & UINT8_MAX);
    snprintf(pci->bus_id, sizeof pci->bus_id, CARD_BUS_ID_FORMAT, 8, 0, pci->bus);
    return NVML_OK;
}

int nvmlDeviceGetMigMode(nvml_device device, unsigned *current, unsigned *pending)
{
    ENTER_FOR(device);
    if (!current || !pending)
        return NVML_BAD_ARGUMENT;
    *current = *pending = card_settings()->mig;
    return NVML_OK;
}

static struct nvml_memory memory_of(nvml_device device)
{
    const size_t total = card_settings()->capacity, used = card_used_bytes(index_of(device));
    return (struct nvml_memory){.total = total, .free = total - used, .used = used};
}

int nvmlDeviceGetMemoryInfo(nvml_device device, struct nvml_memory *memory)
{
    ENTER_FOR(device);
    *memory = memory_of(device);
    return NVML_OK;
}

int nvmlDeviceGetMemoryInfo_v2(nvml_device device, struct nvml_memory_v2 *memory)
{
    ENTER_FOR(device);
    if (memory->version != NVML_MEMORY_V2)
        return NVML_VERSION_MISMATCH;
    const struct nvml_memory now = memory_of(device);
    *memory = (struct nvml_memory_v2){NVML_MEMORY_V2, now.total, 0, now.free, now.used};
    return NVML_OK;
}

int nvmlDeviceGetUtilizationRates(nvml_device device, struct nvml_utilization *utilization)
{
    ENTER_FOR(device);
    *utilization = (struct nvml_utilization){0};
    return NVML_OK;
}

int nvmlDeviceGetTemperature(nvml_device device, int sensor, unsigned *celsius)
{
    ENTER_FOR(device);
    *celsius = IDLE_CELSIUS;
    return sensor == 0 ? NVML_OK : NVML_BAD_ARGUMENT;
}

int nvmlDeviceGetTemperatureV(nvml_device device, struct temperature_query *query)
{
    ENTER_FOR(device);
    if (query->version != TEMPERATURE_QUERY_V1)
        return NVML_VERSION_MISMATCH;
    query->celsius = IDLE_CELSIUS;
    return query->sensor == 0 ? NVML_OK : NVML_BAD_ARGUMENT;
}

int nvmlDeviceGetPowerUsage(nvml_device device, unsigned *milliwatts)
{
    ENTER_FOR(device);
    *milliwatts = IDLE_MILLIWATTS;
    return NVML_OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(nvml_device device, unsigned *count,
                                            struct nvml_process *processes)
{
    ENTER_FOR(device);
    const struct tenant *tenants = card_tenants();
    const unsigned room = *count;
    *count = 0;
    for (int i = 0; i < MAX_TENANTS && !card_settings()->hide_pids; i++) {
        const int64_t pid = tenants[i].pid;
        const uint64_t used = tenants[i].used[index_of(device)];
        if (pid <= 0 || used == 0)
            continue;
        const uint64_t shown = card_settings()->confuse_pids ? 2 << 20 : used;
        if (*count < room)
            processes[*count] = (struct nvml_process){(unsigned)pid, shown, UINT32_MAX, UINT32_MAX};
        ++*count;
    }
    return *count <= room ? NVML_OK : NVML_BUFFER_TOO_SMALL;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(nvml_device device, unsigned *count,
                                             struct nvml_process *processes)
{
    ENTER_FOR(device);
    (void)processes;
    *count = 0;
    return NVML_OK;
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(nvml_device device, unsigned *count,
                                               struct nvml_process *processes)
{
    return nvmlDeviceGetGraphicsRunningProcesses_v3(device, count, processes);
}
