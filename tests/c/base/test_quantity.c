#include "check.h"

#include "base/array.h"
#include "base/quantity.h"

typedef struct {
    const char *words;
    int64_t value; /* or -1 if it is refused */
} reading;

TEST(counts_are_read_as_people_write_them)
{
    static const reading CASES[] = {
        {"7e9", 7000000000},
        {"7B", 7000000000},
        {"1.5b", 1500000000},
        {"350M", 350000000},
        {"6.7 B", 6700000000},
        {"7_000_000", 7000000},
        {"1T", 1000000000000},
        {"12k", 12000},
        {"", -1},
        {"B", -1},
        {"0", -1},
        {"-7B", -1},
        {"7GB", -1},
        {"7BB", -1},
        {"7e", -1},
        {"inf", -1},
        {"NaN", -1},
        {"1e400", -1},
        {"2T", -1},
        {"8x7B", -1},
        {"1,5B", -1},
    };
    for (const reading *c = CASES; c < CASES + ARRAY_LENGTH(CASES); c++) {
        int64_t value = -1;
        bool is_read = quantity_read_count(c->words, 1000000000000, &value);
        require(value == c->value && is_read == (value >= 0), "%s\n", c->words);
    }
}

TEST(sizes_need_a_unit)
{
    static const reading CASES[] = {
        {"80G", INT64_C(80) << 30},
        {"80gb", INT64_C(80) << 30},
        {"1.5 TiB", INT64_C(3) << 39},
        {"512M", 512 << 20},
        {"0G", 0},
        {"80", -1},
        {"80B", -1},
        {"80Gi", -1},
        {"-1G", -1},
        {"1e9P", -1},
        {"G", -1},
    };
    for (const reading *c = CASES; c < CASES + ARRAY_LENGTH(CASES); c++) {
        int64_t value = -1;
        bool is_read = quantity_read_bytes(c->words, &value);
        require(value == c->value && is_read == (value >= 0), "%s\n", c->words);
    }
}

TEST(sizes_are_shown_in_their_own_unit)
{
    static const reading CASES[] = {
        {"1 KiB", 1},
        {"512 MiB", 512 << 20},
        {"2.25 GiB", INT64_C(9) << 28},
        {"75.0 GiB", INT64_C(75) << 30},
        {"1.50 TiB", INT64_C(3) << 39},
    };
    for (const reading *c = CASES; c < CASES + ARRAY_LENGTH(CASES); c++) {
        quantity_text shown = quantity_show_bytes(c->value);
        assert_string_equal(shown.words, c->words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_are_read_as_people_write_them),
        cmocka_unit_test(sizes_need_a_unit),
        cmocka_unit_test(sizes_are_shown_in_their_own_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
