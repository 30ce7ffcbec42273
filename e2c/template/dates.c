/* Dates and durations, modelled on Python's datetime and timedelta. A date is naive: a wall-clock
 * time without a time zone, stored as if it were UTC. */
#include "builtin.h"

#include "e2c/base/clock.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>

#define SECOND INT64_C(1000000)
#define DAY (86400 * SECOND)
constexpr double MAX_SECONDS = 253402300800.0; /* the year 10000 */

static const struct object_class date_class, duration_class;

/* The data of both is a number of microseconds. */
static int64_t get_microseconds(const struct value *value)
{
    return *(const int64_t *)value->object.data;
}

[[nodiscard]] static struct value *
create_time_object(struct render *render, const struct object_class *class, int64_t span)
{
    if (fabs((double)span / SECOND) >= MAX_SECONDS)
        return render_fail(render, "the date is out of range");
    int64_t *data = xmalloc(sizeof *data);
    *data = span;
    return value_object(&class->base, data);
}

static int64_t floor_modulo(int64_t span, int64_t unit)
{
    return (span % unit + unit) % unit;
}

static struct tm to_utc_parts(int64_t span)
{
    time_t seconds = (span - floor_modulo(span, SECOND)) / SECOND;
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    return parts;
}

/* Interprets the naive date `span` as local time. */
static struct tm to_local_parts(int64_t span, time_t *seconds)
{
    struct tm parts = to_utc_parts(span);
    parts.tm_isdst = -1;
    *seconds = mktime(&parts);
    return parts;
}

static void print_time(const struct tm *parts, int64_t microseconds, const char *format,
                       struct buffer *out)
{
    for (const char *cursor = format; *cursor; cursor++) {
        size_t length = *cursor == '%' ? 1 + strspn(cursor + 1, "-_0^#") : 0;
        if (length == 0 || length > 3 || !cursor[length]) {
            buffer_add_char(out, *cursor);
            continue;
        }
        autofree char *code = xstrndup(cursor, length + 1);
        char text[128];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        if (cursor[length] == 'f' && microseconds >= 0)
            buffer_printf(out, "%06d", (int)microseconds);
        else
            buffer_add(out, text, strftime(text, sizeof text, code, parts));
#pragma GCC diagnostic pop
        cursor += length;
    }
}

[[nodiscard]] static struct value *format_parts(struct builtin_call_args *call,
                                                const struct tm *parts, int64_t microseconds,
                                                const struct value *format)
{
    if (!render_charge_steps(call->render, 20 + 2 * format->string.length))
        return nullptr;
    struct buffer out = {0};
    print_time(parts, microseconds, value_get_text(format), &out);
    return value_from_buffer(&out);
}

static void print_iso(int64_t span, const char *separator, struct buffer *out)
{
    struct tm parts = to_utc_parts(span);
    int64_t fraction = floor_modulo(span, SECOND);
    print_time(&parts, fraction, "%Y-%m-%d", out);
    buffer_add_text(out, separator);
    print_time(&parts, fraction, fraction ? "%H:%M:%S.%f" : "%H:%M:%S", out);
}

static void print_date(void *data, struct buffer *out)
{
    print_iso(*(const int64_t *)data, " ", out);
}

static struct value *date_get_attribute(void *data, const char *name)
{
    int64_t span = *(const int64_t *)data;
    struct tm parts = to_utc_parts(span);
    autovalue struct value *fields =
        MAP({"year", value_int(parts.tm_year + 1900)}, {"month", value_int(parts.tm_mon + 1)},
            {"day", value_int(parts.tm_mday)}, {"hour", value_int(parts.tm_hour)},
            {"minute", value_int(parts.tm_min)}, {"second", value_int(parts.tm_sec)},
            {"microsecond", value_int(floor_modulo(span, SECOND))});
    return value_ref(map_get(fields, name));
}

