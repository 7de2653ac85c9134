/* Fault injection; sim.h describes it. */
#include "card.h"
#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool armed;
static struct sim_fault plan;
static char call_name[64], thread_prefix[16];
static unsigned matches;
static const char *_Atomic fired;

void sim_inject(const struct sim_fault *fault)
{
    pthread_mutex_lock(&lock);
    armed = fault != NULL;
    if (fault) {
        plan = *fault;
        snprintf(call_name, sizeof call_name, "%s", fault->call ? fault->call : "");
        snprintf(thread_prefix, sizeof thread_prefix, "%s", fault->thread ? fault->thread : "");
        matches = 0;
        fired = NULL;
    }
    pthread_mutex_unlock(&lock);
}

const char *sim_fired(void)
{
    return fired;
}

__attribute__((constructor)) static void arm_from_environment(void)
{
    if (!getenv("SIM_FAULT"))
        return;
    char text[256], *rest = text;
    snprintf(text, sizeof text, "%s", getenv("SIM_FAULT"));

    struct sim_fault fault = {0};
    for (char *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        unsigned number = value ? (unsigned)strtoul(value, NULL, 10) : 1;
        if (strcmp(key, "call") == 0)
            fault.call = value;
        else if (strcmp(key, "thread") == 0)
            fault.thread = value;
        else if (strcmp(key, "nth") == 0)
            fault.nth = number;
        else if (strcmp(key, "repeat") == 0)
            fault.repeat = number;
        else if (strcmp(key, "error") == 0)
            fault.error = number;
        else
            card_abort("SIM_FAULT", "its parts are call=, thread=, nth=, repeat= and error=");
    }
    sim_inject(&fault);
}

size_t card_base_length(const char *symbol)
{
    return strcspn(symbol, "_");
}

static bool applies_to(const char *symbol)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (strncmp(thread, thread_prefix, strlen(thread_prefix)) != 0)
        return false;
    if (!*call_name)
        return strncmp(symbol, "cu", 2) == 0;
    size_t length = card_base_length(symbol);
    return length == card_base_length(call_name) && strncmp(symbol, call_name, length) == 0;
}

int card_injected_error(const char *symbol)
{
    if (!armed)
        return 0;
    int error = 0;
    pthread_mutex_lock(&lock);
    if (armed && applies_to(symbol) && ++matches >= plan.nth) {
        error = plan.error ? (int)plan.error : CUDA_ERROR_UNKNOWN;
        armed = plan.repeat;
        if (!fired) {
            fired = symbol;
            fprintf(stderr, "sim: injected error %d into %s\n", error, symbol);
        }
    }
    pthread_mutex_unlock(&lock);
    return error;
}
