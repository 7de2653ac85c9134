// The unwinder alone: walks CASE SEED new|old LIBRARY..., where "old" is a glibc without _dl_find_object.
#include "frames.h"
#include "stacks/code_modules.h"
#include "stacks/unwinder.h"
#include "support.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    DEEPEST = 512,
    OTHER_STACK_SIZE = 4 << 20,
    PAGE = 4096,
};

static bool is_old_glibc, expects_libcs_frames, others_unload;
static char **paths;
static unsigned path_count;
static uint64_t seed;
static _Thread_local descend_function *entries[8];
static _Thread_local unsigned entry_count, short_walks;
static _Thread_local const struct descent *handed_over;

void *library_next_symbol(const char *name)
{
    return is_old_glibc ? NULL : dlsym(RTLD_DEFAULT, name);
}

static uint64_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *state ^ *state >> 29;
}

__attribute__((noinline)) static void check_walk(void)
{
    void *ours[DEEPEST], *libcs[DEEPEST], *caller = __builtin_return_address(0);
    int depth = (int)unwinder_walk_from(caller, ours, DEEPEST).depth, first = 0;
    EXPECT_GE(depth, 1);
    if (!expects_libcs_frames) {
        short_walks += !code_module_at((uintptr_t)ours[depth - 1], &(struct code_module){0}) || depth < 8;
        return;
    }
    int libcs_depth = backtrace(libcs, DEEPEST);
    while (libcs[first] != caller)
        first++;
    // The loader's list is broken for as long as a thread is in the middle of an unload.
    if (is_old_glibc && others_unload)
        AWAIT(depth >= libcs_depth - first ||
                  (depth = (int)unwinder_walk_from(caller, ours, DEEPEST).depth) >= libcs_depth - first,
              20);
    EXPECT_GE(depth, libcs_depth - first);
    for (int i = first; i < libcs_depth; i++)
        EXPECT_EQ((uintptr_t)ours[i - first], (uintptr_t)libcs[i]);
    // libc stops where there is no unwind data, as at the start of a context. We go on by the frame pointer.
    EXPECT(depth == libcs_depth - first || handed_over);
}

static void take_over(void)
{
    handed_over->next(handed_over);
}

static void on_signal(int number)
{
    (void)number;
    take_over();
    __asm__ volatile("");
}

static char *new_stack(size_t size)
{
    char *guarded = mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_EQ(mprotect(guarded + PAGE, size, PROT_READ | PROT_WRITE), 0);
    return guarded + PAGE;
}

static void run_in_context(void (*function)(void), size_t size)
{
    ucontext_t outer, inner;
    char *stack = new_stack(size);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    inner.uc_link = &outer;
    makecontext(&inner, function, 0);
    EXPECT_EQ(swapcontext(&outer, &inner), 0);
    munmap(stack - PAGE, size + 2 * PAGE);
}

static void descend(const struct descent *outer)
{
    uint64_t state = outer->random, choice = next_random(&state);
    struct descent inner = {descend, next_random(&state), outer->left - 1};
    if (!outer->left) {
        check_walk();
    } else if (choice % 32 < 3 && !handed_over) {
        handed_over = &inner;
        if (choice % 32 == 0)
            run_in_context(take_over, OTHER_STACK_SIZE);
        else
            raise(choice % 32 == 1 ? SIGUSR1 : SIGUSR2);
        handed_over = NULL;
    } else {
        entries[choice / 32 % entry_count](&inner);
    }
    __asm__ volatile("");
}

static void *load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    EXPECT(library);
    entries[entry_count] = (descend_function *)dlsym(library, "enter_first");
    if (!entries[entry_count])
        entries[entry_count] = (descend_function *)dlsym(library, "enter_other");
    entry_count++;
    return library;
}

static void walk_at_random(uint64_t *state, unsigned count)
{
    while (count--) {
        uint64_t random = next_random(state);
        descend(&(struct descent){descend, random, (unsigned)(random >> 40) % 16});
    }
}

static void *walk_through_all(void *state)
{
    stack_t alternate = {.ss_sp = new_stack(OTHER_STACK_SIZE), .ss_size = OTHER_STACK_SIZE}, before;
    EXPECT_EQ(sigaltstack(&alternate, &before), 0);
    for (unsigned i = 0; i < path_count; i++)
        load(paths[i]);
    walk_at_random(state, 2000);
    EXPECT_EQ(sigaltstack(&before, NULL), 0);
    return NULL;
}

static void frames_are_those_of_libc(void)
{
    pthread_t thread;
    walk_through_all(&seed);
    EXPECT_EQ(pthread_create(&thread, NULL, walk_through_all, &seed), 0);
    pthread_join(thread, NULL);
}

