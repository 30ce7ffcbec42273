/* Grids, lists and random samples, and the order of the runs. */
#include "design.h"

#include "e2c/base/seed.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"
#include "e2c/scenario/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static size_t draw_index(uint64_t *state, size_t limit)
{
    return (size_t)(seed_next_uniform(state) * (double)limit);
}

struct range {
    double from, to;
    double step, times; /* in a grid, one of them is not 0 */
    bool is_logarithmic;
    bool is_integer;
    const char *unit;
};

[[nodiscard]] static bool read_number(const struct value *map, const char *key, double *out,
                                      bool *is_integer, struct diagnostics *diagnostics)
{
    const struct value *definition = map_get(map, key);
    if (!definition)
        return true;
    *is_integer &= definition->type == VALUE_INT;
    if (definition->type != VALUE_BOOL && scalar_parse_number(definition, out) &&
        fabs(*out) < 0x1p53)
        return true;
    autofree char *description = xasprintf("'%s'", key);
    field_reject(definition, description, "a number", diagnostics);
    diagnose_hint(diagnostics, "a unit has a key of its own: {from: 5, to: 20, step: 5, unit: ms}");
    return false;
}

static const char *find_range_error(const struct value *map, const struct range *range,
                                    bool is_in_grid)
{
    if (!map_get(map, "from") || !map_get(map, "to"))
        return "a range needs 'from' and 'to'";
    if (range->from > range->to)
        return "'from' is above 'to'";
    if (map_get(map, "unit") && !range->unit)
        return "'unit' must be text";
    if (is_in_grid && !map_get(map, "step") == !map_get(map, "times"))
        return "a range in a grid needs either 'step' or 'times'";
    if (is_in_grid && (map_get(map, "step") ? range->step <= 0 : range->times <= 1))
        return "'step' must be above 0, and 'times' above 1";
    if ((range->is_logarithmic || map_get(map, "times")) && range->from <= 0)
        return "with 'times' or 'log', 'from' must be above 0";
    return nullptr;
}

[[nodiscard]] static bool read_range(const struct value *map, bool is_in_grid, struct range *range,
                                     struct diagnostics *diagnostics)
{
    static const char *const grid_keys[] = {"from", "to", "step", "times", "unit", nullptr};
    static const char *const random_keys[] = {"from", "to", "log", "unit", nullptr};
    *range = (struct range){.is_integer = true, .unit = map_get_text(map, "unit")};
    if (fields_check(map, is_in_grid ? grid_keys : random_keys, "a range", SEVERITY_ERROR,
                     diagnostics) ||
        !read_number(map, "from", &range->from, &range->is_integer, diagnostics) ||
        !read_number(map, "to", &range->to, &range->is_integer, diagnostics) ||
        !read_number(map, "step", &range->step, &range->is_integer, diagnostics) ||
        !read_number(map, "times", &range->times, &range->is_integer, diagnostics) ||
        !field_read_boolean(map, "log", &range->is_logarithmic, diagnostics))
        return false;
    const char *problem = find_range_error(map, range, is_in_grid);
    if (problem)
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "%s", problem);
    return !problem;
}

/* Rounded, so that 0.1 + 0.2 is 0.3 and the last bit of exp() does not matter. */
static struct value *make_range_value(const struct range *range, double number, int digits)
{
    autofree char *text =
        range->is_integer ? xasprintf("%.0f", number + 0.0) : xasprintf("%.*g", digits, number);
    if (range->unit)
        return value_printf("%s%s", text, range->unit);
    return range->is_integer ? value_int((int64_t)round(number))
                             : value_float(strtod(text, nullptr));
}

static struct value *list_range(const struct range *range)
{
    struct value *values = value_list();
    for (int i = 0; value_get_count(values) <= MAX_POINTS; i++) {
        double number =
            range->times > 0 ? range->from * pow(range->times, i) : range->from + i * range->step;
        double slack = 1e-9 * (range->times > 0 ? range->to : range->step);
        if (number > range->to + (range->is_integer ? 0 : slack))
            break;
        list_add(values,
                 make_range_value(range, range->step > 0 && fabs(number) < slack ? 0 : number, 12));
    }
    return values;
}

