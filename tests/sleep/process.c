/* What a sleep means for the host process: its memory, children and plugins. */
#include "sleeper.h"

#include <errno.h>
#include <glob.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (128 * MIB)

/* -1 if the file or the key is missing. */
static long status_figure(const char *path, const char *key)
{
    char text[8192];
    FILE *status = fopen(path, "r");
    if (!status)
        return -1;
    text[fread(text, 1, sizeof text - 1, status)] = '\0';
    fclose(status);
    const char *line = strstr(text, key);
    return line ? strtol(line + strlen(key), NULL, 10) : -1;
}

static size_t anonymous_memory(void)
{
    long kibibytes = status_figure("/proc/self/status", "\nRssAnon:");
    if (kibibytes < 0)
        skip_because("this kernel does not tell how much anonymous memory a process has");
    return (size_t)kibibytes * KIB;
}

static void host_copies_last_only_for_the_sleep(void)
{
    use_primary_context(0);
    CUdeviceptr block = plain_block(LARGE);
    write_pattern(block, LARGE, 1);
    size_t awake = anonymous_memory();
    fall_asleep();
    size_t asleep = anonymous_memory();
    EXPECT_GE(asleep, awake + LARGE * 3 / 4);

    int status;
    pid_t child = fork();
    if (child == 0) {
        EXPECT_LE(anonymous_memory(), asleep - LARGE * 3 / 4);
        _exit(0);
    }
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT(is_asleep());

    /* The whole is read last, because a sanitizer holds on to the buffers that it is read into. */
    EXPECT_FILLED(block, 1, 1);
    AWAIT_AT_MOST(anonymous_memory(), asleep - LARGE * 3 / 4);
    expect_pattern(block, LARGE, 1);
}

static void sleep_twice_with_no_child_signal(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    struct model model = load_model();
    for (int round = 0; round < 2; round++) {
        fall_asleep();
        use_model(&model);
    }
    sigpending(&signals);
    EXPECT(!sigismember(&signals, SIGCHLD));
}

static void the_helper_is_no_child(void)
{
    sleep_twice_with_no_child_signal();
    EXPECT_EQ(waitpid(-1, NULL, WNOHANG), -1);
    EXPECT_EQ(errno, ECHILD);
}

static int count_children(void)
{
    glob_t files;
    int count = 0;
    EXPECT_EQ(glob("/proc/[0-9]*/status", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        count += status_figure(files.gl_pathv[i], "\nPPid:") == getpid();
    globfree(&files);
    return count;
}

/* Orphans go to it as they go to the first process of a container. */
static void a_subreaper_adopts_one_helper_that_stays(void)
{
    EXPECT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    sleep_twice_with_no_child_signal();
    EXPECT_EQ(count_children(), 1);
    EXPECT_EQ(waitpid(-1, NULL, WNOHANG), 0);
}

static void a_plugins_constructor_can_wake_it(void)
{
    struct model model = load_model();
    plain_block(LARGE);
    fall_asleep();
    void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);
    EXPECT(plugin && !is_asleep());
    CHECK(*(CUresult *)dlsym(plugin, "result_at_load"));
    use_model(&model);
}

static void the_drivers_destructors_are_off_only_while_asleep(void)
{
    struct model model = load_model();
    struct link_map *driver;
    EXPECT_EQ(dlinfo(dlopen("libcuda.so.1", RTLD_NOW), RTLD_DI_LINKMAP, &driver), 0);
    ElfW(Dyn) awake[128];
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(awake) && driver->l_ld[i].d_tag != DT_NULL; i++, size += sizeof *awake)
        awake[i] = driver->l_ld[i];

    fall_asleep();
    EXPECT(memcmp(awake, driver->l_ld, size) != 0);
    use_model(&model);
    EXPECT(memcmp(awake, driver->l_ld, size) == 0);
    /* And so it exits asleep. */
    fall_asleep();
}

int main(int argc, char **argv)
{
    const struct test_case cases[] = {
        TEST_CASE(host_copies_last_only_for_the_sleep),
        TEST_CASE(the_drivers_destructors_are_off_only_while_asleep),
        TEST_CASE(the_helper_is_no_child),
        TEST_CASE(a_subreaper_adopts_one_helper_that_stays),
        TEST_CASE(a_plugins_constructor_can_wake_it),
    };
    return run_named_case(argc, argv, cases, COUNT_OF(cases));
}
