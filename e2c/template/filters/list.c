/* Filters that measure, sort and regroup one list. */
#include "../builtin.h"
#include "../unicode.h"

#include "e2c/base/text.h"

[[nodiscard]] static struct value *filter_length(struct builtin_call_args *call)
{
    const struct value *value = call->input;
    if (value->type == VALUE_STRING)
        return render_charge_steps(call->render, value->string.length / BYTES_PER_STEP)
                   ? value_int((int64_t)unicode_get_length(value))
                   : nullptr;
    if (!is_iterable(value))
        return call_fail(call, "%s has no length", value_get_type_name(value));
    autovalue struct value *items =
        is_lazy_map(value) ? render_iterate(call->render, value) : value_ref(value);
    return items ? value_int((int64_t)value_get_count(items)) : nullptr;
}

static struct value *create_empty_list_undefined(const struct builtin_call_args *call)
{
    return undefined_create(xasprintf("'%s' of an empty list is undefined", call->builtin->name),
                            xstrdup("follow it with default(...) if the list may be empty"));
}

[[nodiscard]] static struct value *get_end_item(struct builtin_call_args *call)
{
    bool is_indexed = call->input->type == VALUE_LIST || call->input->type == VALUE_STRING;
    autovalue struct value *items =
        is_indexed ? value_ref(call->input) : render_iterate(call->render, call->input);
    if (!items)
        return nullptr;
    autovalue struct value *index = value_int(call->variant);
    return value_is_truthy(items) ? render_get_item(call->render, items, index)
                                  : create_empty_list_undefined(call);
}

static struct value *to_list(struct builtin_call_args *call)
{
    return list_slice(call->input, 0, SIZE_MAX);
}

[[nodiscard]] static struct value *filter_reverse(struct builtin_call_args *call)
{
    autovalue struct value *items = render_iterate(call->render, call->input);
    if (!items)
        return nullptr;
    autovalue struct value *reversed = list_slice(items, 0, SIZE_MAX);
    list_reverse(reversed);
    return value_get_text(call->input) ? render_join(call->render, reversed, nullptr)
                                       : STEAL(reversed);
}

struct value *render_get_attributes(struct render *render, const struct value *items,
                                    const struct value *path, const struct value *fallback)
{
    autovalue struct value *plucked = value_list();
    LIST_EACH (item, items) {
        autovalue struct value *member =
            render_charge_steps(render, 1) ? render_get_path(render, item, path) : nullptr;
        if (!member)
            return nullptr;
        list_add(plucked,
                 value_ref(is_undefined(member) && is_not_none(fallback) ? fallback : member));
    }
    return STEAL(plucked);
}

struct value *render_sort_keys(struct render *render, const struct value *items,
                               const struct value *path, bool case_sensitive)
{
    autovalue struct value *keys = render_get_attributes(render, items, path, nullptr);
    for (size_t i = 0; !case_sensitive && i < value_get_count(keys); i++) {
        struct value **key = &keys->list.items[i];
        if (!value_get_text(*key))
            continue;
        if (!render_charge_steps(render, 1 + (*key)->string.length / 4))
            return nullptr;
        autovalue struct value *original = *key;
        *key = string_convert_case(original, CASE_LOWER);
    }
    return STEAL(keys);
}

[[nodiscard]] static struct value *filter_join(struct builtin_call_args *call)
{
    autovalue struct value *items =
        render_get_attributes(call->render, call->input, call->arg[1], nullptr);
    return items ? render_join(call->render, items, call->arg[0]) : nullptr;
}

/* Several attributes, as in "layer,name", are applied as stable sorts, last first. */
static struct value *filter_sort(struct builtin_call_args *call)
{
    const struct value *attribute = call->arg[2];
    autovalue struct value *paths = value_get_text(attribute)
                                        ? text_split(value_get_text(attribute), ',')
                                        : LIST(attribute ? value_ref(attribute) : value_null());
    list_reverse(paths);
    struct value *sorted = value_ref(call->input);
    for (size_t i = 0; sorted && i < value_get_count(paths); i++) {
        autovalue struct value *items = sorted;
        autovalue struct value *keys = render_sort_keys(call->render, items, list_get(paths, i),
                                                        value_is_truthy(call->arg[1]));
        sorted = render_sort(call->render, items, keys, value_is_truthy(call->arg[0]));
    }
    return sorted;
}

[[nodiscard]] static struct value *filter_min_max(struct builtin_call_args *call)
{
    autovalue struct value *keys =
        render_sort_keys(call->render, call->input, call->arg[1], value_is_truthy(call->arg[0]));
    if (value_get_count(keys) == 0)
        return keys ? create_empty_list_undefined(call) : nullptr;
    size_t best = 0;
    for (size_t i = 1; i < value_get_count(keys); i++) {
        int is_better = render_compare(call->render, call->variant == '<' ? "<" : ">",
                                       list_get(keys, i), list_get(keys, best));
        if (is_better < 0)
            return nullptr;
        best = is_better ? i : best;
    }
    return value_ref(list_get(call->input, best));
}

[[nodiscard]] static struct value *filter_sum(struct builtin_call_args *call)
{
    autovalue struct value *terms =
        render_get_attributes(call->render, call->input, call->arg[0], nullptr);
    if (!terms)
        return nullptr;
    struct value *total = call->arg[1] ? value_ref(call->arg[1]) : value_int(0);
    for (size_t i = 0; total && i < value_get_count(terms); i++) {
        autovalue struct value *before = total;
        autovalue struct value *term =
            render_require_defined(call->render, value_ref(list_get(terms, i)));
        total = term ? render_arithmetic(call->render, "+", before, term) : nullptr;
    }
    return total;
}

