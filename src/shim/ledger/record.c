#include "ledger/record.h"

#include "base/atomic.h"
#include "base/clock.h"
#include "base/folder.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    HIGHEST_BLOCK_LIMIT = 1 << 28,
    BASELINE_LIMIT = 1 << 20,
    // The header and a first chunk of each table, so that a nearly full disk is found out at the start.
    FIRST_SIZE = RECORD_HEADER_SIZE + (TABLE_END - 1) * RECORD_CHUNK_SIZE
};

PER_PROCESS struct record record;

static PER_PROCESS struct {
    pthread_mutex_t lock;
    char *folder;
    char *path;
    ino_t inode;
    uint64_t no_growth_before;
    bool needs_repair;
    bool was_cut;
} file;

// A file that is cut short reads as zeros afterwards, so what the record can't do without is also kept here.
static PER_PROCESS struct {
    char *mapping;
    char name[NAME_SIZE];
    uint32_t chunk_count;
    uint32_t driver_version;
    uint64_t began_unix_time;
    uint64_t began_monotonic_time;
    struct record_device devices[RECORD_MAX_DEVICES];
} kept;

// Trying would raise SIGXFSZ.
static bool exceeds_file_limit(size_t size)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur;
}

// Space is taken before it is touched, because a write to a hole on a full disk is a SIGBUS.
static int allocate(int descriptor, size_t offset, size_t size)
{
    if (exceeds_file_limit(offset + size))
        return EFBIG;
    int error;
    while ((error = posix_fallocate(descriptor, (off_t)offset, (off_t)size)) == EINTR)
        ;
    return error;
}

static void *map_file_in(const char *folder_path, const char **problem)
{
    int folder = folder_open_private(folder_path, problem);
    if (folder < 0)
        return MAP_FAILED;
    folder_prune(folder);

    char name[64];
    snprintf(name, sizeof name, "%d-%" PRIx64 RECORD_SUFFIX, (int)getpid(), clock_read(CLOCK_REALTIME) >> 10);
    int descriptor = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    void *mapping = MAP_FAILED;
    struct stat status;
    // The mapping keeps the lock, so no descriptor stays open for the server to close.
    if (descriptor >= 0 && flock(descriptor, LOCK_SH) == 0 && fstat(descriptor, &status) == 0 &&
        !(errno = allocate(descriptor, 0, FIRST_SIZE)) && (file.folder = realpath(folder_path, NULL)) &&
        asprintf(&file.path, "%s/%s", file.folder, name) > 0) {
        file.inode = status.st_ino;
        mapping = mmap(NULL, record.mapped_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    }
    if (mapping == MAP_FAILED) {
        *problem = strerror(errno);
        unlinkat(folder, name, 0);
        free(file.folder);
        free(file.path);
        file.folder = file.path = NULL;
    }
    if (descriptor >= 0)
        close(descriptor);
    close(folder);
    return mapping;
}

static void *map_record(void)
{
    char folder[PATH_MAX];
    const char *problem = NULL;
    for (unsigned i = 0; i < (*options.dir ? 1 : FOLDER_DEFAULT_COUNT); i++) {
        if (*options.dir)
            snprintf(folder, sizeof folder, "%s", options.dir);
        else
            folder_default(i, geteuid(), folder, sizeof folder);
        void *mapping = map_file_in(folder, &problem);
        if (mapping != MAP_FAILED)
            return mapping;
    }
    log_warn("can't keep a record in %s: %s. It stays in memory, out of the vacate command's reach; set "
             "VACATE_DIR to a private, writable folder",
             folder, problem);
    return mmap(NULL, record.mapped_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                -1, 0);
}

static void describe_process(struct record_header *header)
{
    header->pid = (uint32_t)getpid();
    header->parent_pid = (uint32_t)getppid();
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace) == 0)
        header->pid_namespace = namespace.st_ino;

    char text[1024];
    process_read_file("/proc/self/stat", text, sizeof text);
    const char *field = strrchr(text, ')');
    for (int number = 3; field && number <= 22; number++)
        field = strchr(field + 1, ' ');
    header->start_ticks = field ? strtoull(field, NULL, 10) : 0;

    size_t length = process_read_file("/proc/self/comm", text, sizeof text);
    text[length ? length - 1 : 0] = '\0';
    RECORD_SET_TEXT(header->name, text);
    length = process_read_file("/proc/self/cmdline", header->command, sizeof header->command);
    if (!*kept.name)
        name_from_command(header->command, length, text, kept.name);
    RECORD_SET_TEXT(header->display_name, kept.name);
    name_join_arguments(header->command, length);
}

static uint64_t magic_word(void)
{
    uint64_t magic;
    memcpy(&magic, RECORD_MAGIC, sizeof magic);
    return magic;
}

