/* Static checks of a template, and its references to variables and lookups. */
#include "builtin.h"

#include "e2c/base/text.h"

struct checker {
    template_visitor *visit;
    void *context;
    struct source_location location;
    struct error *err;
    /* Both over-approximate: a name counts in the entire string, wherever it was set or tested. */
    struct value *locals;
    struct value *tested; /* "name" or "name.attribute" */
    bool is_conditional;
};

static const char *get_constant_attribute(const struct syntax_node *node)
{
    if (node->kind == NODE_ATTRIBUTE)
        return value_get_text(node->value);
    bool is_constant = node->kind == NODE_INDEX && node->children[1]->kind == NODE_CONSTANT;
    return is_constant ? value_get_text(node->children[1]->value) : nullptr;
}

static bool is_access(const struct syntax_node *node)
{
    return node->kind == NODE_ATTRIBUTE || node->kind == NODE_INDEX || node->kind == NODE_SLICE;
}

static bool guards_input(const struct syntax_node *node)
{
    static const char *const guards[] = {"default", "d", "defined", "undefined", nullptr};
    return node->builtin && text_is_one_of(node->builtin->name, guards);
}

static void add_locals(struct checker *checker, const struct syntax_node *target)
{
    if (target->kind == NODE_NAME)
        map_set(checker->locals, value_get_text(target->value), value_null());
    for (size_t i = 0; target->kind == NODE_TUPLE && i < target->count; i++)
        add_locals(checker, target->children[i]);
}

static void add_tested_name(struct checker *checker, const struct syntax_node *node,
                            const char *attribute)
{
    for (; is_access(node); node = node->children[0])
        attribute = get_constant_attribute(node);
    if (node->kind != NODE_NAME)
        return;
    const char *name = value_get_text(node->value);
    map_set(checker->tested, name, value_null());
    if (attribute)
        map_put(checker->tested, value_printf("%s.%s", name, attribute), value_null());
}

static void collect_definitions(struct checker *checker, const struct syntax_node *node)
{
    if (!node)
        return;
    if (node->kind == NODE_SET || node->kind == NODE_FOR)
        add_locals(checker, node->children[0]);
    if (node->kind == NODE_TEST && guards_input(node))
        add_tested_name(checker, node->children[0], nullptr);
    /* 'url' in _self */
    if (node->kind == NODE_COMPARE && node->children[0]->kind == NODE_CONSTANT &&
        text_ends_with(value_get_text(node->children[1]->value), "in"))
        add_tested_name(checker, node->children[1]->children[0],
                        value_get_text(node->children[0]->value));
    for (size_t i = 0; i < node->count; i++) {
        if (node->kind == NODE_MACRO)
            map_set(checker->locals, value_get_text((i ? node->children[i] : node)->value),
                    value_null());
        collect_definitions(checker, node->children[i]);
    }
}

static void report_variable(struct checker *checker, const struct syntax_node *node,
                            const char *attribute, bool guarded)
{
    static const char *const builtin_names[] = {"loop",  "caller", "varargs", "kwargs",
                                                "super", "omit",   nullptr};
    const char *name = value_get_text(node->value);
    if (!checker->visit || map_get(checker->locals, name) || text_is_one_of(name, builtin_names))
        return;
    autofree char *path = attribute ? xasprintf("%s.%s", name, attribute) : xstrdup(name);
    struct template_use use = {
        .variable = name, .attribute = attribute, .location = checker->location};
    use.conditional = checker->is_conditional;
    use.guarded = guarded || map_get(checker->tested, path) || builtin_find(FAMILY_FUNCTION, name);
    checker->visit(&use, checker->context);
}

static void report_lookup(struct checker *checker, const struct syntax_node *call)
{
    const struct syntax_node *name = call->count > 1 ? call->children[1] : nullptr;
    struct template_use use = {.location = checker->location};
    use.lookup = name && name->kind == NODE_CONSTANT ? value_get_text(name->value) : nullptr;
    const struct syntax_node *term = call->count > 2 ? call->children[2] : nullptr;
    use.term = term && term->kind == NODE_CONSTANT ? value_get_text(term->value) : nullptr;
    if (checker->visit)
        checker->visit(&use, checker->context);
}

static void report_path_lookup(struct checker *checker, const struct builtin *builtin)
{
    const struct template_use use = {.lookup = TEMPLATE_PATH_LOOKUP, .location = checker->location};
    if (checker->visit && builtin_queries_controller(builtin))
        checker->visit(&use, checker->context);
}

static int check_subtree(struct checker *checker, const struct syntax_node *node, bool guarded);

