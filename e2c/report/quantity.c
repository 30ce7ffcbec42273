#include "quantity.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { VALUE_TICKS = 5, TIME_TICKS = 12, MAX_TICKS = 40 };

struct label label_printf(const char *format, ...)
{
    struct label label;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(label.text, sizeof label.text, format, args);
    va_end(args);
    if (length >= (int)sizeof label.text) {
        size_t end = sizeof label.text - sizeof "…";
        while (end > 0 && (label.text[end] & 0xc0) == 0x80)
            end--;
        memcpy(label.text + end, "…", sizeof "…");
    }
    return label;
}

struct label label_number(double number)
{
    if (isnan(number))
        return label_printf("–");
    if (fabs(number) >= 9999.5 && fabs(number) < 1e12)
        return label_printf("%.0f", number);
    return label_printf("%.4g", number + 0.0);
}

struct label label_seconds(double seconds)
{
    if (seconds > 0 && seconds < 0.9995)
        return label_printf(seconds < 0.00995 ? "%.1f ms" : "%.0f ms", seconds * 1e3);
    autofree char *text = format_seconds(seconds);
    return label_printf("%s", isfinite(seconds) ? text : "–");
}

struct label label_date(double unix_time)
{
    struct label label = {"–"};
    struct tm utc;
    if (unix_time > 0 && unix_time < 1e11 && gmtime_r(&(time_t){(time_t)unix_time}, &utc))
        strftime(label.text, sizeof label.text, "%F %T UTC", &utc);
    return label;
}

struct label label_count(size_t count, const char *noun)
{
    return label_printf("%zu %s%s", count, noun, count == 1 ? "" : "s");
}

struct display_unit unit_find(const char *name)
{
    static const struct {
        const char *name;
        struct display_unit unit;
    } known[] = {
        {"bytes", {{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}, 1024, 1}},
        {"bytes/s", {{"B/s", "kB/s", "MB/s", "GB/s", "TB/s"}, 1000, 1}},
        {"bit/s", {{"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"}, 1000, 1}},
        {"percent", {{"%"}, 1, 1}},
        {"watts", {{"W", "kW", "MW"}, 1000, 1}},
        {"joules", {{"J", "kJ", "MJ", "GJ"}, 1000, 1}},
        {"celsius", {{"°C"}, 1, 1}},
        {"seconds", {{"s"}, 1, 1}},
    };
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (text_equal(name, known[i].name))
            return known[i].unit;
    }
    return (struct display_unit){{name ?: ""}, 1, 1};
}

/* Returns the multiple of `unit` that suits `stored`, and sets the corresponding `*divisor`. */
static const char *select_multiple(const struct display_unit *unit, double stored, double *divisor)
{
    size_t index = 0;
    *divisor = 1 / unit->factor;
    for (; unit->names[index + 1] && fabs(stored) / *divisor >= unit->step * 0.99995; index++)
        *divisor *= unit->step;
    return unit->names[index];
}

struct label label_quantity(double stored, const struct display_unit *unit)
{
    double divisor = 1;
    const char *name = isnan(stored) ? "" : select_multiple(unit, stored, &divisor);
    return label_printf("%s%s%s", label_number(stored / divisor).text, *name ? " " : "", name);
}

/* Returns the smallest of 1, 2, 2.5 and 5 times a power of ten that is at least `minimum`. */
static double round_up_step(double minimum)
{
    double power = pow(10, floor(log10(minimum)));
    static const double mantissas[] = {1, 2, 2.5, 5};
    for (size_t i = 0; i < ARRAY_LEN(mantissas); i++) {
        if (mantissas[i] * power >= minimum * (1 - 1e-9) && (mantissas[i] != 2.5 || power >= 10))
            return mantissas[i] * power;
    }
    return 10 * power;
}

struct axis axis_create_linear(double low, double high, const struct display_unit *unit)
{
    double size = fmax(fabs(low), fabs(high));
    if (high - low <= size * 1e-9 || size < 1e-300) {
        double margin = size < 1e-300 ? 1 / unit->factor : size / 10;
        low -= low == 0 ? 0 : margin;
        high += margin;
    }
    struct axis axis = {0};
    axis.unit = select_multiple(unit, size / 2, &axis.divisor);
    axis.step =
        round_up_step((high / VALUE_TICKS - low / VALUE_TICKS) / axis.divisor) * axis.divisor;
    axis.low = floor(low / axis.step + 1e-9) * axis.step;
    axis.high = ceil(high / axis.step - 1e-9) * axis.step;
    return axis;
}

struct axis axis_create_logarithmic(double low, double high, const struct display_unit *unit)
{
    double first = floor(log10(low) + 1e-9), last = fmax(ceil(log10(high) - 1e-9), first + 1);
    double stride = ceil((last - first) / 8);
    struct axis axis = {.low = pow(10, first),
                        .high = pow(10, first + ceil((last - first) / stride) * stride),
                        .step = pow(10, stride),
                        .is_logarithmic = true};
    axis.unit = select_multiple(unit, low, &axis.divisor);
    return axis;
}

struct axis axis_create_time(double seconds)
{
    struct axis axis = {.high = seconds, .divisor = 1, .unit = "s"};
    if (seconds > 4 * 86400)
        axis.divisor = 86400, axis.unit = "days";
    else if (seconds > 3 * 3600)
        axis.divisor = 3600, axis.unit = "h";
    else if (seconds > 300)
        axis.divisor = 60, axis.unit = "min";
    axis.step = round_up_step(seconds / TIME_TICKS / axis.divisor) * axis.divisor;
    return axis;
}

size_t axis_count_ticks(const struct axis *axis)
{
    double steps = axis->is_logarithmic ? log(axis->high / axis->low) / log(axis->step)
                                        : (axis->high - axis->low) / axis->step;
    return steps >= 0 && steps < MAX_TICKS ? (size_t)(steps + 1e-6) + 1 : 0;
}

double axis_get_tick(const struct axis *axis, size_t index)
{
    if (axis->is_logarithmic)
        return axis->low * pow(axis->step, (double)index);
    double tick = axis->low + axis->step * (double)index;
    return fabs(tick) < axis->step * 1e-6 ? 0 : tick;
}

struct label axis_format_tick(const struct axis *axis, size_t index)
{
    return label_printf("%.10g", axis_get_tick(axis, index) / axis->divisor);
}

double axis_get_fraction(const struct axis *axis, double value)
{
    double fraction = axis->is_logarithmic ? log(value / axis->low) / log(axis->high / axis->low)
                                           : (value - axis->low) / (axis->high - axis->low);
    return fmin(fmax(fraction, 0), 1);
}
