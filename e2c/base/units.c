#include "e2c/base/units.h"

#include "e2c/base/text.h"

#include <math.h>
#include <string.h>

#define DIGITS "0123456789"

/* Every integer up to this value is exact in a double, and therefore in JSON. */
constexpr double max_quantity = 9e15;

struct unit {
    const char *names; /* in lower case, each surrounded by spaces */
    double scale;
};

static const struct unit time_units[] = {
    {" ns nsec nsecs ", 1e-3},
    {" us µs μs usec usecs microsecond microseconds ", 1},
    {" ms msec msecs millisecond milliseconds ", 1e3},
    {" s sec secs second seconds ", 1e6},
    {" min mins minute minutes ", 60e6},
    {" h hr hrs hour hours ", 3600e6},
    {" d day days ", 86400e6},
    {nullptr},
};

static const struct unit rate_units[] = {
    {" bit bits ", 1},      {" kbit kbits ", 1e3},
    {" mbit mbits ", 1e6},  {" gbit gbits ", 1e9},
    {" tbit tbits ", 1e12}, {" kibit ", 0x1p10},
    {" mibit ", 0x1p20},    {" gibit ", 0x1p30},
    {" tibit ", 0x1p40},    {nullptr},
};

/* Most people mean bits by these units, but tc reads them as bytes. */
static const struct unit ambiguous_rate_units[] = {
    {" bps b ", 1},
    {" kbps kb kibps kib ", 1e3},
    {" mbps mb mibps mib ", 1e6},
    {" gbps gb gibps gib ", 1e9},
    {" tbps tb tibps tib ", 1e12},
    {nullptr},
};

static const struct unit size_units[] = {
    {"  b byte bytes ", 1},    {" k kb ki kib ", 0x1p10}, {" m mb mi mib ", 0x1p20},
    {" g gb gi gib ", 0x1p30}, {" t tb ti tib ", 0x1p40}, {nullptr},
};

/* Returns the scale of the unit `name`, or 0 if it is not in `units`. */
static double find_unit_scale(const struct unit *units, const char *name)
{
    autofree char *word = xasprintf(" %s ", name);
    for (; units->names && !strchr(name, ' '); units++) {
        if (strstr(units->names, word))
            return units->scale;
    }
    return 0;
}

static const char *skip_blanks(const char *text)
{
    for (;;) {
        text += strspn(text, " \t");
        if (text_starts_with(text, "\u00a0"))
            text += 2;
        else if (text_starts_with(text, "\u202f"))
            text += 3;
        else
            return text;
    }
}

/* Returns the length of the decimal number at `text`. strtod() would also accept hexadecimal, inf
 * and nan. */
static size_t measure_number(const char *text)
{
    size_t integer_length = strspn(text, DIGITS);
    size_t fraction = text[integer_length] == '.' ? strspn(text + integer_length + 1, DIGITS) : 0;
    if (integer_length + fraction == 0)
        return 0;
    size_t length = integer_length + (text[integer_length] == '.') + fraction;
    if (text[length] != 'e' && text[length] != 'E')
        return length;
    size_t exponent = length + 1 + (text[length + 1] == '-' || text[length + 1] == '+');
    return strspn(text + exponent, DIGITS) ? exponent + strspn(text + exponent, DIGITS) : length;
}

/* Parses the number into `*number`, and returns the unit after it in lower case. */
[[nodiscard]] static char *split_quantity(const char *text, const char *example, double *number,
                                          struct error *err)
{
    const char *start = skip_blanks(text);
    start += *start == '+';
    size_t length = measure_number(start);
    if (length == 0) {
        error_set(err, *start == '-' ? "'%.60s' is negative" : "'%.60s' is not a quantity", text);
        error_hint(err, "write it like %s", example);
        return nullptr;
    }
    if (start[length] == ',') {
        error_set(err, "'%.60s' has a comma in its number", text);
        error_hint(err, "write decimals with a point, and thousands with no separator");
        return nullptr;
    }
    autofree char *digits = xstrndup(start, length);
    autofree char *unit = text_trim(skip_blanks(start + length));
    *number = strtod(digits, nullptr);
    return text_to_lower(unit);
}

[[nodiscard]] static int convert_to_integer(const char *text, double amount,
                                            const char *smallest_unit, uint64_t *out,
                                            struct error *err)
{
    if (amount > max_quantity)
        return error_set(err, "'%.60s' is too large", text);
    if (amount > 0 && round(amount) == 0)
        return error_set(err, "'%.60s' is less than one %s", text, smallest_unit);
    *out = (uint64_t)round(amount);
    return 0;
}

static int reject_unit(const char *text, const char *unit, const char *choices, struct error *err)
{
    error_set(err, *unit ? "'%.60s' has an unknown unit" : "'%.60s' has no unit", text);
    return error_hint(err, "end it with %s", choices);
}

int parse_delay(const char *text, uint64_t *microseconds, struct error *err)
{
    double number = 0;
    autofree char *unit = split_quantity(text, "20ms", &number, err);
    if (!unit)
        return -1;
    double scale = find_unit_scale(time_units, unit);
    if (scale == 0 && (*unit || number != 0))
        return reject_unit(text, unit, "us, ms or s, as in 20ms", err);
    return convert_to_integer(text, number * scale, "microsecond", microseconds, err);
}

