/* A server for the command to put to sleep. It answers each line that it hears. */
#include "sleeper.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

static atomic_uint copy_threads;

/* Takes the place of libc's, because the threads of a copy are too short-lived to be counted from outside. */
int pthread_setname_np(pthread_t thread, const char *name)
{
    copy_threads += strcmp(name, "vacate-copy") == 0;
    return ((__typeof__(&pthread_setname_np))dlsym(RTLD_NEXT, "pthread_setname_np"))(thread, name);
}

static void use_host_memory(size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    EXPECT_EQ(munmap(memory, size), 0);
}

int main(void)
{
    struct model model = load_model();
    CUdeviceptr managed = 0;
    say("ready");
    for (const char *line; (line = hear());) {
        if (strcmp(line, "count copy threads") == 0) {
            say("%u", (unsigned)copy_threads);
            continue;
        }
        if (strcmp(line, "share") == 0) {
            CUipcMemHandle handle;
            say("%d", cuIpcGetMemHandle(&handle, plain_block(4 * MIB)));
            continue;
        }
        if (strcmp(line, "allocate managed") == 0)
            CHECK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
        else if (strcmp(line, "free managed") == 0)
            CHECK(cuMemFree(managed));
        else if (strcmp(line, "grow") == 0)
            write_pattern(plain_block(128 * MIB), 128 * MIB, 1);
        else if (strcmp(line, "add zeros") == 0)
            CHECK(cuMemsetD8(plain_block(256 * MIB), 0, 256 * MIB));
        else if (strcmp(line, "use host memory") == 0)
            use_host_memory(300 * MIB);
        else
            EXPECT(strcmp(line, "work") == 0);
        use_model(&model);
        say("done");
    }
    return 0;
}