[[nodiscard]] static struct value *date_format(struct builtin_call_args *call)
{
    time_t seconds = 0;
    struct tm parts = to_local_parts(get_microseconds(call->input), &seconds);
    return format_parts(call, &parts, floor_modulo(get_microseconds(call->input), SECOND),
                        call->arg[0]);
}

static struct value *date_format_iso(struct builtin_call_args *call)
{
    struct buffer out = {0};
    print_iso(get_microseconds(call->input), get_text_or_default(call->arg[0], "T"), &out);
    return value_from_buffer(&out);
}

static struct value *date_get_part(struct builtin_call_args *call)
{
    struct buffer out = {0};
    print_iso(get_microseconds(call->input), " ", &out);
    autofree char *text = buffer_steal(&out);
    size_t split = strcspn(text, " ");
    return call->variant == SIDE_LEFT ? value_bytes(text, split) : value_string(text + split + 1);
}

static struct value *date_get_timestamp(struct builtin_call_args *call)
{
    time_t seconds = 0;
    to_local_parts(get_microseconds(call->input), &seconds);
    return value_float((double)seconds +
                       (double)floor_modulo(get_microseconds(call->input), SECOND) / SECOND);
}

static struct value *date_get_weekday(struct builtin_call_args *call)
{
    return value_int((to_utc_parts(get_microseconds(call->input)).tm_wday + 6) % 7 + call->variant);
}

static const struct object_class date_class = {
    {.name = "datetime", .destroy = free, .keys = object_has_no_keys},
    .attribute = date_get_attribute,
    .print = print_date,
    .methods = (const struct builtin[]){{"date", date_get_part, .variant = SIDE_LEFT},
                                        {"isoformat", date_format_iso, INPUT_RAW, "sep$"},
                                        {"isoweekday", date_get_weekday, .variant = 1},
                                        {"strftime", date_format, INPUT_RAW, "format!$"},
                                        {"time", date_get_part, .variant = SIDE_RIGHT},
                                        {"timestamp", date_get_timestamp},
                                        {"weekday", date_get_weekday},
                                        {0}},
};

static void print_duration(void *data, struct buffer *out)
{
    int64_t span = *(const int64_t *)data;
    int64_t days = (span - floor_modulo(span, DAY)) / DAY;
    struct tm parts = to_utc_parts(span);
    if (days != 0)
        buffer_printf(out, "%" PRId64 " day%s, ", days, llabs(days) == 1 ? "" : "s");
    print_time(&parts, floor_modulo(span, SECOND), span % SECOND ? "%-H:%M:%S.%f" : "%-H:%M:%S",
               out);
}

static struct value *duration_get_attribute(void *data, const char *name)
{
    int64_t span = *(const int64_t *)data;
    if (text_equal(name, "days"))
        return value_int((span - floor_modulo(span, DAY)) / DAY);
    if (text_equal(name, "seconds"))
        return value_int(floor_modulo(span, DAY) / SECOND);
    return text_equal(name, "microseconds") ? value_int(floor_modulo(span, SECOND)) : nullptr;
}

static struct value *duration_get_seconds(struct builtin_call_args *call)
{
    return value_float((double)get_microseconds(call->input) / SECOND);
}

static const struct object_class duration_class = {
    {.name = "timedelta", .destroy = free, .keys = object_has_no_keys},
    .attribute = duration_get_attribute,
    .print = print_duration,
    .methods = (const struct builtin[]){{"total_seconds", duration_get_seconds}, {0}},
};

bool is_date_or_duration(const struct value *value)
{
    const struct object_class *class = get_object_class(value);
    return class == &date_class || class == &duration_class;
}

struct value *date_arithmetic(struct render *render, const char *symbol, const struct value *a,
                              const struct value *b)
{
    int sign = text_equal(symbol, "+") ? 1 : text_equal(symbol, "-") ? -1 : 0;
    int dates = (get_object_class(a) == &date_class) + sign * (get_object_class(b) == &date_class);
    if (sign == 0 || dates < 0 || dates > 1)
        return render_fail(render, "cannot apply %s to a %s and a %s", symbol,
                           a->object.class->name, b->object.class->name);
    return create_time_object(render, dates ? &date_class : &duration_class,
                              get_microseconds(a) + sign * get_microseconds(b));
}

