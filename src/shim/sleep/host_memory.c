#include "sleep/host_memory.h"

#include "base/clock.h"
#include "base/host.h"
#include "base/options.h"
#include "base/units.h"
#include "gate/closing.h"
#include "mover/copier.h"
#include "mover/home.h"
#include "mover/host_margin.h"
#include "room/queue.h"

#include <string.h>

#define PATIENCE (5 * SECOND)
#define PLENTY (UINT64_C(1) << 48)

static bool read_free(int slot, uint64_t *free_bytes)
{
    (void)slot;
    *free_bytes = subtract_or_zero(host_available_memory().bytes, host_margin());
    return true;
}

struct result host_memory_reserve(uint64_t bytes)
{
    const struct need need = {HOST_SLOT, entry_resource_id("host"), bytes, bytes, read_free};
    struct result result;
    for (uint64_t deadline = clock_now() + PATIENCE;; clock_pause(10 * MILLISECOND)) {
        result = queue_check(&need, 1);
        if (is_done(&result))
            result = queue_reserve(&need, 1);
        bool is_others_turn =
            result.reason == REASON_ROOM_RESERVED || result.reason == REASON_EARLIER_IN_QUEUE;
        if (!is_others_turn || gate_waiting_call() || clock_now() >= deadline)
            break;
    }
    if (is_done(&result)) {
        host_margin_note_sleep();
        return result;
    }
    if (result.reason == REASON_DESCRIPTORS)
        return result_refused(REASON_FEW_DESCRIPTORS, NULL);
    struct host_memory memory = host_available_memory();
    struct result refusal = result_refused(REASON_HOST_MEMORY, memory.limit);
    uint64_t margin = host_margin();
    refusal.needed = bytes + margin;
    refusal.available = smaller(memory.bytes, result.available + margin);
    return refusal;
}

void host_memory_release(void)
{
    queue_leave(HOST_QUEUE);
}

struct host_room host_memory_room(void)
{
    if (*options.sleep_dir)
        return (struct host_room){PLENTY, PLENTY, 0};
    struct host_memory memory = host_available_memory();
    uint64_t spare = smaller(subtract_or_zero(memory.bytes, host_margin()), PLENTY),
             kept = homes_host_bytes();
    uint64_t limit = smaller(options.host_limit, PLENTY);
    uint64_t buffers = 0;
    FOR_EACH_MOVER_DEVICE (device)
        buffers += copier_buffer_bytes(&device->copier, vmm_movable_on(ordinal_of(device)) ? limit : 0);
    return (struct host_room){smaller(kept + spare, subtract_or_zero(limit, buffers)), kept,
                              strcmp(memory.limit, "the host") == 0 ? spare : PLENTY};
}