int parse_rate(const char *text, uint64_t *bits_per_second, struct error *err)
{
    double number = 0;
    autofree char *unit = split_quantity(text, "100mbit", &number, err);
    if (!unit)
        return -1;
    if (text_ends_with(unit, "/s") || text_ends_with(unit, "/sec"))
        *strrchr(unit, '/') = '\0';
    if (find_unit_scale(ambiguous_rate_units, unit) != 0) {
        int prefix = *unit != 'b';
        error_set(err, "'%.60s' is ambiguous: it may mean bits, but tc reads such units as bytes",
                  text);
        return error_hint(err, "write %g%.*sbit for bits, or %g%.*sbit for bytes", number, prefix,
                          unit, 8 * number, prefix, unit);
    }
    double scale = find_unit_scale(rate_units, unit);
    if (scale == 0)
        return reject_unit(text, unit, "kbit, mbit or gbit, as in 100mbit", err);
    if (number * scale < 8) {
        error_set(err, "'%.60s' is less than one byte a second", text);
        return error_hint(err, "leave the rate out for no limit, or use 'loss: 100%%' for no link");
    }
    return convert_to_integer(text, number * scale, "bit a second", bits_per_second, err);
}

int parse_percent(const char *text, double *percent, struct error *err)
{
    double number = 0;
    autofree char *unit = split_quantity(text, "0.1%", &number, err);
    if (!unit)
        return -1;
    if (*unit && !text_equal(unit, "%"))
        return reject_unit(text, unit, "%, as in 0.1%", err);
    if (number > 100)
        return error_set(err, "'%.60s' is more than 100 %%", text);
    *percent = number;
    return 0;
}

int parse_size(const char *text, uint64_t *bytes, struct error *err)
{
    double number = 0;
    autofree char *unit = split_quantity(text, "512M", &number, err);
    if (!unit)
        return -1;
    double scale = find_unit_scale(size_units, unit);
    if (scale == 0 || text_ends_with(text, "mi")) /* "mi" in a result means miles */
        return reject_unit(text, unit, "K, M, G or T, as in 512M", err);
    return convert_to_integer(text, number * scale, "byte", bytes, err);
}

/* Parses H:MM or H:MM:SS into seconds. Returns a negative number for other text. */
static double parse_clock_time(const char *text)
{
    double seconds = 0;
    for (int scale = 3600; scale > 0; scale /= 60) {
        size_t digits = strspn(text, DIGITS);
        if (digits == 0 || digits > (scale == 3600 ? 6 : 2))
            return -1;
        long part = strtol(text, nullptr, 10);
        if (scale != 3600 && part >= 60)
            return -1;
        seconds += (double)(part * scale);
        text += digits;
        if (*text != ':')
            return *text ? -1 : seconds;
        text++;
    }
    return -1;
}

int parse_walltime(const char *text, uint64_t *seconds, struct error *err)
{
    autofree char *trimmed = text_trim(text);
    uint64_t microseconds = 0;
    double amount = -1;
    if (strchr(trimmed, ':'))
        amount = parse_clock_time(trimmed);
    else if (parse_delay(trimmed, &microseconds, err) == 0)
        amount = (double)microseconds / 1e6;
    if (amount >= 1)
        return convert_to_integer(text, amount, "second", seconds, err);
    if (amount >= 0)
        error_set(err, "'%.60s' is less than one second", text);
    else if (*trimmed && !trimmed[measure_number(trimmed)])
        error_set(err, "'%.60s' has no unit: it could be hours, minutes or seconds", text);
    else
        error_set(err, "'%.60s' is not a length of time", text);
    return error_hint(err, "write hours:minutes:seconds or hours:minutes, as in 01:30:00 or 1:30");
}

/* Formats `amount` with four significant digits, in the largest unit in which it is at least 1. */
static char *format_scaled(double amount, const char *const *names)
{
    for (; fabs(amount) >= 999.95 && names[1]; names++)
        amount /= 1000;
    return xasprintf(fabs(amount) >= 1000 ? "%.0f %s" : "%.4g %s", amount, *names);
}

char *format_delay(double microseconds)
{
    if (microseconds == 0)
        return xasprintf("0 ms");
    return format_scaled(microseconds, (const char *[]){"us", "ms", "s", nullptr});
}

char *format_rate(double bits_per_second)
{
    return format_scaled(bits_per_second, (const char *[]){"bit/s", "kbit/s", "Mbit/s", "Gbit/s",
                                                           "Tbit/s", nullptr});
}

char *format_seconds(double seconds)
{
    if (!(seconds >= 59.95 && seconds < max_quantity))
        return xasprintf(seconds < 9.995 ? "%.2f s" : "%.1f s", seconds);
    long long total_seconds = llround(seconds);
    if (total_seconds < 3600)
        return xasprintf("%lld min %02lld s", total_seconds / 60, total_seconds % 60);
    return xasprintf("%lld h %02lld min", total_seconds / 3600, total_seconds / 60 % 60);
}
