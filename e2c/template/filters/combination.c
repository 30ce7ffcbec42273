/* Filters that build tuples from lists. */
#include "../builtin.h"

/* Returns the input and the variadic arguments, each as a list. */
[[nodiscard]] static struct value *collect_lists(struct builtin_call_args *call)
{
    autovalue struct value *lists = LIST(value_ref(call->input));
    LIST_EACH (other, call->varargs) {
        struct value *items = render_iterate(call->render, other);
        if (!items)
            return nullptr;
        list_add(lists, items);
    }
    return STEAL(lists);
}

enum { TO_LONGEST = 1 };

[[nodiscard]] static struct value *filter_zip(struct builtin_call_args *call)
{
    autovalue struct value *lists = collect_lists(call);
    size_t rows = value_get_count(call->input);
    LIST_EACH (column, lists) {
        if ((value_get_count(column) > rows) == (call->variant == TO_LONGEST))
            rows = value_get_count(column);
    }
    if (!lists || !render_charge_steps(call->render, rows * (2 + value_get_count(lists))))
        return nullptr;
    autovalue struct value *fill = call->arg[0] ? value_ref(call->arg[0]) : value_null();
    struct value *zipped = value_list();
    for (size_t i = 0; i < rows; i++) {
        struct value *row = mark_tuple(value_list());
        LIST_EACH (column, lists)
            list_add(row, value_ref(i < value_get_count(column) ? list_get(column, i) : fill));
        list_add(zipped, row);
    }
    return zipped;
}

enum combination_rule { WITH_REPEATS, IN_ANY_ORDER, IN_ORDER };

/* Enumerates the ways to select one item from each of `lists`. */
struct combination_state {
    struct render *render;
    enum combination_rule rule;
    const struct value *lists;
    size_t *indexes;
    struct value *results;
};

static bool is_allowed(const struct combination_state *state, size_t column, size_t index)
{
    if (state->rule == IN_ORDER)
        return value_get_count(list_get(state->lists, 0)) - index >=
               value_get_count(state->lists) - column;
    for (size_t i = 0; state->rule == IN_ANY_ORDER && i < column; i++) {
        if (state->indexes[i] == index)
            return false;
    }
    return true;
}

[[nodiscard]] static int enumerate_column(struct combination_state *state, size_t column)
{
    const struct value *list = list_get(state->lists, column);
    if (!list) {
        struct value *row = mark_tuple(value_list());
        for (size_t i = 0; i < column; i++)
            list_add(row, value_ref(list_get(list_get(state->lists, i), state->indexes[i])));
        list_add(state->results, row);
        return render_charge_steps(state->render, 4 + column) ? 0 : -1;
    }
    if (!render_charge_steps(state->render, value_get_count(list)) ||
        !render_descend(state->render))
        return -1;
    int status = 0;
    size_t index = state->rule == IN_ORDER && column > 0 ? state->indexes[column - 1] + 1 : 0;
    for (; status == 0 && index < value_get_count(list); index++) {
        state->indexes[column] = index;
        status = is_allowed(state, column, index) ? enumerate_column(state, column + 1) : 0;
    }
    state->render->depth--;
    return status;
}

[[nodiscard]] static struct value *filter_combinations(struct builtin_call_args *call)
{
    enum combination_rule rule = (enum combination_rule)call->variant;
    int64_t count = (int64_t)value_get_count(call->input);
    int64_t times = get_integer_or_default(call->arg[0], rule == WITH_REPEATS ? 1 : count);
    if (times < 0)
        return call_fail(call, "the length cannot be negative");
    if (rule != WITH_REPEATS && times > count)
        return value_list();
    autovalue struct value *once = collect_lists(call);
    autovalue struct value *repeats = value_int(times);
    autovalue struct value *lists =
        once ? render_arithmetic(call->render, "*", once, repeats) : nullptr;
    if (!lists)
        return nullptr;
    autofree size_t *indexes = xcalloc(value_get_count(lists) + 1, sizeof *indexes);
    autovalue struct value *results = value_list();
    struct combination_state state = {call->render, rule, lists, indexes, results};
    return enumerate_column(&state, 0) < 0 ? nullptr : STEAL(results);
}

[[nodiscard]] static struct value *filter_subelements(struct builtin_call_args *call)
{
    struct render *render = call->render;
    autovalue struct value *elements = render_list_members(render, call->input);
    if (!elements)
        return nullptr;
    autovalue struct value *dot = value_string(".");
    autovalue struct value *path = call->arg[0]->type == VALUE_LIST
                                       ? render_join(render, call->arg[0], dot)
                                       : value_ref(call->arg[0]);
    autovalue struct value *none = value_is_truthy(call->arg[1]) ? value_list() : nullptr;
    autovalue struct value *inner =
        path ? render_get_attributes(render, elements, path, none) : nullptr;
    autovalue struct value *pairs = inner ? value_list() : nullptr;
    for (size_t i = 0; i < value_get_count(inner); i++) {
        autovalue struct value *list =
            render_require_defined(render, value_ref(list_get(inner, i)));
        if (list && list->type != VALUE_LIST)
            return call_fail(call, "the key must lead to a list, not %s",
                             value_get_type_name(list));
        if (!list || !render_charge_steps(render, 3 * value_get_count(list)))
            return nullptr;
        LIST_EACH (item, list)
            list_add(pairs, mark_tuple(LIST(value_ref(list_get(elements, i)), value_ref(item))));
    }
    return STEAL(pairs);
}

const struct builtin combination_filters[] = {
    {"combinations", filter_combinations, INPUT_ITEMS, "r!#", IN_ORDER},
    {"permutations", filter_combinations, INPUT_ITEMS, "r#", IN_ANY_ORDER},
    {"product", filter_combinations, INPUT_ITEMS, "* repeat#", WITH_REPEATS},
    {"subelements", filter_subelements, INPUT_ANY, "subelements! skip_missing"},
    {"zip", filter_zip, INPUT_ITEMS, "*"},
    {"zip_longest", filter_zip, INPUT_ITEMS, "* fillvalue", TO_LONGEST},
    {0},
};
