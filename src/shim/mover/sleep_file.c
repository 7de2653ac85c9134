#include "mover/sleep_file.h"

#include "base/options.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

struct hole {
    uint64_t offset, size;
    struct hole *next;
};

static PER_PROCESS struct {
    struct guarded_descriptor descriptor;
    bool is_direct;
    uint64_t used, end;
    struct hole *holes;
} file;

static int open_unnamed(void)
{
    int descriptor = open(options.sleep_dir, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor >= 0 || errno != EOPNOTSUPP)
        return descriptor;
    char path[OPTION_PATH_SIZE + 32];
    snprintf(path, sizeof path, "%s/.vacate-XXXXXX", options.sleep_dir);
    if ((descriptor = mkostemp(path, O_CLOEXEC)) >= 0)
        unlink(path);
    return descriptor;
}

static int create(void)
{
    int descriptor = open_unnamed();
    if (descriptor < 0)
        return errno;
    // Past the page cache, which would take the very memory that the file is there to save.
    file.is_direct = fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
    file.descriptor = descriptor_guard(descriptor);
    return 0;
}

static void close_if_empty(void)
{
    if (file.used)
        return;
    descriptor_close(&file.descriptor);
    for (struct hole *hole; (hole = file.holes); free(hole))
        file.holes = hole->next;
    file.end = 0;
}

int sleep_file_reserve(uint64_t size, uint64_t *offset)
{
    int error = file.used ? 0 : create();
    if (error)
        return error;
    struct hole **link = &file.holes, *hole;
    while ((hole = *link) && hole->size < size)
        link = &hole->next;
    *offset = hole ? hole->offset : file.end;
    error = fallocate(descriptor_check(&file.descriptor), 0, (off_t)*offset, (off_t)size) ? errno : 0;
    file.used += size;
    if (!hole) {
        file.end += size;
    } else if (hole->size > size) {
        hole->offset += size;
        hole->size -= size;
    } else {
        *link = hole->next;
        free(hole);
    }
    // A failure can leave part of the space taken.
    if (error)
        sleep_file_release(*offset, size);
    return error;
}

void sleep_file_release(uint64_t offset, uint64_t size)
{
    file.used -= size;
    struct hole *hole = file.used ? malloc(sizeof *hole) : NULL;
    if (hole) {
        fallocate(descriptor_check(&file.descriptor), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)offset, (off_t)size);
        *hole = (struct hole){offset, size, file.holes};
        file.holes = hole;
    }
    close_if_empty();
}

uint64_t sleep_file_bytes(void)
{
    return file.used;
}

bool sleep_file_is_in_memory(void)
{
    struct statfs system;
    return !statfs(options.sleep_dir, &system) &&
           (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

bool sleep_file_is_lost(void)
{
    return file.used && descriptor_check(&file.descriptor) < 0;
}

static int outcome_of(ssize_t done, size_t size)
{
    return done == (ssize_t)size ? 0 : done < 0 ? errno : EIO;
}

int sleep_file_write(uint64_t offset, const void *page, size_t size)
{
    int descriptor = descriptor_check(&file.descriptor);
    int error = outcome_of(pwrite(descriptor, page, size, (off_t)offset), size);
    if (error || file.is_direct)
        return error;
    // A write that fails must do so while the GPU still has the data.
    return fdatasync(descriptor) ? errno
                                 : posix_fadvise(descriptor, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
}

int sleep_file_read(uint64_t offset, void *page, size_t size)
{
    int descriptor = descriptor_check(&file.descriptor);
    int error = outcome_of(pread(descriptor, page, size, (off_t)offset), size);
    if (!file.is_direct)
        posix_fadvise(descriptor, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
    return error;
}

void sleep_file_disown(void)
{
    descriptor_close(&file.descriptor);
}
