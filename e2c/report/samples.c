#include "samples.h"

#include "e2c/base/csv.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    FINE_BUCKETS = 450, /* two pixels each */
    COARSE_BUCKETS = 225,
    FEW_NODES = 16,
    MAX_SIGNALS = 2048, /* per metric; above this, each node's instances are merged */
    MAX_COLUMNS = 16384,
    CHUNK_BYTES = 65536,
};

/* The rows of a file that have the same node, metric and instance. */
struct sample_column {
    const struct value *key;      /* those three fields as written; borrowed from the index */
    struct metric_series *metric; /* NULL for one that the description lacks */
    struct sample_series signal;
    size_t next; /* the column that followed it in the previous sample */
};

struct sample_reader {
    struct samples *samples;
    const struct value *metric_indexes;
    double period;
    const char *node;
    struct value *column_indexes;
    struct sample_column *columns;
    size_t column_count, last_column;
    size_t damaged;
};

static char *get_sample_path(const struct page *page, const struct value *node)
{
    const char *name = map_get_text(node, "file");
    return name && !strchr(name, '/') ? xasprintf("%s/monitoring-data/%s", page->directory, name)
                                      : nullptr;
}

/* Returns the timestamp of the last complete line, or 0. */
static double read_last_time(const char *path)
{
    char tail[2048] = {0};
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    if (size <= 0 || pread(fd, tail, sizeof tail - 1, MAX(size - (off_t)sizeof tail + 1, 0)) <= 0)
        return 0;
    char *end = strrchr(tail, '\n');
    const char *before = end ? memrchr(tail, '\n', (size_t)(end - tail)) : nullptr;
    double time = before ? strtod(before + 1, nullptr) : 0;
    return isfinite(time) ? time : 0;
}

double samples_get_last_time(const struct page *page, const struct value *description)
{
    double last = 0;
    MAP_EACH (node, map_get(description, "nodes")) {
        autofree char *path = get_sample_path(page, node->value);
        last = fmax(last, path ? read_last_time(path) : 0);
    }
    return last;
}

/* Returns NaN unless all of the text is a number. Avoids strtod() for plain decimals, since a day
 * has millions of them. */
static double parse_number(const char *text, const char *end)
{
    uint64_t digits = 0;
    double divisor = 0;
    const char *cursor = text;
    for (; cursor < end && cursor < text + 18; cursor++) {
        if (*cursor >= '0' && *cursor <= '9') {
            digits = digits * 10 + (uint64_t)(*cursor - '0');
            divisor *= 10;
        } else if (*cursor == '.' && divisor == 0) {
            divisor = 1;
        } else {
            break;
        }
    }
    if (cursor == end)
        return cursor == text ? NAN : (double)digits / fmax(divisor, 1);
    char *stop = nullptr;
    double number = strtod(text, &stop);
    return stop == end && fabs(number) < 1e30 ? number : NAN;
}

static void add_column(struct sample_reader *reader, const struct value *key)
{
    autoerror struct error ignored = {0};
    autovalue struct value *rows = csv_parse(key->string.text, key->string.length, &ignored);
    const struct value *fields = list_get(rows, 0);
    int64_t index =
        map_get_int(reader->metric_indexes, value_get_text(list_get(fields, 1)) ?: "", -1);
    struct sample_column *column = APPEND(reader->columns, reader->column_count);
    column->key = key;
    if (index < 0 || value_get_count(fields) != 3)
        return;
    column->metric = &reader->samples->metrics[index];
    column->signal = (struct sample_series){
        .node = reader->node,
        .instance = value_to_text(list_get(fields, 2)),
        .buckets = xcalloc(reader->samples->bucket_count, sizeof(struct bucket)),
        .low = INFINITY,
        .high = -INFINITY,
    };
}

