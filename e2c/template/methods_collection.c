/* The methods of Python's lists, maps and numbers. A template that names a mutating method works on
 * copies of all imported values (see render_import()), so these may modify their input in place. */
#include "builtin.h"

#include "e2c/base/text.h"

#include <math.h>

bool method_mutates(const char *name)
{
    static const char *const names[] = {"append",     "clear",   "extend", "insert",
                                        "pop",        "popitem", "remove", "reverse",
                                        "setdefault", "sort",    "update", nullptr};
    return text_is_one_of(name, names);
}

/* Returns the input, borrowed. `steps` is the cost of the mutation. */
[[nodiscard]] static struct value *prepare_mutation(struct builtin_call_args *call, size_t steps)
{
    if (is_lazy_map(call->input))
        return call_fail(call, "%s cannot be changed", call->input->object.class->name);
    render_track_mutation(call->render, call->input);
    return render_charge_steps(call->render, 2 + steps) ? call->input : nullptr;
}

[[nodiscard]] static struct value *method_append(struct builtin_call_args *call)
{
    if (!prepare_mutation(call, 0))
        return nullptr;
    list_add(call->input, value_ref(call->arg[0]));
    return value_null();
}

[[nodiscard]] static struct value *method_extend(struct builtin_call_args *call)
{
    if (!prepare_mutation(call, 0))
        return nullptr;
    list_add_all(call->input, call->arg[0]);
    return value_null();
}

[[nodiscard]] static struct value *method_insert(struct builtin_call_args *call)
{
    int64_t count = (int64_t)value_get_count(call->input);
    int64_t index = get_integer_or_default(call->arg[0], 0);
    if (!prepare_mutation(call, (size_t)count / 64))
        return nullptr;
    index += index < 0 ? count : 0;
    list_insert(call->input,
                (size_t)(index < 0       ? 0
                         : index > count ? count
                                         : index),
                value_ref(call->arg[1]));
    return value_null();
}

[[nodiscard]] static struct value *take_item(struct builtin_call_args *call, size_t index)
{
    if (!prepare_mutation(call, (value_get_count(call->input) - index) / 64))
        return nullptr;
    struct value *item = value_ref(list_get(call->input, index));
    list_remove(call->input, index);
    return item;
}

[[nodiscard]] static struct value *pop_item(struct builtin_call_args *call)
{
    int64_t count = (int64_t)value_get_count(call->input);
    int64_t index = get_integer_or_default(call->arg[0], -1);
    if (index < -count || index >= count)
        return call_fail(call, "there is no such index in a list of %d", (int)count);
    return take_item(call, (size_t)(index < 0 ? index + count : index));
}

[[nodiscard]] static struct value *method_index(struct builtin_call_args *call)
{
    int64_t start = get_integer_or_default(call->arg[1], 0);
    start += start < 0 ? (int64_t)value_get_count(call->input) : 0;
    for (size_t i = start < 0 ? 0 : (size_t)start; i < value_get_count(call->input); i++) {
        int equal = render_equal(call->render, list_get(call->input, i), call->arg[0]);
        if (equal != 0)
            return equal < 0 ? nullptr : value_int((int64_t)i);
    }
    autovalue struct value *formatted_text = render_to_text(call->render, call->arg[0]);
    return formatted_text
               ? call_fail(call, "'%.60s' is not in the list", value_get_text(formatted_text))
               : nullptr;
}

[[nodiscard]] static struct value *remove_item(struct builtin_call_args *call)
{
    autovalue struct value *index = method_index(call);
    autovalue struct value *removed = index ? take_item(call, (size_t)index->integer) : nullptr;
    return removed ? value_null() : nullptr;
}

[[nodiscard]] static struct value *count_items(struct builtin_call_args *call)
{
    int64_t count = 0;
    LIST_EACH (item, call->input) {
        int equal = render_equal(call->render, item, call->arg[0]);
        if (equal < 0)
            return nullptr;
        count += equal;
    }
    return value_int(count);
}

[[nodiscard]] static struct value *method_reverse(struct builtin_call_args *call)
{
    if (!prepare_mutation(call, value_get_count(call->input) / 16))
        return nullptr;
    list_reverse(call->input);
    return value_null();
}

[[nodiscard]] static struct value *method_clear(struct builtin_call_args *call)
{
    if (!prepare_mutation(call, 0))
        return nullptr;
    collection_clear(call->input);
    return value_null();
}

static struct value *method_sort(struct builtin_call_args *call)
{
    autovalue struct value *sorted =
        render_sort(call->render, call->input, call->input, value_is_truthy(call->arg[0]));
    struct value *none = sorted ? method_clear(call) : nullptr;
    if (none)
        list_add_all(call->input, sorted);
    return none;
}

