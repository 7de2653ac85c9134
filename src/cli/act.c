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

struct order {
    const char *verb;
    struct request request;
    uint64_t timeout;
    struct json *json; // NULL for text
    bool collects;
    bool shows_progress, has_noted_delay;
    unsigned asked, failed;
};

static void show_progress(struct order *order, const struct target *target, const struct record_sleep *sleep,
                          uint64_t waited)
{
    struct text line = {0};
    text_add(&line, "%d (%s): %s, %s", (int)target->pid, target->name, order->verb, DURATION_TEXT(waited));
    if (*sleep->waiting_for)
        text_add(&line, ": waiting for %s", sleep->waiting_for);
    else if (sleep->progress_total)
        text_add(&line, ": copied %s of %s", SIZE_TEXT(sleep->progress_bytes),
                 SIZE_TEXT(sleep->progress_total));
    // With wrapping off, so that the next line replaces all of this one.
    if (!line.failed)
        fprintf(stderr, "\r\033[?7l%s\033[K\033[?7h", line.data);
    text_free(&line);
    order->shows_progress = true;
}

static bool waiting(const struct target *target, uint64_t waited, void *argument)
{
    struct order *order = argument;
    struct record_sleep sleep = target->record->sleep;
    sleep.waiting_for[sizeof sleep.waiting_for - 1] = '\0';
    if (terminal_is_capable(STDERR_FILENO)) {
        show_progress(order, target, &sleep, waited);
    } else if (!order->has_noted_delay && (*sleep.waiting_for || waited > quiet_wait)) {
        order->has_noted_delay = true;
        command_note("still waiting for process %d (%s)%s%s", (int)target->pid, target->name,
                     *sleep.waiting_for ? ": it needs " : "", sleep.waiting_for);
    }
    uint64_t grace = 0;
    if (order->request.action == ACTION_WAKE)
        grace = sleep.state == STATE_WAKING && !*sleep.waiting_for ? copy_grace : answer_grace;
    return !order->timeout || waited < order->timeout + grace;
}

bool act_waits_a_minute(const struct target *target, uint64_t waited, void *argument)
{
    (void)target, (void)argument;
    return waited < 60 * SECOND;
}

static void add_json(const struct order *order, const struct target *target, const struct reply *reply,
                     uint64_t duration, bool has_slept)
{
    struct json *json = order->json;
    json_object(json, NULL);
    json_signed(json, "pid", target->pid);
    json_string(json, "name", target->name);
    json_string(json, "outcome", outcome_name(reply->outcome));
    json_unsigned(json, "before_bytes", reply->before);
    json_unsigned(json, "after_bytes", reply->after);
    if (order->request.action == ACTION_SLEEP) {
        json_unsigned(json, "copied_bytes", has_slept ? target->record->sleep_detail.copied_bytes : 0);
        json_unsigned(json, "transferred_bytes",
                      has_slept ? target->record->sleep_detail.transferred_bytes : 0);
    }
    json_seconds(json, "seconds", duration);
    json_string(json, "message", reply->message);
    json_end_object(json);
}

static void request(struct target *target, struct order *order, struct reply *reply)
{
    struct reply collected = {0};
    if (order->collects)
        target_request(target, &(struct request){.action = ACTION_COLLECT}, &collected, waiting, order);
    *reply = collected;
    if (collected.outcome == OUTCOME_DONE)
        target_request(target, &order->request, reply, waiting, order);
    struct reply acted = *reply;
    if (order->collects && acted.outcome == OUTCOME_DONE)
        reply_set(reply, OUTCOME_DONE, "%s; %s", collected.message, acted.message);
}

static void ask(struct target *target, void *argument)
{
    struct order *order = argument;
    if (!target->record)
        return;
    struct reply reply;
    uint64_t began = clock_now(), sleeps = target->record->sleep.sleeps;
    order->shows_progress = order->has_noted_delay = false;
    request(target, order, &reply);
    if (order->shows_progress)
        fputs("\r\033[K", stderr);
    order->asked++;
    order->failed += reply.outcome != OUTCOME_DONE;

    if (order->json)
        add_json(order, target, &reply, clock_now() - began, target->record->sleep.sleeps != sleeps);
    if (reply.outcome != OUTCOME_DONE) {
        command_note("%s of process %d (%s) %s: %s", order->verb, (int)target->pid, target->name,
                     reply.outcome == OUTCOME_REFUSED ? "refused" : "failed", reply.message);
    } else if (!order->json) {
        struct text line = {0};
        terminal_style(&line, STYLE_HEADING);
        text_add(&line, "%d (%s): %s -> %s", (int)target->pid, target->name, SIZE_TEXT(reply.before),
                 SIZE_TEXT(reply.after));
        terminal_style(&line, STYLE_PLAIN);
        text_line(&line, "%s%s", *reply.message ? ": " : "", reply.message);
        order->failed += terminal_print(&line, EXIT_SUCCESS) != EXIT_SUCCESS;
    }
}

// With no service, all processes.
static void ask_each(struct order *order, struct service *service)
{
    bool is_list = order->json && (!service || service->count > 1);
    if (is_list) {
        json_object(order->json, NULL);
        json_array(order->json, "processes");
    }
    if (!(service ? lookup_visit(service, ask, order) : target_for_each(ask, order)))
        order->failed++;
    if (is_list) {
        json_end_array(order->json);
        json_end_object(order->json);
    }
    if (!service && !order->asked)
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
    struct order order = {
        .verb = command->name,
        .request = {.action = action, .timeout_ms = (timeout + MILLISECOND - 1) / MILLISECOND},
        .timeout = timeout,
        .collects = collects,
        .json = arguments->values[ACT_JSON] ? &json : NULL};
    struct service service;
    if (arguments->operand_count && !lookup_service(&service, arguments->operands[0]))
        return EXIT_FAILURE;
    ask_each(&order, arguments->operand_count ? &service : NULL);
    return terminal_print(&text, order.failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

int act(const struct arguments *arguments, enum action action, uint64_t timeout)
{
    return run(arguments, action, timeout, false);
}

int act_after_collecting(const struct arguments *arguments, enum action action, uint64_t timeout)
{
    return run(arguments, action, timeout, true);
}