static int check_callee(struct checker *checker, const struct syntax_node *call)
{
    static const char *const lookups[] = {"lookup", "query", "q", nullptr};
    const struct syntax_node *callee = call->children[0];
    if (callee->kind == NODE_ATTRIBUTE)
        return check_subtree(checker, callee->children[0], false);
    if (callee->kind != NODE_NAME || !builtin_find(FAMILY_FUNCTION, value_get_text(callee->value)))
        return check_subtree(checker, callee, false);
    if (text_is_one_of(value_get_text(callee->value), lookups))
        report_lookup(checker, call);
    return 0;
}

/* map('upper') and select('odd') name a filter or test in a string. */
[[nodiscard]] static int check_named_builtin(struct checker *checker,
                                             const struct syntax_node *node)
{
    static const char *const first[] = {"map", "select", "reject", nullptr};
    static const char *const second[] = {"selectattr", "rejectattr", nullptr};
    const char *filter = node->builtin->name;
    size_t position = text_is_one_of(filter, first)    ? 1
                      : text_is_one_of(filter, second) ? 2
                                                       : node->count;
    if (position >= node->count || node->children[position]->kind != NODE_CONSTANT)
        return 0;
    const char *name = value_get_text(node->children[position]->value);
    enum builtin_family family = text_equal(filter, "map") ? FAMILY_FILTER : FAMILY_TEST;
    const struct builtin *builtin = name ? builtin_find(family, name) : nullptr;
    report_path_lookup(checker, builtin);
    return !name || builtin ? 0 : builtin_report_unknown(family, name, checker->err);
}

static int check_first_child(struct checker *checker, const struct syntax_node *node, bool guarded)
{
    const struct syntax_node *first = node->children[0];
    if (node->kind == NODE_CALL)
        return check_callee(checker, node);
    if (is_access(node) && first->kind == NODE_NAME) {
        report_variable(checker, first, get_constant_attribute(node), guarded);
        return 0;
    }
    return check_subtree(checker, first, guards_input(node) || (guarded && is_access(node)));
}

[[nodiscard]] static int check_node(struct checker *checker, const struct syntax_node *node,
                                    bool guarded)
{
    if (node->kind == NODE_NAME)
        report_variable(checker, node, nullptr, guarded);
    if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin)
        return builtin_report_unknown(node->kind == NODE_TEST ? FAMILY_TEST : FAMILY_FILTER,
                                      value_get_text(node->value), checker->err);
    report_path_lookup(checker, node->builtin);
    if (node->kind == NODE_FILTER && check_named_builtin(checker, node) < 0)
        return -1;
    checker->is_conditional |=
        node->kind == NODE_CHOICE || node->kind == NODE_MACRO || node->kind == NODE_BLOCK;
    if (node->count > 0 && check_first_child(checker, node, guarded) < 0)
        return -1;
    /* In `a | default(b) | default(c)`, b may be missing too. */
    for (size_t i = 1; i < node->count; i++) {
        checker->is_conditional |= node->kind == NODE_IF || node->kind == NODE_AND ||
                                   node->kind == NODE_OR ||
                                   (node->kind == NODE_FOR && i > FOR_ITEMS) || guards_input(node);
        if (check_subtree(checker, node->children[i], guarded && guards_input(node)) < 0)
            return -1;
    }
    return 0;
}

static int check_subtree(struct checker *checker, const struct syntax_node *node, bool guarded)
{
    if (!node)
        return 0;
    bool was_conditional = checker->is_conditional;
    if (node->location.file)
        checker->location = node->location;
    int status = check_node(checker, node, guarded);
    checker->is_conditional = was_conditional;
    return status;
}

/* `parsed` is NULL after a syntax error. */
[[nodiscard]] static int check_tree(const struct value *parsed, struct source_location location,
                                    template_visitor *visit, void *context, struct error *err)
{
    if (!parsed)
        return error_locate(err, location);
    autovalue struct value *locals = value_map();
    autovalue struct value *tested = value_map();
    struct checker checker = {visit, context, location, err, locals, tested};
    collect_definitions(&checker, get_syntax_tree(parsed)->root);
    return check_subtree(&checker, get_syntax_tree(parsed)->root, false) < 0
               ? error_locate(err, checker.location)
               : 0;
}

int template_check(const struct value *string, bool is_expression, template_visitor *visit,
                   void *context, struct error *err)
{
    bool has_braces = jinja_needs_rendering(string);
    if (!has_braces && (!is_expression || !value_get_text(string) || is_blank_string(string)))
        return 0;
    autovalue struct value *parsed = jinja_parse_string(
        string,
        (struct syntax_options){.is_expression = !has_braces, .raw_backslashes = has_braces}, err);
    return check_tree(parsed, string->location, visit, context, err);
}

int template_check_file(const char *text, size_t length, const char *path,
                        struct template_file_options options, template_visitor *visit,
                        void *context, struct error *err)
{
    struct syntax_options syntax = {.options = options, .file = text_intern(path)};
    autovalue struct value *parsed = jinja_parse_cached(text, length, syntax, err);
    return check_tree(parsed, (struct source_location){syntax.file}, visit, context, err);
}
