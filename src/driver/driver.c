#include "driver/driver.h"

#include "driver/library.h"
#include "driver/loaded_modules.h"

#include <dlfcn.h>

struct driver driver;

static CUresult not_supported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void *bind(void *library, const char *name)
{
    void *symbol = library_next_dlsym()(library, name);
    return symbol ? symbol : (void *)not_supported;
}

bool driver_bind(void)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
#define X(field, symbol, parameters) driver.field = (__typeof__(driver.field))bind(library, #symbol);
        DRIVER_FUNCTIONS(X)
#undef X
        driver.library = library;
        struct loaded_module module = loaded_module_named(DRIVER_LIBRARY);
        driver.start = module.start;
        driver.end = module.end;
    }
    dlerror();
    if (!library || driver.version(&driver.version_number) || driver.device_count(&driver.visible_devices))
        return false;
    driver.can_record_context = driver.version_number >= CONTEXT_EVENTS_VERSION;
    driver.can_checkpoint = driver.version_number >= CHECKPOINT_VERSION;
    return true;
}

bool driver_contains(const void *address)
{
    return (uintptr_t)address >= driver.start && (uintptr_t)address < driver.end;
}

const char *driver_error_name(CUresult result)
{
    const char *name = NULL;
    return driver.error_name(result, &name) == CUDA_SUCCESS && name ? name : "an unknown CUDA error";
}

CUcontext driver_current_context(void)
{
    CUcontext context = NULL;
    return driver.context_current(&context) == CUDA_SUCCESS ? context : NULL;
}

size_t driver_resident_threads(CUdevice device)
{
    int processors, threads;
    if (driver.device_attribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) ||
        driver.device_attribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device))
        return 0;
    return (size_t)processors * (size_t)threads;
}

void driver_pop_context(void)
{
    CUcontext popped;
    driver.context_pop(&popped);
}

CUstreamCaptureMode driver_relax_capture_mode(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.exchange_capture_mode(&mode);
    return mode;
}

void driver_restore_capture_mode(CUstreamCaptureMode mode)
{
    driver.exchange_capture_mode(&mode);
}
