/* A line is a thread, a verb and its arguments: "t1 fill s2 b3 7". After "t1&" the next line starts at once.
 */
#include "interpreter.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

extern const struct verb __start_verbs[], __stop_verbs[];

static size_t value_of(const char *word, int number)
{
    static const struct {
        const char *word;
        size_t value;
    } words[] = {
        {"legacy", LEGACY_STREAM},
        {"own", OWN_STREAM},
        {"blocking", CU_STREAM_DEFAULT},
        {"non_blocking", CU_STREAM_NON_BLOCKING},
        {"global", CU_STREAM_CAPTURE_MODE_GLOBAL},
        {"local", CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
        {"relaxed", CU_STREAM_CAPTURE_MODE_RELAXED},
        {"plain", PLAIN},
        {"pitched", PITCHED},
        {"managed", MANAGED},
        {"pinned", PINNED},
        {"combined", COMBINED},
        {"registered", REGISTERED},
        {"vmm", VMM},
        {"array", ARRAY},
        {"kernel", KERNEL},
        {"value", VALUE},
        {"function", FUNCTION},
        {"near", NEAR},
        {"far", FAR},
        {"none", 0},
        {"all", SIZE_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(word, words[i].word) == 0)
            return words[i].value;
    const bool is_name = isalpha(word[0]);
    char *end;
    const size_t value = strtoull(word + is_name, &end, 10);
    if (*end || end == word + is_name || (is_name && value >= SLOTS))
        fail_at("script", number, "%s is no name, number or known word", word);
    return value;
}

static const struct verb *verb_named(const char *name, int number)
{
    for (const struct verb *verb = __start_verbs; name && verb < __stop_verbs; verb++)
        if (strcmp(verb->name, name) == 0)
            return verb;
    fail_at("script", number, "no known verb follows the thread");
}

struct line parse_line(char *text, int number)
{
    char *rest;
    const char *thread = strtok_r(text, " \n", &rest);
    if (!thread || thread[0] != 't' || thread[1] < '0' || thread[1] >= '0' + THREADS)
        fail_at("script", number, "a line starts with a thread from t0 to t%d", THREADS - 1);
    struct line line = {.number = number, .thread = thread[1] - '0', .overlaps = thread[2] == '&'};
    line.verb = verb_named(strtok_r(NULL, " \n", &rest), number);
    const char *word;
    for (int i = 0; i < MAX_ARGUMENTS && (word = strtok_r(NULL, " \n", &rest)); i++)
        line.given[i] = value_of(word, number);
    return line;
}
