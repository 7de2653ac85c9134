#include "card.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define BEING_CLEARED (-1)

static struct card_settings settings;
static struct tenant *tenants, *own;
static atomic_int checkpointed_pid;

void card_abort(const char *what, const char *why)
{
    fprintf(stderr, "sim: %s: %s\n", what, why);
    abort();
}

static int setting(const char *name, int fallback, int most)
{
    const char *text = getenv(name);
    if (!text)
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > most)
        card_abort(name, "not a whole number in the accepted range");
    return (int)value;
}

/* As in the driver, the list ends at the first entry that names no card. Only numbers are simulated. */
static void choose_visible_cards(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (char *end; settings.devices < settings.cards; list = list ? end + (*end == ',') : NULL) {
        const long card = list ? strtol(list, &end, 10) : settings.devices;
        if ((list && end == list) || card < 0 || card >= settings.cards)
            break;
        settings.card_of[settings.devices++] = (int)card;
    }
}

static void set_up(void)
{
    settings.cards = setting("SIM_DEVICES", 1, MAX_DEVICES);
    choose_visible_cards();
    settings.capacity = (size_t)setting("SIM_CAPACITY_MIB", 81920, INT_MAX) << 20;
    settings.driver_version = setting("SIM_DRIVER_VERSION", 13000, INT_MAX);
    settings.free_needs_context = setting("SIM_FREE_NEEDS_CONTEXT", 0, 1);
    settings.hide_pids = setting("SIM_HIDE_PIDS", 0, 1);
    settings.hide_cards = setting("SIM_HIDE_CARDS", 0, 1);
    settings.confuse_pids = setting("SIM_CONFUSE_PIDS", 0, 1);
    settings.has_peer_access = setting("SIM_PEER_ACCESS", 1, 1);
    settings.mig = setting("SIM_MIG", 0, 1);
    settings.copy_keeps_lock = setting("SIM_COPY_KEEPS_LOCK", 0, 1);
    settings.host_devices = setting("SIM_HOST_DEVICES", settings.cards, MAX_DEVICES);

    const size_t size = MAX_TENANTS * sizeof *tenants;
    const char *path = getenv("SIM_STATE");
    int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (path && (file < 0 || ftruncate(file, (off_t)size) != 0))
        card_abort(path, strerror(errno));
    tenants = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | (path ? 0 : MAP_ANONYMOUS), file, 0);
    if (tenants == MAP_FAILED)
        card_abort("mapping the state", strerror(errno));
    if (path)
        close(file);
}

const struct card_settings *card_settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return &settings;
}

void card_uuid(int device, unsigned char uuid[16])
{
    memset(uuid, 0x51, 15);
    uuid[15] = (unsigned char)device;
}

unsigned card_bus(int device)
{
    return 0x1a + (unsigned)device;
}

int card_with_bus_id(const char *bus_id)
{
    const char *colon = strchr(bus_id, ':');
    for (int device = 0; colon && device < card_settings()->cards; device++)
        if (strtoul(colon + 1, NULL, 16) == card_bus(device))
            return device;
    return -1;
}

/* The folder has a link for each thread, and two more. */
static bool has_other_threads(int64_t pid)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    return stat(path, &status) == 0 && status.st_nlink > 3;
}

/* A zombie still answers kill(pid, 0), but has let go of the GPU. */
static bool is_alive(int64_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno != ENOENT && errno != ESRCH;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[2] != 'X' && (name_end[2] != 'Z' || has_other_threads(pid));
}

static void evict(struct tenant *tenant, int64_t pid)
{
    if (!atomic_compare_exchange_strong(&tenant->pid, &pid, BEING_CLEARED))
        return;
    for (int device = 0; device < MAX_DEVICES; device++)
        tenant->pending[device] = tenant->used[device] = 0;
    tenant->pid = 0;
}

static bool holds_memory(const struct tenant *tenant)
{
    for (int device = 0; device < MAX_DEVICES; device++)
        if (tenant->used[device] || tenant->pending[device])
            return true;
    return false;
}

/* Asking after a process is slow, and one that holds nothing shows in no figure. */
static void evict_the_dead(bool only_holders)
{
    card_settings();
    for (int i = 0; i < MAX_TENANTS; i++) {
        int64_t pid = tenants[i].pid;
        if (pid > 0 && (!only_holders || holds_memory(&tenants[i])) && pid != getpid() && !is_alive(pid))
            evict(&tenants[i], pid);
    }
}

struct tenant *card_tenants(void)
{
    evict_the_dead(true);
    return tenants;
}

void card_join(void)
{
    const int64_t pid = getpid();
    evict_the_dead(false);
    for (int i = 0; i < MAX_TENANTS; i++)
        evict(&tenants[i], pid); /* a row from before an exec */
    for (int i = 0; i < MAX_TENANTS; i++) {
        int64_t vacant = 0;
        if (atomic_compare_exchange_strong(&tenants[i].pid, &vacant, pid)) {
            own = &tenants[i];
            return;
        }
    }
    card_abort("joining the GPU", "too many processes");
}

size_t card_used_bytes(int device)
{
    const struct tenant *rows = card_tenants();
    size_t used = 0;
    for (int i = 0; i < MAX_TENANTS; i++)
        used += rows[i].used[device];
    return used < settings.capacity ? used : settings.capacity;
}

static bool fits_beside(const struct tenant *rows, int device, size_t bytes)
{
    /* In this order, so that bytes which move from one to the other are not missed. */
    for (int i = 0; i < MAX_TENANTS; i++) {
        bytes += rows[i].pending[device];
        bytes += rows[i].used[device];
    }
    return bytes <= settings.capacity;
}

static bool fits(int device, size_t bytes)
{
    return fits_beside(tenants, device, bytes) || fits_beside(card_tenants(), device, bytes);
}

/* Checking again after the claim needs no lock, so a killed or stopped process cannot leave one held. */
bool card_take(int ordinal, size_t bytes)
{
    if (ordinal == ON_HOST)
        return true;
    const int device = settings.card_of[ordinal];
    if (bytes > settings.capacity || !fits(device, bytes))
        return false;
    own->pending[device] += bytes;
    const bool has_room = fits(device, 0);
    if (has_room)
        own->used[device] += bytes;
    own->pending[device] -= bytes;
    return has_room;
}

void card_return(int ordinal, size_t bytes)
{
    if (ordinal != ON_HOST)
        own->used[settings.card_of[ordinal]] -= bytes;
}

size_t card_own_bytes(int ordinal)
{
    return own->used[settings.card_of[ordinal]];
}

void card_set_checkpointed(bool value)
{
    checkpointed_pid = value ? getpid() : 0;
}

void card_wait_until_restored(void)
{
    while (checkpointed_pid == getpid())
        usleep(1000);
}
