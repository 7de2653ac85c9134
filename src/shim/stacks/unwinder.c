#include "stacks/unwinder.h"

#include "arch/x86_64/arch.h"
#include "base/process.h"
#include "driver/library.h"
#include "driver/loaded_modules.h"
#include "stacks/private_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    UNWIND_BAD_ADDRESS = -8 // -UNW_EINVAL
};

typedef int walk_function(void **frames, int size);

// The start of libunwind's unw_accessors_t.
struct accessors {
    void *find_proc_info, *put_unwind_info, *get_dyn_info_list_addr;
    int (*access_mem)(void *space, uintptr_t address, uintptr_t *value, int writes, void *argument);
};

static walk_function *walk;
static PER_THREAD uintptr_t walk_frame, readable_page;

#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

RARE UNSANITIZED static int read_if_mapped(uintptr_t address, uintptr_t *value)
{
    if (!readable_page || address - readable_page > PAGE_BYTES - sizeof address) {
        if (address < PAGE_BYTES || !arch_word_is_readable(address))
            return UNWIND_BAD_ADDRESS;
        readable_page = address - address % PAGE_BYTES;
    }
    *value = *(uintptr_t *)address;
    return 0;
}

// libunwind's own version tests an address by writing it to a pipe. Once the server has closed all
// descriptors and reused the numbers, that would read, write and close the server's files.
UNSANITIZED static int access_memory(void *space, uintptr_t address, uintptr_t *value, int writes,
                                     void *argument)
{
    (void)space;
    (void)argument;
    // Every walk reads the registers that it has saved on the stack, and that must cost no system call.
    bool is_in_own_frames = address >= (uintptr_t)__builtin_frame_address(0) && address < walk_frame;
    if (SELDOM(writes))
        *(uintptr_t *)address = *value;
    else if (is_in_own_frames)
        *value = *(uintptr_t *)address;
    else
        return read_if_mapped(address, value);
    return 0;
}

// Linked, its _Unwind_* symbols would replace the ones that C++ exceptions rely on. And we change it, while
// the server may use the installed one, now or later.
static void *open_libunwind(void)
{
    void *library = private_library_open("libunwind.so.8");
    const char *shim = process_shim_path(), *name = strrchr(shim, '/');
    char *bundled;
    if (!library && name && asprintf(&bundled, "%.*s/vacate/libunwind.so.8", (int)(name - shim), shim) > 0) {
        library = private_library_open(bundled);
        free(bundled);
    }
    return library;
}

static walk_function *set_up_libunwind(void *library)
{
    dlsym_function *find = library_next_dlsym();
    struct accessors *(*get_accessors)(void *) = find(library, ARCH_UNWIND_ACCESSORS);
    void **own_space = find(library, ARCH_UNWIND_LOCAL_SPACE);
    if (!get_accessors || !own_space)
        return NULL;
    get_accessors(*own_space)->access_mem = access_memory;
    return (walk_function *)find(library, "unw_backtrace");
}

void unwinder_load(void)
{
    if (walk)
        return; // in a forked child
    // libunwind opens its pipe all the same, which must not take the place of a closed stdin or stderr.
    int fillers[STDERR_FILENO + 2], count = 0;
    while (count < STDERR_FILENO + 2 && (fillers[count] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        if (fillers[count++] > STDERR_FILENO)
            break;

    void *library = open_libunwind(), *frame;
    if (!library || !(walk = set_up_libunwind(library)))
        walk = backtrace;
    dlerror();
    unwinder_walk(&frame, 1);
    while (count)
        close(fillers[--count]);
}

int unwinder_walk(void **frames, int size)
{
    int saved_errno = errno;
    readable_page = 0;
    walk_frame = (uintptr_t)__builtin_frame_address(0);
    library_scan_begin();
    int depth = walk(frames, size);
    library_scan_end();
    walk_frame = 0;
    errno = saved_errno;
    return depth;
}
