#include "blocks/ipc_ties.h"

#include "ledger/record.h"
#include "stacks/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

// Headers before 12.3 lack fabric handles.
enum {
    HANDLE_TYPE_FABRIC = 8,
    FABRIC_HANDLE_SIZE = 64
};

uint64_t ipc_tie_of_handle(const void *handle, size_t size)
{
    return hash_bytes(handle, size);
}

// A descriptor has nothing to compare, so the exporter signs it. The owner of an open file goes with it to
// other processes, and has no effect without O_ASYNC.
static uint64_t tie_of_descriptor(enum tie_side side, int descriptor)
{
    int saved_errno = errno;
    if (side == AS_EXPORTER)
        fcntl(descriptor, F_SETOWN, getpid());
    pid_t exporter = fcntl(descriptor, F_GETOWN);
    errno = saved_errno;
    return exporter > 0 ? record.header->pid_namespace << 32 | (uint32_t)exporter : 0;
}

static uint64_t tie_of_fabric(const void *handle, CUmemAllocationHandleType type)
{
    return (int)type == HANDLE_TYPE_FABRIC ? hash_bytes(handle, FABRIC_HANDLE_SIZE) : 0;
}

uint64_t ipc_tie_of_export(const void *exported, CUmemAllocationHandleType type)
{
    return type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
               ? tie_of_descriptor(AS_EXPORTER, *(const int *)exported)
               : tie_of_fabric(exported, type);
}

uint64_t ipc_tie_of_import(const void *source, CUmemAllocationHandleType type)
{
    return type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
               ? tie_of_descriptor(AS_IMPORTER, (int)(intptr_t)source)
               : tie_of_fabric(source, type);
}
