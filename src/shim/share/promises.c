#include "share/promises.h"

#include "base/atomic.h"
#include "base/process.h"
#include "driver/driver.h"
#include "reclaim/footprint.h"

PER_PROCESS bool promises_exist;

static PER_PROCESS struct {
    uint64_t promised, idle;
} gpus[ENTRY_GPUS];

void promises_set(const uint64_t bytes[ENTRY_GPUS])
{
    bool has_any = false;
    for (int device = 0; device < ENTRY_GPUS; device++) {
        ATOMIC_SET(gpus[device].promised, bytes[device]);
        has_any |= bytes[device] != 0;
    }
    ATOMIC_SET(promises_exist, has_any);
}

void promises_note_idle_pools(void)
{
    for (int device = 0; device < driver.visible_devices && device < ENTRY_GPUS; device++)
        ATOMIC_SET(gpus[device].idle, footprint_recorded_on(device).idle);
}

uint64_t promises_against(int device, uint64_t size)
{
    return device >= 0 && device < ENTRY_GPUS && size > ATOMIC_GET(gpus[device].idle)
               ? ATOMIC_GET(gpus[device].promised)
               : 0;
}