[[nodiscard]] static struct value *group_by(struct builtin_call_args *call)
{
    struct render *render = call->render;
    autovalue struct value *names =
        render_get_attributes(render, call->input, call->arg[0], call->arg[1]);
    autovalue struct value *keys =
        names ? render_sort_keys(render, names, nullptr, value_is_truthy(call->arg[2])) : nullptr;
    autovalue struct value *positions = value_list();
    for (size_t i = 0; i < value_get_count(keys); i++)
        list_add(positions, value_int((int64_t)i));
    autovalue struct value *order = render_sort(render, positions, keys, false);
    autovalue struct value *groups = order ? value_list() : nullptr;
    const struct value *previous = nullptr;
    struct value *members = nullptr;
    LIST_EACH (position, order) {
        size_t i = (size_t)position->integer;
        int same = previous ? render_equal(render, previous, list_get(keys, i)) : 0;
        if (same < 0)
            return nullptr;
        if (!same) {
            members = value_list();
            list_add(groups, mark_tuple(LIST(value_ref(list_get(names, i)), members)));
        }
        list_add(members, value_ref(list_get(call->input, i)));
        previous = list_get(keys, i);
    }
    return STEAL(groups);
}

[[nodiscard]] static struct value *filter_batch(struct builtin_call_args *call)
{
    int64_t size = get_integer_or_default(call->arg[0], 0);
    if (size <= 0)
        return call_fail(call, "the size must be positive");
    bool fills = is_not_none(call->arg[1]);
    if (!render_charge_steps(call->render,
                             value_get_count(call->input) + (fills ? (size_t)size : 0)))
        return nullptr;
    struct value *batches = value_list();
    for (size_t start = 0; start < value_get_count(call->input); start += (size_t)size) {
        struct value *part = list_slice(call->input, start, start + (size_t)size);
        while (fills && value_get_count(part) < (size_t)size)
            list_add(part, value_ref(call->arg[1]));
        list_add(batches, part);
    }
    return batches;
}

[[nodiscard]] static struct value *filter_slice(struct builtin_call_args *call)
{
    if (get_integer_or_default(call->arg[0], 0) <= 0)
        return call_fail(call, "the number of slices must be positive");
    size_t slices = (size_t)get_integer_or_default(call->arg[0], 1);
    if (!render_charge_steps(call->render, 2 * slices))
        return nullptr;
    size_t longer = value_get_count(call->input) % slices;
    struct value *parts = value_list();
    for (size_t i = 0, start = 0; i < slices; i++) {
        size_t end = start + value_get_count(call->input) / slices + (i < longer);
        struct value *part = list_slice(call->input, start, end);
        if (is_not_none(call->arg[1]) && i >= longer)
            list_add(part, value_ref(call->arg[1]));
        list_add(parts, part);
        start = end;
    }
    return parts;
}

/* Negative `levels` means all of them. */
[[nodiscard]] static int add_flattened(struct builtin_call_args *call, const struct value *list,
                                       int64_t levels, int depth, struct value *flat)
{
    bool skips_nulls = !call->arg[1] || value_is_truthy(call->arg[1]);
    if (!render_check_data_depth(call->render, depth) ||
        !render_charge_steps(call->render, 1 + value_get_count(list)))
        return -1;
    LIST_EACH (item, list) {
        const char *text = value_get_text(item);
        if (skips_nulls &&
            (item->type == VALUE_NULL || text_equal(text, "None") || text_equal(text, "null")))
            continue;
        if (item->type != VALUE_LIST || levels == 0)
            list_add(flat, value_ref(item));
        else if (add_flattened(call, item, levels - (levels > 0), depth + 1, flat) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static struct value *filter_flatten(struct builtin_call_args *call)
{
    autovalue struct value *flat = value_list();
    return add_flattened(call, call->input, get_integer_or_default(call->arg[0], -1), 0, flat) < 0
               ? nullptr
               : STEAL(flat);
}

const struct builtin list_filters[] = {
    {"batch", filter_batch, INPUT_ITEMS, "linecount!# fill_with"},
    {"count", filter_length, INPUT_ANY},
    {"first", get_end_item, INPUT_ANY, nullptr, 0},
    {"flatten", filter_flatten, INPUT_ITEMS, "levels# skip_nulls"},
    {"groupby", group_by, INPUT_ITEMS, "attribute! default case_sensitive"},
    {"join", filter_join, INPUT_ITEMS, "d% attribute"},
    {"last", get_end_item, INPUT_ANY, nullptr, -1},
    {"length", filter_length, INPUT_ANY},
    {"list", to_list, INPUT_ITEMS},
    {"max", filter_min_max, INPUT_ITEMS, "case_sensitive attribute", '>'},
    {"min", filter_min_max, INPUT_ITEMS, "case_sensitive attribute", '<'},
    {"reverse", filter_reverse, INPUT_ANY},
    {"slice", filter_slice, INPUT_ITEMS, "slices!# fill_with"},
    {"sort", filter_sort, INPUT_ITEMS, "reverse case_sensitive attribute"},
    {"sum", filter_sum, INPUT_ITEMS, "attribute start"},
    {0},
};
