/* Text, {{ }} and the {% %} statements. */
#include "parser.h"

#include "e2c/base/text.h"

static struct syntax_node *parse_body(struct parser *parser, const char *start_keyword,
                                      const char *const *end_keywords);

static void end_tag(struct parser *parser)
{
    if (parser->token->kind == TOKEN_TAG_END)
        parser->token++;
    else
        parser_fail_expected(parser, "the end of the tag");
}

/* Ends the opening tag, and parses through the word `end_keyword`. */
static struct syntax_node *parse_block(struct parser *parser, const char *start_keyword,
                                       const char *end_keyword)
{
    struct syntax_node *body =
        parse_body(parser, start_keyword, (const char *[]){end_keyword, nullptr});
    parser_expect(parser, end_keyword);
    return body;
}

static struct syntax_node *parse_target(struct parser *parser);

static struct syntax_node *parse_target_item(struct parser *parser)
{
    if (parser_accept(parser, "(")) {
        parser_descend(parser);
        struct syntax_node *inner = parse_target(parser);
        parser->nesting--;
        parser_expect(parser, ")");
        return inner;
    }
    struct syntax_node *name = parser_create_named_node(parser, NODE_NAME);
    if (!parser_accept(parser, "."))
        return name;
    return parser_add(parser, parser_create_named_node(parser, NODE_ATTRIBUTE), name);
}

static struct syntax_node *parse_target(struct parser *parser)
{
    struct syntax_node *first = parse_target_item(parser);
    if (!token_is(parser->token, ","))
        return first;
    struct syntax_node *tuple =
        parser_add(parser, parser_create_node(parser, NODE_TUPLE, nullptr), first);
    while (parser_accept(parser, ",") && !token_is(parser->token, ")") &&
           !token_is(parser->token, "=") && !token_is(parser->token, "in"))
        parser_add(parser, tuple, parse_target_item(parser));
    return tuple;
}

