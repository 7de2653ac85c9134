#include "frameworks/cache_calls.h"

#include "base/units.h"
#include "driver/driver.h"
#include "ledger/blocks.h"
#include "ledger/contexts.h"
#include "ledger/record.h"
#include "stacks/python_runtime.h"

#include <stdio.h>

// Neither framework can empty a part of its cache, so what is to be kept is allocated again and dropped.
static unsigned long long size_to_allocate(uint64_t keep)
{
    return keep / (2 * MIB) * (2 * MIB);
}

// Both take a call's result, which is NULL after an exception.
static bool has_succeeded(python_object *result)
{
    python.release(result);
    return result != NULL;
}

static uint64_t take_number(python_object *result)
{
    uint64_t number = result ? python.as_number(result) : 0;
    python.release(result);
    return number;
}

// With cudaMallocAsync the cache is one of the driver's pools.
static bool pytorch_has_cache(void)
{
    python_object *is_initialized = python_global("torch.cuda", "_initialized");
    python_object *get_backend = python_global("torch._C", "_cuda_getAllocatorBackend");
    if (!is_initialized || python.is_true(is_initialized) != 1)
        return false;
    python_object *backend = python.call_function(get_backend, NULL);
    bool is_native = backend && python.compare_text(backend, "native") == 0;
    python.release(backend);
    return is_native;
}

static void refill_pytorch(CUdevice device, uint64_t keep)
{
    python_object *empty = python_global("torch", "empty"), *byte = python_global("torch", "uint8");
    python_object *arguments = empty && byte ? python.build_value("(K)", size_to_allocate(keep)) : NULL;
    python_object *keywords =
        arguments ? python.build_value("{sOsi}", "dtype", byte, "device", device) : NULL;
    python.release(keywords ? python.call(empty, arguments, keywords) : NULL);
    python.release(keywords);
    python.release(arguments);
}

// One call empties every device's cache. The figures are the ledger's, since memory_stats keeps the GIL.
static void empty_pytorch(uint64_t keep)
{
    uint64_t cached[RECORD_MAX_DEVICES], most = 0;
    for (int device = 0; device < RECORD_MAX_DEVICES; device++) {
        const struct record_tensors *tensors = &record.header->tensors[device];
        cached[device] =
            subtract_or_zero(RECORD_GET(tensors->reserved_bytes), RECORD_GET(tensors->in_use_bytes));
        most = larger(most, cached[device]);
    }
    if ((keep && most <= keep) || !pytorch_has_cache() ||
        !has_succeeded(python.call_function(python_global("torch._C", "_cuda_emptyCache"), NULL)))
        return;
    for (int device = 0; device < RECORD_MAX_DEVICES && !python.error_class(); device++)
        if (size_to_allocate(smaller(cached[device], keep)) && contexts_find_primary(device))
            refill_pytorch(device, smaller(cached[device], keep));
}

// Registered memory is freed as soon as it is unregistered, so that can't be queued as our frees must be.
static void empty_pytorch_on_host(uint64_t keep)
{
    python_object *is_initialized = python_global("torch.cuda", "_initialized");
    python_object *empty = python_global("torch._C", "_host_emptyCache");
    if (empty && blocks_pinned_bytes() > keep && !blocks_totals().fragile_host_blocks && is_initialized &&
        python.is_true(is_initialized) == 1)
        python.release(python.call_function(empty, NULL));
}

// Its pool acts on the current device.
static void empty_cupy(uint64_t keep)
{
    python_object *pool = python_global("cupy", "_default_memory_pool");
    for (int device = 0; pool && device < RECORD_MAX_DEVICES && !python.error_class(); device++) {
        const struct context *context = contexts_find_primary(device);
        if (context && !driver.context_set_current(context->handle) &&
            take_number(python.call_method(pool, "free_bytes", NULL)) > keep &&
            has_succeeded(python.call_method(pool, "free_all_blocks", NULL)) && size_to_allocate(keep))
            python.release(python.call_method(pool, "malloc", "K", size_to_allocate(keep)));
    }
}

static void take_exception(const char *framework, struct cache_problem *problem)
{
    python_object *class = python.error_class();
    if (class)
        snprintf(problem->text, sizeof problem->text, "%s raised %s", framework, python.class_name(class));
    python.clear_error();
}

struct cache_problem cache_calls_make(uint64_t keep)
{
    struct cache_problem problem = {""};
    empty_pytorch(keep);
    if (!python.error_class())
        empty_pytorch_on_host(keep);
    take_exception("torch", &problem);
    empty_cupy(keep);
    take_exception("cupy", &problem);
    return problem;
}