static struct value *method_copy(struct builtin_call_args *call)
{
    return value_copy(call->input);
}

const struct builtin list_methods[] = {
    {"append", method_append, INPUT_RAW, "object!~"},
    {"clear", method_clear},
    {"copy", method_copy},
    {"count", count_items, INPUT_RAW, "value!"},
    {"extend", method_extend, INPUT_RAW, "iterable!@"},
    {"index", method_index, INPUT_RAW, "value! start#"},
    {"insert", method_insert, INPUT_RAW, "index!# object!~"},
    {"pop", pop_item, INPUT_RAW, "index#"},
    {"remove", remove_item, INPUT_RAW, "value!"},
    {"reverse", method_reverse},
    {"sort", method_sort, INPUT_RAW, "reverse"},
    {0},
};

static struct value *method_keys(struct builtin_call_args *call)
{
    return value_ref(call->input);
}

[[nodiscard]] static struct value *method_values(struct builtin_call_args *call)
{
    return render_list_members(call->render, call->input);
}

struct value *map_items(struct builtin_call_args *call)
{
    if (!render_charge_steps(call->render, 2 * value_get_count(call->input)))
        return nullptr;
    struct value *list = value_list();
    MAP_EACH (each, call->input)
        list_add(list, mark_tuple(LIST(value_ref(each->key), value_ref(each->value))));
    return list;
}

[[nodiscard]] static struct value *method_get(struct builtin_call_args *call)
{
    int membership = render_contains(call->render, call->input, call->arg[0]);
    if (membership != 0)
        return membership < 0 ? nullptr : render_get_item(call->render, call->input, call->arg[0]);
    return call->arg[1] ? value_ref(call->arg[1]) : value_null();
}

[[nodiscard]] static struct value *set_default(struct builtin_call_args *call)
{
    autovalue struct value *value = prepare_mutation(call, 0) ? method_get(call) : nullptr;
    struct value *key = value ? render_convert_key(call->render, call->arg[0]) : nullptr;
    if (!key)
        return nullptr;
    map_put(call->input, key, value_ref(value));
    return STEAL(value);
}

[[nodiscard]] static struct value *pop_key(struct builtin_call_args *call)
{
    autovalue struct value *value =
        prepare_mutation(call, value_get_count(call->input)) ? method_get(call) : nullptr;
    autovalue struct value *key = value ? render_convert_key(call->render, call->arg[0]) : nullptr;
    if (!key)
        return nullptr;
    if (map_remove_key(call->input, key) || call->arg[1])
        return STEAL(value);
    return render_require_defined(call->render, undefined_create_member(call->input, key));
}

[[nodiscard]] static struct value *pop_last(struct builtin_call_args *call)
{
    if (!prepare_mutation(call, value_get_count(call->input)))
        return nullptr;
    if (value_get_count(call->input) == 0)
        return call_fail(call, "the map is empty");
    const struct pair *last = map_end(call->input) - 1;
    struct value *pair = mark_tuple(LIST(value_ref(last->key), value_ref(last->value)));
    map_remove_key(call->input, list_get(pair, 0));
    return pair;
}

[[nodiscard]] static struct value *method_update(struct builtin_call_args *call)
{
    autovalue struct value *changes = render_dict(call->render, call->arg[0], call->options);
    if (!changes || !prepare_mutation(call, value_get_count(changes)))
        return nullptr;
    map_update(call->input, changes);
    return value_null();
}

const struct builtin map_methods[] = {
    {"clear", method_clear},
    {"copy", method_copy, INPUT_MAP},
    {"get", method_get, INPUT_RAW, "key! default~"},
    {"items", map_items, INPUT_MAP},
    {"keys", method_keys, INPUT_ITEMS},
    {"pop", pop_key, INPUT_RAW, "key! default~"},
    {"popitem", pop_last},
    {"setdefault", set_default, INPUT_RAW, "key! default~"},
    {"update", method_update, INPUT_RAW, "_other **"},
    {"values", method_values, INPUT_MAP},
    {0},
};

static struct value *method_is_integer(struct builtin_call_args *call)
{
    double real = get_real(call->input);
    return value_bool(isfinite(real) && real == floor(real));
}

[[nodiscard]] static struct value *method_bit_length(struct builtin_call_args *call)
{
    int64_t number = get_integer_or_default(call->input, 0);
    uint64_t size = number < 0 ? -(uint64_t)number : (uint64_t)number;
    if (!is_integer(call->input))
        return call_fail(call, "its input must be an integer");
    return value_int(size ? 64 - __builtin_clzll(size) : 0);
}

const struct builtin number_methods[] = {
    {"bit_length", method_bit_length}, {"is_integer", method_is_integer}, {0}};
