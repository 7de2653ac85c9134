#include "cli/output_file.h"

#include "base/log.h"
#include "cli/command.h"
#include "cli/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// These return 0 or an errno.

static int write_and_close(int file, const struct text *text)
{
    int error = write_fully(file, text->data, text->length) ? 0 : errno;
    return close(file) && !error ? errno : error;
}

static int replace(const char *path, mode_t mode, const struct text *text)
{
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", path) >= (int)sizeof temporary)
        return ENAMETOOLONG;
    int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return errno;
    fchmod(file, mode);
    int error = write_and_close(file, text);
    if (!error && rename(temporary, path))
        error = errno;
    if (error)
        unlink(temporary);
    return error;
}

static int store(const char *path, const struct text *text)
{
    struct stat status;
    if (lstat(path, &status)) {
        mode_t mask = umask(0);
        umask(mask);
        return replace(path, 0666 & ~mask, text);
    }
    if (S_ISREG(status.st_mode))
        return replace(path, status.st_mode & 0777, text);
    // Such as /dev/stdout, which must stay what it is.
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return file < 0 ? errno : write_and_close(file, text);
}

int output_file_write(const char *path, struct text *text)
{
    if (!path || strcmp(path, "-") == 0 || text->failed)
        return terminal_print(text, EXIT_SUCCESS);
    int error = store(path, text);
    text_free(text);
    return error ? command_fail("cannot write %s: %s", path, strerror(error)) : EXIT_SUCCESS;
}
