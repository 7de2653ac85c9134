#include "moments.h"

#include "room/entry.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static char reservation[ENTRY_SIZE], no_reservation[ENTRY_SIZE];

int open_wake_lock(void)
{
    CUuuid uuid;
    CHECK(cuDeviceGetUuid_v2(&uuid, 0));
    char name[48] = "GPU", *end = name + strlen(name), path[PATH_MAX];
    for (int i = 0; i < 16; i++)
        end += sprintf(end, "%s%02x", i == 0 || (i % 2 == 0 && i >= 4 && i <= 10) ? "-" : "",
                       (unsigned char)uuid.bytes[i]);
    struct entry entry = {.head = {.version = ENTRY_VERSION}, .body = {.name = "the test"}};
    entry.head.resources[GPU_SLOT(0)].id = entry_resource_id(name);
    entry_encode(&entry, no_reservation);
    entry.head.resources[GPU_SLOT(0)].reserved = 1024 * GIB;
    entry_encode(&entry, reservation);

    snprintf(path, sizeof path, "%s/test-XXXXXX" ENTRY_SUFFIX, getenv("VACATE_DIR"));
    const int lock = mkostemps(path, (int)strlen(ENTRY_SUFFIX), O_CLOEXEC);
    EXPECT_EQ(fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
    return lock;
}

void hold_wakes(int lock)
{
    EXPECT_EQ(pwrite(lock, reservation, ENTRY_SIZE, 0), ENTRY_SIZE);
}

void allow_wakes(int lock)
{
    EXPECT_EQ(pwrite(lock, no_reservation, ENTRY_SIZE, 0), ENTRY_SIZE);
}

pid_t own_thread_id(void)
{
    return (pid_t)syscall(SYS_gettid);
}

bool is_blocked(pid_t thread)
{
    char path[64], status[256] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    EXPECT_GE(file, 0);
    EXPECT_GE(read(file, status, sizeof status - 1), 1);
    close(file);
    return strstr(status, ") S ") != NULL;
}

pthread_t start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

void join_thread(pthread_t thread)
{
    EXPECT_EQ(pthread_join(thread, NULL), 0);
}

void *load_plugin(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lib%s.so", getenv("PLUGINS"), name);
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin)
        fail_at(__FILE__, __LINE__, "%s", dlerror());
    return plugin;
}
