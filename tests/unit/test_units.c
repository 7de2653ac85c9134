#include "base/units.h"
#include "unit.h"

UNIT_TEST(sizes_read_well)
{
    static const struct example {
        uint64_t bytes;
        const char *text;
    } cases[] = {
        {0, "0 B"},
        {1023, "1023 B"},
        {KIB, "1 KiB"},
        {1536, "1.5 KiB"},
        {526 * MIB, "526 MiB"},
        {MIB + 100 * KIB, "1.1 MiB"},
        {4 * GIB, "4.00 GiB"},
        {GIB + 50 * MIB, "1.05 GiB"},
        {2 * GIB - 1, "2.00 GiB"},
        {1024 * GIB, "1.00 TiB"},
        {UINT64_MAX, "16777216.00 TiB"},
    };
    for (const struct example *each = cases; each < END_OF(cases); each++)
        assert_string_equal(SIZE_TEXT(each->bytes), each->text);
}

UNIT_TEST(subtraction_stops_at_zero)
{
    assert_int_equal(subtract_or_zero(5, 3), 2);
    assert_int_equal(subtract_or_zero(3, 5), 0);
    assert_int_equal(subtract_or_zero(0, UINT64_MAX), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(sizes_read_well),
                                       cmocka_unit_test(subtraction_stops_at_zero)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
