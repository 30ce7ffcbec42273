#include "e2c/base/units.h"

#include <criterion/criterion.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

typedef int parser(const char *text, uint64_t *out, struct error *err);

static void expect_reads(parser *parse, const char *text, uint64_t expected)
{
    autoerror struct error err = {0};
    uint64_t amount = 0;
    cr_expect_eq(parse(text, &amount, &err), 0, "%s: %s", text, err.message);
    cr_expect_eq(amount, expected, "%s gave %" PRIu64, text, amount);
}

static void expect_rejects(parser *parse, const char *text, const char *cause)
{
    autoerror struct error err = {0};
    uint64_t amount = 0;
    cr_assert_eq(parse(text, &amount, &err), -1, "%s was accepted", text);
    cr_expect_not_null(strstr(err.message, cause), "%s: %s", text, err.message);
}

Test(units, delays)
{
    expect_reads(parse_delay, "10 ms", 10000);
    expect_reads(parse_delay, " 0.5MS ", 500);
    expect_reads(parse_delay, "250\u00a0µs", 250);
    expect_reads(parse_delay, "1.5s", 1500000);
    expect_reads(parse_delay, "0", 0);
    expect_rejects(parse_delay, "10", "no unit");
    expect_rejects(parse_delay, "10m", "unknown unit");
    expect_rejects(parse_delay, "10ms 2ms", "unknown unit");
    expect_rejects(parse_delay, "1,5ms", "comma");
    expect_rejects(parse_delay, "-1ms", "negative");
    expect_rejects(parse_delay, "1ns", "less than one microsecond");
    expect_rejects(parse_delay, "1e400s", "too large");
    expect_rejects(parse_delay, "inf s", "not a quantity");
}

Test(units, rates)
{
    expect_reads(parse_rate, "0.1gbit", 100000000);
    expect_reads(parse_rate, "100 Gbit/s", 100000000000);
    expect_reads(parse_rate, "1Mibit", 1048576);
    expect_rejects(parse_rate, "1Gbps", "ambiguous");
    expect_rejects(parse_rate, "10 MB/s", "ambiguous");
    expect_rejects(parse_rate, "1000", "no unit");
    expect_rejects(parse_rate, "0mbit", "less than");
}

Test(units, walltimes_are_never_base_60)
{
    expect_reads(parse_walltime, "2:30", 9000);
    expect_reads(parse_walltime, "1:00:00", 3600);
    expect_reads(parse_walltime, "48:00:05", 172805);
    expect_reads(parse_walltime, "90 min", 5400);
    expect_rejects(parse_walltime, "3600", "no unit");
    expect_rejects(parse_walltime, "1:75", "not a length of time");
    expect_rejects(parse_walltime, "1:00:00:00", "not a length of time");
    expect_rejects(parse_walltime, "00:00:00", "less than");
}

Test(units, sizes_and_percentages)
{
    expect_reads(parse_size, "512M", 512 << 20);
    expect_reads(parse_size, "1.5 GiB", 1536 << 20);
    expect_reads(parse_size, "100", 100);
    expect_reads(parse_size, "64Mi", 64 << 20);
    expect_reads(parse_size, "1Gi", 1 << 30);
    expect_rejects(parse_size, "3 mi", "unknown unit");
    autoerror struct error err = {0};
    double percent = 0;
    cr_expect(parse_percent("0.1", &percent, &err) == 0 && percent == 0.1);
    cr_expect(parse_percent("100 %", &percent, &err) == 0 && percent == 100);
    cr_expect_eq(parse_percent("101%", &percent, &err), -1);
}

static void expect_text(char *owned_text, const char *expected)
{
    autofree char *text = owned_text;
    cr_expect_str_eq(text, expected);
}

Test(units, formats)
{
    expect_text(format_delay(2000), "2 ms");
    expect_text(format_delay(999999), "1 s");
    expect_text(format_rate(1e10), "10 Gbit/s");
    expect_text(format_rate(12.5e6), "12.5 Mbit/s");
    expect_text(format_seconds(65), "1 min 05 s");
    expect_text(format_seconds(59.99), "1 min 00 s");
}

/* For any unit, spacing and letter case, a quantity parses to the integer that it denotes. */
Test(units, property_every_spelling_gives_the_same_amount)
{
    static const struct {
        parser *parse;
        const char *unit;
        uint64_t thousandth;
    } kinds[] = {{parse_delay, "ms", 1},
                 {parse_delay, "s", 1000},
                 {parse_rate, "kbit", 1},
                 {parse_rate, "mbit", 1000},
                 {parse_rate, "gbit/s", 1000000}};
    unsigned short seed[3] = {2, 3, 4};
    for (int round = 0; round < 20000; round++) {
        size_t kind = (size_t)nrand48(seed) % ARRAY_LEN(kinds);
        uint64_t thousandths = 8 + (uint64_t)nrand48(seed) % 100000000;
        autofree char *text =
            xasprintf("%" PRIu64 ".%03" PRIu64 "%*s%s", thousandths / 1000, thousandths % 1000,
                      (int)(nrand48(seed) % 3), "", kinds[kind].unit);
        for (char *cursor = text; *cursor; cursor++)
            *cursor = (char)(nrand48(seed) % 2 ? toupper(*cursor) : *cursor);
        autoerror struct error err = {0};
        uint64_t amount = 0;
        autofree char *with_junk = xasprintf("%s%c", text, "x1.,-"[nrand48(seed) % 5]);
        if (kinds[kind].parse(text, &amount, &err) < 0 ||
            amount != thousandths * kinds[kind].thousandth ||
            kinds[kind].parse(with_junk, &amount, &err) == 0)
            cr_assert_fail("%s or %s was misread", text, with_junk);
    }
}
