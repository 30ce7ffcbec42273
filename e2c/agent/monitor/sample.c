/* The helpers with which sources add rows, counters and totals to a sample. */
#include "source.h"

#include "e2c/base/text.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Containers add and remove devices, whose counters would accumulate. */
constexpr int COUNTER_EXPIRY_PERIODS = 100;

/* The last sample may closely follow another, and one burst would then appear as a huge rate. */
constexpr double MIN_RATE_INTERVAL_SECONDS = 0.01;

struct counter {
    enum metric metric;
    char *instance;
    double reading;
    double time;
    bool fell_to_zero;
};

void sample_put(struct sample *sample, enum metric metric, const char *instance, double value)
{
    if (!isfinite(value))
        return;
    list_add(sample->rows, value_int(metric));
    list_add(sample->rows, value_string(instance));
    list_add(sample->rows, value_float(value));
}

static struct counter *add_counter(struct sample *sample, enum metric metric, const char *instance)
{
    struct counter *counter = nullptr;
    for (size_t i = 0; !counter && i < sample->counter_count; i++) {
        if (sample->time - sample->counters[i].time > COUNTER_EXPIRY_PERIODS * sample->period_s)
            counter = &sample->counters[i];
    }
    counter = counter ?: APPEND(sample->counters, sample->counter_count);
    free(counter->instance);
    *counter = (struct counter){metric, xstrdup(instance), .reading = NAN, .time = sample->time};
    return counter;
}

/* Counters are read in the same order each time, so the first guess is nearly always right. */
static struct counter *find_counter(struct sample *sample, enum metric metric, const char *instance)
{
    for (size_t i = 0; i < sample->counter_count; i++) {
        struct counter *counter = &sample->counters[sample->next_counter++ % sample->counter_count];
        if (counter->metric == metric && text_equal(counter->instance, instance))
            return counter;
    }
    return add_counter(sample, metric, instance);
}

struct counter_delta sample_update_counter(struct sample *sample, enum metric metric,
                                           const char *instance, double reading, double range)
{
    if (isnan(reading))
        return (struct counter_delta){NAN, NAN};
    struct counter *counter = find_counter(sample, metric, instance);
    struct counter_delta delta = {reading - counter->reading, sample->time - counter->time};
    /* Some drivers report 0 while they restart, and then continue from the previous value. */
    counter->fell_to_zero = reading == 0 && delta.amount < 0 && !counter->fell_to_zero;
    if (counter->fell_to_zero)
        return (struct counter_delta){NAN, NAN};
    counter->reading = reading;
    counter->time = sample->time;
    if (delta.amount < 0)
        delta.amount = delta.amount + range > 0 ? delta.amount + range : NAN;
    return delta;
}

double sample_put_rate(struct sample *sample, enum metric metric, const char *instance,
                       double reading)
{
    struct counter_delta delta = sample_update_counter(sample, metric, instance, reading, 0);
    if (delta.seconds >= MIN_RATE_INTERVAL_SECONDS)
        sample_put(sample, metric, instance, delta.amount / delta.seconds);
    return delta.amount;
}

void sample_add_total(struct sample *sample, const char *name, double amount)
{
    if (isfinite(amount))
        map_set(sample->totals, name, value_float(map_get_float(sample->totals, name, 0) + amount));
}

void sample_raise_total(struct sample *sample, const char *name, double value)
{
    if (value > map_get_float(sample->totals, name, -1))
        map_set(sample->totals, name, value_float(value));
}

[[gnu::format(printf, 2, 0)]] static char *read_under_root(struct sample *sample,
                                                           const char *format, va_list args)
{
    char path[PATH_MAX];
    size_t start = (size_t)snprintf(path, sizeof path, "%s", sample->root);
    if (start >= sizeof path)
        return nullptr;
    vsnprintf(path + start, sizeof path - start, format, args);
    return kernel_text_read(path, &sample->text);
}

char *sample_read(struct sample *sample, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = read_under_root(sample, format, args);
    va_end(args);
    return text;
}

double sample_read_number(struct sample *sample, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    double number = NAN;
    numbers_read(read_under_root(sample, format, args) ?: "", &number, 1);
    va_end(args);
    return number;
}

char *sample_read_line(struct sample *sample, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = read_under_root(sample, format, args);
    va_end(args);
    return text ? xstrndup(text, strcspn(text, "\n")) : nullptr;
}

struct value *sample_glob(const struct sample *sample, const char *pattern)
{
    autofree char *full_pattern = xasprintf("%s%s", sample->root, pattern);
    struct value *paths = value_list();
    glob_t matches = {0};
    glob(full_pattern, 0, nullptr, &matches);
    for (size_t i = 0; i < matches.gl_pathc; i++)
        list_add(paths, value_string(matches.gl_pathv[i] + strlen(sample->root)));
    globfree(&matches);
    return paths;
}

void sample_clear(struct sample *sample)
{
    for (size_t i = 0; i < sample->counter_count; i++)
        free(sample->counters[i].instance);
    free(sample->counters);
    value_unref(sample->totals);
    buffer_clear(&sample->text);
}
