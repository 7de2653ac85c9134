/* The simulated hardware: what the driver, NVML and other processes all see. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CARD_NAME "Simulated GPU"
#define CARD_BUS_ID_FORMAT "%0*X:%02X:00.0"
#define MAX_DEVICES 8
#define MAX_TENANTS 256
/* In place of a device, for memory that is located on the host. It is not counted. */
#define ON_HOST (-1)

struct card_settings {
    int cards;
    int devices;              /* those that CUDA shows */
    int card_of[MAX_DEVICES]; /* by CUDA's ordinal */
    size_t capacity;
    int driver_version;
    bool free_needs_context;
    bool hide_pids;
    bool hide_cards; /* NVML lists only those that CUDA sees */
    bool confuse_pids;
    bool mig;
    bool has_peer_access;
    bool copy_keeps_lock;
    int host_devices; /* more than `cards` in a container that was given only some */
};

/* A row of the state file; tests/harness.py reads it too. */
struct tenant {
    _Atomic int64_t pid;
    _Atomic uint64_t used[MAX_DEVICES];
    /* What an allocation is about to take. That may yet fail, so it shows in no figure. */
    _Atomic uint64_t pending[MAX_DEVICES];
};

const struct card_settings *card_settings(void);
/* These go by the card's index, as NVML does. */
void card_uuid(int device, unsigned char uuid[16]);
unsigned card_bus(int device);
/* -1 when no device has this PCI address. */
int card_with_bus_id(const char *bus_id);
size_t card_used_bytes(int device);

/* Gives this process an empty row, which taking and returning memory need. */
void card_join(void);
bool card_take(int ordinal, size_t bytes);
void card_return(int ordinal, size_t bytes);
size_t card_own_bytes(int ordinal);
/* MAX_TENANTS rows, with those of dead processes cleared. */
struct tenant *card_tenants(void);

void card_set_checkpointed(bool value);
void card_wait_until_restored(void);

/* The error to inject into this call, or 0. NVML calls fail only when the fault names them. */
int card_injected_error(const char *symbol);
/* The length of a symbol without its _v2 and _ptsz endings. */
size_t card_base_length(const char *symbol);

/* For a fault of the simulation itself or of its settings. */
_Noreturn void card_abort(const char *what, const char *why);