static struct value *draw_from_range(const struct range *range, uint64_t *state)
{
    double fraction = seed_next_uniform(state), end = range->to + range->is_integer;
    double number = range->is_logarithmic ? range->from * pow(end / range->from, fraction)
                                          : range->from + (end - range->from) * fraction;
    bool is_narrow = end - range->from < 1e-3 * fabs(end);
    return make_range_value(range, range->is_integer ? fmin(floor(number), range->to) : number,
                            is_narrow ? 12 : 6);
}

static bool check_parameters(const struct value *map, const char *description,
                             struct diagnostics *diagnostics)
{
    if (!field_expect(map, VALUE_MAP, description, diagnostics))
        return false;
    if (value_get_count(map) == 0)
        diagnose(diagnostics, SEVERITY_ERROR, map->location, "%s has no parameter", description);
    MAP_EACH (entry, map) {
        if (!value_get_text(entry->key) || !*value_get_text(entry->key)) {
            field_reject(entry->key, "a parameter's name", "text", diagnostics);
            diagnose_hint(diagnostics, "put it in quotes");
            return false;
        }
    }
    return value_get_count(map) > 0;
}

/* Returns the values of a list, of a grid's range, or a single value. */
[[nodiscard]] static struct value *read_choices(const struct value *definition,
                                                struct diagnostics *diagnostics)
{
    struct range range;
    if (definition->type == VALUE_MAP)
        return read_range(definition, true, &range, diagnostics) ? list_range(&range) : nullptr;
    if (definition->type == VALUE_NULL ||
        (definition->type == VALUE_LIST && value_get_count(definition) == 0)) {
        diagnose(diagnostics, SEVERITY_ERROR, definition->location, "this parameter has no values");
        return nullptr;
    }
    if (definition->type != VALUE_LIST)
        return LIST(setting_preserve_spelling(definition));
    struct value *values = value_list();
    LIST_EACH (item, definition)
        list_add(values, setting_preserve_spelling(item));
    return values;
}

/* Adds `point` to the map `seen`, and returns true if it was already there. */
static bool was_seen(struct value *seen, const struct value *point)
{
    autobuffer struct buffer text = {0};
    value_print_repr(&text, point);
    bool is_duplicate = map_get(seen, text.data) != nullptr;
    map_set(seen, text.data, value_null());
    return is_duplicate;
}

[[nodiscard]] static struct value *check_distinct(const struct value *points,
                                                  struct source_location location,
                                                  struct diagnostics *diagnostics)
{
    autovalue struct value *seen = value_map();
    LIST_EACH (point, points) {
        if (!was_seen(seen, point))
            continue;
        autofree char *text = point_describe(point);
        diagnose(diagnostics, SEVERITY_ERROR, location, "the point %s comes twice", text);
        diagnose_hint(diagnostics, "'repeats' runs each point several times");
        return nullptr;
    }
    return value_ref(points);
}

static struct value *report_too_many_points(struct source_location location,
                                            struct diagnostics *diagnostics)
{
    diagnose(diagnostics, SEVERITY_ERROR, location, "this makes more than the limit of %d points",
             MAX_POINTS);
    return nullptr;
}

struct value *points_from_grid(const struct value *grid, struct diagnostics *diagnostics)
{
    if (!check_parameters(grid, "'grid'", diagnostics))
        return nullptr;
    autovalue struct value *points = LIST(value_map());
    MAP_EACH (entry, grid) {
        autovalue struct value *choices = read_choices(entry->value, diagnostics);
        if (!choices)
            return nullptr;
        if (value_get_count(points) * value_get_count(choices) > MAX_POINTS)
            return report_too_many_points(entry->value->location, diagnostics);
        autovalue struct value *prefixes = points;
        points = value_list();
        LIST_EACH (start, prefixes) {
            LIST_EACH (choice, choices) {
                struct value *point = value_copy(start);
                map_put(point, value_ref(entry->key), value_ref(choice));
                list_add(points, point);
            }
        }
    }
    return check_distinct(points, grid->location, diagnostics);
}

/* With its parameters in the first point's order. */
[[nodiscard]] static struct value *read_listed_point(const struct value *item,
                                                     const struct value *first,
                                                     struct diagnostics *diagnostics)
{
    if (!check_parameters(item, "a point", diagnostics))
        return nullptr;
    autovalue struct value *point = value_map();
    MAP_EACH (entry, first) {
        if (map_find(item, entry->key))
            map_put(point, value_ref(entry->key),
                    setting_preserve_spelling(map_find(item, entry->key)->value));
    }
    if (value_get_count(point) == value_get_count(first) &&
        value_get_count(item) == value_get_count(first))
        return STEAL(point);
    diagnose(diagnostics, SEVERITY_ERROR, item->location,
             "this point has other parameters than the first");
    return nullptr;
}

