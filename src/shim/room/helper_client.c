#include "room/helper_client.h"

#include "arch/x86_64/arch.h"
#include "arch/x86_64/spawn.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/process.h"
#include "driver/loaded_modules.h"
#include "driver/nvml.h"
#include "driver/nvml_types.h"
#include "room/entry.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>

#define ANSWER_TIMEOUT (10 * SECOND)
#define UUID_SIZE 96

static PER_PROCESS struct {
    pthread_mutex_t lock;
    struct guarded_descriptor socket;
} helper;

static bool exchange(struct helper_message *message)
{
    int socket = descriptor_check(&helper.socket);
    struct helper_message answer;
    size_t received = 0;
    bool is_open = socket >= 0 && send(socket, message, sizeof *message, MSG_NOSIGNAL) == sizeof *message;
    for (uint64_t deadline = clock_now() + ANSWER_TIMEOUT; is_open && received < sizeof answer;) {
        poll(&(struct pollfd){socket, POLLIN, 0}, 1, 100);
        ssize_t got = recv(descriptor_check(&helper.socket), (char *)&answer + received,
                           sizeof answer - received, MSG_DONTWAIT);
        if (got > 0)
            received += (size_t)got;
        else
            is_open = got < 0 && errno == EAGAIN && clock_now() < deadline;
    }
    if (is_open)
        *message = answer;
    else
        descriptor_close(&helper.socket);
    return is_open;
}

static bool launch(void)
{
    const char *loader = loaded_module_at((void *)getauxval(AT_BASE)).path;
    char *argv[] = {*loader ? (char *)loader : ARCH_LOADER_PATH, (char *)process_shim_path(), "nvml-helper",
                    NULL};
    descriptor_close(&helper.socket);
    helper.socket = descriptor_guard(spawn_detached(argv));

    struct helper_message hello = {.operation = HELPER_HELLO};
    if (exchange(&hello) && hello.result == NVML_OK)
        return true;
    descriptor_close(&helper.socket);
    return false;
}

int helper_ask(struct helper_message *message)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_take(&helper.lock, LOCK_LEAF);
    bool answered = exchange(message) || (launch() && exchange(message));
    lock_release(&helper.lock, LOCK_LEAF);
    pthread_setcancelstate(cancel_state, NULL);
    return answered ? message->result : NVML_TIMED_OUT;
}

bool helper_start(void)
{
    return helper_ask(&(struct helper_message){.operation = HELPER_HELLO}) == NVML_OK;
}

bool helper_read_free(unsigned nvml_index, uint64_t *free_bytes)
{
    struct helper_message query = {.operation = HELPER_CALL,
                                   .arguments = {{ARGUMENT_DEVICE, nvml_index}, {ARGUMENT_DATA, 0}},
                                   .text = "nvmlDeviceGetMemoryInfo"};
    struct nvml_memory memory;
    if (helper_ask(&query) != NVML_OK)
        return false;
    memcpy(&memory, query.data, sizeof memory);
    *free_bytes = memory.free;
    return true;
}

// 0 if NVML does not answer. For the worker.
static uint64_t id_of(unsigned nvml_index)
{
    static PER_PROCESS uint64_t ids[NVML_MOST_DEVICES];
    struct helper_message query = {
        .operation = HELPER_CALL,
        .arguments = {{ARGUMENT_DEVICE, nvml_index}, {ARGUMENT_DATA, 0}, {ARGUMENT_NUMBER, UUID_SIZE}},
        .text = "nvmlDeviceGetUUID"};
    if (!ids[nvml_index] && helper_ask(&query) == NVML_OK)
        ids[nvml_index] = entry_resource_id((const char *)query.data);
    return ids[nvml_index];
}

bool helper_read_free_by_id(uint64_t id, uint64_t *free_bytes)
{
    for (unsigned index = 0; id && index < nvml_devices()->count; index++)
        if (id_of(index) == id)
            return helper_read_free(index, free_bytes);
    return false;
}

void helper_disown(void)
{
    descriptor_close(&helper.socket);
}
