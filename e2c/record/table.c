#include "table.h"

#include "e2c/base/blocking.h"
#include "e2c/base/collections.h"
#include "e2c/base/csv.h"
#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/record/results.h"

#include <stdio.h>
#include <string.h>

static const char default_name[] = "results.csv";

void table_add(struct value *batches, const struct value *event)
{
    const struct value *key = map_get(event, "key");
    map_put(batches, key ? value_ref(key) : value_int((int64_t)value_get_count(batches)),
            value_ref(event));
}

struct value *events_read_matching(const char *path, const char *key, const char *expected,
                                   struct error *err)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_errno(err, "cannot read %s", path);
        return nullptr;
    }
    autovalue struct value *events = value_list();
    autofree char *quoted = xasprintf("\"%s\"", expected);
    char *line = nullptr;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
        autoerror struct error ignored = {0};
        autovalue struct value *event =
            strstr(line, quoted) ? value_from_json(line, (size_t)length, &ignored) : nullptr;
        if (text_equal(map_get_text(event, key), expected))
            list_add(events, STEAL(event));
    }
    free(line);
    int result = ferror(file) ? error_errno(err, "cannot read %s", path) : 0;
    fclose(file);
    return result < 0 ? nullptr : STEAL(events);
}

int table_load(struct value *batches, const char *directory, struct error *err)
{
    autofree char *path = path_join(directory, "events.jsonl");
    autovalue struct value *events =
        path_exists(path) ? events_read_matching(path, "event", "task_values", err) : value_list();
    LIST_EACH (event, events)
        table_add(batches, event);
    return events ? 0 : -1;
}

static char *format_phase_key(const char *phase, const char *app_conf)
{
    return xasprintf("%s/%s", phase ?: "", app_conf ?: "");
}

void table_restart_phase(struct value *run, const char *phase, const char *app_conf,
                         int64_t first_task)
{
    autofree char *key = format_phase_key(phase, app_conf);
    map_set(map_ensure_map(run, "results_from_task"), key, value_int(first_task));
}

/* Sorts deterministically, so that the table does not depend on the order in which nodes finish. */
static int compare_batches(const void *left, const void *right)
{
    static const char *const keys[] = {"task", "position", "started"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        double a = map_get_float(*(struct value *const *)left, keys[i], 0);
        double b = map_get_float(*(struct value *const *)right, keys[i], 0);
        if (a != b)
            return a < b ? -1 : 1;
    }
    return 0;
}

static struct value *list_current_batches(const struct value *batches, const struct value *run)
{
    struct value *current = value_list();
    MAP_EACH (each, batches) {
        const struct value *batch = each->value;
        autofree char *key =
            format_phase_key(map_get_text(batch, "phase"), map_get_text(batch, "app_conf"));
        if (map_get_int(batch, "task", 0) >= map_get_int(map_get(run, "results_from_task"), key, 0))
            list_add(current, value_ref(batch));
    }
    list_sort(current, compare_batches);
    return current;
}

static struct value *get_cell(const struct value *map, const char *key)
{
    return value_ref(map_get(map, key)) ?: value_null();
}

/* Tasks with the same name share one sample counter, so that a row's columns identify it
 * uniquely. */
static void add_batch(struct buffer *out, const struct value *batch, int64_t repeat,
                      bool is_invalid, struct value *counts)
{
    autofree char *key =
        xasprintf("%s/%s/%s", map_get_text(batch, "node") ?: "",
                  map_get_text(batch, "app_conf") ?: "", map_get_text(batch, "name") ?: "");
    int64_t number = map_get_int(counts, key, 0);
    LIST_EACH (sample, map_get(batch, "samples")) {
        number++;
        MAP_EACH (each, map_get(sample, "values")) {
            const char *spelling =
                map_get_text(map_get(sample, "spellings"), value_get_text(each->key));
            struct value *spelled = spelling ? parse_verbatim_decimal(spelling) : nullptr;
            autovalue struct value *cells =
                LIST(get_cell(batch, "node"), get_cell(batch, "id"), get_cell(batch, "app_conf"),
                     value_int(repeat), get_cell(batch, "name"), value_int(number),
                     is_invalid ? value_string("failed") : get_cell(sample, "status"),
                     value_ref(each->key), spelled ?: value_ref(each->value));
            csv_add_row(out, cells);
        }
    }
    map_set(counts, key, value_int(number));
}

static bool is_name_taken(const char *directory, const struct value *run,
                          const struct buffer *table)
{
    autofree char *path = path_join(directory, default_name);
    autoerror struct error ignored = {0};
    autofree char *sum = digest_hash_file("sha256", path, &ignored);
    autofree char *next = compute_sha256(table->data, table->length);
    return path_exists(path) && !text_equal(sum, map_get_text(run, "results_sha256")) &&
           !text_equal(sum, next);
}

int table_write(const struct value *batches, const char *directory, struct value *run,
                struct error *err)
{
    /* Between step commands, an empty table would only conflict with a results.csv that finalize
     * saves. */
    if (value_get_count(batches) == 0 && !map_get_bool(run, "finalized", false))
        return 0;
    autovalue struct value *current = list_current_batches(batches, run);
    autovalue struct value *header = value_strings(results_columns);
    autovalue struct value *counts = value_map();
    autobuffer struct buffer table = {0};
    csv_add_row(&table, header);
    bool is_invalid = results_have_disallowed_violation(map_get(run, "violations"));
    LIST_EACH (batch, current)
        add_batch(&table, batch, map_get_int(run, "repeat", 0) + 1, is_invalid, counts);

    if (!map_get(run, "results_file") && is_name_taken(directory, run, &table)) {
        map_set(run, "results_file", value_string(RESULTS_OTHER_NAME));
        if (value_get_count(current) > 0)
            event_note("tasks saved a %s, so e2c's table is " RESULTS_OTHER_NAME, default_name);
    }
    autofree char *path =
        path_join(directory, map_get(run, "results_file") ? RESULTS_OTHER_NAME : default_name);
    if (blocking_replace_file(path, table.data, table.length, err) < 0)
        return -1;
    autofree char *sum = compute_sha256(table.data, table.length);
    map_set(run, "results_format", value_int(RESULTS_FORMAT));
    map_set(run, "results_sha256", value_string(sum));
    return 0;
}
