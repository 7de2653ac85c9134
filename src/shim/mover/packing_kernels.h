// mover/packed_page.h for the GPU.
//
// A block of threads takes one page, and a thread 8 values of each tile. Pages are packed and unpacked where
// they are, so that neither needs any memory: a packed tile begins no later than the plain one, so packing
// goes forwards, unpacking goes backwards, and both store a tile only after all threads have loaded it.
#pragma once

#include "mover/packed_page.h"

// This one takes an array of struct page_survey.
#define SURVEY_KERNEL_NAME "vacate_survey"
// These take a struct page_batch by value, so that they need no table on the GPU.
#define PACK_KERNEL_NAME "vacate_pack"
#define UNPACK_KERNEL_NAME "vacate_unpack"

enum {
    PACKING_KERNEL_THREADS = 1024
};

// clang-format off
#define PTX_REGISTERS \
    "  .reg .pred %p;\n" \
    "  .reg .u32 %thread, %block, %steps, %a, %b, %c, %at, %right, %left, %mask, %rotation;\n" \
    "  .reg .u32 %w<4>, %low<2>, %high<2>, %codes;\n" \
    "  .reg .u64 %page, %plain, %packed, %wide;\n" \
    "  mov.u32 %thread, %tid.x;\n" \
    "  mov.u32 %block, %ctaid.x;\n"

#define PTX_PAGE_FROM_BATCH \
    "  mov.u64 %wide, batch;\n" \
    "  mad.wide.u32 %wide, %block, 8, %wide;\n" \
    "  ld.param.u64 %page, [%wide];\n"

// Prepares to rotate both halves of a word to the right.
#define PTX_SET_ROTATION(bits) \
    "  mov.u32 %right, " bits ";\n" \
    "  sub.u32 %left, 16, %right;\n" \
    "  shr.u32 %mask, 0xffff, %right;\n" \
    "  mul.lo.u32 %mask, %mask, 0x10001;\n"

#define PTX_ROTATE(word) \
    "  shr.u32 %a, " word ", %right;\n" \
    "  shl.b32 %b, " word ", %left;\n" \
    "  lop3.b32 " word ", %mask, %a, %b, 0xca;\n" /* mask ? a : b */

#define PTX_ROTATE_ALL PTX_ROTATE("%w0") PTX_ROTATE("%w1") PTX_ROTATE("%w2") PTX_ROTATE("%w3")

#define PTX_GATHER_HIGH_BYTES \
    "  prmt.b32 %high0, %w0, %w1, 0x7531;\n" \
    "  prmt.b32 %high1, %w2, %w3, 0x7531;\n"

// Takes the step for each of the thread's values, with its high byte in %b.
#define PTX_FOR_VALUE(STEP, index, word, shift) "  bfe.u32 %b, " word ", " shift ", 8;\n" STEP(index)
#define PTX_FOR_EACH_VALUE(STEP) \
    PTX_GATHER_HIGH_BYTES \
    PTX_FOR_VALUE(STEP, "0", "%high0", "0") PTX_FOR_VALUE(STEP, "1", "%high0", "8") \
    PTX_FOR_VALUE(STEP, "2", "%high0", "16") PTX_FOR_VALUE(STEP, "3", "%high0", "24") \
    PTX_FOR_VALUE(STEP, "4", "%high1", "0") PTX_FOR_VALUE(STEP, "5", "%high1", "8") \
    PTX_FOR_VALUE(STEP, "6", "%high1", "16") PTX_FOR_VALUE(STEP, "7", "%high1", "24")

#define PTX_TALLY(index) \
    "  mad.lo.u32 %a, %b, 4, %at;\n" \
    "  red.shared.add.u32 [%a], 256;\n"