static void write_header(struct record_header *header)
{
    header->version = RECORD_VERSION;
    RECORD_SET_FLAG(header->flags, options.mode == MODE_OBSERVE ? RECORD_OBSERVE : 0);
    header->driver_version = kept.driver_version;
    header->began_unix_time = kept.began_unix_time;
    header->began_monotonic_time = kept.began_monotonic_time;
    header->sample_interval = SAMPLE_INTERVAL;
    header->limit = options.limit;
    header->idle_sleep = options.mode == MODE_ON ? options.idle_sleep : 0;
    RECORD_SET_TEXT(header->shim_version, VACATE_VERSION);
    describe_process(header);
    RECORD_SET(*(uint64_t *)header, magic_word());
}

static void keep_to_ourselves(void *start, size_t size)
{
    madvise(start, size, MADV_DONTFORK);
    madvise(start, size, MADV_DONTDUMP);
}

bool record_create(uint32_t driver_version)
{
    record.mapped_size = RECORD_HEADER_SIZE;
    for (enum record_table table = TABLE_BLOCKS; table < TABLE_END; table++) {
        struct record_table_index *index = &record.tables[table];
        index->limit = table == TABLE_BASELINES ? BASELINE_LIMIT : RECORD_SIDE_TABLE_LIMIT;
        if (table == TABLE_BLOCKS)
            index->limit =
                options.max_blocks < HIGHEST_BLOCK_LIMIT ? options.max_blocks : HIGHEST_BLOCK_LIMIT;
        size_t chunks = index->limit / record_entries_per_chunk(table) + 1;
        record.mapped_size += chunks * RECORD_CHUNK_SIZE;
        if (!(index->chunks = calloc(chunks, sizeof *index->chunks)))
            return false;
    }
    struct record_header *header = map_record();
    if (header == MAP_FAILED)
        return false;
    keep_to_ourselves(header, record.mapped_size);
    memcpy(kept.name, options.name, sizeof kept.name);
    kept.driver_version = driver_version;
    kept.began_unix_time = clock_read(CLOCK_REALTIME);
    kept.began_monotonic_time = clock_now();
    ATOMIC_SET(kept.mapping, (char *)header);
    write_header(header);
    record.header = header;
    return true;
}

const char *record_process_name(void)
{
    return kept.name;
}

const char *record_path(void)
{
    return file.path;
}

const char *record_folder(void)
{
    return file.folder;
}

size_t record_size(void)
{
    return RECORD_HEADER_SIZE + (size_t)ATOMIC_GET(kept.chunk_count) * RECORD_CHUNK_SIZE;
}

// Returns -1 if the path no longer leads to our file. Nothing cancels the thread until close_file.
static int open_file(size_t *size, int *cancel_state)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, cancel_state);
    int descriptor = open(file.path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    struct stat status = {0};
    if (descriptor >= 0 && (fstat(descriptor, &status) || status.st_ino != file.inode)) {
        close(descriptor);
        descriptor = -1;
    }
    *size = (size_t)status.st_size;
    return descriptor;
}

static void close_file(int descriptor, int cancel_state)
{
    if (descriptor >= 0)
        close(descriptor);
    pthread_setcancelstate(cancel_state, NULL);
}

static void note_cut(void)
{
    ATOMIC_SET(file.was_cut, true);
    ATOMIC_SET(file.needs_repair, true);
}