struct value *points_from_list(const struct value *list, struct diagnostics *diagnostics)
{
    if (!field_expect(list, VALUE_LIST, "'list'", diagnostics))
        return nullptr;
    if (value_get_count(list) > MAX_POINTS)
        return report_too_many_points(list->location, diagnostics);
    if (value_get_count(list) == 0) {
        diagnose(diagnostics, SEVERITY_ERROR, list->location, "'list' has no point");
        return nullptr;
    }
    autovalue struct value *points = value_list();
    LIST_EACH (item, list) {
        struct value *point = read_listed_point(item, list_get(list, 0), diagnostics);
        if (!point)
            return nullptr;
        list_add(points, point);
    }
    return check_distinct(points, list->location, diagnostics);
}

[[nodiscard]] static struct value *draw_point(const struct value *parameters, uint64_t *state,
                                              struct diagnostics *diagnostics)
{
    autovalue struct value *point = value_map();
    MAP_EACH (entry, parameters) {
        struct range range;
        bool is_range = entry->value->type == VALUE_MAP;
        autovalue struct value *choices =
            is_range ? nullptr : read_choices(entry->value, diagnostics);
        if (is_range ? !read_range(entry->value, false, &range, diagnostics) : !choices)
            return nullptr;
        map_put(point, value_ref(entry->key),
                is_range
                    ? draw_from_range(&range, state)
                    : value_ref(list_get(choices, draw_index(state, value_get_count(choices)))));
    }
    return STEAL(point);
}

struct value *points_from_random_sample(const struct value *random, int64_t seed,
                                        struct diagnostics *diagnostics)
{
    static const char *const keys[] = {"count", "parameters", nullptr};
    int64_t count = 0;
    if (!field_expect(random, VALUE_MAP, "'random'", diagnostics) ||
        fields_check(random, keys, "'random'", SEVERITY_ERROR, diagnostics) > 0 ||
        !field_read_integer(random, "count", 1, MAX_POINTS, &count, diagnostics))
        return nullptr;
    const struct value *parameters = map_get(random, "parameters");
    if (!count || !parameters)
        diagnose(diagnostics, SEVERITY_ERROR, random->location,
                 "'random' needs 'count' and 'parameters'");
    if (!count || !parameters || !check_parameters(parameters, "'parameters'", diagnostics))
        return nullptr;
    autovalue struct value *points = value_list();
    autovalue struct value *seen = value_map();
    uint64_t state = (uint64_t)seed;
    for (int64_t attempts = 1000 + 30 * count; attempts > 0; attempts--) {
        autovalue struct value *point = draw_point(parameters, &state, diagnostics);
        if (!point)
            return nullptr;
        if (!was_seen(seen, point))
            list_add(points, STEAL(point));
        if ((int64_t)value_get_count(points) == count)
            return STEAL(points);
    }
    diagnose(diagnostics, SEVERITY_ERROR, map_get(random, "count")->location,
             "the parameters give only %zu different points, not %" PRId64, value_get_count(points),
             count);
    return nullptr;
}

/* Runs all points once per round, so that testbed drift affects them equally, and an interrupted
 * sweep covers each. */
struct sweep_run *design_list_runs(const struct design *design, size_t *run_count)
{
    size_t point_count = value_get_count(design->points);
    *run_count = point_count * (size_t)design->repeats;
    struct sweep_run *runs = xcalloc(*run_count, sizeof *runs);
    uint64_t state = ~(uint64_t)design->seed;
    struct sweep_run *round = runs;
    for (int64_t repeat = 1; repeat <= design->repeats; repeat++, round += point_count) {
        for (size_t i = 0; i < point_count; i++)
            round[i] = (struct sweep_run){.point = (int64_t)i + 1, .repeat = repeat};
        for (size_t i = point_count; design->shuffles && i > 1; i--) {
            size_t other = draw_index(&state, i);
            struct sweep_run last = round[i - 1];
            round[i - 1] = round[other];
            round[other] = last;
        }
    }
    return runs;
}
