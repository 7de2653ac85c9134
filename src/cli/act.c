#include "cli/act.h"

#include "base/clock.h"
#include "base/parse.h"
#include "base/units.h"
#include "cli/terminal.h"
#include "client/lookup.h"
#include "report/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A wake's time-out is the shim's to enforce. We allow for its answer, and for a copy that has found room.
static const uint64_t answer_grace = 2 * SECOND, copy_grace = 600 * SECOND;
static const uint64_t quiet_wait = 5 * SECOND;

struct job {
    const char *verb;
    struct request request;
    uint64_t timeout;
    struct json *json; // NULL for text
    bool collects;
    bool shows_progress, has_noted_delay;
    unsigned asked, failed;
};

static void show_progress(struct job *job, const struct target *target, const struct record_sleep *sleep,
                          uint64_t waited)
{
    struct text line = {0};
    text_add(&line, "%d (%s): %s, %s", (int)target->pid, target->name, job->verb, DURATION_TEXT(waited));
    if (*sleep->waiting_for)
        text_add(&line, ": waiting for %s", sleep->waiting_for);
    else if (sleep->progress_total)
        text_add(&line, ": copied %s of %s", SIZE_TEXT(sleep->progress_bytes),
                 SIZE_TEXT(sleep->progress_total));
    // With wrapping off, so that the next line replaces all of this one.
    if (!line.failed)
        fprintf(stderr, "\r\033[?7l%s\033[K\033[?7h", line.data);
    text_free(&line);
    job->shows_progress = true;
}

static bool waiting(const struct target *target, uint64_t waited, void *argument)
{
    struct job *job = argument;
    struct record_sleep sleep = target->record->sleep;
    sleep.waiting_for[sizeof sleep.waiting_for - 1] = '\0';
    if (terminal_is_capable(STDERR_FILENO)) {
        show_progress(job, target, &sleep, waited);
    } else if (!job->has_noted_delay && (*sleep.waiting_for || waited > quiet_wait)) {
        job->has_noted_delay = true;
        command_note("still waiting for process %d (%s)%s%s", (int)target->pid, target->name,
                     *sleep.waiting_for ? ": it needs " : "", sleep.waiting_for);
    }
    uint64_t grace = 0;
    if (job->request.action == ACTION_WAKE)
        grace = sleep.state == STATE_WAKING && !*sleep.waiting_for ? copy_grace : answer_grace;
    return !job->timeout || waited < job->timeout + grace;
}

bool act_waits_a_minute(const struct target *target, uint64_t waited, void *argument)
{
    (void)target, (void)argument;
    return waited < 60 * SECOND;
}

static void add_json(const struct job *job, const struct target *target, const struct reply *reply,
                     uint64_t duration, bool has_slept)
{
    struct json *json = job->json;
    json_object(json, NULL);
    json_signed(json, "pid", target->pid);
    json_string(json, "name", target->name);
    json_string(json, "outcome", outcome_name(reply->outcome));
    json_unsigned(json, "before_bytes", reply->before);
    json_unsigned(json, "after_bytes", reply->after);
    if (job->request.action == ACTION_SLEEP) {
        json_unsigned(json, "copied_bytes", has_slept ? target->record->sleep_detail.copied_bytes : 0);
        json_unsigned(json, "transferred_bytes",
                      has_slept ? target->record->sleep_detail.transferred_bytes : 0);
    }
    json_seconds(json, "seconds", duration);
    json_string(json, "message", reply->message);
    json_end_object(json);
}

static void request(struct target *target, struct job *job, struct reply *reply)
{
    struct reply collected = {0};
    if (job->collects)
        target_request(target, &(struct request){.action = ACTION_COLLECT}, &collected, waiting, job);
    *reply = collected;
    if (collected.outcome == OUTCOME_DONE)
        target_request(target, &job->request, reply, waiting, job);
    struct reply acted = *reply;
    if (job->collects && acted.outcome == OUTCOME_DONE)
        reply_set(reply, OUTCOME_DONE, "%s; %s", collected.message, acted.message);
}

static void ask(struct target *target, void *argument)
{
    struct job *job = argument;
    if (!target->record)
        return;
    struct reply reply;
    uint64_t began = clock_now(), sleeps = target->record->sleep.sleeps;
    job->shows_progress = job->has_noted_delay = false;
    request(target, job, &reply);
    if (job->shows_progress)
        fputs("\r\033[K", stderr);
    job->asked++;
    job->failed += reply.outcome != OUTCOME_DONE;

    if (job->json)
        add_json(job, target, &reply, clock_now() - began, target->record->sleep.sleeps != sleeps);
    if (reply.outcome != OUTCOME_DONE) {
        command_note("%s of process %d (%s) %s: %s", job->verb, (int)target->pid, target->name,
                     reply.outcome == OUTCOME_REFUSED ? "refused" : "failed", reply.message);
    } else if (!job->json) {
        struct text line = {0};
        terminal_style(&line, STYLE_HEADING);
        text_add(&line, "%d (%s): %s -> %s", (int)target->pid, target->name, SIZE_TEXT(reply.before),
                 SIZE_TEXT(reply.after));
        terminal_style(&line, STYLE_PLAIN);
        text_line(&line, "%s%s", *reply.message ? ": " : "", reply.message);
        job->failed += terminal_print(&line, EXIT_SUCCESS) != EXIT_SUCCESS;
    }
}

// With no service, all processes.
static void ask_each(struct job *job, struct service *service)
{
    bool is_list = job->json && (!service || service->count > 1);
    if (is_list) {
        json_object(job->json, NULL);
        json_array(job->json, "processes");
    }
    if (!(service ? lookup_visit(service, ask, job) : target_for_each(ask, job)))
        job->failed++;
    if (is_list) {
        json_end_array(job->json);
        json_end_object(job->json);
    }
    if (!service && !job->asked)
        command_note("nothing to do: no process that you may inspect uses CUDA under the shim");
}

static int run(const struct arguments *arguments, enum action action, uint64_t timeout, bool collects)
{
    const struct command *command = arguments->command;
    const char *typed_timeout = arguments->values[ACT_TIMEOUT];
    if (typed_timeout && !parse_duration(typed_timeout, &timeout))
        return command_misused(
            command, "bad value for --timeout: expected a time such as 30s, or off, not '%s'", typed_timeout);
    if (!arguments->values[ACT_ALL] == !arguments->operand_count)
        return command_misused(command, "%s needs either a PID or name, or --all", command->name);

    struct text text = {0};
    struct json json = {.text = &text};
    struct job job = {.verb = command->name,
                      .request = {.action = action, .timeout_ms = (timeout + MILLISECOND - 1) / MILLISECOND},
                      .timeout = timeout,
                      .collects = collects,
                      .json = arguments->values[ACT_JSON] ? &json : NULL};
    struct service service;
    if (arguments->operand_count && !lookup_service(&service, arguments->operands[0]))
        return EXIT_FAILURE;
    ask_each(&job, arguments->operand_count ? &service : NULL);
    return terminal_print(&text, job.failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

int act(const struct arguments *arguments, enum action action, uint64_t timeout)
{
    return run(arguments, action, timeout, false);
}

int act_after_collecting(const struct arguments *arguments, enum action action, uint64_t timeout)
{
    return run(arguments, action, timeout, true);
}
