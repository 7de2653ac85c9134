#include "mover/host_pages.h"

#include <sys/mman.h>

char *host_pages_map(size_t size)
{
    // A home can be larger than the host, if most of it stands for zeros and is never touched.
    char *mapping =
        mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)mapping % HUGE_PAGE;
    if (lead)
        munmap(mapping, lead);
    munmap(mapping + lead + size, HUGE_PAGE - lead);
    // After the server's mlockall, the kernel would fill all of it as soon as it could be written. Only then
    // does this advice fail, so no other server's seccomp filter meets munlock.
    if (madvise(mapping + lead, size, MADV_DONTNEED))
        munlock(mapping + lead, size);
    if (mprotect(mapping + lead, size, PROT_READ | PROT_WRITE)) {
        munmap(mapping + lead, size);
        return NULL;
    }
    madvise(mapping + lead, size, MADV_HUGEPAGE);
    madvise(mapping + lead, size, MADV_DONTFORK);
    madvise(mapping + lead, size, MADV_DONTDUMP);
    return mapping + lead;
}

void host_pages_unmap(char *memory, size_t size)
{
    if (memory)
        munmap(memory, size);
}