bool date_compare(const struct value *a, const struct value *b, int *order)
{
    if (!is_date_or_duration(a) || get_object_class(a) != get_object_class(b))
        return false;
    *order =
        (get_microseconds(a) > get_microseconds(b)) - (get_microseconds(a) < get_microseconds(b));
    return true;
}

static struct tm split_timestamp(double seconds, bool utc)
{
    time_t container = (time_t)floor(seconds);
    struct tm parts = {0};
    (utc ? gmtime_r : localtime_r)(&container, &parts);
    return parts;
}

[[nodiscard]] static struct value *get_current_date(struct builtin_call_args *call)
{
    if (!render_charge_steps(call->render, 40))
        return nullptr;
    render_begin_impure_call();
    double seconds = clock_wall();
    struct tm parts = split_timestamp(seconds, value_is_truthy(call->arg[0]));
    int64_t fraction = (int64_t)(fmod(seconds, 1) * SECOND);
    if (value_is_truthy(call->arg[1]))
        return format_parts(call, &parts, fraction, call->arg[1]);
    return create_time_object(call->render, &date_class, timegm(&parts) * SECOND + fraction);
}

[[nodiscard]] static struct value *format_time(struct builtin_call_args *call)
{
    const struct value *argument = call->arg[0];
    if (!is_not_none(argument))
        render_begin_impure_call();
    double seconds = clock_wall();
    if (is_not_none(argument) &&
        (!number_read(argument, &seconds) || !(fabs(seconds) < MAX_SECONDS)))
        return call_fail(call, "its argument must be a number of seconds since 1970");
    struct tm parts = split_timestamp(seconds, value_is_truthy(call->arg[1]));
    return format_parts(call, &parts, -1, call->input);
}

/* strptime() with Python's %f. Returns the end of the parsed text, or NULL. */
static const char *read_date(const char *text, const char *format, struct tm *parts,
                             int64_t *microseconds)
{
    const char *marker = strstr(format, "%f");
    autofree char *before = xstrndup(format, marker ? (size_t)(marker - format) : strlen(format));
    text = strptime(text, before, parts);
    if (!text || !marker)
        return text;
    if (!isdigit((unsigned char)*text))
        return nullptr;
    for (int64_t unit = SECOND / 10; unit > 0 && isdigit((unsigned char)*text); unit /= 10)
        *microseconds += (*text++ - '0') * unit;
    return strptime(text, marker + 2, parts);
}

[[nodiscard]] static struct value *to_date(struct builtin_call_args *call)
{
    const char *format = get_text_or_default(call->arg[0], "%Y-%m-%d %H:%M:%S");
    struct tm parts = {.tm_mday = 1};
    int64_t microseconds = 0;
    const char *end = read_date(value_get_text(call->input), format, &parts, &microseconds);
    int day = parts.tm_mday;
    long offset = strstr(format, "%z") ? parts.tm_gmtoff : 0;
    time_t seconds = end && !*end ? timegm(&parts) : 0;
    if (!end || *end || parts.tm_mday != day || !(fabs((double)seconds) < MAX_SECONDS))
        return call_fail(call, "'%.60s' is not a date of the form '%.60s'",
                         value_get_text(call->input), format);
    return create_time_object(call->render, &date_class,
                              (seconds - offset) * SECOND + microseconds);
}

const struct builtin date_filters[] = {
    {"strftime", format_time, INPUT_STRING, "second utc"},
    {"to_datetime", to_date, INPUT_STRING, "format$"},
    {0},
};

const struct builtin date_functions[] = {{"now", get_current_date, .parameters = "utc fmt$"}, {0}};