/* Each sample lists its rows in the same order as the previous one, which avoids most lookups. */
[[nodiscard]] static struct sample_column *find_column(struct sample_reader *reader,
                                                       const char *text, size_t length)
{
    size_t index = reader->column_count ? reader->columns[reader->last_column].next : 0;
    const struct value *predicted_key = reader->column_count ? reader->columns[index].key : nullptr;
    if (!predicted_key || predicted_key->string.length != length ||
        memcmp(predicted_key->string.text, text, length) != 0) {
        autovalue struct value *key = value_bytes(text, length);
        const struct pair *existing =
            predicted_key ? map_find(reader->column_indexes, key) : nullptr;
        if (!existing && reader->column_count == MAX_COLUMNS)
            return nullptr;
        index = existing ? (size_t)existing->value->integer : reader->column_count;
        if (!existing) {
            map_put(reader->column_indexes, value_ref(key), value_int((int64_t)index));
            add_column(reader, key);
        }
        reader->columns[reader->last_column].next = index;
    }
    reader->last_column = index;
    return &reader->columns[index];
}

static void merge_bucket(struct bucket *into, struct bucket from)
{
    if (into->count == 0) {
        *into = from;
    } else if (from.count > 0) {
        into->count += from.count;
        into->mean += (from.mean - into->mean) * (float)from.count / (float)into->count;
        into->low = MIN(into->low, from.low);
        into->high = MAX(into->high, from.high);
    }
}

static void merge_statistics(struct sample_series *into, const struct sample_series *from)
{
    into->sum += from->sum;
    into->count += from->count;
    into->low = MIN(into->low, from->low);
    if (from->high > into->high) {
        into->high = from->high;
        into->high_time = from->high_time;
    }
}

static void parse_line(struct sample_reader *reader, const char *line, const char *end)
{
    const struct samples *samples = reader->samples;
    end -= end > line && end[-1] == '\r';
    const char *first = memchr(line, ',', (size_t)(end - line));
    const char *last = memrchr(line, ',', (size_t)(end - line));
    double time = first != last ? parse_number(line, first) : NAN;
    double value = first != last ? parse_number(last + 1, end) : NAN;
    struct sample_column *column = isnan(time) || isnan(value)
                                       ? nullptr
                                       : find_column(reader, first + 1, (size_t)(last - first - 1));
    if (!column) {
        reader->damaged += !text_starts_with(line, "time,");
        return;
    }
    double position = (time - samples->start) / samples->bucket_seconds;
    double margin = reader->period / samples->bucket_seconds, count = (double)samples->bucket_count;
    if (!column->metric || position < -margin || position > count + margin)
        return;
    merge_bucket(&column->signal.buckets[(size_t)MIN(MAX(position, 0), count - 1)],
                 (struct bucket){(float)value, (float)value, (float)value, 1});
    merge_statistics(&column->signal,
                     &(struct sample_series){
                         .sum = value, .count = 1, .low = value, .high = value, .high_time = time});
}

/* Ignores a truncated last line. */
static int read_lines(struct sample_reader *reader, int fd)
{
    autobuffer struct buffer unread = {0};
    ssize_t count = 0;
    while ((count = read_all(fd, buffer_reserve(&unread, CHUNK_BYTES), CHUNK_BYTES)) > 0) {
        buffer_resize(&unread, unread.length + (size_t)count);
        const char *line = unread.data, *end = line + unread.length;
        for (const char *stop = nullptr; (stop = memchr(line, '\n', (size_t)(end - line)));
             line = stop + 1)
            parse_line(reader, line, stop);
        if (end - line > CHUNK_BYTES)
            line = end;
        buffer_drop_front(&unread, (size_t)(line - unread.data));
    }
    return (int)count;
}

static void signal_clear(struct sample_series *signal)
{
    free(signal->instance);
    free(signal->buckets);
}

