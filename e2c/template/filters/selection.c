/* Filters that apply another filter or a test to each item, and those that treat lists as sets. */
#include "../builtin.h"

/* Returns the builtin named by the variadic argument at `position`. The later arguments are its
 * own. */
static const struct builtin *find_named_builtin(struct builtin_call_args *call,
                                                enum builtin_family family, size_t position,
                                                struct call_arguments *arguments)
{
    const char *name = value_get_text(list_get(call->varargs, position));
    const struct builtin *builtin = name ? builtin_find(family, name) : nullptr;
    if (!name)
        call_fail(call, "it needs the name of a %s", family == FAMILY_TEST ? "test" : "filter");
    else if (!builtin)
        builtin_report_unknown(family, name, call->render->err);
    arguments->positional = list_slice(call->varargs, position + 1, SIZE_MAX);
    arguments->keywords = value_get_count(call->options) ? value_ref(call->options) : nullptr;
    return builtin;
}

/* Ansible treats None as an empty list here. */
static struct value *get_input_items(struct builtin_call_args *call)
{
    return value_is_truthy(call->input) ? render_iterate(call->render, call->input) : value_list();
}

[[nodiscard]] static struct value *filter_map(struct builtin_call_args *call)
{
    autovalue struct value *items = get_input_items(call);
    const struct value *path = map_get(call->options, "attribute");
    const struct value *fallback = map_get(call->options, "default");
    if (!items)
        return nullptr;
    if (path && value_get_count(call->varargs) == 0)
        return value_get_count(call->options) > (fallback ? 2U : 1U)
                   ? call_fail(call, "with attribute, it takes only default")
                   : render_get_attributes(call->render, items, path, fallback);
    autoarguments struct call_arguments arguments = {0};
    const struct builtin *filter = find_named_builtin(call, FAMILY_FILTER, 0, &arguments);
    if (!filter)
        return nullptr;
    autovalue struct value *results = value_list();
    LIST_EACH (item, items) {
        struct value *result = builtin_call(call->render, filter, item, &arguments);
        if (!result)
            return nullptr;
        list_add(results, result);
    }
    return STEAL(results);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

[[nodiscard]] static struct value *select_items(struct builtin_call_args *call)
{
    size_t position = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (value_get_count(call->varargs) < position)
        return call_fail(call, "it needs the name of an attribute");
    autoarguments struct call_arguments arguments = {0};
    const struct builtin *test = nullptr;
    if (value_get_count(call->varargs) > position &&
        !(test = find_named_builtin(call, FAMILY_TEST, position, &arguments)))
        return nullptr;
    autovalue struct value *items = get_input_items(call);
    autovalue struct value *subjects =
        items ? render_get_attributes(call->render, items,
                                      position ? list_get(call->varargs, 0) : nullptr, nullptr)
              : nullptr;
    autovalue struct value *selected = subjects ? value_list() : nullptr;
    for (size_t i = 0; i < value_get_count(subjects); i++) {
        const struct value *subject = list_get(subjects, i);
        autovalue struct value *verdict =
            test ? builtin_call(call->render, test, subject, &arguments) : value_ref(subject);
        int condition_result = render_is_truthy(call->render, verdict);
        if (condition_result < 0)
            return nullptr;
        if (condition_result != (call->variant & REJECTS))
            list_add(selected, value_ref(list_get(items, i)));
    }
    return STEAL(selected);
}

struct item_set {
    struct value *hashed;     /* a map */
    struct value *unhashable; /* a list of the unhashable items */
};

static void set_clear(struct item_set *set)
{
    value_unref(set->hashed);
    value_unref(set->unhashable);
}
#define autoset [[gnu::cleanup(set_clear)]]

/* Returns 1 if `item` was in `set`, 0 if not, or -1 on error. Inserts it if `add`. */
[[nodiscard]] static int set_probe(struct render *render, struct item_set *set,
                                   const struct value *item, bool add)
{
    autovalue struct value *member =
        render_charge_steps(render, 2) ? render_resolve(render, item) : nullptr;
    if (!member)
        return -1;
    bool hashable = is_hashable(member);
    int membership = hashable ? map_find(set->hashed, member) != nullptr
                              : render_contains(render, set->unhashable, member);
    if (membership == 0 && add && hashable)
        map_put(set->hashed, value_ref(member), value_ref(member));
    else if (membership == 0 && add)
        list_add(set->unhashable, value_ref(member));
    return membership;
}

[[nodiscard]] static struct value *
remove_duplicates(struct render *render, const struct value *items, const struct value *keys)
{
    autoset struct item_set seen = {value_map(), value_list()};
    autovalue struct value *retained = keys ? value_list() : nullptr;
    for (size_t i = 0; i < value_get_count(keys); i++) {
        int membership = set_probe(render, &seen, list_get(keys, i), true);
        if (membership < 0)
            return nullptr;
        list_add(retained, membership ? nullptr : value_ref(list_get(items, i)));
    }
    return STEAL(retained);
}

[[nodiscard]] static struct value *filter_unique(struct builtin_call_args *call)
{
    autovalue struct value *keys =
        render_sort_keys(call->render, call->input, call->arg[1], value_is_truthy(call->arg[0]));
    return remove_duplicates(call->render, call->input, keys);
}

struct value *render_filter_membership(struct render *render, const struct value *items,
                                       const struct value *others, bool shared)
{
    autoset struct item_set set = {value_map(), value_list()};
    LIST_EACH (other, others) {
        if (set_probe(render, &set, other, true) < 0)
            return nullptr;
    }
    autovalue struct value *retained = value_list();
    LIST_EACH (item, items) {
        int membership = set_probe(render, &set, item, false);
        if (membership < 0)
            return nullptr;
        list_add(retained, membership == shared ? value_ref(item) : nullptr);
    }
    return STEAL(retained);
}

enum { UNION, INTERSECTION, DIFFERENCE, SYMMETRIC_DIFFERENCE };

[[nodiscard]] static struct value *combine_sets(struct builtin_call_args *call)
{
    struct render *render = call->render;
    const struct value *first = call->input;
    const struct value *second = call->arg[0];
    int operation = call->variant;
    autovalue struct value *items = render_filter_membership(
        render, first, operation == UNION ? nullptr : second, operation == INTERSECTION);
    if (items && (operation == UNION || operation == SYMMETRIC_DIFFERENCE)) {
        autovalue struct value *second_only =
            render_filter_membership(render, second, first, false);
        if (!second_only)
            return nullptr;
        list_add_all(items, second_only);
    }
    return remove_duplicates(render, items, items);
}

const struct builtin selection_filters[] = {
    {"difference", combine_sets, INPUT_ITEMS, "b!@", DIFFERENCE},
    {"intersect", combine_sets, INPUT_ITEMS, "b!@", INTERSECTION},
    {"map", filter_map, INPUT_ANY, "* **"},
    {"reject", select_items, INPUT_ANY, "* **", REJECTS},
    {"rejectattr", select_items, INPUT_ANY, "* **", REJECTS | BY_ATTRIBUTE},
    {"select", select_items, INPUT_ANY, "* **"},
    {"selectattr", select_items, INPUT_ANY, "* **", BY_ATTRIBUTE},
    {"symmetric_difference", combine_sets, INPUT_ITEMS, "b!@", SYMMETRIC_DIFFERENCE},
    {"union", combine_sets, INPUT_ITEMS, "b!@", UNION},
    {"unique", filter_unique, INPUT_ITEMS, "case_sensitive attribute"},
    {0},
};
