#include "e2c/base/csv.h"
#include "e2c/base/statistics.h"

#include <criterion/criterion.h>
#include <string.h>

Test(statistics, student_t_matches_the_printed_tables)
{
    static const double references[][3] = {
        {0.95, 1, 12.7062},  {0.95, 2, 4.3027},  {0.95, 5, 2.5706},  {0.95, 30, 2.0423},
        {0.95, 1e5, 1.9600}, {0.99, 1, 63.6567}, {0.99, 10, 3.1693}, {0.999, 4, 8.6103}};
    for (size_t i = 0; i < ARRAY_LEN(references); i++)
        cr_expect_float_eq(compute_t_critical_value(references[i][0], references[i][1]),
                           references[i][2], 1e-4, "row %zu", i);
}

Test(csv, text_stays_text_and_numbers_stay_numbers)
{
    autovalue struct value *row = value_strings(
        (const char *[]){"=1+1", " @a", "-5", "5", "'q", "a,\"b\"\n", "", "007", "x;=1", nullptr});
    list_add(row, value_int(-5));
    list_add(row, value_float(-2.5e-7));
    autobuffer struct buffer text = {0};
    csv_add_row(&text, row);
    cr_expect_str_eq(text.data,
                     "'=1+1,' @a,'-5,'5,''q,\"a,\"\"b\"\"\n\",,007,\"x;=1\",-5,-2.5e-07\n");
    autoerror struct error err = {0};
    autovalue struct value *rows = csv_parse(text.data, text.length, &err);
    cr_assert_eq(value_get_count(rows), 1);
    cr_expect(value_equal(list_get(rows, 0), row));
}

Test(csv, misplaced_quotes_are_rejected)
{
    static const char *const invalid[] = {"a\n\"b", "\"a\"b\n", "\""};
    for (size_t i = 0; i < ARRAY_LEN(invalid); i++) {
        autoerror struct error err = {0};
        cr_expect_null(csv_parse(invalid[i], strlen(invalid[i]), &err), "%s", invalid[i]);
    }
}
