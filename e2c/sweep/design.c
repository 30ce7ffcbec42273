#include "design.h"

#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"
#include "e2c/record/results.h"
#include "e2c/scenario/fields.h"
#include "e2c/scenario/settings.h"

enum { DESIGN_FORMAT = 1 };

[[nodiscard]] static struct value *read_points(const struct value *file, int64_t seed,
                                               struct diagnostics *diagnostics)
{
    const struct value *grid = map_get(file, "grid"), *list = map_get(file, "list");
    const struct value *random = map_get(file, "random");
    if (!!grid + !!list + !!random == 1)
        return grid   ? points_from_grid(grid, diagnostics)
               : list ? points_from_list(list, diagnostics)
                      : points_from_random_sample(random, seed, diagnostics);
    diagnose(diagnostics, SEVERITY_ERROR, file->location,
             "a sweep needs one of 'grid', 'list' and 'random'");
    diagnose_hint(diagnostics, "a minimal file is 'grid: {size: [1, 2, 3]}'");
    return nullptr;
}

static void check_name(const struct value *name, struct diagnostics *diagnostics)
{
    static const char *const reserved_columns[] = {"point", "runs", "mean", "deviation",
                                                   "low",   "high", nullptr};
    const char *text = value_get_text(name);
    if (!text_is_one_of(text, results_columns) && !text_is_one_of(text, reserved_columns))
        return;
    diagnose(diagnostics, SEVERITY_ERROR, name->location, "the tables already have a column '%s'",
             text);
    diagnose_hint(diagnostics, "call the parameter my_%s, and add 'targets: {my_%s: %s}'", text,
                  text, text);
}

static struct value *read_target(const struct value *name, const struct value *definition,
                                 struct value *used_names, struct diagnostics *diagnostics)
{
    autovalue struct value *items = value_is(definition, VALUE_LIST)
                                        ? value_ref(definition)
                                        : LIST(value_ref(definition ?: name));
    if (value_get_count(items) == 0)
        diagnose(diagnostics, SEVERITY_ERROR, definition->location, "'%s' sets nothing",
                 value_get_text(name));
    LIST_EACH (item, items) {
        const char *text = value_get_text(item);
        if (!text || !*text)
            field_reject(item, "a target", "a name as --set takes it", diagnostics);
        else if (map_get(used_names, text))
            diagnose(diagnostics, SEVERITY_ERROR, item->location, "'%s' is set twice", text);
        else
            map_set(used_names, text, value_null());
    }
    return STEAL(items);
}

static bool contains_secret(const char *name, const struct value *value)
{
    LIST_EACH (item, value) {
        if (contains_secret(name, item))
            return true;
    }
    MAP_EACH (entry, value) {
        if (contains_secret(secret_get_member_name(name, value_get_text(entry->key)), entry->value))
            return true;
    }
    return secret_is_named(name, value_get_text(value)) &&
           secret_is_distinctive(value_get_text(value));
}

/* Parameters appear in every table and report. */
static void check_not_secret(const struct design *design, const struct value *name,
                             struct diagnostics *diagnostics)
{
    LIST_EACH (target, map_find(design->targets, name)->value) {
        autofree char *key = setting_get_last_key(value_get_text(target) ?: "");
        bool is_secret = false;
        LIST_EACH (point, design->points)
            is_secret |= contains_secret(key, map_get(point, value_get_text(name) ?: ""));
        if (!is_secret)
            continue;
        diagnose(diagnostics, SEVERITY_ERROR, name->location,
                 "'%s' holds a secret, and parameters are published with the results", key);
        diagnose_hint(diagnostics, "give it with --set");
    }
}

static void read_targets(struct design *design, const struct value *definition,
                         struct diagnostics *diagnostics)
{
    if (definition && !field_expect(definition, VALUE_MAP, "'targets'", diagnostics))
        return;
    const struct value *first = list_get(design->points, 0);
    autovalue struct value *used_names = value_map();
    MAP_EACH (entry, first) {
        check_name(entry->key, diagnostics);
        map_put(design->targets, value_ref(entry->key),
                read_target(entry->key, map_get(definition, value_get_text(entry->key)), used_names,
                            diagnostics));
        check_not_secret(design, entry->key, diagnostics);
    }
    MAP_EACH (entry, definition) {
        if (!map_find(first, entry->key))
            diagnose(diagnostics, SEVERITY_ERROR, entry->key->location,
                     "the sweep has no parameter '%s'", scalar_get_text(entry->key) ?: "");
    }
}