static void store_series(struct sample_reader *reader, struct sample_column *column,
                         bool merges_with_previous)
{
    struct metric_series *metric = column->metric;
    if (!merges_with_previous) {
        *APPEND(metric->signals, metric->signal_count) = column->signal;
        return;
    }
    struct sample_series *joint = &metric->signals[metric->signal_count - 1];
    for (size_t i = 0; i < reader->samples->bucket_count; i++)
        merge_bucket(&joint->buckets[i], column->signal.buckets[i]);
    merge_statistics(joint, &column->signal);
    joint->instance[0] = '\0';
    signal_clear(&column->signal);
}

static void store_columns(struct sample_reader *reader, size_t node_count)
{
    const struct samples *samples = reader->samples;
    autofree struct {
        size_t all, kept;
    } *counts = xcalloc(samples->metric_count + 1, sizeof *counts);
    for (size_t i = 0; i < reader->column_count; i++) {
        if (reader->columns[i].signal.count > 0)
            counts[reader->columns[i].metric - samples->metrics].all++;
    }
    for (size_t i = 0; i < reader->column_count; i++) {
        struct sample_column *column = &reader->columns[i];
        if (column->signal.count == 0) {
            signal_clear(&column->signal);
            continue;
        }
        size_t index = (size_t)(column->metric - samples->metrics);
        bool is_crowded = counts[index].all > MAX(4, MAX_SIGNALS / node_count);
        store_series(reader, column, counts[index].kept++ > 0 && is_crowded);
    }
}

static void read_node(struct page *page, struct sample_reader reader, const struct value *node,
                      size_t node_count)
{
    autofree char *path = get_sample_path(page, node);
    autoclose int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0 && (!path || map_get(node, "error")))
        return;
    autovalue struct value *column_indexes = value_map();
    reader.column_indexes = column_indexes;
    if (fd < 0 || read_lines(&reader, fd) < 0)
        page_warn(page, "The samples of %s cannot be read: %s.", reader.node, strerror(errno));
    if (reader.damaged > 0)
        page_warn(page, "The samples of %s have %s, left out here.", reader.node,
                  label_count(reader.damaged, "damaged line").text);
    store_columns(&reader, node_count);
    free(reader.columns);
}

struct samples *samples_read(struct page *page, const struct value *description,
                             const struct time_axis *time_axis)
{
    const struct value *nodes = map_get(description, "nodes");
    double seconds = time_axis->end - time_axis->start;
    double period = fmax(map_get_float(description, "period_s", 1), 1e-3);
    struct samples *samples = xcalloc(1, sizeof *samples);
    samples->start = time_axis->start;
    samples->bucket_count = value_get_count(nodes) <= FEW_NODES
                                ? FINE_BUCKETS
                                : (size_t)fmin(ceil(2 * seconds / period), COARSE_BUCKETS);
    samples->bucket_seconds = seconds / (double)samples->bucket_count;
    samples->max_gap = (size_t)fmin(ceil(2.5 * period / samples->bucket_seconds), FINE_BUCKETS);

    autovalue struct value *metric_indexes = value_map();
    MAP_EACH (each, map_get(description, "metrics")) {
        const char *name = value_get_text(each->key);
        map_set(metric_indexes, name, value_int((int64_t)samples->metric_count));
        *APPEND(samples->metrics, samples->metric_count) = (struct metric_series){
            name, map_get_text(each->value, "label") ?: name,
            map_get_text(each->value, "unit") ?: "", map_get_text(each->value, "module") ?: ""};
    }
    MAP_EACH (node, nodes)
        read_node(
            page,
            (struct sample_reader){samples, metric_indexes, period, value_get_text(node->key)},
            node->value, value_get_count(nodes));
    return samples;
}

void samples_destroy(struct samples *samples)
{
    for (size_t i = 0; samples && i < samples->metric_count; i++) {
        for (size_t k = 0; k < samples->metrics[i].signal_count; k++)
            signal_clear(&samples->metrics[i].signals[k]);
        free(samples->metrics[i].signals);
    }
    free(samples ? samples->metrics : nullptr);
    free(samples);
}
