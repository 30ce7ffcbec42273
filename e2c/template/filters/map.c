/* Filters that merge, convert and index maps. */
#include "../builtin.h"

#include "e2c/base/text.h"

struct merge_options {
    struct render *render;
    bool recursive;
    const char *lists; /* the list_merge argument */
};

static struct value *merge_lists(const struct merge_options *options, const struct value *older,
                                 const struct value *newer)
{
    if (text_equal(options->lists, "replace") || text_equal(options->lists, "keep"))
        return value_ref(*options->lists == 'k' ? older : newer);
    bool drops_repeats = text_ends_with(options->lists, "_rp");
    autovalue struct value *retained =
        render_filter_membership(options->render, older, drops_repeats ? newer : nullptr, false);
    if (!retained || !render_charge_steps(options->render, value_get_count(newer)))
        return nullptr;
    bool appends = *options->lists == 'a';
    struct value *merged = list_slice(appends ? retained : newer, 0, SIZE_MAX);
    list_add_all(merged, appends ? newer : retained);
    return merged;
}

static struct value *merge_maps(const struct merge_options *options, const struct value *older,
                                const struct value *newer, int depth)
{
    if (!render_check_data_depth(options->render, depth) ||
        !render_charge_steps(options->render,
                             1 + value_get_count(older) / 2 + value_get_count(newer)))
        return nullptr;
    autovalue struct value *merged = value_copy(older);
    MAP_EACH (each, newer) {
        const struct pair *before = map_find(older, each->key);
        bool has_same_type = before && before->value->type == each->value->type;
        struct value *value = nullptr;
        if (has_same_type && each->value->type == VALUE_MAP && options->recursive)
            value = merge_maps(options, before->value, each->value, depth + 1);
        else if (has_same_type && each->value->type == VALUE_LIST)
            value = merge_lists(options, before->value, each->value);
        else
            value = value_ref(each->value);
        if (!value)
            return nullptr;
        map_put(merged, value_ref(each->key), value);
    }
    return STEAL(merged);
}

[[nodiscard]] static struct value *filter_combine(struct builtin_call_args *call)
{
    static const char *const merge_modes[] = {"replace",   "keep",       "append", "prepend",
                                              "append_rp", "prepend_rp", nullptr};
    struct merge_options options = {call->render, value_is_truthy(call->arg[0]),
                                    get_text_or_default(call->arg[1], "replace")};
    if (!text_is_one_of(options.lists, merge_modes))
        return call_fail(call, "list_merge must be replace, keep, append, prepend, append_rp or "
                               "prepend_rp");
    list_insert(call->varargs, 0, value_ref(call->input));
    autovalue struct value *terms = value_list();
    LIST_EACH (term, call->varargs) {
        if (term->type == VALUE_LIST)
            list_add_all(terms, term);
        else
            list_add(terms, value_ref(term));
    }
    autovalue struct value *merged = value_map();
    for (size_t i = 0; merged && i < value_get_count(terms); i++) {
        autovalue struct value *term =
            render_require_defined(call->render, value_ref(list_get(terms, i)));
        autovalue struct value *map = term ? render_expand_lazy_map(call->render, term) : nullptr;
        if (!map)
            return nullptr;
        if (map->type != VALUE_MAP && map->type != VALUE_NULL)
            return call_fail(call, "it takes maps, not %s", value_get_type_name(map));
        autovalue struct value *before = merged;
        merged = merge_maps(&options, before, map, 0);
    }
    return STEAL(merged);
}

[[nodiscard]] static struct value *dict_to_items(struct builtin_call_args *call)
{
    if (!render_charge_steps(call->render, 6 * value_get_count(call->input)))
        return nullptr;
    struct value *items = value_list();
    MAP_EACH (each, call->input)
        list_add(items, MAP({get_text_or_default(call->arg[0], "key"), value_ref(each->key)},
                            {get_text_or_default(call->arg[1], "value"), value_ref(each->value)}));
    return items;
}

