// A line from the control socket, in either direction. What is accepted must survive being sent again.
#include "base/protocol.h"
#include "target.h"

#include <string.h>

static void try_request(const char *line)
{
    struct request request = {0}, again = {0};
    char sent[PROTOCOL_LINE_SIZE];
    if (!request_parse(line, &request))
        return;
    REQUIRE(request.action != ACTION_MARK || mark_name_is_valid(request.name));
    sent[request_format(&request, sent) - 1] = '\0';
    REQUIRE(request_parse(sent, &again));
    REQUIRE(again.action == request.action && again.timeout_ms == request.timeout_ms);
    REQUIRE(strcmp(again.name, request.name) == 0);
}

static void try_reply(const char *line)
{
    struct reply reply = {0}, again = {0};
    char sent[PROTOCOL_LINE_SIZE];
    if (!reply_parse(line, &reply))
        return;
    sent[reply_format(&reply, sent) - 1] = '\0';
    REQUIRE(reply_parse(sent, &again));
    REQUIRE(again.outcome == reply.outcome && again.before == reply.before && again.after == reply.after);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *line = strndup((const char *)data, size);
    line[strcspn(line, "\n")] = '\0';
    try_request(line);
    try_reply(line);
    free(line);
    return 0;
}
