#include "mover/digest.h"

#include "base/log.h"
#include "base/process.h"
#include "driver/driver.h"
#include "ledger/vmm.h"
#include "mover/digest_kernel.h"
#include "mover/host_pages.h"

#include <sys/random.h>

_Static_assert(HASHED_PAGE_BYTES == VMM_PAGE && sizeof(struct page_digest) == 32, "see the kernel");

enum {
    BATCH = 8192
};

static PER_PROCESS uint64_t *process_key;

bool digest_make_key(void)
{
    char *key = process_key ? NULL : host_pages_map(VMM_PAGE);
    for (ssize_t filled = 0, got; key && filled < HASHED_PAGE_BYTES; filled += got) {
        if ((got = getrandom(key + filled, VMM_PAGE - (size_t)filled, GRND_NONBLOCK)) <= 0) {
            host_pages_unmap(key, VMM_PAGE);
            return false;
        }
    }
    process_key = key ? (uint64_t *)key : process_key;
    return process_key != NULL;
}

struct page_hash digest_on_host(const void *page)
{
    return page_digest_on_host(page, process_key).hash;
}

static CUresult run_batch(struct digest *digest, struct page_digest *digests, unsigned count)
{
    CUdeviceptr on_device = digest->memory + VMM_PAGE;
    size_t size = count * sizeof *digests;
    CUstream stream = CU_STREAM_LEGACY;
    CUresult result = driver.copy_to_device(on_device, digests, size, stream);
    if (!result)
        result = driver.launch(digest->function, count, 1, 1, DIGEST_KERNEL_THREADS, 1, 1, 0, stream,
                               (void *[]){&on_device, &digest->memory}, NULL);
    if (!result)
        result = driver.copy_to_host(digests, on_device, size, stream);
    CUresult finished = driver.stream_synchronize(stream);
    return result ? result : finished;
}

CUresult digest_pages(struct digest *digest, struct page_digest *digests, size_t count)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0; !result && done < count; done += BATCH)
        result = run_batch(digest, digests + done, (unsigned)smaller(count - done, BATCH));
    return result;
}

// A kernel that was compiled wrongly would lose the server's data, so it has to hash the key as we do.
static CUresult upload_key_and_check(struct digest *digest)
{
    struct page_digest found = {.address = digest->memory},
                       right = page_digest_on_host(process_key, process_key);
    CUresult result = driver.copy_to_device(digest->memory, process_key, VMM_PAGE, CU_STREAM_LEGACY);
    if (result || (result = digest_pages(digest, &found, 1)))
        return result;
    return page_hashes_are_equal(found.hash, right.hash) && found.set_bits == right.set_bits
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_IMAGE;
}

static CUresult load(struct digest *digest)
{
    CUmodule module;
    CUresult result = driver.module_load(&module, digest_kernel);
    if (result)
        return result;
    if (!(result = driver.module_function(&digest->function, module, DIGEST_KERNEL_NAME)) &&
        !(result = driver.memory_allocate(&digest->memory, VMM_PAGE + BATCH * sizeof(struct page_digest))) &&
        (result = upload_key_and_check(digest)))
        driver.memory_free(digest->memory);
    if (result)
        driver.module_unload(module);
    __atomic_store_n(&digest->is_loaded, !result, __ATOMIC_RELEASE);
    return result;
}

void digest_load(struct digest *digest)
{
    CUresult result = load(digest);
    if (!result || result == CUDA_ERROR_OUT_OF_MEMORY)
        return;
    __atomic_store_n(&digest->is_unusable, true, __ATOMIC_RELEASE);
    log_warn(
        "can't load the kernel that finds zeros and unchanged pages (%s), so each sleep copies everything",
        driver_error_name(result));
}

bool digest_is_unusable(const struct digest *digest)
{
    return __atomic_load_n(&digest->is_unusable, __ATOMIC_ACQUIRE);
}

bool digest_is_loaded(const struct digest *digest)
{
    return __atomic_load_n(&digest->is_loaded, __ATOMIC_ACQUIRE);
}

void digest_forget_context(struct digest *digest)
{
    __atomic_store_n(&digest->is_loaded, false, __ATOMIC_RELEASE);
}
