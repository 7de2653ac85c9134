#include "neighbours/restores.h"

#include "base/clock.h"
#include "gate/worker_wakeup.h"
#include "neighbours/notices.h"

// Longer than a stopped member takes to count as silent.
#define PATIENCE (5 * SECOND)
#define POLL_INTERVAL (2 * MILLISECOND)
#define WAITING_INTERVAL (50 * MILLISECOND)

static bool has_gpu_in_common(const struct entry *other)
{
    const struct entry *own = members_own_entry();
    for (int slot = HOST_SLOT + 1; slot < ENTRY_RESOURCES; slot++)
        if (entry_find(other, own->head.resources[slot].id) >= 0)
            return true;
    return false;
}

static bool is_active_with(const struct entry *other, unsigned flag, const struct neighbours *neighbours)
{
    return other->body.flags & flag && !entry_is_silent(other, neighbours->read_at) &&
           has_gpu_in_common(other);
}

static struct result notify_running_members(void)
{
    struct neighbours neighbours;
    struct result result = members_read(&neighbours) ? result_done() : result_few_descriptors();
    FOR_EACH_NEIGHBOUR (other, &neighbours) {
        if (is_active_with(other, MEMBER_RUNS, &neighbours)) {
            result = result_failed(REASON_NEIGHBOUR_RUNS, members_label(other).text);
            notices_send(other);
        }
    }
    members_free(&neighbours);
    return result;
}

struct result restores_begin(void)
{
    members_set_flag(MEMBER_RESTORES, true);
    struct result result;
    for (uint64_t deadline = clock_now() + PATIENCE;
         (result = notify_running_members()).reason == REASON_NEIGHBOUR_RUNS && clock_now() < deadline;)
        clock_pause(POLL_INTERVAL);
    return result;
}

void restores_end(void)
{
    if (!(members_own_entry()->body.flags & MEMBER_RESTORES))
        return;
    members_set_flag(MEMBER_RESTORES, false);
    struct neighbours neighbours;
    members_read(&neighbours);
    FOR_EACH_NEIGHBOUR (other, &neighbours)
        if (is_active_with(other, MEMBER_AWAITS_RESTORE, &neighbours))
            notices_send(other);
    members_free(&neighbours);
}

bool restores_are_under_way(const struct neighbours *neighbours)
{
    FOR_EACH_NEIGHBOUR (other, neighbours)
        if (is_active_with(other, MEMBER_RESTORES, neighbours))
            return true;
    return false;
}

void restores_stop_running(void)
{
    members_set_flag(MEMBER_RUNS, false);
}

static bool sees_restore(void)
{
    struct neighbours neighbours;
    members_read(&neighbours);
    bool is_under_way = restores_are_under_way(&neighbours);
    members_free(&neighbours);
    return is_under_way;
}

void restores_await_running(void)
{
    if (!(members_own_entry()->body.flags & MEMBER_SHARES))
        return;
    for (members_set_flag(MEMBER_RUNS, true); sees_restore(); members_set_flag(MEMBER_RUNS, true)) {
        members_own_entry()->body.flags |= MEMBER_AWAITS_RESTORE;
        members_set_flag(MEMBER_RUNS, false);
        while (sees_restore())
            worker_wakeup_wait(clock_now() + WAITING_INTERVAL);
        members_own_entry()->body.flags &= ~MEMBER_AWAITS_RESTORE;
        worker_wakeup_send(); // in place of those that were taken here
    }
}
