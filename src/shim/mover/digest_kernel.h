// mover/page_hash.h for the GPU.
//
// It takes an array of struct page_digest and the key. Each block of threads hashes one page: a thread takes
// 16 bytes of every 4096, and at the end adds its 128-bit sum to the page's, with the carry that its own
// addition made.
#pragma once

#define DIGEST_KERNEL_NAME "vacate_digest"

enum {
    DIGEST_KERNEL_THREADS = 256
};

// clang-format off
#define DIGEST_KERNEL \
    ".visible .entry vacate_digest(.param .u64 digests, .param .u64 key)\n" \
    "{\n" \
    "  .reg .pred %more, %carried;\n" \
    "  .reg .u32 %block, %thread;\n" \
    "  .reg .u64 %digest, %page, %key, %steps, %offset, %a, %b, %c, %d, %low, %high, %bits;\n" \
    "  ld.param.u64 %digest, [digests];\n" \
    "  ld.param.u64 %key, [key];\n" \
    "  mov.u32 %block, %ctaid.x;\n" \
    "  mov.u32 %thread, %tid.x;\n" \
    "  mad.wide.u32 %digest, %block, 32, %digest;\n" \
    "  ld.global.u64 %page, [%digest];\n" \
    "  mul.wide.u32 %offset, %thread, 16;\n" \
    "  add.u64 %page, %page, %offset;\n" \
    "  add.u64 %key, %key, %offset;\n" \
    "  mov.u64 %steps, 512;\n" \
    "  mov.u64 %low, 0;\n" \
    "  mov.u64 %high, 0;\n" \
    "  mov.u64 %bits, 0;\n" \
    "next:\n" \
    "  ld.global.cs.v2.u64 {%a, %b}, [%page];\n" \
    "  ld.global.nc.v2.u64 {%c, %d}, [%key];\n" \
    "  or.b64 %bits, %bits, %a;\n" \
    "  or.b64 %bits, %bits, %b;\n" \
    "  add.u64 %a, %a, %c;\n" \
    "  add.u64 %b, %b, %d;\n" \
    "  mad.lo.cc.u64 %low, %a, %b, %low;\n" \
    "  madc.hi.u64 %high, %a, %b, %high;\n" \
    "  add.u64 %page, %page, 4096;\n" \
    "  add.u64 %key, %key, 4096;\n" \
    "  sub.u64 %steps, %steps, 1;\n" \
    "  setp.ne.u64 %more, %steps, 0;\n" \
    "  @%more bra next;\n" \
    "  atom.global.add.u64 %a, [%digest + 8], %low;\n" \
    "  add.u64 %a, %a, %low;\n" \
    "  setp.lt.u64 %carried, %a, %low;\n" \
    "  @%carried add.u64 %high, %high, 1;\n" \
    "  red.global.add.u64 [%digest + 16], %high;\n" \
    "  red.global.or.b64 [%digest + 24], %bits;\n" \
    "  ret;\n" \
    "}\n"
// clang-format on
