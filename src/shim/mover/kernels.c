#include "mover/kernels.h"

#include "base/atomic.h"
#include "base/log.h"
#include "driver/driver.h"
#include "ledger/vmm.h"
#include "mover/hash_key.h"
#include "mover/host_pages.h"
#include "mover/kernel_module.h"

_Static_assert(HASHED_PAGE_BYTES == VMM_PAGE && sizeof(uint16_t) * TILE_VALUES * PAGE_TILES == VMM_PAGE &&
                   sizeof(struct page_digest) == 32 && sizeof(struct page_survey) == 16,
               "see the kernels");

#define TABLE_BYTES (256 * KIB)

static const char *const names[KERNEL_COUNT] = {DIGEST_KERNEL_NAME, SURVEY_KERNEL_NAME, PACK_KERNEL_NAME,
                                                UNPACK_KERNEL_NAME};

static CUresult launch(const struct kernels *kernels, enum kernel kernel, size_t pages, void **parameters,
                       CUstream stream)
{
    unsigned threads = kernel == KERNEL_DIGEST ? DIGEST_KERNEL_THREADS : PACKING_KERNEL_THREADS;
    return driver.launch(kernels->functions[kernel], (unsigned)pages, 1, 1, threads, 1, 1, 0, stream,
                         parameters, NULL);
}

static CUresult fill_in(const struct kernels *kernels, enum kernel kernel, void *entries, size_t entry_size,
                        size_t count)
{
    CUdeviceptr key = kernels->memory, table = key + VMM_PAGE;
    CUstream stream = CU_STREAM_LEGACY;
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0; !result && done < count * entry_size; done += TABLE_BYTES) {
        size_t size = smaller(count * entry_size - done, TABLE_BYTES);
        if (!(result = driver.copy_to_device(table, (char *)entries + done, size, stream)) &&
            !(result = launch(kernels, kernel, size / entry_size, (void *[]){&table, &key}, stream)))
            result = driver.copy_to_host((char *)entries + done, table, size, stream);
        CUresult finished = driver.stream_synchronize(stream);
        result = result ? result : finished;
    }
    return result;
}

CUresult kernels_digest(const struct kernels *kernels, struct page_digest *digests, size_t count)
{
    return fill_in(kernels, KERNEL_DIGEST, digests, sizeof *digests, count);
}

CUresult kernels_survey(const struct kernels *kernels, struct page_survey *surveys, size_t count)
{
    return fill_in(kernels, KERNEL_SURVEY, surveys, sizeof *surveys, count);
}

CUresult kernels_start(const struct kernels *kernels, enum kernel kernel, struct page_batch *batch,
                       size_t count, CUstream stream)
{
    return launch(kernels, kernel, count, (void *[]){batch}, stream);
}

// Random FP16 values that fill the dictionary, and some that need a patch.
static void make_test_page(uint16_t *values)
{
    const uint64_t *key = hash_key();
    for (size_t i = 0; i < VMM_PAGE / sizeof *values; i++)
        values[i] = (uint16_t)(key[i / 4] >> i % 4 * 16 & (i % 1021 ? 0xbff8 : 0xffff));
}

// Where the key will be.
static CUresult pack_and_unpack(const struct kernels *kernels, uint16_t *values)
{
    CUstream stream = CU_STREAM_LEGACY;
    struct page_survey survey = {.address = kernels->memory};
    struct page_batch batch = {{kernels->memory}};
    CUresult result = driver.copy_to_device(kernels->memory, values, VMM_PAGE, stream);
    if (result || (result = kernels_survey(kernels, &survey, 1)))
        return result;
    if (!survey.patches_needed || survey.patches_needed > MAX_PATCHES)
        return CUDA_ERROR_INVALID_IMAGE;
    if (!(result = kernels_start(kernels, KERNEL_PACK, &batch, 1, stream)) &&
        !(result =
              driver.clear(kernels->memory + PACKED_PAGE_BYTES, 0, VMM_PAGE - PACKED_PAGE_BYTES, stream)) &&
        !(result = kernels_start(kernels, KERNEL_UNPACK, &batch, 1, stream)))
        result = driver.copy_to_host(values, kernels->memory, VMM_PAGE, stream);
    CUresult finished = driver.stream_synchronize(stream);
    return result ? result : finished;
}

// A kernel that was compiled wrongly would lose the server's data. So a page must survive packing, and the
// key must be hashed as we do.
static CUresult check_packing(const struct kernels *kernels)
{
    uint16_t *values = (uint16_t *)host_pages_map(VMM_PAGE);
    if (!values)
        return CUDA_ERROR_OUT_OF_MEMORY;
    make_test_page(values);
    struct page_hash before = hash_on_host(values, VMM_PAGE);
    CUresult result = pack_and_unpack(kernels, values);
    if (!result && !page_hashes_are_equal(hash_on_host(values, VMM_PAGE), before))
        result = CUDA_ERROR_INVALID_IMAGE;
    host_pages_unmap((char *)values, VMM_PAGE);
    return result;
}

static CUresult upload_key_and_check(const struct kernels *kernels)
{
    struct page_digest found = {.address = kernels->memory},
                       right = page_digest_on_host(hash_key(), VMM_PAGE, hash_key());
    CUresult result = driver.copy_to_device(kernels->memory, hash_key(), VMM_PAGE, CU_STREAM_LEGACY);
    if (result || (result = kernels_digest(kernels, &found, 1)))
        return result;
    return page_hashes_are_equal(found.hash, right.hash) && found.set_bits == right.set_bits
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_IMAGE;
}

static CUresult load(struct kernels *kernels)
{
    CUmodule module;
    CUresult result = driver.module_load(&module, kernel_module);
    if (result)
        return result;
    for (int i = 0; !result && i < KERNEL_COUNT; i++)
        result = driver.module_function(&kernels->functions[i], module, names[i]);
    if (!result && !(result = driver.memory_allocate(&kernels->memory, VMM_PAGE + TABLE_BYTES)) &&
        ((result = check_packing(kernels)) || (result = upload_key_and_check(kernels))))
        driver.memory_free(kernels->memory);
    if (result)
        driver.module_unload(module);
    ATOMIC_SET(kernels->is_loaded, !result);
    return result;
}

void kernels_load(struct kernels *kernels)
{
    CUresult result = load(kernels);
    if (!result || result == CUDA_ERROR_OUT_OF_MEMORY)
        return;
    ATOMIC_SET(kernels->is_unusable, true);
    log_warn("can't load the kernels that find zeros and unchanged pages and pack the rest (%s), so each "
             "sleep copies everything",
             driver_error_name(result));
}

bool kernels_are_unusable(const struct kernels *kernels)
{
    return ATOMIC_GET(kernels->is_unusable);
}

bool kernels_are_loaded(const struct kernels *kernels)
{
    return ATOMIC_GET(kernels->is_loaded);
}

void kernels_forget_context(struct kernels *kernels)
{
    ATOMIC_SET(kernels->is_loaded, false);
}
