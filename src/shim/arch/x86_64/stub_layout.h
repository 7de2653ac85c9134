// What stub.S knows of the gate's structures. The gate asserts each figure.
#pragma once

#define SLOT_STACK_ARGUMENTS_OFFSET 0
#define SLOT_RETRIED_OFFSET 1
#define SLOT_CLASS_OFFSET 4
#define SLOT_TARGET_OFFSET 8
#define SLOT_HOOK_OFFSET 16
#define SLOT_CLASS_WORK 0
#define SLOT_CLASS_FORBIDS_SLEEP 1
#define SLOT_CLASS_QUERY 2
#define SLOT_CLASS_LOCAL 4
#define THREAD_WORK_DONE_OFFSET 8
#define THREAD_MARKER_OFFSET 16
#define FRAME_SIZE 112
#define FRAME_RETRIES_OFFSET 64
#define SPARE_SLOT_COUNT 4096
#define STUB_SIZE 16
