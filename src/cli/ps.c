#include "base/units.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "cli/why.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    COMMAND_WIDTH = 80
};

static enum style style_of(const struct account *account)
{
    if (!account->snapshot)
        return STYLE_PLAIN;
    const struct record_sleep *sleep = &account->snapshot->header.sleep;
    if (account->life != LIFE_RUNNING || *sleep->waiting_for)
        return STYLE_BAD;
    return sleep->state == STATE_AWAKE ? STYLE_GOOD : STYLE_RESTING;
}

// Of one process, or of all ranks of a job.
struct figures {
    unsigned processes;
    uint32_t devices; // a bit for each ordinal
    uint64_t held, reclaimable, wake_bytes, sleeps;
    bool held_is_unknown;
};

static void count_in(struct figures *figures, const struct account *account)
{
    figures->processes++;
    for (unsigned i = 0; i < account->gpu_count; i++)
        figures->devices |= UINT32_C(1) << account->gpus[i].ordinal;
    figures->held += account->held;
    figures->held_is_unknown |= !account->held_is_known;
    figures->reclaimable += account->reclaimable;
    figures->wake_bytes += account_wake_bytes(account);
    figures->sleeps = larger(figures->sleeps, account->snapshot->header.sleep.sleeps);
}

static void add_figures(struct text *text, const struct figures *figures)
{
    struct text devices = {0};
    for (unsigned ordinal = 0; ordinal < RECORD_MAX_DEVICES; ordinal++)
        if (figures->devices >> ordinal & 1)
            text_add(&devices, devices.data ? ",%u" : "%u", ordinal);
    char held[32];
    snprintf(held, sizeof held, "%s%s", figures->held_is_unknown ? ">=" : "", SIZE_TEXT(figures->held));
    text_add(text, "%-4s %11s %11s %11s %6" PRIu64, devices.data ? devices.data : "-", held,
             SIZE_TEXT(figures->reclaimable), figures->wake_bytes ? SIZE_TEXT(figures->wake_bytes) : "-",
             figures->sleeps);
    text_free(&devices);
}

static void add_phase(struct text *text, const struct account *account)
{
    terminal_style(text, style_of(account));
    text_add(text, "%-8s ", account_phase(account));
    terminal_style(text, STYLE_PLAIN);
}

static int widest_name(const struct accounts *accounts)
{
    size_t widest = strlen("NAME");
    for (size_t i = 0; i < accounts->count; i++)
        widest = larger(widest, strlen(accounts->items[i]->name));
    return (int)widest;
}

static void add_line(struct text *text, const struct account *account, int name_width, int depth)
{
    text_add(text, "%7d  %-*s  ", (int)account->pid, name_width, account->name);
    add_phase(text, account);
    const char *woken_by = account->snapshot ? account->snapshot->header.sleep.woken_by : "";
    if (account->snapshot) {
        struct figures figures = {0};
        count_in(&figures, account);
        add_figures(text, &figures);
    } else {
        text_add(text, "%-4s %11s %11s %11s %6s", "-", "-", "-", "-", "-");
    }
    text_line(text, "  %-16s %*s%s%.*s", *woken_by ? woken_by : "-", depth ? 3 * (depth - 1) : 0, "",
              depth ? "\\_ " : "", COMMAND_WIDTH, account->command);
}

static void add_job_line(struct text *text, const struct accounts *accounts, const struct account *first,
                         int depth)
{
    struct figures figures = {0};
    const struct account *shown = first;
    for (size_t i = 0; i < accounts->count; i++) {
        if (accounts_are_one_job(first, accounts->items[i])) {
            count_in(&figures, accounts->items[i]);
            shown = account_that_tells_more(shown, accounts->items[i]);
        }
    }
    text_add(text, "%7s  %-*s  ", "job", widest_name(accounts), first->name);
    add_phase(text, shown);
    add_figures(text, &figures);
    text_line(text, "  %-16s %*s%s%u ranks", "-", depth ? 3 * (depth - 1) : 0, "", depth ? "\\_ " : "",
              figures.processes);
}

