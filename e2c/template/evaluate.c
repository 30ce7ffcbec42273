/* Evaluates expressions. */
#include "builtin.h"

#include "e2c/base/text.h"

[[nodiscard]] static struct value *
evaluate_defined(struct render *render, struct scope_frame *frame, const struct syntax_node *node)
{
    return render_require_defined(render, jinja_evaluate(render, frame, node));
}

int jinja_test(struct render *render, struct scope_frame *frame, const struct syntax_node *node)
{
    autovalue struct value *value = jinja_evaluate(render, frame, node);
    return render_is_truthy(render, value);
}

[[nodiscard]] static struct value *evaluate_list(struct render *render, struct scope_frame *frame,
                                                 const struct syntax_node *node)
{
    autovalue struct value *list = value_list();
    list->is_tuple = node->kind == NODE_TUPLE;
    for (size_t i = 0; i < node->count; i++) {
        struct value *item = jinja_evaluate(render, frame, node->children[i]);
        if (!item)
            return nullptr;
        list_add(list, item);
    }
    return STEAL(list);
}

[[nodiscard]] static struct value *evaluate_map(struct render *render, struct scope_frame *frame,
                                                const struct syntax_node *node)
{
    autovalue struct value *members = evaluate_list(render, frame, node);
    autovalue struct value *map = members ? value_map() : nullptr;
    for (size_t i = 0; i < value_get_count(members); i += 2) {
        struct value *key = render_convert_key(render, list_get(members, i));
        if (!key)
            return nullptr;
        map_put(map, key, value_ref(list_get(members, i + 1)));
    }
    return STEAL(map);
}

[[nodiscard]] static struct value *evaluate_item(struct render *render, struct scope_frame *frame,
                                                 const struct syntax_node *node)
{
    autovalue struct value *owner = jinja_evaluate(render, frame, node->children[0]);
    if (!owner)
        return nullptr;
    autovalue struct value *key = node->kind == NODE_ATTRIBUTE
                                      ? value_ref(node->value)
                                      : jinja_evaluate(render, frame, node->children[1]);
    struct value *item = key ? render_get_item(render, owner, key) : nullptr;
    undefined_set_owner(item, node->children[0]);
    return item;
}

[[nodiscard]] static struct value *evaluate_slice(struct render *render, struct scope_frame *frame,
                                                  const struct syntax_node *node)
{
    autovalue struct value *owner = jinja_evaluate(render, frame, node->children[0]);
    if (!owner || is_undefined(owner))
        return STEAL(owner);
    autovalue struct value *bounds = value_list();
    for (size_t i = 1; i < node->count; i++) {
        const struct syntax_node *child = node->children[i];
        struct value *bound = child ? evaluate_defined(render, frame, child) : value_null();
        if (!bound)
            return nullptr;
        list_add(bounds, bound);
    }
    return render_slice(render, owner, list_begin(bounds));
}

void call_arguments_clear(struct call_arguments *arguments)
{
    value_unref(arguments->positional);
    value_unref(arguments->keywords);
}

[[nodiscard]] static int add_keyword_argument(struct render *render,
                                              struct call_arguments *arguments,
                                              const struct value *name, const struct value *value)
{
    if (!value_get_text(name))
        return error_set(render->err, "an argument's name must be a string");
    if (map_find(arguments->keywords, name))
        return error_set(render->err, "the argument '%s' is given twice", value_get_text(name));
    if (!arguments->keywords)
        arguments->keywords = value_map();
    map_put(arguments->keywords, value_ref(name), value_ref(value));
    return 0;
}

[[nodiscard]] static int add_spread(struct render *render, struct call_arguments *arguments,
                                    enum node_kind kind, const struct value *value)
{
    autovalue struct value *members =
        kind == NODE_SPREAD ? render_iterate(render, value) : render_dict(render, value, nullptr);
    list_add_all(arguments->positional, members);
    MAP_EACH (each, members) {
        if (add_keyword_argument(render, arguments, each->key, each->value) < 0)
            return -1;
    }
    return members ? 0 : -1;
}

