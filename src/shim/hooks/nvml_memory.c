// What NVML tells a server that shares its GPU, or has a limit.
#include "base/options.h"
#include "base/units.h"
#include "driver/nvml.h"
#include "gate/gate.h"
#include "hooks/memory_info.h"
#include "reclaim/limit.h"
#include "share/membership.h"
#include "sleep/answers.h"
#include "sleep/wake_memory.h"

#include <string.h>

static void adjust_figures(nvml_device device, struct nvml_memory *memory)
{
    // The process may be asleep, or not have started CUDA.
    int ordinal = gate_hooks_are_enabled() ? nvml_cuda_device(device) : -1;
    uint64_t usable = memory->free + memory->used, free_now = memory->free, total = memory->total;
    if (membership_has_gpu(ordinal) && options.share_free == SHARE_FREE_OBTAINABLE)
        free_now = subtract_or_zero(smaller(free_now + membership_obtainable(ordinal), usable),
                                    wake_memory_published_need(ordinal));
    limit_apply(ordinal, false, &free_now, &total);
    *memory = (struct nvml_memory){total, free_now, smaller(usable, total) - free_now};
}

static void adjust(const struct gate_slot *slot, nvml_device device, void *memory)
{
    if (strcmp(slot->name, "nvmlDeviceGetMemoryInfo_v2") != 0) {
        adjust_figures(device, memory);
        return;
    }
    struct nvml_memory_v2 *second = memory;
    struct nvml_memory figures = {second->total, second->free, second->used};
    adjust_figures(device, &figures);
    uint64_t reserved =
        figures.total == second->total ? second->reserved : figures.total - figures.free - figures.used;
    *second = (struct nvml_memory_v2){second->version, figures.total, reserved, figures.free, figures.used};
}

int hook_nvml_memory(nvml_device device, void *memory)
{
    const struct gate_slot *slot = gate_current.slot;
    int result = REAL(hook_nvml_memory)(device, memory);
    if (result == NVML_OK)
        adjust(slot, device, memory);
    return result;
}

bool asleep_nvml_memory(const struct gate_slot *slot, const uintptr_t arguments[6], int *result)
{
    bool is_answered = asleep_nvml(slot, arguments, result);
    if (is_answered && *result == NVML_OK)
        adjust(slot, (nvml_device)arguments[0], (void *)arguments[1]);
    return is_answered;
}
