#include "base/folder.h"
#include "base/options.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "cli/why.h"
#include "client/shim_file.h"
#include "driver/survey.h"
#include "report/json.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum verdict {
    WORKS,
    LIMITED, // a feature is missing or slower
    BROKEN,
};

struct findings {
    struct text text;
    struct json *json; // NULL for text
    bool any_broken;
};

__attribute__((format(printf, 4, 5))) static void find(struct findings *findings, enum verdict verdict,
                                                       const char *subject, const char *format, ...)
{
    static const char *const words[] = {[WORKS] = "ok", [LIMITED] = "limited", [BROKEN] = "broken"};
    static const enum style styles[] = {
        [WORKS] = STYLE_GOOD, [LIMITED] = STYLE_RESTING, [BROKEN] = STYLE_BAD};
    char detail[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    findings->any_broken |= verdict == BROKEN;
    if (findings->json) {
        json_object_on_one_line(findings->json, NULL);
        json_string(findings->json, "subject", subject);
        json_string(findings->json, "verdict", words[verdict]);
        json_string(findings->json, "detail", detail);
        json_end_object(findings->json);
        return;
    }
    terminal_style(&findings->text, styles[verdict]);
    text_add(&findings->text, "%-8s", words[verdict]);
    terminal_style(&findings->text, STYLE_PLAIN);
    text_add(&findings->text, " %-10s", subject);
    terminal_wrap(&findings->text, detail, 19);
}

static void check_installation(struct findings *findings)
{
    char shim[PATH_MAX];
    const char *problem = shim_file_find(shim);
    if (problem)
        find(findings, BROKEN, "shim", "cannot preload %s: %s", shim, problem);
    else
        find(findings, WORKS, "shim", "%s", shim);
}

static void check_settings(struct findings *findings)
{
    options_load();
    for (size_t i = 0; i < option_count; i++) {
        const struct option_spec *spec = &option_specs[i];
        const char *value = getenv(spec->variable);
        if (value && *value && !option_parse(spec, value, &options))
            find(findings, LIMITED, "settings", "%s=%s is ignored: expected %s", spec->variable, value,
                 option_accepts(spec));
    }
    char remark[OPTION_REMARK_SIZE];
    for (size_t i = 0; options_describe_unknown(i, remark); i++)
        find(findings, LIMITED, "settings", "%s", remark);
}

static void check_folder(struct findings *findings)
{
    for (unsigned i = 0; i < (*options.dir ? 1 : FOLDER_DEFAULT_COUNT); i++) {
        char path[OPTION_PATH_SIZE];
        if (*options.dir)
            snprintf(path, sizeof path, "%s", options.dir);
        else
            folder_default(i, geteuid(), path, sizeof path);
        const char *problem = "it is read-only";
        int folder = folder_open_private(path, &problem);
        bool is_usable = folder >= 0 && access(path, W_OK) == 0;
        if (folder >= 0)
            close(folder);
        if (is_usable) {
            find(findings, WORKS, "folder", "%s", path);
            return;
        }
        find(findings, LIMITED, "folder", "cannot use %s: %s", path, problem);
    }
    find(findings, LIMITED, "folder",
         "without one, this command can't reach a server; rescue, the signal and the timers still work");
}

static void check_device(struct findings *findings, int ordinal, const struct survey_device *device)
{
    char subject[32], use[64] = "";
    uint64_t used;
    snprintf(subject, sizeof subject, "GPU %d", ordinal);
    if (survey_device_use(device->uuid, &used))
        snprintf(use, sizeof use, "%s used of ", SIZE_TEXT(used));
    find(findings, device->has_pools && device->has_vmm ? WORKS : LIMITED, subject, "%s, %s%s, %s%s%s",
         device->name, use, SIZE_TEXT(device->total_bytes), device->uuid,
         device->has_pools ? "" : "; it has no memory pools to trim",
         device->has_vmm ? "" : "; it has no virtual memory management for fast sleep");
}

static void check_features(struct findings *findings, const struct survey *survey)
{
    const char *nvml_problem = survey_nvml_problem();
    if (nvml_problem)
        find(findings, LIMITED, "NVML",
             "%s; without it, status lacks the figures of nvidia-smi and of contexts", nvml_problem);
    else
        find(findings, WORKS, "NVML", "status can compare with nvidia-smi");

    if (survey->has_context_events)
        find(findings, WORKS, "rescue", "a rescued free is ordered after the owner's work by an event");
    else
        find(findings, LIMITED, "rescue",
             "before CUDA 12.5 a rescued free has to wait for the owner's context");

    enum checkpoint_support support = survey_checkpoint_support(survey);
    if (!survey->has_checkpoint)
        find(findings, LIMITED, "sleep",
             "contexts stay on the GPU, because checkpoints need driver 570 or later");
    else if (nvml_problem)
        find(findings, LIMITED, "sleep", "contexts stay on the GPU, because a safe wake needs NVML");
    else if (support == CHECKPOINT_FAILS_UNDER_MIG)
        find(findings, LIMITED, "sleep", "contexts stay on the GPU, because checkpoints fail under MIG");
    else if (support == CHECKPOINT_FAILS_WITH_HIDDEN_GPUS)
        find(findings, LIMITED, "sleep",
             "contexts stay on the GPU, because before driver 575 a checkpoint can't be restored in a "
             "container that has only some of the host's GPUs");
    else if (!survey->restore_can_wait)
        find(findings, LIMITED, "sleep",
             "--sleep-context auto keeps contexts on the GPU, because vacate can't make this driver's "
             "restore wait for room");
    else
        find(findings, WORKS, "sleep",
             "the driver has checkpoints and its restore can wait for room, so with --sleep-context auto a "
             "process leaves the GPU entirely");
    if (survey->device_count > 1)
        find(findings, LIMITED, "sleep",
             "--idle-sleep alone does not turn --fast-sleep on in a process that sees several GPUs");
}

static void check_driver(struct findings *findings)
{
    struct survey survey;
    survey_driver(&survey);
    if (*survey.problem) {
        find(findings, BROKEN, "driver", "%s", survey.problem);
        return;
    }
    find(findings, WORKS, "driver", "for CUDA %d.%d", survey.version / 1000, survey.version % 1000 / 10);
    for (int ordinal = 0; ordinal < survey.device_count; ordinal++)
        check_device(findings, ordinal, &survey.devices[ordinal]);
    check_features(findings, &survey);
}

static void check_servers(struct findings *findings)
{
    struct overview *overview = overview_read(SNAPSHOT_WHOLE);
    findings->text.failed |= !overview;
    size_t untroubled = 0;
    for (size_t i = 0; overview && i < overview->accounts.count; i++) {
        const struct account *account = overview->accounts.items[i];
        struct text trouble = {0};
        if (account->snapshot && account->life == LIFE_STOPPED)
            text_add(&trouble, "it is stopped, and keeps what it holds");
        else
            why_add_trouble(&trouble, overview, account);
        if (trouble.data)
            find(findings, LIMITED, "servers", "%s (pid %d): %s", account->name, (int)account->pid,
                 trouble.data);
        else
            untroubled += account->snapshot != NULL;
        text_free(&trouble);
    }
    if (untroubled)
        find(findings, WORKS, "servers", "%zu under the shim with nothing amiss", untroubled);
    overview_free(overview);
}

static int run(const struct arguments *arguments)
{
    struct findings findings = {0};
    struct json json = {.text = &findings.text};
    if (arguments->values[0]) {
        findings.json = &json;
        json_object(&json, NULL);
        json_array(&json, "checks");
    }
    check_installation(&findings);
    check_settings(&findings);
    check_folder(&findings);
    check_driver(&findings);
    check_servers(&findings);
    if (findings.json) {
        json_end_array(&json);
        json_end_object(&json);
    }
    return terminal_print(&findings.text, findings.any_broken ? EXIT_FAILURE : EXIT_SUCCESS);
}

const struct command command_doctor = {
    .name = "doctor",
    .operands = "",
    .summary = "check the driver, GPUs and servers: what works here, and why not",
    .flags = (const struct flag[]){FLAG_JSON},
    .flag_count = 1,
    .run = run,
};
