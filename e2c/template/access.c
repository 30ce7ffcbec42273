/* Attributes, indexes, slices and iteration. */
#include "render.h"
#include "unicode.h"

#include "e2c/base/text.h"

#include <string.h>

struct value *mark_tuple(struct value *new_list)
{
    new_list->is_tuple = true;
    return new_list;
}

struct value *list_slice(const struct value *list, size_t start, size_t end)
{
    struct value *part = value_list();
    for (size_t i = start; i < end && i < value_get_count(list); i++)
        list_add(part, value_ref(list_get(list, i)));
    return part;
}

void list_add_all(struct value *list, const struct value *from)
{
    for (size_t i = 0, count = value_get_count(from); i < count; i++)
        list_add(list, value_ref(list_get(from, i)));
}

bool is_lazy_map(const struct value *value)
{
    return value_is(value, VALUE_OBJECT) && value->object.class->get && value->object.class->keys;
}

static struct value *get_lazy_item(struct render *render, const struct value *owner,
                                   const struct value *key)
{
    struct value *stored = nullptr;
    int status = 0;
    if (value_get_text(key)) {
        render_enter_callback(render);
        status =
            owner->object.class->get(owner->object.data, value_get_text(key), &stored, render->err);
        render_leave_callback();
    }
    if (status == 0)
        return undefined_create_member(owner, key);
    struct value *item = status > 0 ? render_import(render, stored) : nullptr;
    return item ? item : undefined_from_error(render);
}

struct value *render_expand_lazy_map(struct render *render, const struct value *value)
{
    if (!is_lazy_map(value))
        return value_ref(value);
    autovalue struct value *keys = render_iterate(render, value);
    autovalue struct value *map = keys ? value_map() : nullptr;
    LIST_EACH (key, keys) {
        struct value *item = get_lazy_item(render, value, key);
        if (!item)
            return nullptr;
        map_put(map, value_ref(key), item);
    }
    return STEAL(map);
}

static struct value *get_indexed_item(const struct value *owner, int64_t index)
{
    bool is_string = owner->type == VALUE_STRING;
    if (index < 0)
        index += (int64_t)(is_string ? unicode_get_length(owner) : value_get_count(owner));
    if (index < 0 || !is_string)
        return index < 0 ? nullptr : value_ref(list_get(owner, (size_t)index));
    size_t offset = unicode_get_offset(owner, (size_t)index);
    return offset < owner->string.length
               ? string_slice(owner, offset, offset + unicode_decode(owner, offset, nullptr))
               : nullptr;
}

/* Returns NULL if the member does not exist. */
static struct value *get_plain_item(const struct value *owner, const struct value *key)
{
    const struct object_class *class = get_object_class(owner);
    const char *name = value_get_text(key);
    if (owner->type == VALUE_MAP) {
        const struct pair *pair = map_find(owner, key);
        return pair ? value_ref(pair->value) : nullptr;
    }
    if (class)
        return class->attribute && name ? class->attribute(owner->object.data, name) : nullptr;
    if (is_integer(key))
        return get_indexed_item(owner, get_integer_or_default(key, 0));
    /* The pairs that groupby returns. */
    if (owner->is_tuple && value_get_count(owner) == 2 &&
        (text_equal(name, "grouper") || text_equal(name, "list")))
        return value_ref(list_get(owner, text_equal(name, "list")));
    return nullptr;
}

struct value *render_get_item(struct render *render, const struct value *owner,
                              const struct value *key)
{
    if (is_undefined(owner) || is_undefined(key))
        return value_ref(is_undefined(owner) ? owner : key);
    autovalue struct value *resolved = render_resolve(render, key);
    if (!resolved || (owner->type == VALUE_STRING &&
                      !render_charge_steps(render, owner->string.length / BYTES_PER_STEP)))
        return nullptr;
    if (is_lazy_map(owner))
        return get_lazy_item(render, owner, resolved);
    struct value *item = get_plain_item(owner, resolved);
    return item ? item : undefined_create_member(owner, resolved);
}

struct value *render_get_path(struct render *render, const struct value *owner,
                              const struct value *path)
{
    if (!path || path->type == VALUE_NULL)
        return value_ref(owner);
    if (!value_get_text(path) ||
        (!strchr(value_get_text(path), '.') && *value_get_text(path) > '9'))
        return render_get_item(render, owner, path);
    if (!render_charge_steps(render, path->string.length))
        return nullptr;
    autovalue struct value *parts = text_split(value_get_text(path), '.');
    struct value *item = value_ref(owner);
    for (size_t i = 0; item && i < value_get_count(parts); i++) {
        const char *part = value_get_text(list_get(parts, i));
        bool is_index = *part && !part[strspn(part, "0123456789")];
        autovalue struct value *key =
            is_index ? value_int(strtoll(part, nullptr, 10)) : value_ref(list_get(parts, i));
        autovalue struct value *outer = item;
        item = render_get_item(render, outer, key);
    }
    return item;
}

