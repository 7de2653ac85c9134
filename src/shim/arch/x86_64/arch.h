// What a port to another processor must supply: this header, spawn.c, stub.S and entry.S.
#pragma once

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define ARCH_LOADER_PATH "/lib64/ld-linux-x86-64.so.2"

enum {
    ARCH_PAGE_SIZE = 4096,
    // DWARF's numbers for the registers that a walk of the stack follows.
    ARCH_DWARF_FRAME_POINTER = 6,
    ARCH_DWARF_STACK_POINTER = 7,
    ARCH_DWARF_RETURN_ADDRESS = 16,
};

struct arch_frame {
    uintptr_t instruction, stack_pointer, frame_pointer;
};

// Those registers, as they are at one instruction of the calling function.
__attribute__((always_inline)) static inline struct arch_frame arch_this_frame(void)
{
    struct arch_frame frame;
    // Asking for the frame's address makes the function keep a frame pointer, and save its caller's.
    frame.frame_pointer = (uintptr_t)__builtin_frame_address(0);
    __asm__ volatile("mov %%rsp, %0\n"
                     "1: lea 1b(%%rip), %1"
                     : "=r"(frame.stack_pointer), "=r"(frame.instruction)
                     : "r"(frame.frame_pointer));
    return frame;
}

// For an element of an array, whose address gcc would otherwise work out again for each field.
static inline void *arch_keep_in_register(void *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

static inline void arch_spin_pause(void)
{
    __builtin_ia32_pause();
}

// Differs between calls and between threads. Only for seeding.
static inline uint64_t arch_cycle_count(void)
{
    return __builtin_ia32_rdtsc();
}

// Unlike libc's, it is no cancellation point.
static inline void arch_nap(long nanoseconds)
{
    syscall(SYS_nanosleep, &(struct timespec){0, nanoseconds}, NULL);
}

static inline uint32_t arch_thread_id(void)
{
    return (uint32_t)syscall(SYS_gettid);
}

// Returns when the word is no longer `expected`, after that time, or for a signal. It leaves nothing behind
// if a handler never returns, as a condition variable would, and it is no cancellation point.
static inline void arch_wait_while(const unsigned *word, unsigned expected, long nanoseconds)
{
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, &(struct timespec){0, nanoseconds});
}

static inline void arch_wake_waiters(unsigned *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

// Has every running thread of the process execute a memory barrier. False if the kernel can't.
static inline bool arch_fence_all_threads(void)
{
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
    return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

// Whether a word can be read there. Keeps errno.
static inline bool arch_word_is_readable(uintptr_t address)
{
    int saved_errno = errno;
    // The kernel reads the new mask before it rejects the operation, so this changes nothing.
    bool was_read = syscall(SYS_rt_sigprocmask, -1, address, NULL, sizeof address) < 0 && errno == EINVAL;
    errno = saved_errno;
    return was_read;
}

// Unlike libc's, which a sanitizer replaces, it takes any address.
static inline ssize_t arch_write_unchecked(int descriptor, uintptr_t address, size_t size)
{
    return syscall(SYS_write, descriptor, address, size);
}

// clang-format off

// Exports a stub that enters the gate with slot_NAME. Its private name, stub_NAME, gives the stub's own
// address, which the public one need not. `name` is a string, because cuda.h renames functions by macros.
#define ARCH_DEFINE_STUB(name) \
    __asm__(".pushsection .text\n" \
            ".globl " name ", stub_" name "\n" \
            ".hidden stub_" name "\n" \
            ".type " name ", @function\n" \
            ".p2align 4\n" \
            name ":\n" \
            "stub_" name ":\n" \
            "    .cfi_startproc\n" \
            "    endbr64\n" \
            "    lea slot_" name "(%rip), %r11\n" \
            "    jmp gate_call\n" \
            "    .cfi_endproc\n" \
            ".size " name ", . - " name "\n" \
            ".popsection")

// Exports dlsym. `judge` takes its arguments and returns two pointers: the answer, or else the function to
// pass the call to. The loader tells whose scope RTLD_NEXT and RTLD_DEFAULT mean by the return address, so
// that must be done by a jump, which C can't promise.
#define ARCH_DEFINE_DLSYM(judge) \
    __asm__(".pushsection .text\n" \
            ".globl dlsym\n" \
            ".type dlsym, @function\n" \
            ".p2align 4\n" \
            "dlsym:\n" \
            "    .cfi_startproc\n" \
            "    endbr64\n" \
            "    sub $24, %rsp\n" \
            "    .cfi_adjust_cfa_offset 24\n" \
            "    mov %rdi, (%rsp)\n" \
            "    mov %rsi, 8(%rsp)\n" \
            "    call " #judge "\n" \
            "    mov (%rsp), %rdi\n" \
            "    mov 8(%rsp), %rsi\n" \
            "    add $24, %rsp\n" \
            "    .cfi_adjust_cfa_offset -24\n" \
            "    test %rdx, %rdx\n" \
            "    jz 1f\n" \
            "    jmp *%rdx\n" \
            "1:  ret\n" \
            "    .cfi_endproc\n" \
            ".size dlsym, . - dlsym\n" \
            ".popsection")

// clang-format on
