#include "base/clock.h"
#include "base/parse.h"
#include "base/units.h"
#include "unit.h"

#include <inttypes.h>
#include <signal.h>

// What a result holds before the call, and so after a refusal.
#define REFUSED 12345

struct example {
    const char *text;
    uint64_t value;
};

static void expect(const struct example *example, bool accepted, uint64_t value)
{
    if (accepted != (example->value != REFUSED) || value != example->value)
        fail_msg("'%s' was %s, leaving %" PRIu64, example->text, accepted ? "accepted" : "refused", value);
}

#define EXPECT_ALL(parse, type, ...)                                                                         \
    const struct example examples[] = {__VA_ARGS__};                                                         \
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {                                        \
        type value = REFUSED;                                                                                \
        bool accepted = parse(examples[i].text, &value);                                                     \
        expect(&examples[i], accepted, (uint64_t)value);                                                     \
    }

UNIT_TEST(sizes){EXPECT_ALL(parse_size, uint64_t, {"0", 0}, {"4096", 4096}, {"512M", 512 * MIB},
                            {"1.5 GiB", 1536 * MIB}, {" 2gb\r\n", 2 * GIB}, {".5k", 512}, {"3 bytes", 3},
                            {"1Ti", 1024 * GIB}, {"0.1K", 102}, {"", REFUSED}, {"G", REFUSED}, {".", REFUSED},
                            {"-1", REFUSED}, {"1,5G", REFUSED}, {"1.2.3", REFUSED}, {"1G2", REFUSED},
                            {"1e3", REFUSED}, {"0x10", REFUSED}, {"5 kg", REFUSED}, {"99999999T", REFUSED},
                            {"18446744073709551616", REFUSED})}

UNIT_TEST(durations){
    EXPECT_ALL(parse_duration, uint64_t, {"90", 90 * SECOND}, {"90s", 90 * SECOND}, {"5m", 300 * SECOND},
               {"250MS", 250 * MILLISECOND}, {"0.1", 100 * MILLISECOND}, {"1h30m", 5400 * SECOND},
               {"1 hour 2 min", 3720 * SECOND}, {"2d", 172800 * SECOND}, {"off", 0}, {"Never", 0}, {"0", 0},
               {"", REFUSED}, {"1h30", REFUSED}, {"m", REFUSED}, {"-5s", REFUSED}, {"5 weeks", REFUSED},
               {"on", REFUSED}, {"50000d50000d", REFUSED})}

UNIT_TEST(counts){EXPECT_ALL(parse_count, uint64_t, {"0", 0}, {" 8000000 ", 8000000}, {"007", 7},
                             {"", REFUSED}, {"1.0", REFUSED}, {"1k", REFUSED}, {"+1", REFUSED},
                             {"1 2", REFUSED})}

UNIT_TEST(signals){EXPECT_ALL(parse_signal, int, {"usr1", SIGUSR1}, {"SIGUSR1", SIGUSR1}, {"10", SIGUSR1},
                              {"SigUsr2", SIGUSR2}, {"hup", SIGHUP}, {"RTMIN", SIGRTMIN},
                              {"SIGRTMIN+3", SIGRTMIN + 3}, {"64", 64}, {"none", 0}, {"0", 0},
                              {"KILL", REFUSED}, {"9", REFUSED}, {"TERM", REFUSED}, {"11", REFUSED},
                              {"32", REFUSED}, {"65", REFUSED}, {"rtmin+99", REFUSED}, {"rtmin+", REFUSED},
                              {"sig", REFUSED}, {"", REFUSED}, {"4294967306", REFUSED})}

UNIT_TEST(exit_statuses)
{
    EXPECT_ALL(parse_exit_status, int, {"23", 23}, {"255", 255}, {"0", 0}, {"none", 0}, {"256", REFUSED},
               {"-1", REFUSED}, {"", REFUSED})
}

static bool parse_answer(const char *text, int *value)
{
    bool answer, accepted = parse_yes_no(text, &answer);
    if (accepted)
        *value = answer;
    return accepted;
}

UNIT_TEST(yes_and_no)
{
    EXPECT_ALL(parse_answer, int, {"yes", 1}, {"ON", 1}, {"1", 1}, {"True", 1}, {"y", 1}, {"no", 0},
               {"off", 0}, {"0", 0}, {" false ", 0}, {"", REFUSED}, {"2", REFUSED}, {"ye", REFUSED},
               {"yes|no", REFUSED})
}

static bool parse_mode(const char *text, int *value)
{
    return parse_choice(text, "on|observe|off", value);
}

UNIT_TEST(choices)
{
    EXPECT_ALL(parse_mode, int, {"on", 0}, {"Observe", 1}, {"off\n", 2}, {"o", REFUSED}, {"offs", REFUSED},
               {"on|observe", REFUSED}, {"", REFUSED},
               {"on                                                                       x", REFUSED})
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes),   cmocka_unit_test(durations),     cmocka_unit_test(counts),
        cmocka_unit_test(signals), cmocka_unit_test(exit_statuses), cmocka_unit_test(yes_and_no),
        cmocka_unit_test(choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