[[nodiscard]] static struct value *get_member(struct builtin_call_args *call,
                                              const struct value *owner, const char *name)
{
    autovalue struct value *key = value_string(name);
    return render_require_defined(call->render, render_get_item(call->render, owner, key));
}

[[nodiscard]] static struct value *items_to_dict(struct builtin_call_args *call)
{
    autovalue struct value *pairs = value_list();
    LIST_EACH (item, call->input) {
        struct value *key = get_member(call, item, get_text_or_default(call->arg[0], "key"));
        struct value *value =
            key ? get_member(call, item, get_text_or_default(call->arg[1], "value")) : nullptr;
        list_add(pairs, LIST(key, value));
        if (!value)
            return nullptr;
    }
    return render_dict(call->render, pairs, nullptr);
}

[[nodiscard]] static struct value *items_if_defined(struct builtin_call_args *call)
{
    static const struct builtin items = {"items", map_items, INPUT_MAP};
    if (is_undefined(call->input))
        return value_list();
    return builtin_call(call->render, &items, call->input, &(struct call_arguments){0});
}

[[nodiscard]] static struct value *sort_pairs(struct builtin_call_args *call)
{
    const char *by = get_text_or_default(call->arg[1], "key");
    if (!text_equal(by, "key") && !text_equal(by, "value"))
        return call_fail(call, "by must be 'key' or 'value'");
    autovalue struct value *pairs = map_items(call);
    autovalue struct value *column = value_int(*by == 'v');
    autovalue struct value *keys =
        pairs ? render_sort_keys(call->render, pairs, column, value_is_truthy(call->arg[0]))
              : nullptr;
    return render_sort(call->render, pairs, keys, value_is_truthy(call->arg[2]));
}

static struct value *filter_extract(struct builtin_call_args *call)
{
    autovalue struct value *keys = LIST(value_ref(call->input));
    if (value_is(call->arg[1], VALUE_LIST))
        list_add_all(keys, call->arg[1]);
    else if (is_not_none(call->arg[1]))
        list_add(keys, value_ref(call->arg[1]));
    struct value *value = value_ref(call->arg[0]);
    for (size_t i = 0; value && i < value_get_count(keys); i++) {
        autovalue struct value *owner = value;
        value = render_get_item(call->render, owner, list_get(keys, i));
    }
    return value;
}

[[nodiscard]] static struct value *filter_attr(struct builtin_call_args *call)
{
    return render_get_item(call->render, call->input, call->arg[0]);
}

[[nodiscard]] static struct value *filter_rekey(struct builtin_call_args *call)
{
    const char *duplicates = get_text_or_default(call->arg[1], "error");
    if (!text_equal(duplicates, "error") && !text_equal(duplicates, "overwrite"))
        return call_fail(call, "duplicates must be 'error' or 'overwrite'");
    autovalue struct value *items = render_list_members(call->render, call->input);
    autovalue struct value *map = items ? value_map() : nullptr;
    LIST_EACH (item, items) {
        autovalue struct value *member = render_get_item(call->render, item, call->arg[0]);
        autovalue struct value *key = member ? render_convert_key(call->render, member) : nullptr;
        if (!key)
            return nullptr;
        if (*duplicates == 'e' && map_find(map, key)) {
            autofree char *formatted_text = value_to_text(key);
            return call_fail(call, "two items have the key '%.60s'", formatted_text);
        }
        map_put(map, STEAL(key), value_ref(item));
    }
    return STEAL(map);
}

const struct builtin map_filters[] = {
    {"attr", filter_attr, INPUT_RAW, "name!$"},
    {"combine", filter_combine, INPUT_ANY, "* recursive list_merge$"},
    {"dict2items", dict_to_items, INPUT_MAP, "key_name$ value_name$"},
    {"dictsort", sort_pairs, INPUT_MAP, "case_sensitive by$ reverse"},
    {"extract", filter_extract, INPUT_RAW, "container!~ morekeys"},
    {"items", items_if_defined},
    {"items2dict", items_to_dict, INPUT_ITEMS, "key_name$ value_name$"},
    {"rekey_on_member", filter_rekey, INPUT_ANY, "key! duplicates$"},
    {0},
};
