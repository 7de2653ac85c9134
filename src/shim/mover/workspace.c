#include "mover/workspace.h"

#include "driver/driver.h"
#include "ledger/contexts.h"
#include "mover/copier.h"
#include "mover/extents.h"
#include "mover/home.h"

bool workspace_is_alive(const struct mover_device *device)
{
    const struct context *context = device->workspace.handle ? contexts_find(device->workspace.handle) : NULL;
    return context && context->id == device->workspace.id;
}

bool workspace_can_be_had(const struct mover_device *device)
{
    return contexts_find_on(ordinal_of(device)) != NULL;
}

CUresult workspace_enter(struct mover_device *device)
{
    if (!workspace_is_alive(device)) {
        copier_forget_context(&device->copier);
        kernels_forget_context(&device->kernels);
        FOR_EACH_EXTENT_ON (device, extent)
            home_forget_pinning(extent);
        const struct context *context = contexts_find_on(ordinal_of(device));
        device->workspace =
            context ? (struct workspace){context->handle, context->id} : (struct workspace){0};
    }
    CUcontext handle = device->workspace.handle;
    return handle ? driver.context_push(handle) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult workspace_run(struct mover_device *device, CUresult (*step)(struct mover_device *device))
{
    CUresult result = workspace_enter(device);
    if (result)
        return result;
    result = step(device);
    driver_pop_context();
    return result;
}