// Ranks the high bytes of the sample by how often they occur, and then by value, without the rotation in threads
// 0 to 255 and with it in the next 256. Leaves the better %rotation set, how much of the sample it covers in %c,
// and at %at each byte's code, which is 16 for those that miss. A tally is a count << 8 | 255 - the byte.
#define PTX_CHOOSE_DICTIONARY \
    "  .shared .align 4 .u32 tallies[512];\n" \
    "  .shared .align 4 .u32 covered[2];\n" \
    "  .shared .align 4 .u8 codes[512];\n" \
    "  .reg .pred %ranks;\n" \
    "  .reg .u32 %own, %rank, %half;\n" \
    "  setp.lt.u32 %ranks, %thread, 512;\n" \
    "  mov.u32 %own, tallies;\n" \
    "  mad.lo.u32 %own, %thread, 4, %own;\n" \
    "  not.b32 %a, %thread;\n" \
    "  and.b32 %a, %a, 255;\n" \
    "  @%ranks st.shared.u32 [%own], %a;\n" \
    "  setp.eq.u32 %p, %thread, 0;\n" \
    "  @%p st.shared.u32 [covered], 0;\n" \
    "  @%p st.shared.u32 [covered + 4], 0;\n" \
    "  bar.sync 0;\n" \
    "  and.b32 %a, %thread, 127;\n" \
    "  mad.lo.u32 %a, %thread, 128, %a;\n" \
    "  mad.wide.u32 %plain, %a, 16, %page;\n" \
    "  ld.global.v4.u32 {%w0, %w1, %w2, %w3}, [%plain];\n" \
    "  mov.u32 %at, tallies;\n" \
    PTX_FOR_EACH_VALUE(PTX_TALLY) \
    PTX_SET_ROTATION("3") \
    PTX_ROTATE_ALL \
    "  add.u32 %at, %at, 1024;\n" \
    PTX_FOR_EACH_VALUE(PTX_TALLY) \
    "  bar.sync 0;\n" \
    "  @!%ranks bra ranked;\n" \
    "  ld.shared.u32 %own, [%own];\n" \
    "  shr.u32 %half, %thread, 8;\n" \
    "  mov.u32 %at, tallies;\n" \
    "  mad.lo.u32 %at, %half, 1024, %at;\n" \
    "  mov.u32 %rank, 0;\n" \
    "  mov.u32 %steps, 256;\n" \
    "compare:\n" \
    "  ld.shared.u32 %a, [%at];\n" \
    "  setp.gt.u32 %p, %a, %own;\n" \
    "  @%p add.u32 %rank, %rank, 1;\n" \
    "  add.u32 %at, %at, 4;\n" \
    "  sub.u32 %steps, %steps, 1;\n" \
    "  setp.ne.u32 %p, %steps, 0;\n" \
    "  @%p bra compare;\n" \
    "  min.u32 %rank, %rank, 16;\n" \
    "  mov.u32 %at, codes;\n" \
    "  add.u32 %at, %at, %thread;\n" \
    "  st.shared.u8 [%at], %rank;\n" \
    "  mov.u32 %at, covered;\n" \
    "  mad.lo.u32 %at, %half, 4, %at;\n" \
    "  shr.u32 %a, %own, 8;\n" \
    "  setp.lt.u32 %p, %rank, 16;\n" \
    "  @%p red.shared.add.u32 [%at], %a;\n" \
    "ranked:\n" \
    "  bar.sync 0;\n" \
    "  ld.shared.u32 %a, [covered];\n" \
    "  ld.shared.u32 %b, [covered + 4];\n" \
    "  max.u32 %c, %a, %b;\n" \
    "  setp.gt.u32 %p, %b, %a;\n" \
    "  selp.u32 %rotation, 3, 0, %p;\n" \
    "  mov.u32 %at, codes;\n" \
    "  @%p add.u32 %at, %at, 256;\n" \
    PTX_SET_ROTATION("%rotation")

#define PTX_LOOK_UP_CODE \
    "  add.u32 %a, %at, %b;\n" \
    "  ld.shared.u8 %c, [%a];\n"

#define PTX_COUNT_MISS(index) \
    PTX_LOOK_UP_CODE \
    "  shr.u32 %c, %c, 4;\n" \
    "  add.u32 %misses, %misses, %c;\n"

// The survey has seen that the patches fit. If they don't, something has written to the page since, and it could
// not be put back.
#define PTX_ENCODE(index) \
    PTX_LOOK_UP_CODE \
    "  bfi.b32 %codes, %c, %codes, 4 * " index ", 4;\n" \
    "  setp.lt.u32 %p, %c, 16;\n" \
    "  @%p bra coded" index ";\n" \
    "  atom.shared.add.u32 %c, [patch_count], 1;\n" \
    "  setp.ge.u32 %p, %c, 4088;\n" \
    "  @%p trap;\n" \
    "  add.u32 %a, %place, " index ";\n" \
    "  xor.b32 %b, %b, %first;\n" \
    "  mad.lo.u32 %b, %a, 256, %b;\n" \
    "  mad.lo.u32 %a, %c, 4, %trailer;\n" \
    "  st.shared.u32 [%a + 32], %b;\n" \
    "coded" index ":\n"