[[nodiscard]] static struct value *read_objective(const struct value *definition,
                                                  struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"maximize", "minimize", "configuration", nullptr};
    if (!definition || !field_expect(definition, VALUE_MAP, "'objective'", diagnostics) ||
        fields_check(definition, keys, "'objective'", SEVERITY_ERROR, diagnostics) > 0)
        return nullptr;
    const char *maximize = map_get_text(definition, "maximize"),
               *least = map_get_text(definition, "minimize");
    if ((maximize || least) && !map_get(definition, maximize ? "minimize" : "maximize"))
        return MAP(
            {"goal", value_string(maximize ? "maximize" : "minimize")},
            {"result", value_string(maximize ?: least)},
            {"configuration", value_string(scalar_get_text(map_get(definition, "configuration")))});
    diagnose(diagnostics, SEVERITY_ERROR, definition->location,
             "an objective has either 'maximize' or 'minimize', with a result's name");
    return nullptr;
}

static void read_execution_options(struct design *design, const struct value *file,
                                   struct diagnostics *diagnostics)
{
    field_read_integer(file, "repeats", 1, MAX_RUNS, &design->repeats, diagnostics);
    field_read_integer(file, "seed", 0, INT64_MAX, &design->seed, diagnostics);
    field_read_boolean(file, "shuffle", &design->shuffles, diagnostics);
    const struct value *redo = map_get(file, "redo");
    design->redoes_all = text_equal(value_get_text(redo), "all");
    if (redo && !design->redoes_all && !text_equal(value_get_text(redo), "changed"))
        field_reject(redo, "'redo'", "'changed' or 'all'", diagnostics);
    design->objective = read_objective(map_get(file, "objective"), diagnostics);
}

static bool check_file(const struct value *file, const char *path, struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"format",    "grid",    "list",    "random",
                                       "targets",   "repeats", "shuffle", "seed",
                                       "objective", "redo",    nullptr};
    int64_t format = DESIGN_FORMAT;
    if (file->type == VALUE_NULL) {
        diagnose(diagnostics, SEVERITY_ERROR, (struct source_location){text_intern(path)},
                 "the file is empty");
        diagnose_hint(diagnostics, "a minimal file is 'grid: {size: [1, 2, 3]}'");
        return false;
    }
    if (!field_expect(file, VALUE_MAP, "the file", diagnostics) ||
        !field_read_integer(file, "format", 1, INT32_MAX, &format, diagnostics))
        return false;
    if (format == DESIGN_FORMAT)
        return fields_check(file, keys, "a sweep", SEVERITY_ERROR, diagnostics) == 0;
    diagnose(diagnostics, SEVERITY_ERROR, map_get(file, "format")->location,
             "this e2c reads sweeps up to format %d", DESIGN_FORMAT);
    return false;
}

struct design *design_read(const char *path, const int64_t *seed, struct diagnostics *diagnostics)
{
    autovalue struct value *file = yaml_file_read(path, diagnostics);
    if (!file || !check_file(file, path, diagnostics))
        return nullptr;
    scoped(design) struct design *design = xmalloc(sizeof *design);
    *design = (struct design){.targets = value_map(), .repeats = 1};
    read_execution_options(design, file, diagnostics);
    design->seed = seed ? *seed : design->seed;
    design->points = read_points(file, design->seed, diagnostics);
    if (!design->points)
        return nullptr;
    read_targets(design, field_get(file, "targets"), diagnostics);
    if ((int64_t)value_get_count(design->points) * design->repeats > MAX_RUNS)
        diagnose(diagnostics, SEVERITY_ERROR, map_get(file, "repeats")->location,
                 "this makes more than the limit of %d runs", MAX_RUNS);
    return diagnostics_count(diagnostics, SEVERITY_ERROR) > 0 ? nullptr : STEAL(design);
}

void design_destroy(struct design *design)
{
    if (!design)
        return;
    value_unref(design->targets);
    value_unref(design->points);
    value_unref(design->objective);
    free(design);
}

struct value *design_get_point_settings(const struct design *design, int64_t point,
                                        const struct value *common)
{
    autovalue struct value *point_settings = value_map();
    MAP_EACH (entry, list_get(design->points, (size_t)point - 1)) {
        LIST_EACH (target, map_find(design->targets, entry->key)->value)
            map_set(point_settings, value_get_text(target), value_ref(entry->value));
    }
    return settings_merge(common, point_settings);
}

struct value *point_export_values(const struct value *values)
{
    if (values->type == VALUE_FLOAT ? value_is_spelled_decimal(values)
                                    : value_needs_spelling(values))
        return value_string(values->spelling);
    struct value *copy = value_copy(values);
    for (size_t i = 0; i < value_get_count(copy); i++) {
        struct value **member =
            copy->type == VALUE_MAP ? &copy->map.pairs[i].value : &copy->list.items[i];
        autovalue struct value *original = *member;
        *member = point_export_values(original);
    }
    return copy;
}

char *point_describe(const struct value *values)
{
    autovalue struct value *words = settings_to_words(values);
    return text_join(words, ", ");
}