static int64_t resolve_slice_bound(const struct value *bound, int64_t length, int64_t step,
                                   bool is_start)
{
    int64_t lowest = step < 0 ? -1 : 0;
    int64_t highest = length + lowest;
    if (bound->type == VALUE_NULL)
        return is_start == (step < 0) ? highest : lowest;
    int64_t index = get_integer_or_default(bound, 0);
    index += index < 0 ? length : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

static struct value *slice_string(const struct value *string, int64_t start, int64_t count,
                                  int64_t step)
{
    struct buffer text = {0};
    size_t offset = unicode_get_offset(string, start < 0 ? 0 : (size_t)start);
    if (step == 1)
        return string_slice(string, offset, unicode_get_offset(string, (size_t)(start + count)));
    while (count > 0) {
        buffer_add(&text, string->string.text + offset, unicode_decode(string, offset, nullptr));
        count--;
        for (int64_t i = 0; count > 0 && i < llabs(step); i++)
            offset = step > 0 ? offset + unicode_decode(string, offset, nullptr)
                              : unicode_find_previous(string, offset);
    }
    return value_from_buffer(&text);
}

struct value *render_slice(struct render *render, const struct value *owner,
                           struct value *const bounds[3])
{
    bool is_string = owner->type == VALUE_STRING;
    if (!is_string && owner->type != VALUE_LIST)
        return render_fail(render, "%s cannot be sliced", value_get_type_name(owner));
    for (size_t i = 0; i < 3; i++) {
        if (!is_integer(bounds[i]) && bounds[i]->type != VALUE_NULL) {
            render_fail(render, "a slice takes integers, not %s", value_get_type_name(bounds[i]));
            return render_set_hint(render, "convert it with the int filter");
        }
    }
    int64_t step = get_integer_or_default(bounds[2], 1);
    if (step == 0)
        return render_fail(render, "a slice's step cannot be zero");
    int64_t length = (int64_t)(is_string ? unicode_get_length(owner) : value_get_count(owner));
    int64_t start = resolve_slice_bound(bounds[0], length, step, true);
    int64_t span = resolve_slice_bound(bounds[1], length, step, false) - start;
    int64_t count =
        span != 0 && (span < 0) == (step < 0) ? (span - (span < 0 ? -1 : 1)) / step + 1 : 0;
    if (!render_charge_steps(render,
                             (size_t)(is_string ? length / (step == 1 ? 8 : 2) : count / 4)))
        return nullptr;
    if (is_string)
        return slice_string(owner, start, count, step);
    struct value *list = value_list();
    list->is_tuple = owner->is_tuple;
    for (int64_t i = 0; i < count; i++)
        list_add(list, value_ref(list_get(owner, (size_t)(start + i * step))));
    return list;
}

bool is_iterable(const struct value *value)
{
    return value->type == VALUE_STRING || value->type == VALUE_LIST || value->type == VALUE_MAP ||
           is_lazy_map(value);
}

struct value *render_iterate(struct render *render, const struct value *value)
{
    autovalue struct value *source = render_require_defined(render, value_ref(value));
    if (!source)
        return nullptr;
    if (!is_iterable(source))
        return render_fail(render, "expected a list, found %s", value_get_type_name(source));
    size_t bytes = source->type == VALUE_STRING ? source->string.length : 0;
    if (!render_charge_steps(render, 4 * bytes + value_get_count(source) / 2))
        return nullptr;
    if (source->type == VALUE_LIST)
        return STEAL(source);
    if (is_lazy_map(source)) {
        autovalue struct value *keys = source->object.class->keys(source->object.data);
        if (!keys)
            return value_list();
        return render_charge_steps(render, value_get_count(keys)) ? value_copy(keys) : nullptr;
    }
    struct value *items = value_list();
    MAP_EACH (each, source)
        list_add(items, value_ref(each->key));
    for (size_t offset = 0, size = 0; offset < bytes; offset += size) {
        size = unicode_decode(source, offset, nullptr);
        list_add(items, string_slice(source, offset, offset + size));
    }
    return items;
}

struct value *render_list_members(struct render *render, const struct value *value)
{
    if (value->type != VALUE_MAP && !is_lazy_map(value))
        return render_iterate(render, value);
    autovalue struct value *map = render_expand_lazy_map(render, value);
    if (!map || !render_charge_steps(render, value_get_count(map) / 2))
        return nullptr;
    struct value *members = value_list();
    MAP_EACH (each, map)
        list_add(members, value_ref(each->value));
    return members;
}

bool is_hashable(const struct value *resolved)
{
    if (resolved->type != VALUE_LIST)
        return resolved->type != VALUE_MAP;
    LIST_EACH (item, resolved) {
        if (!is_hashable(item))
            return false;
    }
    return resolved->is_tuple;
}

struct value *render_convert_key(struct render *render, const struct value *key)
{
    autovalue struct value *resolved = render_resolve(render, key);
    if (resolved && !is_hashable(resolved))
        return render_fail(render, "%s cannot be a map's key", value_get_type_name(resolved));
    return STEAL(resolved);
}

void list_reverse(struct value *list)
{
    struct value **items = list->list.items;
    for (size_t low = 0, high = list->list.count; low + 1 < high; low++, high--) {
        struct value *swapped = items[low];
        items[low] = items[high - 1];
        items[high - 1] = swapped;
    }
}
