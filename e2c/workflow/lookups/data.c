/* The lookups that only rearrange their terms or read variables. */
#include "table.h"

#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <stdckdint.h>
#include <string.h>

static int set_too_many_results_error(struct error *err)
{
    return error_set(err, "it would give more than %d results", MAX_LOOKUP_RESULTS);
}

/* Flattens nested lists down to `levels`. */
static void add_flat(struct value *flat, const struct value *value, int levels)
{
    if (value->type != VALUE_LIST || levels == 0) {
        list_add(flat, value_ref(value));
        return;
    }
    LIST_EACH (item, value)
        add_flat(flat, item, levels - 1);
}

[[nodiscard]] static int run_list_lookup(const struct lookup_call *call, struct error *)
{
    add_flat(call->results, call->terms, 1);
    return 0;
}

[[nodiscard]] static int run_items_lookup(const struct lookup_call *call, struct error *)
{
    add_flat(call->results, call->terms, 2);
    return 0;
}

[[nodiscard]] static int run_flattened_lookup(const struct lookup_call *call, struct error *)
{
    autovalue struct value *flat = value_list();
    add_flat(flat, call->terms, -1);
    LIST_EACH (item, flat)
        list_add(call->results, item->type == VALUE_NULL ? nullptr : value_ref(item));
    return 0;
}

[[nodiscard]] static int run_indexed_items_lookup(const struct lookup_call *call, struct error *)
{
    autovalue struct value *flat = value_list();
    add_flat(flat, call->terms, 2);
    LIST_EACH (item, flat) {
        struct value *pair =
            LIST(value_int((int64_t)value_get_count(call->results)), value_ref(item));
        pair->is_tuple = true;
        list_add(call->results, pair);
    }
    return 0;
}

[[nodiscard]] static int run_dict_lookup(const struct lookup_call *call, struct error *err)
{
    LIST_EACH (term, call->terms) {
        if (term->type != VALUE_MAP)
            return error_set(err, "it takes a map, not %s", value_get_type_name(term));
        MAP_EACH (entry, term)
            list_add(call->results,
                     MAP({"key", value_ref(entry->key)}, {"value", value_ref(entry->value)}));
    }
    return 0;
}

/* Each term as a list. */
[[nodiscard]] static struct value *get_columns(const struct lookup_call *call, struct error *err)
{
    if (value_get_count(call->terms) == 0) {
        error_set(err, "it needs at least one list");
        return nullptr;
    }
    struct value *columns = value_list();
    LIST_EACH (term, call->terms)
        list_add(columns, term->type == VALUE_LIST ? value_ref(term) : LIST(value_ref(term)));
    return columns;
}

[[nodiscard]] static int run_nested_lookup(const struct lookup_call *call, struct error *err)
{
    autovalue struct value *columns = get_columns(call, err);
    double rows = 1;
    LIST_EACH (column, columns)
        rows *= (double)value_get_count(column);
    if (!columns || !(rows <= MAX_LOOKUP_RESULTS))
        return columns ? set_too_many_results_error(err) : -1;
    for (size_t i = 0; i < (size_t)rows; i++) {
        struct value *row = value_list();
        size_t repeats = (size_t)rows;
        LIST_EACH (column, columns) {
            repeats /= value_get_count(column);
            add_flat(row, list_get(column, i / repeats % value_get_count(column)), 1);
        }
        list_add(call->results, row);
    }
    return 0;
}

[[nodiscard]] static int run_together_lookup(const struct lookup_call *call, struct error *err)
{
    autovalue struct value *columns = get_columns(call, err);
    autovalue struct value *padding = value_null();
    size_t rows = 0;
    LIST_EACH (column, columns)
        rows = value_get_count(column) > rows ? value_get_count(column) : rows;
    for (size_t i = 0; i < rows; i++) {
        struct value *row = value_list();
        LIST_EACH (column, columns)
            add_flat(row, i < value_get_count(column) ? list_get(column, i) : padding, 1);
        list_add(call->results, row);
    }
    return columns ? 0 : -1;
}

/* Returns a copy of `map` without the list at `path` (from `depth` on), which is stored in
 * `*removed_list`. */