// Turns the four lowest codes into their bytes. One prmt picks from only 8.
#define PTX_DECODE(high) \
    "  and.b32 %c, %codes, 0x7777;\n" \
    "  prmt.b32 %a, %dictionary0, %dictionary1, %c;\n" \
    "  prmt.b32 %b, %dictionary2, %dictionary3, %c;\n" \
    "  shr.u32 %c, %codes, 1;\n" \
    "  lop3.b32 %c, %c, 0x4444, 0x3210, 0xea;\n" /* a & b | c */ \
    "  prmt.b32 " high ", %a, %b, %c;\n" \
    "  shr.u32 %codes, %codes, 16;\n"

// Flips those bits in the word that holds the value.
#define PTX_APPLY(patch) \
    "  and.b32 %w0, " patch ", 255;\n" \
    "  setp.ne.and.u32 %p, %w0, 0, %has_patches;\n" \
    "  bfe.u32 %a, " patch ", 8, 1;\n" \
    "  mad.lo.u32 %a, %a, 16, 8;\n" \
    "  shl.b32 %w0, %w0, %a;\n" \
    PTX_ROTATE("%w0") \
    "  bfe.u32 %a, " patch ", 9, 19;\n" \
    "  mad.wide.u32 %plain, %a, 4, %page;\n" \
    "  @%p red.global.xor.b32 [%plain], %w0;\n"

#define SURVEY_KERNEL \
    ".visible .entry vacate_survey(.param .u64 surveys) .maxntid 1024, 1, 1\n" \
    "{\n" \
    PTX_REGISTERS \
    "  .reg .u32 %misses;\n" \
    "  .reg .u64 %survey;\n" \
    "  ld.param.u64 %survey, [surveys];\n" \
    "  mad.wide.u32 %survey, %block, 16, %survey;\n" \
    "  ld.global.u64 %page, [%survey];\n" \
    PTX_CHOOSE_DICTIONARY \
    "  setp.ge.u32 %p, %c, 8192 - 128;\n" \
    "  @%p bra count;\n" \
    "  setp.eq.u32 %p, %thread, 0;\n" \
    "  @%p st.global.u32 [%survey + 8], 1048576;\n" \
    "  ret;\n" \
    "count:\n" \
    "  mad.wide.u32 %plain, %thread, 16, %page;\n" \
    "  mov.u32 %misses, 0;\n" \
    "  mov.u32 %steps, 128;\n" \
    "next:\n" \
    "  ld.global.cs.v4.u32 {%w0, %w1, %w2, %w3}, [%plain];\n" \
    PTX_ROTATE_ALL \
    PTX_FOR_EACH_VALUE(PTX_COUNT_MISS) \
    "  add.u64 %plain, %plain, 16384;\n" \
    "  sub.u32 %steps, %steps, 1;\n" \
    "  setp.ne.u32 %p, %steps, 0;\n" \
    "  @%p bra next;\n" \
    "  setp.ne.u32 %p, %misses, 0;\n" \
    "  @%p red.global.add.u32 [%survey + 8], %misses;\n" \
    "  ret;\n" \
    "}\n"

#define PACK_KERNEL \
    ".visible .entry vacate_pack(.param .align 8 .b8 batch[2048]) .maxntid 1024, 1, 1\n" \
    "{\n" \
    PTX_REGISTERS \
    "  .shared .align 16 .u8 trailer[16384];\n" \
    "  .shared .align 4 .u32 patch_count;\n" \
    "  .reg .u32 %trailer, %own_part, %first, %place;\n" \
    "  .reg .u64 %packed_codes;\n" \
    PTX_PAGE_FROM_BATCH \
    "  mov.u32 %trailer, trailer;\n" \
    "  mad.lo.u32 %own_part, %thread, 16, %trailer;\n" \
    "  mov.u32 %codes, 0;\n" \
    "  st.shared.v4.u32 [%own_part], {%codes, %codes, %codes, %codes};\n" \
    PTX_CHOOSE_DICTIONARY \
    "  setp.eq.u32 %p, %thread, 0;\n" \
    "  @%p st.shared.u32 [patch_count], 0;\n" \
    "  @%p st.shared.u32 [trailer + 16], %rotation;\n" \
    "  and.b32 %b, %thread, 255;\n" \
    PTX_LOOK_UP_CODE \
    "  setp.lt.u32 %p, %c, 16;\n" \
    "  setp.lt.and.u32 %p, %thread, 256, %p;\n" \
    "  add.u32 %a, %trailer, %c;\n" \
    "  @%p st.shared.u8 [%a], %b;\n" \
    "  bar.sync 0;\n" \
    "  ld.shared.u8 %first, [trailer];\n" \
    "  mad.wide.u32 %plain, %thread, 16, %page;\n" \
    "  mad.wide.u32 %packed, %thread, 8, %page;\n" \
    "  mad.wide.u32 %packed_codes, %thread, 4, %page;\n" \
    "  mul.lo.u32 %place, %thread, 8;\n" \
    "next:\n" \
    "  ld.global.v4.u32 {%w0, %w1, %w2, %w3}, [%plain];\n" \
    PTX_ROTATE_ALL \
    "  prmt.b32 %low0, %w0, %w1, 0x6420;\n" \
    "  prmt.b32 %low1, %w2, %w3, 0x6420;\n" \
    PTX_FOR_EACH_VALUE(PTX_ENCODE) \
    "  bar.sync 0;\n" \
    "  st.global.v2.u32 [%packed], {%low0, %low1};\n" \
    "  st.global.u32 [%packed_codes + 8192], %codes;\n" \
    "  add.u64 %plain, %plain, 16384;\n" \
    "  add.u64 %packed, %packed, 12288;\n" \
    "  add.u64 %packed_codes, %packed_codes, 12288;\n" \
    "  add.u32 %place, %place, 8192;\n" \
    "  setp.lt.u32 %p, %place, 1048576;\n" \
    "  @%p bra next;\n" \
    "  ld.shared.v4.u32 {%w0, %w1, %w2, %w3}, [%own_part];\n" \
    "  mad.wide.u32 %packed, %thread, 16, %page;\n" \
    "  st.global.v4.u32 [%packed + 128 * 12288], {%w0, %w1, %w2, %w3};\n" \
    "  ret;\n" \
    "}\n"

