// The few NVML types that we use. Not every toolkit ships nvml.h, and this part of its ABI is frozen.
#pragma once

typedef struct nvml_device_opaque *nvml_device;

enum nvml_result {
    NVML_OK = 0,
    NVML_NOT_INITIALIZED = 1,
    NVML_BAD_ARGUMENT = 2,
    NVML_BUFFER_TOO_SMALL = 7,
    NVML_TIMED_OUT = 10,
    NVML_NO_LIBRARY = 12,
    NVML_NO_FUNCTION = 13,
};

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes; // all ones where the driver can't tell
    unsigned gpu_instance, compute_instance;
};