bool record_mend_fault(const void *address)
{
    static PER_THREAD const void *unexplained;
    char *mapping = ATOMIC_GET(kept.mapping);
    size_t offset = (uintptr_t)address - (uintptr_t)mapping, size;
    if (!mapping || !file.path || offset >= record.mapped_size)
        return false;
    size_t start = offset / RECORD_CHUNK_SIZE * RECORD_CHUNK_SIZE, end = start + RECORD_CHUNK_SIZE;
    size_t wanted = record_size() > end ? record_size() : end;
    wanted = wanted > FIRST_SIZE ? wanted : FIRST_SIZE;

    // Not posix_fallocate, whose fallback writes bytes that other threads may be storing.
    int cancel_state, descriptor = open_file(&size, &cancel_state);
    bool is_backed =
        descriptor >= 0 && !exceeds_file_limit(wanted) && fallocate(descriptor, 0, 0, (off_t)wanted) == 0;
    close_file(descriptor, cancel_state);
    // If the file was long enough, another thread has just mended it, or else its disk is failing.
    bool fails_again = size >= end && unexplained == address;
    unexplained = size >= end ? address : NULL;
    if (!is_backed || fails_again) {
        if (mmap(mapping + start, RECORD_CHUNK_SIZE, PROT_READ | PROT_WRITE,
                 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
            return false;
        keep_to_ourselves(mapping + start, RECORD_CHUNK_SIZE);
    }
    note_cut();
    return true;
}

static bool grow_file(size_t offset)
{
    if (offset < FIRST_SIZE)
        return true;
    if (clock_now() < file.no_growth_before)
        return false;
    size_t size;
    int saved_errno = errno, cancel_state, descriptor = open_file(&size, &cancel_state);
    bool grown = descriptor >= 0 && allocate(descriptor, offset, RECORD_CHUNK_SIZE) == 0;
    close_file(descriptor, cancel_state);
    if (descriptor >= 0 && size < offset)
        note_cut();
    if (!grown)
        file.no_growth_before = clock_now() + SECOND; // or every allocation would pay for a try
    errno = saved_errno;
    return grown;
}

static void label_chunk(struct record_chunk *chunk, enum record_table table)
{
    RECORD_SET(chunk->table, table);
    RECORD_SET(chunk->entry_size, (uint32_t)record_entry_size(table));
}

static bool add_chunk(enum record_table table)
{
    size_t offset = record_size();
    if (file.path && !grow_file(offset))
        return false;
    struct record_chunk *chunk = (struct record_chunk *)(kept.mapping + offset);
    label_chunk(chunk, table);
    struct record_table_index *index = &record.tables[table];
    index->chunks[index->count / record_entries_per_chunk(table)] = (char *)(chunk + 1);
    ATOMIC_SET(kept.chunk_count, kept.chunk_count + 1);
    RECORD_SET(record.header->chunk_count, kept.chunk_count);
    return true;
}

static void write_device(unsigned ordinal)
{
    const struct record_device *from = &kept.devices[ordinal];
    struct record_device *to = &record.header->devices[ordinal];
    RECORD_SET_TEXT(to->name, from->name);
    RECORD_SET_TEXT(to->uuid, from->uuid);
    RECORD_SET(to->total_bytes, from->total_bytes);
    RECORD_SET(to->committed, from->committed);
}

void record_add_device(unsigned ordinal, const struct record_device *description)
{
    lock_take(&file.lock, LOCK_RECORD);
    kept.devices[ordinal] = *description;
    kept.devices[ordinal].committed = 1;
    write_device(ordinal);
    lock_release(&file.lock, LOCK_RECORD);
}

// The entries are lost, but the command can reach the process again, and sees what is allocated from now on.
RARE static void repair(void)
{
    static PER_PROCESS bool has_warned;
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_take(&file.lock, LOCK_RECORD);
    ATOMIC_SET(file.was_cut, true);
    ATOMIC_SET(file.needs_repair, false);
    for (enum record_table table = TABLE_BLOCKS; table < TABLE_END; table++) {
        const struct record_table_index *index = &record.tables[table];
        for (size_t chunk = 0; chunk * record_entries_per_chunk(table) < index->count; chunk++)
            label_chunk((struct record_chunk *)index->chunks[chunk] - 1, table);
    }
    RECORD_SET(record.header->chunk_count, kept.chunk_count);
    for (unsigned ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++)
        write_device(ordinal);
    RECORD_SET_FLAG(record.header->flags, RECORD_PARTIAL);
    write_header(record.header);
    bool is_first = !has_warned;
    has_warned = true;
    lock_release(&file.lock, LOCK_RECORD);
    if (is_first)
        log_warn(
            "the record %s was cut short; totals are partial from here on, and the server goes on as before",
            file.path);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

bool record_check_for_cut(void)
{
    // Reading the last byte makes a file that is too short fault now, and be mended.
    (void)RECORD_GET(kept.mapping[record_size() - 1]);
    if (RECORD_GET(*(uint64_t *)record.header) != magic_word() || ATOMIC_GET(file.needs_repair))
        repair();
    return ATOMIC_GET(file.was_cut);
}

RARE uint32_t record_append(enum record_table table)
{
    struct record_table_index *index = &record.tables[table];
    uint32_t id = 0;
    lock_take(&file.lock, LOCK_RECORD);
    if (index->count < index->limit && (index->count % record_entries_per_chunk(table) || add_chunk(table))) {
        id = index->count + 1;
        RECORD_SET(index->count, id);
    }
    lock_release(&file.lock, LOCK_RECORD);
    return id;
}

RARE void record_mark_partial(const char *what)
{
    if (!(RECORD_SET_FLAG(record.header->flags, RECORD_PARTIAL) & RECORD_PARTIAL))
        log_warn("%s; totals are partial from here on, and the server goes on as before", what);
}

uint64_t record_now(void)
{
    record_check_for_cut(); // every action and every sample asks for the time
    return clock_now() - kept.began_monotonic_time;
}

void record_store_text(char *field, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    for (size_t i = 0; i < size; i++)
        __atomic_store_n(&field[i], (char)(i < length ? text[i] : 0), __ATOMIC_RELAXED);
}
