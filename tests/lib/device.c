/* Reaching the driver and NVML without linking either. */
#include "nvml_abi.h"
#include "support.h"

#include <dlfcn.h>
#include <unistd.h>

static void *library_symbol(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_NOW);
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (!symbol)
        fail_at(__FILE__, __LINE__, "no %s in %s: %s", name, library, dlerror());
    return symbol;
}

void *driver_symbol(const char *name)
{
    return library_symbol("libcuda.so.1", name);
}

void *nvml_symbol(const char *name)
{
    return library_symbol("libnvidia-ml.so.1", name);
}

CUcontext use_primary_context(CUdevice device)
{
    CUcontext context;
    CHECK(DRIVER(cuInit)(0));
    CHECK(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
    CHECK(DRIVER(cuCtxSetCurrent)(context));
    return context;
}

CUcontext use_new_context(CUdevice device)
{
    /* What plain cuCtxCreate means differs between the headers of CUDA 12 and 13. */
    CUresult (*create)(CUcontext *, unsigned, CUdevice) = driver_symbol("cuCtxCreate_v2");
    CUcontext context;
    CHECK(DRIVER(cuInit)(0));
    CHECK(create(&context, 0, device));
    return context;
}

size_t device_bytes_used(void)
{
    unsigned devices;
    EXPECT_EQ(FROM_NVML(nvmlInit_v2)(), NVML_OK);
    EXPECT_EQ(FROM_NVML(nvmlDeviceGetCount_v2)(&devices), NVML_OK);

    size_t own = 0, everyone = 0;
    for (unsigned index = 0; index < devices; index++) {
        nvml_device device;
        struct nvml_memory_v2 memory = {.version = NVML_MEMORY_V2};
        struct nvml_process processes[256];
        unsigned count = COUNT_OF(processes);
        EXPECT_EQ(FROM_NVML(nvmlDeviceGetHandleByIndex_v2)(index, &device), NVML_OK);
        EXPECT_EQ(FROM_NVML(nvmlDeviceGetMemoryInfo_v2)(device, &memory), NVML_OK);
        EXPECT_EQ(FROM_NVML(nvmlDeviceGetComputeRunningProcesses_v3)(device, &count, processes), NVML_OK);
        everyone += memory.used;
        for (unsigned i = 0; i < count; i++)
            if (processes[i].pid == (unsigned)getpid())
                own += processes[i].used_bytes;
    }
    /* A process that holds nothing is not listed either. */
    static bool was_listed;
    was_listed |= own != 0;
    return was_listed ? own : everyone;
}
