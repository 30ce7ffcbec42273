/* Truthiness, equality, ordering and membership, with Python's semantics. */
#include "render.h"

#include <string.h>

/* The result of a comparison with NaN. */
enum { UNORDERED = 2 };

int render_is_truthy(struct render *render, const struct value *value)
{
    autovalue struct value *defined = render_require_defined(render, value_ref(value));
    return defined ? value_is_truthy(defined) : -1;
}

int render_equal(struct render *render, const struct value *a, const struct value *b)
{
    int order = 0;
    if (date_compare(a, b, &order))
        return order == 0;
    if (is_number(a) && is_number(b))
        return render_charge_steps(render, 1) ? value_equal(a, b) : -1;
    autovalue struct value *left = render_resolve(render, a);
    autovalue struct value *right = left ? render_resolve(render, b) : nullptr;
    return right ? value_equal(left, right) : -1;
}

static long double to_long_double(const struct value *number)
{
    return is_integer(number) ? (long double)get_integer_or_default(number, 0) : number->real;
}

static int compare_values(struct render *render, const struct value *a, const struct value *b,
                          int *order);

[[nodiscard]] static int compare_lists(struct render *render, const struct value *a,
                                       const struct value *b, int *order)
{
    for (size_t i = 0; i < value_get_count(a) && i < value_get_count(b); i++) {
        int equal = render_equal(render, list_get(a, i), list_get(b, i));
        if (equal <= 0)
            return equal < 0 ? -1 : compare_values(render, list_get(a, i), list_get(b, i), order);
    }
    *order = (value_get_count(a) > value_get_count(b)) - (value_get_count(a) < value_get_count(b));
    return 0;
}

[[nodiscard]] static int compare_strings(struct render *render, const struct value *a,
                                         const struct value *b, int *order)
{
    size_t left = a->string.length;
    size_t right = b->string.length;
    size_t shorter = left < right ? left : right;
    int difference = memcmp(a->string.text, b->string.text, shorter);
    *order = difference ? (difference > 0) - (difference < 0) : (left > right) - (left < right);
    return render_charge_steps(render, shorter / 256) ? 0 : -1;
}

[[nodiscard]] static int compare_values(struct render *render, const struct value *a,
                                        const struct value *b, int *order)
{
    if (!render_charge_steps(render, 1))
        return -1;
    if (is_number(a) && is_number(b)) {
        long double x = to_long_double(a);
        long double y = to_long_double(b);
        *order = x < y ? -1 : x > y ? 1 : x == y ? 0 : UNORDERED;
        return 0;
    }
    if (a->type == VALUE_STRING && b->type == VALUE_STRING)
        return compare_strings(render, a, b, order);
    if (a->type == VALUE_LIST && b->type == VALUE_LIST && a->is_tuple == b->is_tuple)
        return compare_lists(render, a, b, order);
    if (date_compare(a, b, order))
        return 0;
    autovalue struct value *left = render_require_defined(render, value_ref(a));
    autovalue struct value *right = left ? render_require_defined(render, value_ref(b)) : nullptr;
    if (!right)
        return -1;
    error_set(render->err, "cannot compare %s with %s", value_get_type_name(a),
              value_get_type_name(b));
    if ((value_get_text(a) && is_number(b)) || (value_get_text(b) && is_number(a)))
        error_hint(render->err, "convert the string with the int or float filter");
    return -1;
}

[[nodiscard]] static int string_contains(struct render *render, const struct value *container,
                                         const struct value *part)
{
    if (part->type != VALUE_STRING) {
        error_set(render->err, "cannot look for %s in a string", value_get_type_name(part));
        return error_hint(render->err, "convert it with the string filter");
    }
    if (!render_charge_steps(render, container->string.length / 64))
        return -1;
    return memmem(container->string.text, container->string.length, part->string.text,
                  part->string.length) != nullptr;
}

int render_contains(struct render *render, const struct value *container, const struct value *part)
{
    if (is_undefined(container))
        return render_is_truthy(render, container);
    autovalue struct value *expected = render_require_defined(render, value_ref(part));
    if (!expected)
        return -1;
    if (container->type == VALUE_STRING)
        return string_contains(render, container, expected);
    if (container->type == VALUE_MAP || is_lazy_map(container)) {
        autovalue struct value *key = render_convert_key(render, expected);
        if (key && container->type == VALUE_MAP)
            return map_find(container, key) != nullptr;
        autovalue struct value *item = key ? render_get_item(render, container, key) : nullptr;
        return item ? !is_undefined(item) : -1;
    }
    if (container->type != VALUE_LIST)
        return error_set(render->err, "cannot look for anything in %s",
                         value_get_type_name(container));
    int result = 0;
    for (size_t i = 0; result == 0 && i < value_get_count(container); i++)
        result = render_charge_steps(render, 1)
                     ? render_equal(render, list_get(container, i), expected)
                     : -1;
    return result;
}

int render_compare(struct render *render, const char *symbol, const struct value *a,
                   const struct value *b)
{
    if (symbol[0] != '<' && symbol[0] != '>') {
        bool is_membership = symbol[0] == 'i' || symbol[0] == 'n';
        int condition_result =
            is_membership ? render_contains(render, b, a) : render_equal(render, a, b);
        return condition_result >= 0 && (symbol[0] == '!' || symbol[0] == 'n') ? !condition_result
                                                                               : condition_result;
    }
    int order = 0;
    if (compare_values(render, a, b, &order) < 0)
        return -1;
    return order == (symbol[0] == '<' ? -1 : 1) || (order == 0 && symbol[1] == '=');
}

struct sort_context {
    struct render *render;
    const struct value *keys;
    bool reverse;
    bool failed;
};

static int compare_by_key_then_position(const void *left, const void *right, void *context)
{
    struct sort_context *sorting = context;
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    int order = 0;
    sorting->failed = sorting->failed || compare_values(sorting->render, list_get(sorting->keys, a),
                                                        list_get(sorting->keys, b), &order) < 0;
    if (order == 0 || order == UNORDERED)
        return (a > b) - (a < b);
    return sorting->reverse ? -order : order;
}

struct value *render_sort(struct render *render, const struct value *items,
                          const struct value *keys, bool reverse)
{
    if (!keys)
        return nullptr;
    size_t count = value_get_count(items);
    autofree size_t *positions = xcalloc(count + 1, sizeof *positions);
    for (size_t i = 0; i < count; i++)
        positions[i] = i;
    struct sort_context sorting = {render, keys, reverse};
    qsort_r(positions, count, sizeof *positions, compare_by_key_then_position, &sorting);
    if (sorting.failed)
        return nullptr;
    struct value *sorted = value_list();
    for (size_t i = 0; i < count; i++)
        list_add(sorted, value_ref(list_get(items, positions[i])));
    return sorted;
}