static struct value *copy_without_list(const struct value *map, const struct value *path,
                                       size_t depth, const struct value **removed_list)
{
    const char *key = value_get_text(list_get(path, depth));
    struct value *copy = value_copy(map);
    *removed_list = map_get(map, key);
    if (*removed_list && depth + 1 < value_get_count(path))
        map_set(copy, key, copy_without_list(*removed_list, path, depth + 1, removed_list));
    else if (*removed_list)
        map_remove(copy, key);
    return copy;
}

[[nodiscard]] static int add_subelements(const struct lookup_call *call,
                                         const struct value *element, struct error *err)
{
    const char *key = value_get_text(list_get(call->terms, 1));
    if (element->type != VALUE_MAP)
        return error_set(err, "it takes a list of maps, but one item is %s",
                         value_get_type_name(element));
    autovalue struct value *path = text_split(key, '.');
    const struct value *inner = nullptr;
    autovalue struct value *outer = copy_without_list(element, path, 0, &inner);
    if (lookup_get_flag(element, "skipped", false) ||
        (!inner && lookup_get_flag(list_get(call->terms, 2), "skip_missing", false)))
        return 0;
    if (!value_is(inner, VALUE_LIST))
        return error_set(err, "an item has no list under '%s'", key);
    LIST_EACH (item, inner) {
        struct value *pair = LIST(value_ref(outer), value_ref(item));
        pair->is_tuple = true;
        list_add(call->results, pair);
    }
    return 0;
}

[[nodiscard]] static int run_subelements_lookup(const struct lookup_call *call, struct error *err)
{
    const struct value *elements = list_get(call->terms, 0);
    if (!value_get_text(list_get(call->terms, 1)) || value_get_count(call->terms) > 3 ||
        (elements->type != VALUE_LIST && elements->type != VALUE_MAP))
        return error_set(err, "it takes a list, a key, and optionally {skip_missing: true}");
    if (lookup_check_options(list_get(call->terms, 2), "skip_missing", err) < 0)
        return -1;
    for (size_t i = 0;
         i < value_get_count(elements) && !lookup_get_flag(elements, "skipped", false); i++) {
        const struct value *element =
            elements->type == VALUE_MAP ? elements->map.pairs[i].value : list_get(elements, i);
        if (add_subelements(call, element, err) < 0)
            return -1;
    }
    return 0;
}

#define SEQUENCE_OPTIONS "start end count stride format"

/* The short form: [start-]end[/stride][:format]. */
static void read_short_sequence(const char *term, struct value *options)
{
    size_t length = strcspn(term, "-/:");
    if (term[length] == '-') {
        map_set(options, "start", value_bytes(term, length));
        term += length + 1;
    }
    length = strcspn(term, "/:");
    map_set(options, "end", value_bytes(term, length));
    term += length;
    length = strcspn(term, ":");
    if (length > 0)
        map_set(options, "stride", value_bytes(term + 1, length - 1));
    if (term[length])
        map_set(options, "format", value_string(term + length + 1));
}

[[nodiscard]] static int read_bound(const struct value *options, const char *name, int64_t *number,
                                    struct error *err)
{
    if (!map_get(options, name))
        return 0;
    autofree char *text = value_to_text(map_get(options, name));
    char *end = nullptr;
    errno = 0;
    *number = strtoll(text, &end, strcasestr(text, "0x") ? 16 : 10);
    if (!*text || *end || errno || llabs(*number / 4) > INT64_MAX / 16)
        return error_set(err, "%s must be an integer, not '%s'", name, text);
    return 0;
}

