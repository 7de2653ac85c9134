#include "share/room_request.h"

#include "arch/x86_64/arch.h"
#include "base/atomic.h"
#include "base/clock.h"
#include "base/process.h"
#include "gate/worker_wakeup.h"
#include "ledger/record.h"
#include "share/wait_limit.h"
#include "sleep/exiting.h"
#include "sleep/state.h"

#define RENEWAL_INTERVAL (100 * MILLISECOND)
#define WAITING_LEASE (2 * SECOND)
// Making a context can take seconds, and the call may first have to wait for a restore.
#define CALL_LEASE (10 * SECOND)

enum stage {
    STAGE_FREE,
    STAGE_PREPARING,
    STAGE_WAITING,
    STAGE_ANSWERED,
    STAGE_COUNT
};

static PER_PROCESS struct {
    unsigned word; // a serial number times STAGE_COUNT, plus the stage
    uint64_t expires;
    int device;
    uint64_t least, wanted, granted;
} request;

// The word of this thread's request, while it has been granted.
static PER_THREAD unsigned own_grant;

static unsigned at_stage(unsigned word, enum stage stage)
{
    return word - word % STAGE_COUNT + stage;
}

static bool change(unsigned from, unsigned to)
{
    if (!__atomic_compare_exchange_n(&request.word, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return false;
    arch_wake_waiters(&request.word);
    worker_wakeup_send();
    return true;
}

static bool is_free(unsigned word)
{
    return word % STAGE_COUNT == STAGE_FREE || ATOMIC_GET(request.expires) < clock_now();
}

// Returns its word, or 0.
static unsigned try_to_post(unsigned word, int device, uint64_t least, uint64_t wanted)
{
    unsigned own = at_stage(word, STAGE_PREPARING) + STAGE_COUNT;
    ATOMIC_SET(request.expires, clock_now() + WAITING_LEASE);
    if (!change(word, own))
        return 0;
    ATOMIC_SET(request.device, device);
    ATOMIC_SET(request.least, least);
    ATOMIC_SET(request.wanted, wanted);
    return change(own, at_stage(own, STAGE_WAITING)) ? at_stage(own, STAGE_WAITING) : 0;
}

static uint64_t take_answer(unsigned word)
{
    uint64_t granted = ATOMIC_GET(request.granted);
    ATOMIC_SET(request.expires, clock_now() + CALL_LEASE);
    own_grant = word;
    if (!granted)
        room_request_end();
    return granted;
}

uint64_t room_request_wait(int device, uint64_t least, uint64_t wanted, const char *call)
{
    room_request_end();
    uint64_t began = clock_now();
    for (unsigned own = 0;;) {
        unsigned word = ATOMIC_GET(request.word);
        if (own && word == at_stage(own, STAGE_ANSWERED))
            return take_answer(word);
        if (word == own && own) {
            ATOMIC_SET(request.expires, clock_now() + WAITING_LEASE);
        } else if (is_free(word)) {
            own = try_to_post(word, device, least, wanted);
            continue;
        }
        if ((clock_now() - began >= RENEWAL_INTERVAL && exiting_check_thread()) ||
            sleep_phase() == PHASE_LOST || wait_limit_has_passed(began, call)) {
            if (!own || change(own, at_stage(own, STAGE_FREE)) ||
                ATOMIC_GET(request.word) != at_stage(own, STAGE_ANSWERED))
                return 0;
            continue;
        }
        arch_wait_while(&request.word, word, RENEWAL_INTERVAL);
    }
}

void room_request_end(void)
{
    if (own_grant)
        change(own_grant, at_stage(own_grant, STAGE_FREE));
    own_grant = 0;
}

struct room_request room_request_read(void)
{
    unsigned word = ATOMIC_GET(request.word);
    if (is_free(word) || word % STAGE_COUNT == STAGE_PREPARING)
        return (struct room_request){REQUEST_NONE, .serial = word};
    return (struct room_request){word % STAGE_COUNT == STAGE_WAITING ? REQUEST_WAITING : REQUEST_GRANTED,
                                 word, ATOMIC_GET(request.device), ATOMIC_GET(request.least),
                                 ATOMIC_GET(request.wanted)};
}

void room_request_answer(const struct room_request *answered, uint64_t bytes)
{
    ATOMIC_SET(request.granted, bytes);
    change(answered->serial, at_stage(answered->serial, STAGE_ANSWERED));
}