[[nodiscard]] static int evaluate_arguments(struct render *render, struct scope_frame *frame,
                                            const struct syntax_node *node,
                                            struct call_arguments *arguments)
{
    arguments->positional = node->count > 1 ? value_list() : nullptr;
    for (size_t i = 1; i < node->count; i++) {
        const struct syntax_node *child = node->children[i];
        bool is_spread = child->kind == NODE_SPREAD || child->kind == NODE_SPREAD_MAP;
        bool is_wrapped = is_spread || child->kind == NODE_KEYWORD;
        autovalue struct value *value =
            jinja_evaluate(render, frame, is_wrapped ? child->children[0] : child);
        if (!value)
            return -1;
        if (!is_wrapped)
            list_add(arguments->positional, STEAL(value));
        else if ((is_spread ? add_spread(render, arguments, child->kind, value)
                            : add_keyword_argument(render, arguments, child->value, value)) < 0)
            return -1;
    }
    return 0;
}

/* `captured` is the input of the filter that has no input expression. */
[[nodiscard]] static struct value *apply_builtin(struct render *render, struct scope_frame *frame,
                                                 const struct syntax_node *node,
                                                 const struct value *captured)
{
    if (!node)
        return value_ref(captured);
    if (!node->builtin) {
        builtin_report_unknown(node->kind == NODE_TEST ? FAMILY_TEST : FAMILY_FILTER,
                               value_get_text(node->value), render->err);
        return nullptr;
    }
    autovalue struct value *input = captured
                                        ? apply_builtin(render, frame, node->children[0], captured)
                                        : jinja_evaluate(render, frame, node->children[0]);
    autoarguments struct call_arguments arguments = {0};
    if (!input || evaluate_arguments(render, frame, node, &arguments) < 0)
        return nullptr;
    return builtin_call(render, node->builtin, input, &arguments);
}

static struct value *evaluate_capture(struct render *render, struct scope_frame *frame,
                                      const struct syntax_node *node)
{
    scoped(scope_frame) struct scope_frame *inner = frame_create(frame);
    autovalue struct value *text = jinja_capture(render, inner, node->children[0]);
    const struct syntax_node *filters = node->children[1];
    int height = filters ? filters->height + 1 : 0;
    render->depth += height;
    struct value *result = text ? apply_builtin(render, frame, filters, text) : nullptr;
    render->depth -= height;
    return result;
}

struct value *jinja_call(struct render *render, struct scope_frame *frame,
                         const struct syntax_node *node, const struct value *caller)
{
    const struct syntax_node *callee = node->children[0];
    bool has_owner = callee->kind == NODE_ATTRIBUTE;
    autovalue struct value *owner =
        evaluate_defined(render, frame, has_owner ? callee->children[0] : callee);
    autoarguments struct call_arguments arguments = {0};
    if (!owner || evaluate_arguments(render, frame, node, &arguments) < 0)
        return nullptr;
    autovalue struct value *caller_name = caller ? value_string("caller") : nullptr;
    if (caller && add_keyword_argument(render, &arguments, caller_name, caller) < 0)
        return nullptr;
    const struct builtin *method =
        has_owner ? method_find(owner, value_get_text(callee->value)) : nullptr;
    if (method)
        return builtin_call(render, method, owner, &arguments);
    autovalue struct value *function =
        has_owner ? render_require_defined(render, render_get_item(render, owner, callee->value))
                  : value_ref(owner);
    if (!function)
        return nullptr;
    const struct object_class *class = get_object_class(function);
    if (!class || !class->call)
        return render_fail(render, "%s cannot be called", value_get_type_name(function));
    return class->call(render, function->object.data, &arguments);
}

[[nodiscard]] static struct value *evaluate_sign(struct render *render, struct scope_frame *frame,
                                                 const struct syntax_node *node)
{
    autovalue struct value *operand = evaluate_defined(render, frame, node->children[0]);
    if (!operand)
        return nullptr;
    if (!is_number(operand))
        return render_fail(render, "%s cannot take a sign", value_get_type_name(operand));
    autovalue struct value *factor =
        value_int(text_equal(value_get_text(node->value), "-") ? -1 : 1);
    return render_arithmetic(render, "*", factor, operand);
}

[[nodiscard]] static struct value *evaluate_arithmetic(struct render *render,
                                                       struct scope_frame *frame,
                                                       const struct syntax_node *node)
{
    autovalue struct value *left = evaluate_defined(render, frame, node->children[0]);
    autovalue struct value *right =
        left ? evaluate_defined(render, frame, node->children[1]) : nullptr;
    return right ? render_arithmetic(render, value_get_text(node->value), left, right) : nullptr;
}

