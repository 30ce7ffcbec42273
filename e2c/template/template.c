/* The engine's entry points, with Ansible's rules for arguments and conditions. */
#include "render.h"

#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <string.h>

static void source_enter(struct render *render, struct render_source *source,
                         const struct value *parsed)
{
    source->outer = render->source;
    source->variable = STEAL(render->loading);
    source->variables = value_map();
    source->may_mutate = get_syntax_tree(parsed)->may_mutate;
    render->source = source;
    render_retain(render, parsed);
}

static void source_leave(struct render *render)
{
    struct render_source *source = render->source;
    value_unref(source->variables);
    value_unref(source->blocks);
    render->loading = source->variable;
    render->source = source->outer;
}

struct value *jinja_parse_string(const struct value *string, struct syntax_options syntax,
                                 struct error *err)
{
    struct value *parsed =
        jinja_parse_cached(string->string.text, string->string.length, syntax, err);
    if (!parsed)
        error_wrap(err, syntax.is_expression ? "bad expression" : "bad template");
    return parsed;
}

static size_t count_final_newlines(const char *text, size_t length)
{
    size_t count = 0;
    while (count < length && text[length - count - 1] == '\n')
        count++;
    return count;
}

/* The result ends with at least as many newlines as the template. */
static void restore_newlines(const char *template, size_t length, size_t start, struct buffer *out)
{
    size_t newline_count = count_final_newlines(buffer_get_text(out) + start, out->length - start);
    for (size_t expected = count_final_newlines(template, length); newline_count < expected;
         newline_count++)
        buffer_add_char(out, '\n');
}

/* Returns the expression of a template that consists of exactly one {{ }}, or NULL. */
static const struct syntax_node *get_only_expression(const struct syntax_tree *tree)
{
    const struct syntax_node *first = tree->root->count == 1 ? tree->root->children[0] : nullptr;
    return first && first->kind == NODE_OUTPUT ? first->children[0] : nullptr;
}

/* `{{ name }}` preserves a number, boolean or None, whereas any other template prints it. */
[[nodiscard]] static int preserve_scalar(struct render *render,
                                         const struct syntax_node *expression, struct value **out)
{
    if (!expression || expression->kind != NODE_NAME)
        return 0;
    autovalue struct value *stored = nullptr;
    int status = render_query_scope(render, value_get_text(expression->value), &stored);
    if (status > 0 && (is_number(stored) || value_is(stored, VALUE_NULL)))
        *out = STEAL(stored);
    else if (status > 0 && !render_cache_variable(render, expression->value, STEAL(stored)))
        return -1;
    return status < 0 ? -1 : *out != nullptr;
}

[[nodiscard]] static struct value *convert_result(struct render *render, const struct value *string,
                                                  struct buffer *out)
{
    const struct render_source *source = render->source;
    bool verbatim = source->outputs == 1 && source->last_was_verbatim;
    autovalue struct value *text = value_from_buffer(out);
    if (!verbatim && strchr("[{", text->string.text[0]) &&
        !render_charge_steps(render, text->string.length / 4))
        return nullptr;
    struct value *converted = verbatim ? value_ref(text) : template_convert(text);
    if (converted != text)
        return converted;
    value_unref(converted);
    value_print(out, text);
    restore_newlines(string->string.text, string->string.length, 0, out);
    return verbatim ? mark_verbatim(value_from_buffer(out)) : value_from_buffer(out);
}

[[nodiscard]] static struct value *run_string(struct render *render, const struct value *string,
                                              const struct syntax_tree *tree)
{
    const struct syntax_node *expression = get_only_expression(tree);
    struct value *scalar = nullptr;
    if (preserve_scalar(render, expression, &scalar) != 0)
        return scalar;
    scoped(scope_frame) struct scope_frame *frame = frame_create(nullptr);
    autobuffer struct buffer out = {0};
    if (!expression)
        return jinja_execute(render, frame, tree->root, &out) < 0
                   ? nullptr
                   : convert_result(render, string, &out);
    /* Printing a list or map and parsing it back would give the same value. */
    autovalue struct value *value = jinja_evaluate(render, frame, expression);
    if ((value_is(value, VALUE_LIST) && !value->is_tuple) || value_is(value, VALUE_MAP) ||
        is_lazy_map(value))
        return render_export(render, value, false);
    bool is_entire_expression =
        render->source->builds_expression && value_is(value, VALUE_STRING) && value->is_template;
    if (is_entire_expression)
        return STEAL(value);
    return jinja_output(render, value, &out) < 0 ? nullptr : convert_result(render, string, &out);
}

