#include "client/procfs.h"

#include "base/folder.h"
#include "client/shim_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static FILE *open_proc(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return fopen(path, "re");
}

// The text after "Name:\t", or NULL if the line is another field's.
static const char *field(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncmp(line, name, length) == 0 ? line + length + strspn(line + length, " \t") : NULL;
}

bool procfs_inspect(pid_t pid, struct process *process)
{
    *process = (struct process){.pid = pid, .life = LIFE_ENDED};
    FILE *file = open_proc(pid, "status");
    if (!file)
        return false;
    char *line = NULL, state = 'X';
    long threads = 0;
    for (size_t size = 0; getline(&line, &size, file) > 0;) {
        const char *value;
        if ((value = field(line, "State:")))
            state = *value;
        else if ((value = field(line, "Tgid:")))
            process->pid = process->inner_pid = (pid_t)strtol(value, NULL, 10);
        else if ((value = field(line, "PPid:")))
            process->parent_pid = (pid_t)strtol(value, NULL, 10);
        else if ((value = field(line, "Uid:")) && (value = strchr(value, '\t')))
            process->user = (uid_t)strtoul(value, NULL, 10);
        else if (field(line, "NStgid:") && (value = strrchr(line, '\t')))
            process->inner_pid = (pid_t)strtol(value, NULL, 10);
        else if ((value = field(line, "Threads:")))
            threads = strtol(value, NULL, 10);
    }
    free(line);
    fclose(file);
    // A process whose first thread has ended shows as a zombie while the others run.
    if ((state != 'Z' && state != 'X') || threads > 1)
        process->life = state == 'T' || state == 't' ? LIFE_STOPPED : LIFE_RUNNING;
    return process->life != LIFE_ENDED;
}

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

// The kernel escapes only the newline.
static void unescape_path(const char *from, char to[PATH_MAX])
{
    size_t length = 0;
    while (*from && length < PATH_MAX - 1) {
        bool is_newline = strncmp(from, "\\012", 4) == 0;
        to[length++] = (char)(is_newline ? '\n' : *from);
        from += is_newline ? 4 : 1;
    }
    to[length] = '\0';
}

static void note_mapping(char *line, pid_t inner_pid, struct process_mappings *mappings)
{
    static const char deleted_mark[] = " (deleted)";
    char access[5], *path = strchr(line, '/');
    int inode_at = 0;
    if (!path || !strstr(path, "vacate") || sscanf(line, "%*s %4s %*s %*s %n", access, &inode_at) != 1)
        return;
    path[strcspn(path, "\n")] = '\0';
    bool deleted = ends_with(path, deleted_mark);
    if (deleted)
        path[strlen(path) - strlen(deleted_mark)] = '\0';
    mappings->has_shim |= access[2] == 'x' && shim_file_named_by(path);

    // A reader maps records too, though not for writing, and so does a child that was cloned a moment ago.
    if (strcmp(access, "rw-s") != 0 || !ends_with(path, RECORD_SUFFIX) ||
        strtol(strrchr(path, '/') + 1, NULL, 10) != inner_pid)
        return;
    unescape_path(path, mappings->record_path);
    mappings->record_inode = strtoull(line + inode_at, NULL, 10);
    mappings->record_deleted = deleted;
}

int procfs_read_mappings(const struct process *process, struct process_mappings *mappings)
{
    *mappings = (struct process_mappings){0};
    FILE *file = open_proc(process->pid, "maps");
    if (!file)
        return errno;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0; mappings->count++)
        note_mapping(line, process->inner_pid, mappings);
    int error = ferror(file) ? errno : 0;
    free(line);
    fclose(file);
    return error;
}

static size_t read_proc(pid_t pid, const char *name, char *text, size_t size)
{
    FILE *file = open_proc(pid, name);
    size_t length = file ? fread(text, 1, size - 1, file) : 0;
    if (file)
        fclose(file);
    text[length] = '\0';
    return length;
}

static bool read_chosen_name(pid_t pid, char name[NAME_SIZE])
{
    FILE *file = open_proc(pid, "environ");
    char *variable = NULL;
    const char *value = NULL;
    for (size_t size = 0; file && !value && getdelim(&variable, &size, '\0', file) > 0;)
        value = field(variable, "VACATE_NAME=");
    bool is_chosen = value && name_is_valid(value);
    if (is_chosen)
        snprintf(name, NAME_SIZE, "%s", value);
    free(variable);
    if (file)
        fclose(file);
    return is_chosen;
}

bool procfs_read_name(pid_t pid, char name[NAME_SIZE])
{
    char task[NAME_SIZE], arguments[PATH_MAX];
    size_t length = read_proc(pid, "comm", task, sizeof task);
    if (!length)
        return false;
    task[length - 1] = '\0';
    if (!read_chosen_name(pid, name))
        name_from_command(arguments, read_proc(pid, "cmdline", arguments, sizeof arguments), task, name);
    return true;
}

bool procfs_read_command(pid_t pid, char *command, size_t size)
{
    size_t length = read_proc(pid, "cmdline", command, size);
    size_t second = strlen(command) + 1;
    bool runs_the_shim = second < length && shim_file_named_by(command + second);
    name_join_arguments(command, length);
    return !runs_the_shim;
}

uint64_t procfs_own_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}

bool procfs_parse_pid(const char *text, pid_t *pid)
{
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    unsigned long long number = strtoull(text, NULL, 10);
    *pid = number > INT_MAX ? INT_MAX : (pid_t)number;
    return true;
}
