/* Runs statements. */
#include "render.h"

#include "e2c/base/text.h"

#include <string.h>

/* Returns the quote character that is open at the end of `expression`, or 0. */
static char find_open_quote(const struct buffer *expression)
{
    char quote = 0;
    for (size_t i = 0; i < expression->length; i++) {
        char c = expression->data[i];
        if (quote && c == '\\')
            i++;
        else if (c == quote)
            quote = 0;
        else if (!quote && (c == '\'' || c == '"'))
            quote = c;
    }
    return quote;
}

/* In a condition with braces, text that is not from the user's files may come from a node, and must
 * not become code. Inside quotes it is escaped; elsewhere it must be a single word. */
[[nodiscard]] static int add_to_expression(struct render *render, const struct value *value,
                                           struct buffer *out)
{
    static const char word[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.- \t\n";
    autovalue struct value *text = render_to_text(render, value);
    if (!text || !render_charge_text(render, out->length + text->string.length))
        return -1;
    char quote = find_open_quote(out);
    if (!quote && value->type == VALUE_STRING) {
        autovalue struct value *converted = template_convert(text);
        autofree char *trimmed = text_trim(text->string.text);
        if (converted == text &&
            (strspn(text->string.text, word) != text->string.length || strpbrk(trimmed, " \t\n"))) {
            error_set(render->err, "text from a variable cannot become part of a condition");
            return error_hint(render->err, "write the condition without {{ }}");
        }
        value_print(out, converted);
        return 0;
    }
    for (size_t i = 0; i < text->string.length; i++) {
        if (quote && (text->string.text[i] == quote || text->string.text[i] == '\\'))
            buffer_add_char(out, '\\');
        buffer_add_char(out, text->string.text[i]);
    }
    return 0;
}

int jinja_output(struct render *render, const struct value *value, struct buffer *out)
{
    if (!value)
        return -1;
    struct render_source *source = render->source;
    source->outputs++;
    source->last_was_verbatim = is_verbatim(value);
    if (value->type == VALUE_NULL)
        return 0;
    if (source->builds_expression && !value->is_template)
        return add_to_expression(render, value, out);
    return render_print(render, value, out);
}

struct value *jinja_capture(struct render *render, struct scope_frame *frame,
                            const struct syntax_node *body)
{
    autobuffer struct buffer text = {0};
    size_t outputs = render->source->outputs;
    int status = jinja_execute(render, frame, body, &text);
    render->source->outputs = outputs;
    return status < 0 ? nullptr : value_from_buffer(&text);
}

[[nodiscard]] static int unpack_targets(struct render *render, struct scope_frame *frame,
                                        const struct syntax_node *targets,
                                        const struct value *value)
{
    autovalue struct value *items = render_iterate(render, value);
    if (!items)
        return -1;
    if (value_get_count(items) != targets->count)
        return error_set(render->err, "cannot unpack %zu values into %zu names",
                         value_get_count(items), targets->count);
    for (size_t i = 0; i < targets->count; i++) {
        if (jinja_assign(render, frame, targets->children[i], list_get(items, i)) < 0)
            return -1;
    }
    return 0;
}

int jinja_assign(struct render *render, struct scope_frame *frame, const struct syntax_node *target,
                 const struct value *value)
{
    if (!value)
        return -1;
    if (target->kind == NODE_TUPLE)
        return unpack_targets(render, frame, target, value);
    struct value *names = frame->names;
    autovalue struct value *owner = nullptr;
    if (target->kind == NODE_ATTRIBUTE) {
        owner = render_require_defined(render, jinja_evaluate(render, frame, target->children[0]));
        if (!owner)
            return -1;
        names = namespace_get_names(owner);
    }
    if (!names) {
        error_set(render->err, "only a namespace's attributes can be set");
        return error_hint(render->err, "make one with namespace(), or use the combine filter");
    }
    map_put(names, value_ref(target->value), value_ref(value));
    return 0;
}

[[nodiscard]] static int run_body(struct render *render, struct scope_frame *frame,
                                  const struct syntax_node *node, struct buffer *out)
{
    for (size_t i = 0; i < node->count; i++) {
        if (jinja_execute(render, frame, node->children[i], out) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int run_text(struct render *render, struct scope_frame *,
                                  const struct syntax_node *node, struct buffer *out)
{
    render->source->outputs++;
    render->source->last_was_verbatim = false;
    return render_print(render, node->value, out);
}

[[nodiscard]] static int run_output(struct render *render, struct scope_frame *frame,
                                    const struct syntax_node *node, struct buffer *out)
{
    autovalue struct value *value = jinja_evaluate(render, frame, node->children[0]);
    return jinja_output(render, value, out);
}

[[nodiscard]] static int run_if(struct render *render, struct scope_frame *frame,
                                const struct syntax_node *node, struct buffer *out)
{
    size_t i = 0;
    for (; i + 1 < node->count; i += 2) {
        int condition_result = jinja_test(render, frame, node->children[i]);
        if (condition_result < 0)
            return error_locate(render->err, node->children[i]->location);
        if (condition_result)
            return jinja_execute(render, frame, node->children[i + 1], out);
    }
    return i < node->count ? jinja_execute(render, frame, node->children[i], out) : 0;
}

[[nodiscard]] static int run_set(struct render *render, struct scope_frame *frame,
                                 const struct syntax_node *node, struct buffer *)
{
    autovalue struct value *value = jinja_evaluate(render, frame, node->children[1]);
    return jinja_assign(render, frame, node->children[0], value);
}

[[nodiscard]] static int run_with(struct render *render, struct scope_frame *frame,
                                  const struct syntax_node *node, struct buffer *out)
{
    scoped(scope_frame) struct scope_frame *inner = frame_create(frame);
    for (size_t i = 1; i < node->count; i++) {
        const struct syntax_node *set = node->children[i];
        autovalue struct value *value = jinja_evaluate(render, frame, set->children[1]);
        if (jinja_assign(render, inner, set->children[0], value) < 0)
            return -1;
    }
    return jinja_execute(render, inner, node->children[0], out);
}

static int run_macro(struct render *render, struct scope_frame *frame,
                     const struct syntax_node *node, struct buffer *)
{
    frame_set(frame, value_get_text(node->value), macro_create(render, frame, node, nullptr));
    return 0;
}

[[nodiscard]] static int run_call_block(struct render *render, struct scope_frame *frame,
                                        const struct syntax_node *node, struct buffer *out)
{
    autovalue struct value *caller = macro_create(render, frame, node->children[1], nullptr);
    autovalue struct value *value = jinja_call(render, frame, node->children[0], caller);
    return jinja_output(render, value, out);
}

int jinja_execute(struct render *render, struct scope_frame *frame, const struct syntax_node *node,
                  struct buffer *out)
{
    static int (*const runners[])(struct render *, struct scope_frame *, const struct syntax_node *,
                                  struct buffer *) = {
        [NODE_BODY] = run_body,
        [NODE_TEXT] = run_text,
        [NODE_OUTPUT] = run_output,
        [NODE_IF] = run_if,
        [NODE_FOR] = jinja_run_for,
        [NODE_SET] = run_set,
        [NODE_WITH] = run_with,
        [NODE_MACRO] = run_macro,
        [NODE_CALL_BLOCK] = run_call_block,
        [NODE_INCLUDE] = jinja_compose,
        [NODE_IMPORT] = jinja_compose,
        [NODE_BLOCK] = jinja_compose,
        [NODE_EXTENDS] = jinja_compose,
    };
    if (!render_descend(render))
        return -1;
    int status = runners[node->kind](render, frame, node, out);
    render->depth--;
    return status < 0 ? error_locate(render->err, node->location) : 0;
}
