#include "mover/hash_key.h"

#include "base/process.h"
#include "ledger/vmm.h"
#include "mover/host_pages.h"

#include <sys/random.h>

static PER_PROCESS uint64_t *process_key;

bool hash_key_draw(void)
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

const uint64_t *hash_key(void)
{
    return process_key;
}

struct page_hash hash_on_host(const void *page, size_t size)
{
    return page_digest_on_host(page, size, process_key).hash;
}