[[nodiscard]] static struct value *evaluate_concat(struct render *render, struct scope_frame *frame,
                                                   const struct syntax_node *node)
{
    autovalue struct value *operands = evaluate_list(render, frame, node);
    return operands ? render_join(render, operands, nullptr) : nullptr;
}

static struct value *evaluate_comparison(struct render *render, struct scope_frame *frame,
                                         const struct syntax_node *node)
{
    autovalue struct value *left = jinja_evaluate(render, frame, node->children[0]);
    int condition_result = left ? 1 : -1;
    for (size_t i = 1; i < node->count && condition_result > 0; i++) {
        const struct syntax_node *step = node->children[i];
        struct value *right = jinja_evaluate(render, frame, step->children[0]);
        condition_result =
            right ? render_compare(render, value_get_text(step->value), left, right) : -1;
        value_unref(left);
        left = right;
    }
    return condition_to_value(condition_result);
}

[[nodiscard]] static struct value *evaluate_logic(struct render *render, struct scope_frame *frame,
                                                  const struct syntax_node *node)
{
    autovalue struct value *left = jinja_evaluate(render, frame, node->children[0]);
    int condition_result = render_is_truthy(render, left);
    if (condition_result < 0)
        return nullptr;
    if (node->kind == NODE_NOT)
        return value_bool(!condition_result);
    return condition_result == (node->kind == NODE_OR)
               ? STEAL(left)
               : jinja_evaluate(render, frame, node->children[1]);
}

[[nodiscard]] static struct value *evaluate_choice(struct render *render, struct scope_frame *frame,
                                                   const struct syntax_node *node)
{
    int condition_result = jinja_test(render, frame, node->children[1]);
    if (condition_result < 0)
        return nullptr;
    const struct syntax_node *selected = node->children[condition_result ? 0 : 2];
    return selected ? jinja_evaluate(render, frame, selected) : undefined_create(nullptr, nullptr);
}

static struct value *evaluate_constant(struct render *, struct scope_frame *,
                                       const struct syntax_node *node)
{
    return value_ref(node->value);
}

static struct value *evaluate_name(struct render *render, struct scope_frame *frame,
                                   const struct syntax_node *node)
{
    return render_resolve_name(render, frame, node->value);
}

[[nodiscard]] static struct value *evaluate_call(struct render *render, struct scope_frame *frame,
                                                 const struct syntax_node *node)
{
    return jinja_call(render, frame, node, nullptr);
}

[[nodiscard]] static struct value *
evaluate_builtin(struct render *render, struct scope_frame *frame, const struct syntax_node *node)
{
    return apply_builtin(render, frame, node, nullptr);
}

static bool has_nested_members(const struct value *value)
{
    LIST_EACH (item, value) {
        if (item->type >= VALUE_LIST)
            return true;
    }
    MAP_EACH (each, value) {
        if (each->value->type >= VALUE_LIST)
            return true;
    }
    return false;
}

struct value *jinja_evaluate(struct render *render, struct scope_frame *frame,
                             const struct syntax_node *node)
{
    static struct value *(*const evaluators[])(struct render *, struct scope_frame *,
                                               const struct syntax_node *) = {
        [NODE_CONSTANT] = evaluate_constant, [NODE_NAME] = evaluate_name,
        [NODE_LIST] = evaluate_list,         [NODE_TUPLE] = evaluate_list,
        [NODE_MAP] = evaluate_map,           [NODE_ATTRIBUTE] = evaluate_item,
        [NODE_INDEX] = evaluate_item,        [NODE_SLICE] = evaluate_slice,
        [NODE_CALL] = evaluate_call,         [NODE_FILTER] = evaluate_builtin,
        [NODE_TEST] = evaluate_builtin,      [NODE_NOT] = evaluate_logic,
        [NODE_SIGN] = evaluate_sign,         [NODE_ARITHMETIC] = evaluate_arithmetic,
        [NODE_CONCAT] = evaluate_concat,     [NODE_COMPARE] = evaluate_comparison,
        [NODE_AND] = evaluate_logic,         [NODE_OR] = evaluate_logic,
        [NODE_CHOICE] = evaluate_choice,     [NODE_CAPTURE] = evaluate_capture,
    };
    if (!render_yield(render) || !render_descend(render))
        return nullptr;
    struct value *value = evaluators[node->kind](render, frame, node);
    render->depth--;
    if (value && value->references == 1 && has_nested_members(value)) {
        render_retain(render, value);
        render->steps += 4;
    }
    return value;
}
