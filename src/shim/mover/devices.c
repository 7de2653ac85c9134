#include "mover/devices.h"

#include "arch/x86_64/spawn.h"
#include "base/process.h"
#include "gate/gate.h"

#include <sys/prctl.h>

PER_PROCESS struct mover_device mover_devices[RECORD_MAX_DEVICES];

struct task {
    CUresult (*step)(struct mover_device *device);
    struct mover_device *device;
    pthread_t thread;
    CUresult result;
    bool has_thread;
};

static void *run_thread(void *argument)
{
    struct task *task = argument;
    // Its creator may not have named it yet.
    prctl(PR_SET_NAME, COPY_THREAD_NAME);
    gate_exempt_thread();
    task->result = task->step(task->device);
    return NULL;
}

CUresult devices_run_chosen(CUresult (*step)(struct mover_device *device))
{
    struct task tasks[RECORD_MAX_DEVICES], *end = tasks;
    FOR_EACH_MOVER_DEVICE (device)
        if (device->chosen_count)
            *end++ = (struct task){.step = step, .device = device};
    for (struct task *task = tasks + 1; task < end; task++)
        task->has_thread = spawn_thread(&task->thread, COPY_THREAD_NAME, run_thread, task);
    CUresult error = CUDA_SUCCESS;
    for (struct task *task = tasks; task < end; task++) {
        if (task->has_thread)
            pthread_join(task->thread, NULL);
        else
            task->result = step(task->device);
        error = error ? error : task->result;
    }
    return error;
}