// A rank brings its whole job. `job` is the one that is being listed.
static void add_family(struct text *text, const struct accounts *accounts, bool *listed, size_t index,
                       int depth, uint64_t job)
{
    const struct account *account = accounts->items[index];
    if (account_job(account) && account_job(account) != job) {
        add_job_line(text, accounts, account, depth);
        for (size_t i = 0; i < accounts->count; i++)
            if (!listed[i] && accounts_are_one_job(account, accounts->items[i]))
                add_family(text, accounts, listed, i, depth + 1, account_job(account));
        return;
    }
    listed[index] = true;
    add_line(text, account, widest_name(accounts), depth);
    for (size_t i = 0; i < accounts->count; i++)
        if (!listed[i] && accounts->items[i]->parent_pid == account->pid)
            add_family(text, accounts, listed, i, depth + 1, job);
}

static bool has_parent(const struct accounts *accounts, const struct account *account)
{
    for (size_t i = 0; i < accounts->count; i++)
        if (accounts->items[i]->pid == account->parent_pid)
            return true;
    return false;
}

static void add_troubles(struct text *text, const struct accounts *accounts)
{
    struct overview *overview = NULL;
    const char *gap = "\n";
    for (size_t i = 0; i < accounts->count; i++) {
        const struct account *account = accounts->items[i];
        if (!overview && account->snapshot && *account->snapshot->header.sleep.waiting_for)
            overview = overview_read(SNAPSHOT_TOTALS);
        struct text trouble = {0};
        if (why_add_trouble(&trouble, overview, account) && !trouble.failed) {
            text_raw(text, gap);
            text_line(text, "%s (pid %d): %s", account->name, (int)account->pid, trouble.data);
            gap = "";
        }
        text_free(&trouble);
    }
    overview_free(overview);
}

static void add_table(struct text *text, const struct accounts *accounts)
{
    terminal_style(text, STYLE_HEADING);
    text_add(text, "%7s  %-*s  %-8s %-4s %11s %11s %11s %6s  %-16s %s", "PID", widest_name(accounts), "NAME",
             "STATE", "GPU", "HELD", "RECLAIMABLE", "WAKE NEEDS", "SLEEPS", "WOKEN BY", "COMMAND");
    terminal_style(text, STYLE_PLAIN);
    text_raw(text, "\n");
    bool *listed = calloc(accounts->count, sizeof *listed);
    text->failed |= !listed;
    // The second pass is for pids of other namespaces, which can seem to be each other's parents.
    for (int pass = 0; listed && pass < 2; pass++)
        for (size_t i = 0; i < accounts->count; i++)
            if (!listed[i] && (pass || !has_parent(accounts, accounts->items[i])))
                add_family(text, accounts, listed, i, 0, 0);
    free(listed);
    add_troubles(text, accounts);
}

static void add_json(struct json *json, const struct accounts *accounts)
{
    json_object(json, NULL);
    json_unsigned(json, "schema", 1);
    json_array(json, "processes");
    for (size_t i = 0; i < accounts->count; i++) {
        json_object(json, NULL);
        account_add_json(accounts->items[i], json);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

static int run(const struct arguments *arguments)
{
    struct text text = {0};
    struct accounts accounts = accounts_read_all();
    if (arguments->values[0])
        add_json(&(struct json){.text = &text}, &accounts);
    else if (accounts.count)
        add_table(&text, &accounts);
    else
        text_line(&text, "No process that you may inspect is under the shim. Start one with 'vacate run'.");
    accounts_free(&accounts);
    return terminal_print(&text, EXIT_SUCCESS);
}

const struct command command_ps = {
    .name = "ps",
    .operands = "",
    .summary = "list the processes under the shim",
    .flags = (const struct flag[]){FLAG_JSON},
    .flag_count = 1,
    .run = run,
};