static struct value *render_user_string(struct render *render, const struct value *string,
                                        bool builds_expression)
{
    autovalue struct value *parsed =
        jinja_parse_string(string, (struct syntax_options){.raw_backslashes = true}, render->err);
    struct value *result = nullptr;
    if (parsed && render_charge_steps(render, 8 + string->string.length / BYTES_PER_STEP) &&
        render_descend(render)) {
        struct render_source source = {.builds_expression = builds_expression};
        source_enter(render, &source, parsed);
        result = run_string(render, string, get_syntax_tree(parsed));
        source_leave(render);
        render->depth--;
    }
    if (!result)
        error_locate(render->err, string->location);
    else if (result->references == 1)
        result->location = string->location;
    return result;
}

struct value *render_string(struct render *render, const struct value *string)
{
    return render_user_string(render, string, false);
}

struct value *template_expand(const struct value *value, const struct template_scope *scope,
                              struct error *err)
{
    if (!value)
        return value_null();
    autorender struct render render = render_begin(scope, err);
    autovalue struct value *rendered = render_import(&render, value_ref(value));
    struct value *result = render_export(&render, rendered, true);
    if (!result)
        error_locate(err, value->location);
    secret_register_value(nullptr, result);
    return result;
}

/* With `is_boolean`, the result is a boolean. */
[[nodiscard]] static struct value *run_expression(struct render *render,
                                                  const struct value *expression, bool is_boolean)
{
    struct syntax_options syntax = {.is_expression = true, .raw_backslashes = !is_boolean};
    autovalue struct value *parsed = jinja_parse_string(expression, syntax, render->err);
    if (!parsed)
        return nullptr;
    struct render_source source = {0};
    source_enter(render, &source, parsed);
    scoped(scope_frame) struct scope_frame *frame = frame_create(nullptr);
    autovalue struct value *value = jinja_evaluate(render, frame, get_syntax_tree(parsed)->root);
    struct value *result = is_boolean ? condition_to_value(render_is_truthy(render, value))
                                      : render_export(render, value, false);
    source_leave(render);
    return result;
}

struct value *template_evaluate(const char *expression, struct source_location location,
                                const struct template_scope *scope, struct error *err)
{
    autorender struct render render = render_begin(scope, err);
    autovalue struct value *text = value_string(expression);
    struct value *result = run_expression(&render, text, false);
    if (!result)
        error_locate(err, location);
    return result;
}

bool is_blank_string(const struct value *string)
{
    return strspn(string->string.text, " \t\r\n") == string->string.length;
}

/* A condition with braces is rendered first, and a resulting string is then evaluated as an
 * expression. */
[[nodiscard]] static int test_string(struct render *render, const struct value *condition)
{
    bool has_braces = jinja_needs_rendering(condition);
    autovalue struct value *expression =
        has_braces ? render_user_string(render, condition, true) : value_ref(condition);
    if (!value_is(expression, VALUE_STRING))
        return render_is_truthy(render, expression);
    if (is_blank_string(expression))
        return !has_braces;
    autovalue struct value *condition_result = run_expression(render, expression, true);
    return condition_result ? condition_result->boolean : -1;
}

[[nodiscard]] static int test_condition(struct render *render, const struct value *condition)
{
    if (!condition || condition->type == VALUE_NULL)
        return 1;
    int condition_result = 1;
    if (condition->type == VALUE_STRING)
        condition_result = test_string(render, condition);
    else if (condition->type == VALUE_MAP) {
        error_set(render->err, "a condition cannot be a map");
        condition_result = error_hint(render->err, "quote the whole condition if it contains ': '");
    } else if (condition->type != VALUE_LIST)
        condition_result = value_is_truthy(condition);
    for (size_t i = 0; condition_result > 0 && list_get(condition, i); i++)
        condition_result = test_condition(render, list_get(condition, i));
    return condition_result < 0 ? error_locate(render->err, condition->location) : condition_result;
}

int template_evaluate_condition(const struct value *condition, const struct template_scope *scope,
                                struct error *err)
{
    autorender struct render render = render_begin(scope, err);
    return test_condition(&render, condition);
}

int template_render_file(const char *text, size_t length, const char *path,
                         struct template_file_options options, const struct template_scope *scope,
                         struct buffer *out, struct error *err)
{
    struct syntax_options syntax = {.options = options, .file = text_intern(path)};
    autovalue struct value *parsed = jinja_parse_cached(text, length, syntax, err);
    if (!parsed)
        return error_locate(err, (struct source_location){syntax.file});
    autorender struct render render = render_begin(scope, err);
    struct render_source source = {.options = options};
    source_enter(&render, &source, parsed);
    scoped(scope_frame) struct scope_frame *frame = frame_create(nullptr);
    size_t start = out->length;
    int status = jinja_execute(&render, frame, get_syntax_tree(parsed)->root, out);
    source_leave(&render);
    if (status < 0)
        return error_locate(err, (struct source_location){syntax.file});
    restore_newlines(text, length, start, out);
    return 0;
}

struct value *template_format(const struct value *format, const struct value *operands,
                              struct error *err)
{
    autorender struct render render = render_begin(nullptr, err);
    return format_percent(&render, format, operands);
}
