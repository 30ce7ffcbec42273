/* Macros, which also represent the bodies of call blocks and named blocks. */
#include "render.h"

struct macro {
    const struct syntax_node *node;
    struct scope_frame *frame;
    struct value *super;
};

static void destroy_macro(void *data)
{
    struct macro *macro = data;
    frame_release(macro->frame);
    value_unref(macro->super);
    free(macro);
}

/* Removes the parameter's argument from `keywords`, if present. */
[[nodiscard]] static struct value *resolve_argument(struct render *render,
                                                    struct scope_frame *frame,
                                                    const struct syntax_node *parameter,
                                                    const struct value *positional,
                                                    struct value *keywords)
{
    if (positional)
        return value_ref(positional);
    struct value *keyword_value = value_ref(map_get(keywords, value_get_text(parameter->value)));
    if (map_remove_key(keywords, parameter->value))
        return keyword_value;
    if (parameter->children[0])
        return jinja_evaluate(render, frame, parameter->children[0]);
    return undefined_create(
        xasprintf("the macro's parameter '%s' is undefined", value_get_text(parameter->value)),
        nullptr);
}

/* Binds the remaining arguments to `varargs` and `kwargs`, if the body references them. */
[[nodiscard]] static int bind_remaining(struct render *render, struct scope_frame *frame,
                                        const struct syntax_node *node,
                                        const struct value *positional, struct value *keywords)
{
    const char *name = value_get_text(node->value);
    size_t parameter_count = node->count - 1;
    frame_set(frame, "caller", value_ref(map_get(keywords, "caller")));
    map_remove(keywords, "caller");
    bool has_more = value_get_count(positional) > parameter_count;
    if ((has_more || value_get_count(keywords) > 0) && !render_charge_steps(render, node->size))
        return -1;
    if (has_more && !node_references(node, "varargs"))
        return error_set(render->err, "the macro '%s' takes at most %zu arguments", name,
                         parameter_count);
    if (value_get_count(keywords) > 0 && !node_references(node, "kwargs"))
        return error_set(render->err, "the macro '%s' has no further parameter '%s'", name,
                         value_get_text(keywords->map.pairs[0].key));
    frame_set(frame, "varargs", mark_tuple(list_slice(positional, parameter_count, SIZE_MAX)));
    frame_set(frame, "kwargs", value_ref(keywords));
    return 0;
}

[[nodiscard]] static struct value *call_macro(struct render *render, void *data,
                                              const struct call_arguments *arguments)
{
    const struct macro *macro = data;
    scoped(scope_frame) struct scope_frame *frame = frame_create(macro->frame);
    autovalue struct value *keywords =
        arguments->keywords ? value_copy(arguments->keywords) : value_map();
    if (!render_charge_steps(render, 8 + macro->node->count * (1 + value_get_count(keywords))))
        return nullptr;
    for (size_t i = 1; i < macro->node->count; i++) {
        const struct syntax_node *parameter = macro->node->children[i];
        struct value *argument = resolve_argument(render, frame, parameter,
                                                  list_get(arguments->positional, i - 1), keywords);
        if (!argument)
            return nullptr;
        map_put(frame->names, value_ref(parameter->value), argument);
    }
    if (bind_remaining(render, frame, macro->node, arguments->positional, keywords) < 0)
        return nullptr;
    frame_set(frame, "super", value_ref(macro->super));
    return jinja_capture(render, frame, macro->node->children[0]);
}

struct value *macro_create(struct render *render, struct scope_frame *frame,
                           const struct syntax_node *node, const struct value *super)
{
    static const struct object_class macro_class = {
        {.name = "macro", .destroy = destroy_macro, .keys = object_has_no_keys},
        .call = call_macro};
    struct macro *macro = xmalloc(sizeof *macro);
    *macro = (struct macro){node, frame_capture(render, frame), value_ref(super)};
    return value_object(&macro_class.base, macro);
}
