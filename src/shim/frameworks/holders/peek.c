#include "frameworks/holders/peek.h"

#include "arch/x86_64/arch.h"
#include "base/process.h"
#include "base/units.h"

#include <fcntl.h>

static PER_PROCESS struct {
    bool is_open;
    int ends[2];
} conduit;

bool peek_open(void)
{
    return conduit.is_open = pipe2(conduit.ends, O_NONBLOCK | O_CLOEXEC) == 0;
}

void peek_close(void)
{
    for (int end = 0; conduit.is_open && end < 2; end++)
        close(conduit.ends[end]);
    conduit.is_open = false;
}

size_t peek(uintptr_t address, void *to, size_t size)
{
    if (!conduit.is_open || address < ARCH_PAGE_SIZE || address >> 47)
        return 0;
    size_t copied = 0;
    // A page at a time, since each is there as a whole or not at all, and a pipe may hold no more.
    while (copied < size) {
        size_t piece = smaller(size - copied, ARCH_PAGE_SIZE - (address + copied) % ARCH_PAGE_SIZE);
        ssize_t written = arch_write_unchecked(conduit.ends[1], address + copied, piece);
        if (written <= 0 || read(conduit.ends[0], (char *)to + copied, (size_t)written) != written)
            break;
        copied += (size_t)written;
    }
    return copied;
}