// Each thread keeps 16 bytes of the trailer. Those of the first two are not patches.
#define UNPACK_KERNEL \
    ".visible .entry vacate_unpack(.param .align 8 .b8 batch[2048]) .maxntid 1024, 1, 1\n" \
    "{\n" \
    PTX_REGISTERS \
    "  .reg .pred %has_patches;\n" \
    "  .reg .u32 %dictionary<4>, %patch<4>;\n" \
    "  .reg .u64 %packed_codes;\n" \
    PTX_PAGE_FROM_BATCH \
    "  add.u64 %packed, %page, 128 * 12288;\n" \
    "  ld.global.v4.u32 {%dictionary0, %dictionary1, %dictionary2, %dictionary3}, [%packed];\n" \
    "  ld.global.u32 %rotation, [%packed + 16];\n" \
    "  sub.u32 %rotation, 16, %rotation;\n" \
    PTX_SET_ROTATION("%rotation") \
    "  mad.wide.u32 %wide, %thread, 16, %packed;\n" \
    "  ld.global.v4.u32 {%patch0, %patch1, %patch2, %patch3}, [%wide];\n" \
    "  mad.wide.u32 %packed_codes, %thread, 4, %packed;\n" \
    "  mad.wide.u32 %packed, %thread, 8, %packed;\n" \
    "  mad.wide.u32 %plain, %thread, 16, %page;\n" \
    "  add.u64 %plain, %plain, 128 * 16384;\n" \
    "  mov.u32 %steps, 128;\n" \
    "next:\n" \
    "  sub.u64 %plain, %plain, 16384;\n" \
    "  sub.u64 %packed, %packed, 12288;\n" \
    "  sub.u64 %packed_codes, %packed_codes, 12288;\n" \
    "  ld.global.v2.u32 {%low0, %low1}, [%packed];\n" \
    "  ld.global.u32 %codes, [%packed_codes + 8192];\n" \
    PTX_DECODE("%high0") \
    PTX_DECODE("%high1") \
    "  prmt.b32 %w0, %low0, %high0, 0x5140;\n" \
    "  prmt.b32 %w1, %low0, %high0, 0x7362;\n" \
    "  prmt.b32 %w2, %low1, %high1, 0x5140;\n" \
    "  prmt.b32 %w3, %low1, %high1, 0x7362;\n" \
    PTX_ROTATE_ALL \
    "  bar.sync 0;\n" \
    "  st.global.v4.u32 [%plain], {%w0, %w1, %w2, %w3};\n" \
    "  sub.u32 %steps, %steps, 1;\n" \
    "  setp.ne.u32 %p, %steps, 0;\n" \
    "  @%p bra next;\n" \
    "  bar.sync 0;\n" \
    "  setp.ge.u32 %has_patches, %thread, 2;\n" \
    PTX_APPLY("%patch0") PTX_APPLY("%patch1") PTX_APPLY("%patch2") PTX_APPLY("%patch3") \
    "  ret;\n" \
    "}\n"
// clang-format on
