/* Tests on types, numbers, lists and task results. */
#include "builtin.h"

#include "e2c/base/text.h"

#include <math.h>

static struct value *is_defined(struct builtin_call_args *call)
{
    return value_bool(is_undefined(call->input) != call->variant);
}

#define TYPE(name) (1 << VALUE_##name)

static struct value *has_type(struct builtin_call_args *call)
{
    enum value_type type = is_lazy_map(call->input) ? VALUE_MAP : call->input->type;
    return value_bool(call->variant & (1 << type));
}

static struct value *is_exactly(struct builtin_call_args *call)
{
    return value_bool(call->input->type == VALUE_BOOL && call->input->boolean == call->variant);
}

static struct value *is_same(struct builtin_call_args *call)
{
    const struct value *a = call->input;
    const struct value *b = call->arg[0];
    return value_bool(a == b || (a->type == b->type && a->type < VALUE_LIST && value_equal(a, b)));
}

static struct value *is_callable(struct builtin_call_args *call)
{
    const struct object_class *class = get_object_class(call->input);
    return value_bool(class && class->call);
}

static struct value *names_builtin(struct builtin_call_args *call)
{
    return value_bool(
        builtin_find((enum builtin_family)call->variant, value_get_text(call->input)));
}

static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, WITHIN };

static struct value *test_comparison(struct builtin_call_args *call)
{
    return condition_to_value(
        render_compare(call->render, symbols[call->variant], call->input, call->arg[0]));
}

static struct value *test_contains(struct builtin_call_args *call)
{
    return condition_to_value(render_contains(call->render, call->input, call->arg[0]));
}

[[nodiscard]] static struct value *has_remainder(struct builtin_call_args *call)
{
    autovalue struct value *divisor = call->arg[0] ? value_ref(call->arg[0]) : value_int(2);
    autovalue struct value *remainder = render_arithmetic(call->render, "%", call->input, divisor);
    return remainder ? value_bool(get_real(remainder) == call->variant) : nullptr;
}

static struct value *is_nan(struct builtin_call_args *call)
{
    return value_bool(isnan(value_as_float(call->input, 0)));
}

enum { SUBSET, SUPERSET };

[[nodiscard]] static struct value *is_within(struct builtin_call_args *call)
{
    const struct value *sets[] = {call->input, call->arg[0]};
    autovalue struct value *difference =
        render_filter_membership(call->render, sets[call->variant], sets[!call->variant], false);
    return difference ? value_bool(value_get_count(difference) == 0) : nullptr;
}

/* The variant is the truth value of an item that determines the result. */
static struct value *test_any_or_all(struct builtin_call_args *call)
{
    LIST_EACH (item, call->input) {
        int condition_result = render_is_truthy(call->render, item);
        if (condition_result < 0 || condition_result == call->variant)
            return condition_to_value(condition_result);
    }
    return value_bool(!call->variant);
}

static struct value *has_truth(struct builtin_call_args *call)
{
    static const char *const falsehoods[] = {"n", "no", "off", "0", "false", "f", nullptr};
    bool condition_result = value_is_truthy(call->input);
    if (value_is_truthy(call->arg[0]) && value_get_text(call->input)) {
        autofree char *trimmed = text_trim(value_get_text(call->input));
        autofree char *word = text_to_lower(trimmed);
        condition_result = condition_result && !text_is_one_of(word, falsehoods);
    }
    return value_bool(condition_result == call->variant);
}

enum { NEGATED = 1, FAILED = 2, SKIPPED = 4, UNREACHABLE = 6, FINISHED = 8, STARTED = 10 };

/* Reads only one key, since a result's output may be too large to load. */
[[nodiscard]] static struct value *get_result_field(struct builtin_call_args *call,
                                                    const char *name)
{
    if (call->input->type != VALUE_MAP && !is_lazy_map(call->input))
        return call_fail(call, "it tests a registered result, not %s",
                         value_get_type_name(call->input));
    autovalue struct value *key = value_string(name);
    return render_get_item(call->render, call->input, key);
}

[[nodiscard]] static struct value *has_outcome(struct builtin_call_args *call)
{
    static const char *const keys[] = {[FAILED] = "failed",
                                       [SKIPPED] = "skipped",
                                       [UNREACHABLE] = "unreachable",
                                       [FINISHED] = "finished",
                                       [STARTED] = "started"};
    int outcome = call->variant & ~NEGATED;
    autovalue struct value *flag = get_result_field(call, keys[outcome]);
    /* A task that is not async has started and finished. */
    bool condition_result = is_undefined(flag) ? outcome >= FINISHED : value_is_truthy(flag);
    return flag ? value_bool(condition_result != (call->variant & NEGATED)) : nullptr;
}

[[nodiscard]] static struct value *has_changed(struct builtin_call_args *call)
{
    autovalue struct value *flag = get_result_field(call, "changed");
    if (!is_undefined(flag))
        return flag ? value_bool(value_is_truthy(flag)) : nullptr;
    bool changed = false;
    LIST_EACH (result, map_get(call->input, "results"))
        changed = changed || value_is_truthy(map_get(result, "changed"));
    return value_bool(changed);
}

enum { URI, URL, URN };