[[nodiscard]] static int add_sequence(const struct lookup_call *call, const struct value *options,
                                      struct error *err)
{
    int64_t start = 1;
    int64_t stride = 1;
    int64_t end = 0;
    int64_t count = 0;
    if (lookup_check_options(options, SEQUENCE_OPTIONS, err) < 0 ||
        read_bound(options, "start", &start, err) < 0 ||
        read_bound(options, "end", &end, err) < 0 ||
        read_bound(options, "stride", &stride, err) < 0 ||
        read_bound(options, "count", &count, err) < 0)
        return -1;
    if (!map_get(options, "end") == !map_get(options, "count"))
        return error_set(err, "it needs either end or count");
    if (map_get(options, "end") && stride != 0) {
        if (end != start && (end < start) != (stride < 0))
            return error_set(err, "to count %s, make the stride %s", stride < 0 ? "up" : "down",
                             stride < 0 ? "positive" : "negative");
        count = (end - start) / stride + 1;
    }
    if (count < 0 || count > MAX_LOOKUP_RESULTS)
        return count < 0 ? error_set(err, "count cannot be negative")
                         : set_too_many_results_error(err);
    autovalue struct value *format =
        value_string(map_get_text(options, "format") ? map_get_text(options, "format") : "%d");
    for (int64_t i = 0, at = start; stride != 0 && i < count; i++) {
        autovalue struct value *number = value_int(at);
        struct value *text = template_format(format, number, err);
        list_add(call->results, text);
        if (!text || ckd_add(&at, at, stride))
            return text ? error_set(err, "the numbers do not fit in 64 bits") : -1;
    }
    return 0;
}

[[nodiscard]] static int run_sequence_lookup(const struct lookup_call *call, struct error *err)
{
    if (value_get_count(call->terms) == 0)
        return add_sequence(call, call->options, err);
    LIST_EACH (term, call->terms) {
        autofree char *text = term->type == VALUE_MAP ? xstrdup("") : value_to_text(term);
        autovalue struct value *words = value_list();
        autovalue struct value *options = lookup_parse_inline_options(call, text, words, err);
        if (!options)
            return -1;
        map_update(options, term);
        if (value_get_count(words) > 0)
            read_short_sequence(text, options);
        if (add_sequence(call, options, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int run_random_choice_lookup(const struct lookup_call *call, struct error *)
{
    autofree char *digits = template_generate_hex(call->scope);
    digits[15] = '\0';
    size_t count = value_get_count(call->terms);
    if (count > 0)
        list_add(call->results,
                 value_ref(list_get(call->terms, strtoull(digits, nullptr, 16) % count)));
    return 0;
}

[[nodiscard]] static int run_vars_lookup(const struct lookup_call *call, const char *name,
                                         struct error *err)
{
    autovalue struct value *stored = nullptr;
    if (call->scope->variable(call->scope->context, name, &stored, err) < 0)
        return -1;
    const struct value *fallback = map_get(call->options, "default");
    if (!stored && (!fallback || fallback->type == VALUE_NULL)) {
        error_set(err, "'%s' is undefined", name);
        err->kind = ERROR_UNDEFINED_VARIABLE;
        return error_hint(err, "give the lookup a default=...");
    }
    struct value *value = stored ? template_expand(stored, call->scope, err) : value_ref(fallback);
    list_add(call->results, value);
    return value ? 0 : -1;
}

[[nodiscard]] static int run_varnames_lookup(const struct lookup_call *call, const char *pattern,
                                             struct error *err)
{
    scoped(regex) struct regex *regex = regex_create(pattern, 0, err);
    autovalue struct value *names =
        regex ? template_evaluate("vars | list", (struct source_location){0}, call->scope, err)
              : nullptr;
    LIST_EACH (name, names) {
        autofree char *text = value_to_text(name);
        int found = regex_search(regex, text, strlen(text), 0, err);
        if (found < 0)
            return -1;
        list_add(call->results, found ? value_ref(name) : nullptr);
    }
    return names ? 0 : -1;
}

const struct lookup data_lookups[] = {
    {"cartesian", .run = run_nested_lookup},
    {"dict", .run = run_dict_lookup},
    {"flattened", .run = run_flattened_lookup},
    {"indexed_items", .run = run_indexed_items_lookup},
    {"items", .run = run_items_lookup},
    {"list", .run = run_list_lookup},
    {"nested", .run = run_nested_lookup},
    {"random_choice", .run = run_random_choice_lookup},
    {"sequence", .run = run_sequence_lookup, SEQUENCE_OPTIONS},
    {"subelements", .run = run_subelements_lookup},
    {"together", .run = run_together_lookup},
    {"varnames", run_varnames_lookup},
    {"vars", run_vars_lookup, .options = "default"},
    {0},
};
