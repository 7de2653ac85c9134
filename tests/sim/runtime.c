/* A stand-in for libcudart, which reaches the driver as NVIDIA's does: dlopen, then cuGetProcAddress.
 * The errors that it can meet have the same numbers in both APIs. */
#include "runtime_abi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

enum {
    INSUFFICIENT_DRIVER = 35,
    MAX_DEVICES = 64
};

// clang-format off
#define DRIVER_CALLS(X) \
    X(cuInit) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuDevicePrimaryCtxRetain) \
    X(cuDevicePrimaryCtxReset) X(cuMemAlloc) X(cuMemFree) X(cuMemAllocAsync) X(cuMemFreeAsync) X(cuMemsetD8) \
    X(cuMemcpy) X(cuMemcpyPeer) X(cuCtxEnablePeerAccess)
// clang-format on

/* The signatures above are those of this version, whichever headers built us. */
#define SIGNATURES_OF 12000

/* NVIDIA's has the driver write each pointer straight into one table of about this size, from its end down:
 * first two revisions of cuGetProcAddress, and then each function with its per-thread twin. */
static void *table[400];
#define FROM_END(place) table[sizeof table / sizeof *table - 1 - (place)]

#define NUMBER(name) NUMBER_OF_##name,
enum {
    NUMBER(cuGetProcAddress) DRIVER_CALLS(NUMBER)
};
#define LEGACY(name) ((__typeof__(&(name)))FROM_END(2UL * NUMBER_OF_##name))
#define PER_THREAD(name) ((__typeof__(&(name)))FROM_END(2UL * NUMBER_OF_##name + 1))

static __typeof__(cuGetProcAddress) *get_proc_address;
static int load_error = INSUFFICIENT_DRIVER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    CUcontext context;
    bool retained;
} primaries[MAX_DEVICES];
static _Thread_local int chosen_device, last_error;

static void look_up(const char *name, size_t number)
{
    get_proc_address(name, &FROM_END(2 * number), SIGNATURES_OF, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    get_proc_address(name, &FROM_END(2 * number + 1), SIGNATURES_OF,
                     CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
}
#define LOOK_UP(name) look_up(#name, NUMBER_OF_##name);

static void load_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    get_proc_address = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    if (!get_proc_address)
        return;
    get_proc_address("cuGetProcAddress", &FROM_END(0), 11030, 0, NULL);
    get_proc_address("cuGetProcAddress", &FROM_END(1), 12000, 0, NULL);
    get_proc_address = FROM_END(1);
    DRIVER_CALLS(LOOK_UP)
    load_error = LEGACY(cuInit)(0);
}

static int load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return load_error;
}

static int remember(int error)
{
    if (error)
        last_error = error;
    return error;
}

static int retain_primary(int device, CUcontext *context)
{
    pthread_mutex_lock(&lock);
    int error = primaries[device].retained
                    ? 0
                    : (int)LEGACY(cuDevicePrimaryCtxRetain)(&primaries[device].context, device);
    primaries[device].retained = !error;
    *context = primaries[device].context;
    pthread_mutex_unlock(&lock);
    return error;
}

static int bind_primary(int device)
{
    CUcontext context;
    const int error = retain_primary(device, &context);
    return error ? error : (int)LEGACY(cuCtxSetCurrent)(context);
}

/* A thread with no context gets its device's primary one, which is created if need be. */
static int bind_context(void)
{
    CUcontext current = NULL;
    int error = load();
    if (error || (error = LEGACY(cuCtxGetCurrent)(&current)))
        return error;
    pthread_mutex_lock(&lock);
    const bool was_reset = current == primaries[chosen_device].context && !primaries[chosen_device].retained;
    pthread_mutex_unlock(&lock);
    return !current || was_reset ? bind_primary(chosen_device) : 0;
}

#define WITH_CONTEXT(call)                                                                                   \
    const int error = bind_context();                                                                        \
    return remember(error ? error : (int)(call))

int cudaGetLastError(void)
{
    const int error = last_error;
    last_error = 0;
    return error;
}

