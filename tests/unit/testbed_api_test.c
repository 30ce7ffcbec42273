#include "../../e2c/provider/g5k/g5k.h"

#include <criterion/criterion.h>
#include <string.h>

Test(g5k, dates_are_in_paris_time_on_both_sides_of_each_change)
{
    static const struct {
        int64_t time;
        const char *date;
    } cases[] = {{1774745999, "2026-03-29 01:59:59"},
                 {1774746000, "2026-03-29 03:00:00"},
                 {1792886399, "2026-10-25 01:59:59"},
                 {1792893600, "2026-10-25 03:00:00"},
                 {1798758000, "2027-01-01 00:00:00"}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autofree char *date = g5k_date_format(cases[i].time);
        cr_assert_str_eq(date, cases[i].date);
        int64_t time = 0;
        cr_assert_eq(g5k_date_parse(date, &time), strlen(date));
        cr_assert_eq(time, cases[i].time);
    }
}

Test(http, plain_http_is_for_loopback_alone)
{
    static const char *const accepted[] = {"https://api.example/stable", "http://127.0.0.1:80/a@b",
                                           "http://localhost", "http://[::1]:8000/"};
    static const char *const rejected[] = {
        "http://api.example/", "http://127.0.0.1.example/",      "http://localhost:x@api.example/",
        "ftp://localhost/",    "https://me:secret@api.example/", "api.example"};
    autoerror struct error err = {0};
    for (size_t i = 0; i < ARRAY_LEN(accepted); i++)
        cr_assert_eq(http_check_url(accepted[i], &err), 0, "%s", accepted[i]);
    for (size_t i = 0; i < ARRAY_LEN(rejected); i++) {
        cr_assert_eq(http_check_url(rejected[i], &err), -1, "%s", rejected[i]);
        cr_assert_null(strstr(err.message, "secret"));
    }
}