static void *reload_and_walk(void *number)
{
    uint64_t state = seed + (uintptr_t)number;
    for (int round = 0; round < 500; round++) {
        entry_count = 0;
        void *library = load(paths[next_random(&state) % path_count]);
        walk_at_random(&state, 4);
        EXPECT_EQ(dlclose(library), 0);
    }
    return NULL;
}

static void libraries_take_each_others_place(void)
{
    pthread_t threads[4];
    reload_and_walk(NULL);
    others_unload = true;
    for (uintptr_t i = 0; i < COUNT_OF(threads); i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, reload_and_walk, (void *)(i + 1)), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

// As a compiler in the server would: the same path for each.
static void a_library_is_built_again(void)
{
    for (unsigned round = 0; round < 4 * path_count; round++) {
        entry_count = 0;
        unlink("built.so");
        EXPECT_EQ(symlink(paths[round % path_count], "built.so"), 0);
        void *library = load("./built.so");
        entries[0](&(struct descent){descend, 0, 0});
        EXPECT_EQ(dlclose(library), 0);
    }
}

// The library has no build id, so that each change is read.
static void unwind_data_is_damaged(void)
{
    expects_libcs_frames = false;
    load(paths[0]);
    struct code_module space;
    const struct code_module *module = code_module_at((uintptr_t)entries[0], &space);
    EXPECT(module && !module->build_id_size);
    uint8_t *data = (uint8_t *)module->frame_index, *page = data - module->frame_index % PAGE, good[PAGE];
    size_t size = module->frame_data.start + module->frame_data.size - module->frame_index;
    EXPECT_BETWEEN(size, 100, sizeof good);
    EXPECT_EQ(mprotect(page, (size_t)(data - page) + size, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    memcpy(good, data, size);
    for (int round = 0; round < 10000; round++) {
        for (int change = 0; change <= round % 16; change++)
            data[next_random(&seed) % size] = (uint8_t)(next_random(&seed) >> 32);
        walk_at_random(&seed, 2);
        memcpy(data, good, size);
    }
    EXPECT_GE(short_walks, 100);
}

typedef void generated_function(void (*function)(void), uintptr_t frame_pointer);

static generated_function *generate(bool keeps_frame_pointer)
{
    // push %rbp; mov %rsi or %rsp, %rbp; call *%rdi; pop %rbp; ret
    const uint8_t code[] = {0x55, 0x48, 0x89, keeps_frame_pointer ? 0xe5 : 0xf5, 0xff, 0xd7, 0x5d, 0xc3};
    void *page = memcpy(new_stack(PAGE), code, sizeof code);
    EXPECT_EQ(mprotect(page, PAGE, PROT_READ | PROT_EXEC), 0);
    return (generated_function *)page;
}

static void *found[DEEPEST];
static int found_depth;

static void walk_here(void)
{
    found_depth = (int)unwinder_walk_from(__builtin_return_address(0), found, DEEPEST).depth;
}

static void walk_under_false_frames(void)
{
    generated_function *call = generate(false);
    for (int round = 0; round < 5000; round++) {
        uint64_t random = next_random(&seed);
        call(walk_here,
             round % 4 ? (uintptr_t)__builtin_frame_address(0) - PAGE + random % (3 * PAGE) : random);
        EXPECT_EQ((uintptr_t)found[0], (uintptr_t)call + 6);
    }
}

static void code_is_generated(void)
{
    generate(true)(walk_here, 0);
    EXPECT_GE(found_depth, 3);
    EXPECT(found[2] == __builtin_return_address(0));
    walk_under_false_frames();
    run_in_context(walk_under_false_frames, 16 * PAGE);
}

// The kernel leaves the gap between a program's or a loader's segments free for others.
static void only_code_belongs_to_a_module(void)
{
    struct code_module space;
    EXPECT(code_module_at((uintptr_t)walk_here, &space));
    EXPECT(!code_module_at((uintptr_t)&found_depth, &space));
}

static void the_stack_is_small(void)
{
    run_in_context(walk_here, PAGE);
    EXPECT_GE(found_depth, 1);
}

int main(int argc, char **argv)
{
    EXPECT_GE(argc, 4);
    seed = strtoull(argv[2], NULL, 10);
    is_old_glibc = strcmp(argv[3], "old") == 0;
    paths = argv + 4;
    path_count = (unsigned)argc - 4;
    expects_libcs_frames = true;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    code_modules_start();
    const struct test_case cases[] = {
        TEST_CASE(frames_are_those_of_libc),
        TEST_CASE(libraries_take_each_others_place),
        TEST_CASE(a_library_is_built_again),
        TEST_CASE(unwind_data_is_damaged),
        TEST_CASE(code_is_generated),
        TEST_CASE(the_stack_is_small),
        TEST_CASE(only_code_belongs_to_a_module),
    };
    return run_named_case(2, argv, cases, COUNT_OF(cases));
}
