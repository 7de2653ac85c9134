#include "blocks/ipc_ties.h"

#include "base/lock.h"
#include "gate/worker_wakeup.h"
#include "ledger/record.h"
#include "stacks/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct ipc_ties ties;
} ours;

static void add(enum tie_side side, uint64_t tie)
{
    lock_take(&ours.lock, LOCK_LEAF);
    uint64_t *place = ours.ties.of[side], *end = place + TIES_OF_A_SIDE;
    while (place < end && *place && *place != tie)
        place++;
    bool is_new = place < end && !*place;
    if (is_new)
        *place = tie;
    ours.ties.serial++;
    lock_release(&ours.lock, LOCK_LEAF);
    if (is_new)
        worker_wakeup_send();
}

void ipc_tie_by_handle(enum tie_side side, const void *handle, size_t size)
{
    add(side, hash_bytes(handle, size));
}

// The owner of an open file goes with it to other processes, and has no effect without O_ASYNC.
void ipc_tie_by_descriptor(enum tie_side side, int descriptor)
{
    int saved_errno = errno;
    if (side == AS_EXPORTER)
        fcntl(descriptor, F_SETOWN, getpid());
    pid_t exporter = fcntl(descriptor, F_GETOWN);
    if (exporter > 0)
        add(side, record.header->pid_namespace << 32 | (uint32_t)exporter);
    errno = saved_errno;
}

struct ipc_ties ipc_ties_get(void)
{
    lock_take(&ours.lock, LOCK_LEAF);
    struct ipc_ties ties = ours.ties;
    lock_release(&ours.lock, LOCK_LEAF);
    return ties;
}

void ipc_ties_clear(uint64_t serial)
{
    lock_take(&ours.lock, LOCK_LEAF);
    if (ours.ties.serial == serial)
        ours.ties = (struct ipc_ties){.serial = serial};
    lock_release(&ours.lock, LOCK_LEAF);
}