int cudaRuntimeGetVersion(int *version)
{
    *version = RUNTIME_VERSION;
    return 0;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     unsigned long long flags, int *status)
{
    const int error = load();
    return remember(error ? error
                          : (int)get_proc_address(name, function, (int)version, flags,
                                                  (CUdriverProcAddressQueryResult *)status));
}

int cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags, int *status)
{
    return cudaGetDriverEntryPointByVersion(name, function, RUNTIME_VERSION, flags, status);
}

int cudaSetDevice(int device)
{
    int error = device < 0 || device >= MAX_DEVICES ? CUDA_ERROR_INVALID_DEVICE : load();
    if (!error && !(error = bind_primary(device)))
        chosen_device = device;
    return remember(error);
}

int cudaDeviceReset(void)
{
    if (load())
        return remember(load_error);
    pthread_mutex_lock(&lock);
    const int error = LEGACY(cuDevicePrimaryCtxReset)(chosen_device);
    primaries[chosen_device].retained = false;
    pthread_mutex_unlock(&lock);
    return remember(error);
}

int cudaDeviceSynchronize(void)
{
    WITH_CONTEXT(LEGACY(cuCtxSynchronize)());
}

int cudaMalloc(void **pointer, size_t size)
{
    *pointer = NULL;
    WITH_CONTEXT(size ? LEGACY(cuMemAlloc)((CUdeviceptr *)pointer, size) : CUDA_SUCCESS);
}

int cudaFree(void *pointer)
{
    WITH_CONTEXT(pointer ? LEGACY(cuMemFree)((CUdeviceptr)pointer) : CUDA_SUCCESS);
}

int cudaMallocAsync(void **pointer, size_t size, CUstream stream)
{
    WITH_CONTEXT(LEGACY(cuMemAllocAsync)((CUdeviceptr *)pointer, size, stream));
}

int cudaMallocAsync_ptsz(void **pointer, size_t size, CUstream stream)
{
    WITH_CONTEXT(PER_THREAD(cuMemAllocAsync)((CUdeviceptr *)pointer, size, stream));
}

/* Unlike cudaFree, NVIDIA's asks the driver first, and binds a context only if that is refused. */
static int free_async(bool is_per_thread, void *pointer, CUstream stream)
{
    if (load())
        return remember(load_error);
    __typeof__(&cuMemFreeAsync) call = is_per_thread ? PER_THREAD(cuMemFreeAsync) : LEGACY(cuMemFreeAsync);
    const int first = call((CUdeviceptr)pointer, stream);
    if (first != CUDA_ERROR_INVALID_CONTEXT && first != CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return remember(first);
    WITH_CONTEXT(call((CUdeviceptr)pointer, stream));
}

int cudaFreeAsync(void *pointer, CUstream stream)
{
    return free_async(false, pointer, stream);
}

int cudaFreeAsync_ptsz(void *pointer, CUstream stream)
{
    return free_async(true, pointer, stream);
}

int cudaMemset(void *pointer, int value, size_t size)
{
    WITH_CONTEXT(LEGACY(cuMemsetD8)((CUdeviceptr)pointer, (unsigned char)value, size));
}

int cudaMemcpy(void *target, const void *source, size_t size, int direction)
{
    (void)direction; /* the addresses tell */
    WITH_CONTEXT(LEGACY(cuMemcpy)((CUdeviceptr)target, (CUdeviceptr)source, size));
}

int cudaMemcpyPeer(void *target, int target_device, const void *source, int source_device, size_t size)
{
    CUcontext to = NULL, from = NULL;
    if (load() || retain_primary(target_device, &to) || retain_primary(source_device, &from))
        return remember(CUDA_ERROR_INVALID_DEVICE);
    WITH_CONTEXT(LEGACY(cuMemcpyPeer)((CUdeviceptr)target, to, (CUdeviceptr)source, from, size));
}

int cudaDeviceEnablePeerAccess(int device, unsigned flags)
{
    CUcontext peer = NULL;
    if (load() || retain_primary(device, &peer))
        return remember(CUDA_ERROR_INVALID_DEVICE);
    WITH_CONTEXT(LEGACY(cuCtxEnablePeerAccess)(peer, flags));
}