[[nodiscard]] static struct value *is_uri(struct builtin_call_args *call)
{
    autovalue struct value *parts = render_split_url(call->render, call->input);
    if (!parts)
        return nullptr;
    const char *scheme = map_get_text(parts, "scheme");
    if (call->variant == URN)
        return value_bool(text_equal(scheme, "urn"));
    bool is_located = value_is_truthy(map_get(parts, "netloc")) || text_equal(scheme, "file");
    return value_bool((call->variant == URI || is_located) &&
                      (!value_is_truthy(call->arg[0]) || list_has_text(call->arg[0], scheme)));
}

const struct builtin value_tests[] = {
    {"defined", is_defined, .variant = true},
    {"undefined", is_defined, .variant = false},

    {"boolean", has_type, .variant = TYPE(BOOL)},
    {"float", has_type, .variant = TYPE(FLOAT)},
    {"integer", has_type, .variant = TYPE(INT)},
    {"iterable", has_type, INPUT_ANY, nullptr, TYPE(STRING) | TYPE(LIST) | TYPE(MAP)},
    {"mapping", has_type, .variant = TYPE(MAP)},
    {"none", has_type, .variant = TYPE(NULL)},
    {"number", has_type, .variant = TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT)},
    {"sequence", has_type, .variant = TYPE(STRING) | TYPE(LIST) | TYPE(MAP)},
    {"string", has_type, .variant = TYPE(STRING)},
    {"callable", is_callable},
    {"filter", names_builtin, INPUT_TEXT, nullptr, FAMILY_FILTER},
    {"test", names_builtin, INPUT_TEXT, nullptr, FAMILY_TEST},

    {"true", is_exactly, .variant = true},
    {"false", is_exactly, .variant = false},
    {"truthy", has_truth, INPUT_ANY, "convert_bool", true},
    {"falsy", has_truth, INPUT_ANY, "convert_bool", false},
    {"sameas", is_same, INPUT_RAW, "other!~"},

    {"==", test_comparison, INPUT_ANY, "other!", EQUAL},
    {"eq", test_comparison, INPUT_ANY, "other!", EQUAL},
    {"equalto", test_comparison, INPUT_ANY, "other!", EQUAL},
    {"!=", test_comparison, INPUT_ANY, "other!", UNEQUAL},
    {"ne", test_comparison, INPUT_ANY, "other!", UNEQUAL},
    {"<", test_comparison, INPUT_ANY, "other!", LESS},
    {"lt", test_comparison, INPUT_ANY, "other!", LESS},
    {"lessthan", test_comparison, INPUT_ANY, "other!", LESS},
    {"<=", test_comparison, INPUT_ANY, "other!", AT_MOST},
    {"le", test_comparison, INPUT_ANY, "other!", AT_MOST},
    {">", test_comparison, INPUT_ANY, "other!", GREATER},
    {"gt", test_comparison, INPUT_ANY, "other!", GREATER},
    {"greaterthan", test_comparison, INPUT_ANY, "other!", GREATER},
    {">=", test_comparison, INPUT_ANY, "other!", AT_LEAST},
    {"ge", test_comparison, INPUT_ANY, "other!", AT_LEAST},
    {"in", test_comparison, INPUT_ANY, "seq!", WITHIN},

    {"divisibleby", has_remainder, INPUT_NUMBER, "num!", 0},
    {"even", has_remainder, INPUT_NUMBER, nullptr, 0},
    {"odd", has_remainder, INPUT_NUMBER, nullptr, 1},
    {"isnan", is_nan},
    {"nan", is_nan},

    {"lower", string_is_cased, INPUT_TEXT, nullptr, CASE_LOWER},
    {"upper", string_is_cased, INPUT_TEXT, nullptr, CASE_UPPER},
    {"uri", is_uri, INPUT_TEXT, "schemes", URI},
    {"url", is_uri, INPUT_TEXT, "schemes", URL},
    {"urn", is_uri, INPUT_TEXT, nullptr, URN},

    {"all", test_any_or_all, INPUT_ITEMS, nullptr, false},
    {"any", test_any_or_all, INPUT_ITEMS, nullptr, true},
    {"contains", test_contains, INPUT_ANY, "value!"},
    {"issubset", is_within, INPUT_ITEMS, "b!@", SUBSET},
    {"subset", is_within, INPUT_ITEMS, "b!@", SUBSET},
    {"issuperset", is_within, INPUT_ITEMS, "b!@", SUPERSET},
    {"superset", is_within, INPUT_ITEMS, "b!@", SUPERSET},

    {"change", has_changed, INPUT_ANY},
    {"changed", has_changed, INPUT_ANY},
    {"failed", has_outcome, INPUT_ANY, nullptr, FAILED},
    {"failure", has_outcome, INPUT_ANY, nullptr, FAILED},
    {"succeeded", has_outcome, INPUT_ANY, nullptr, FAILED | NEGATED},
    {"success", has_outcome, INPUT_ANY, nullptr, FAILED | NEGATED},
    {"successful", has_outcome, INPUT_ANY, nullptr, FAILED | NEGATED},
    {"skip", has_outcome, INPUT_ANY, nullptr, SKIPPED},
    {"skipped", has_outcome, INPUT_ANY, nullptr, SKIPPED},
    {"reachable", has_outcome, INPUT_ANY, nullptr, UNREACHABLE | NEGATED},
    {"unreachable", has_outcome, INPUT_ANY, nullptr, UNREACHABLE},
    {"finished", has_outcome, INPUT_ANY, nullptr, FINISHED},
    {"started", has_outcome, INPUT_ANY, nullptr, STARTED},
    {0},
};