static void parse_if(struct parser *parser, struct syntax_node *node)
{
    do {
        parser_add(parser, node, parse_tuple(parser, false));
        parser_add(parser, node,
                   parse_body(parser, "if", (const char *[]){"endif", "elif", "else", nullptr}));
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        parser_add(parser, node, parse_block(parser, "if", "endif"));
    else
        parser_expect(parser, "endif");
}

static void parse_for(struct parser *parser, struct syntax_node *node)
{
    parser_add(parser, node, parse_target(parser));
    parser_expect(parser, "in");
    parser_add(parser, node, parse_tuple(parser, true));
    parser_add(parser, node, parser_accept(parser, "if") ? parse_expression(parser) : nullptr);
    if (parser_accept(parser, "recursive"))
        node->value = value_bool(true);
    parser_add(parser, node,
               parse_body(parser, "for", (const char *[]){"endfor", "else", nullptr}));
    bool has_else = parser_accept(parser, "else");
    parser_add(parser, node, has_else ? parse_block(parser, "for", "endfor") : nullptr);
    if (!has_else)
        parser_expect(parser, "endfor");
}

static struct syntax_node *parse_capture(struct parser *parser, struct syntax_node *filters,
                                         const char *start_keyword, const char *end_keyword)
{
    while (parser_accept(parser, "|"))
        filters = parse_filter(parser, filters);
    struct syntax_node *capture = parser_create_node(parser, NODE_CAPTURE, nullptr);
    parser_add(parser, capture, parse_block(parser, start_keyword, end_keyword));
    return parser_add(parser, capture, filters);
}

static void parse_set(struct parser *parser, struct syntax_node *node)
{
    parser_add(parser, node, parse_target(parser));
    parser_add(parser, node,
               parser_accept(parser, "=") ? parse_tuple(parser, false)
                                          : parse_capture(parser, nullptr, "set", "endset"));
}

static void parse_filter_block(struct parser *parser, struct syntax_node *node)
{
    parser_add(parser, node,
               parse_capture(parser, parse_filter(parser, nullptr), "filter", "endfilter"));
}

/* The body is the first child though it comes last. */
static void finish_with_body(struct parser *parser, struct syntax_node *node,
                             struct syntax_node *body)
{
    parser_add(parser, node, body);
    for (size_t i = node->count - 1; i > 0; i--)
        node->children[i] = node->children[i - 1];
    node->children[0] = body;
}

static void parse_with(struct parser *parser, struct syntax_node *node)
{
    for (bool has_more = parser->token->kind != TOKEN_TAG_END; has_more;
         has_more = parser_accept(parser, ",")) {
        struct syntax_node *set = parser_create_node(parser, NODE_SET, nullptr);
        parser_add(parser, set, parse_target(parser));
        parser_expect(parser, "=");
        parser_add(parser, node, parser_add(parser, set, parse_expression(parser)));
    }
    finish_with_body(parser, node, parse_block(parser, "with", "endwith"));
}

static void parse_parameters(struct parser *parser, struct syntax_node *macro)
{
    while (!parser->failed && !parser_accept(parser, ")")) {
        struct syntax_node *parameter = parser_create_named_node(parser, NODE_KEYWORD);
        parser_add(parser, parameter,
                   parser_accept(parser, "=") ? parse_expression(parser) : nullptr);
        parser_add(parser, macro, parameter);
        if (!token_is(parser->token, ")"))
            parser_expect(parser, ",");
    }
}

static void parse_macro(struct parser *parser, struct syntax_node *node)
{
    node->value = value_ref(parser_create_named_node(parser, NODE_NAME)->value);
    parser_expect(parser, "(");
    parse_parameters(parser, node);
    finish_with_body(parser, node, parse_block(parser, "macro", "endmacro"));
}

static void parse_call_block(struct parser *parser, struct syntax_node *node)
{
    struct syntax_node *caller = parser_create_node(parser, NODE_MACRO, value_string("caller"));
    if (parser_accept(parser, "("))
        parse_parameters(parser, caller);
    struct syntax_node *call = parse_expression(parser);
    if (call->kind != NODE_CALL)
        parser_fail(parser, "'call' must be followed by a call of a macro");
    finish_with_body(parser, caller, parse_block(parser, "call", "endcall"));
    parser_add(parser, parser_add(parser, node, call), caller);
}

static void parse_template_name(struct parser *parser, struct syntax_node *node)
{
    parser->tree->may_mutate = true;
    parser_add(parser, node, parse_expression(parser));
}

/* Loaded templates always see the variables of the loading template. */
static void skip_context_clause(struct parser *parser)
{
    if (parser_accept(parser, "with") || parser_accept(parser, "without"))
        parser_expect(parser, "context");
}

static void parse_include(struct parser *parser, struct syntax_node *node)
{
    parse_template_name(parser, node);
    if (parser_accept(parser, "ignore")) {
        parser_expect(parser, "missing");
        node->value = value_bool(true);
    }
    skip_context_clause(parser);
}

/* `member` is NULL if the alias refers to the entire template. */
static void add_alias(struct parser *parser, struct syntax_node *node, struct syntax_node *alias,
                      const struct syntax_node *member)
{
    struct syntax_node *set =
        parser_create_node(parser, NODE_SET, member ? value_ref(member->value) : nullptr);
    parser_add(parser, node, parser_add(parser, set, alias));
}

static void parse_import(struct parser *parser, struct syntax_node *node)
{
    parse_template_name(parser, node);
    parser_expect(parser, "as");
    add_alias(parser, node, parser_create_named_node(parser, NODE_NAME), nullptr);
    skip_context_clause(parser);
}

static void parse_from(struct parser *parser, struct syntax_node *node)
{
    parse_template_name(parser, node);
    parser_expect(parser, "import");
    do {
        struct syntax_node *member = parser_create_named_node(parser, NODE_NAME);
        add_alias(parser, node,
                  parser_accept(parser, "as") ? parser_create_named_node(parser, NODE_NAME)
                                              : member,
                  member);
    } while (parser_accept(parser, ","));
    skip_context_clause(parser);
}

static void parse_named_block(struct parser *parser, struct syntax_node *node)
{
    node->value = value_ref(parser_create_named_node(parser, NODE_NAME)->value);
    parser_accept(parser, "scoped");
    parser_add(parser, node, parse_block(parser, "block", "endblock"));
    parser_accept(parser, value_get_text(node->value));
}

static void parse_extends(struct parser *parser, struct syntax_node *node)
{
    if (parser->nesting > 1)
        parser_fail(parser, "'extends' cannot be inside another statement");
    parse_template_name(parser, node);
    parser_add(parser, node, parse_body(parser, "extends", nullptr));
}

static const struct statement {
    const char *name;
    enum node_kind kind;
    void (*parse)(struct parser *parser, struct syntax_node *node);
} statements[] = {
    {"if", NODE_IF, parse_if},
    {"for", NODE_FOR, parse_for},
    {"set", NODE_SET, parse_set},
    {"filter", NODE_OUTPUT, parse_filter_block},
    {"with", NODE_WITH, parse_with},
    {"macro", NODE_MACRO, parse_macro},
    {"call", NODE_CALL_BLOCK, parse_call_block},
    {"include", NODE_INCLUDE, parse_include},
    {"import", NODE_IMPORT, parse_import},
    {"from", NODE_IMPORT, parse_from},
    {"block", NODE_BLOCK, parse_named_block},
    {"extends", NODE_EXTENDS, parse_extends},
};

static void reject_statement(struct parser *parser, const char *const *end_keywords)
{
    if (parser->token->kind != TOKEN_NAME) {
        parser_fail_expected(parser, "a statement");
        return;
    }
    const char *word = value_get_text(parser->token->value);
    const char *names[ARRAY_LEN(statements) + 2] = {"elif"};
    for (size_t i = 0; i < ARRAY_LEN(statements); i++)
        names[i + 1] = statements[i].name;
    const char *suggestion = text_find_closest(word, names);
    parser_fail(parser, "unexpected statement '%s'", word);
    if (text_equal(word, "do"))
        error_hint(parser->err, "write {%% set _ = ... %%}");
    else if (text_equal(word, "break") || text_equal(word, "continue"))
        error_hint(parser->err, "filter the loop: {%% for x in items if ... %%}");
    else if (suggestion && !text_equal(suggestion, word) && !text_equal(word, "endif"))
        error_hint(parser->err, "did you mean '%s'?", suggestion);
    else if (end_keywords)
        error_hint(parser->err, "the open statement ends with '%s'", end_keywords[0]);
}

[[nodiscard]] static struct syntax_node *parse_statement(struct parser *parser,
                                                         const char *const *end_keywords)
{
    for (size_t i = 0; i < ARRAY_LEN(statements); i++) {
        if (!token_is(parser->token, statements[i].name))
            continue;
        struct syntax_node *node = parser_create_node(parser, statements[i].kind, nullptr);
        parser->token++;
        statements[i].parse(parser, node);
        if (node->kind != NODE_EXTENDS)
            end_tag(parser);
        return node;
    }
    reject_statement(parser, end_keywords);
    return nullptr;
}

static struct syntax_node *parse_output(struct parser *parser)
{
    struct syntax_node *output = parser_create_node(parser, NODE_OUTPUT, nullptr);
    parser_add(parser, output, parse_tuple(parser, false));
    end_tag(parser);
    return output;
}

/* Stops at the first tag that starts with one of `end_keywords`, or if that is NULL, at the end of
 * the template. */
static struct syntax_node *parse_body(struct parser *parser, const char *start_keyword,
                                      const char *const *end_keywords)
{
    struct syntax_node *body = parser_create_node(parser, NODE_BODY, nullptr);
    if (start_keyword) {
        parser_accept(parser, ":");
        end_tag(parser);
    }
    parser_descend(parser);
    while (parser->token->kind != TOKEN_END) {
        const struct token *token = parser->token++;
        if (token->kind == TOKEN_TEXT)
            parser_add(parser, body,
                       parser_create_node(parser, NODE_TEXT, value_ref(token->value)));
        else if (token->kind == TOKEN_OUTPUT_START)
            parser_add(parser, body, parse_output(parser));
        else if (end_keywords && parser->token->kind == TOKEN_NAME &&
                 text_is_one_of(value_get_text(parser->token->value), end_keywords))
            break;
        else
            parser_add(parser, body, parse_statement(parser, end_keywords));
    }
    parser->nesting--;
    if (end_keywords && !parser->failed && parser->token->kind == TOKEN_END) {
        parser_fail(parser, "'%s' is never closed", start_keyword);
        parser->err->location = body->location;
        error_hint(parser->err, "add {%% %s %%}", end_keywords[0]);
    }
    return body;
}

struct syntax_node *parse_template(struct parser *parser)
{
    return parse_body(parser, nullptr, nullptr);
}
