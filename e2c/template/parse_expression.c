/* Expressions, by recursive descent from the lowest precedence to the highest. */
#include "builtin.h"
#include "parser.h"

#include "e2c/base/text.h"

static struct syntax_node *create_unary_node(struct parser *parser, enum node_kind kind,
                                             struct syntax_node *operand)
{
    return parser_add(parser, parser_create_node(parser, kind, nullptr), operand);
}

/* Returns whether another item precedes `end_delimiter`, which is consumed. A trailing comma is
 * allowed. */
static bool has_more_items(struct parser *parser, const char *end_delimiter, bool is_first)
{
    if (!is_first && !token_is(parser->token, end_delimiter) && !parser_accept(parser, ",")) {
        autofree char *description = xasprintf("',' or '%s'", end_delimiter);
        parser_fail_expected(parser, description);
    }
    return !parser->failed && !parser_accept(parser, end_delimiter);
}

static struct syntax_node *parse_collection(struct parser *parser, enum node_kind kind,
                                            const char *end_delimiter)
{
    struct syntax_node *node = parser_create_node(parser, kind, nullptr);
    while (has_more_items(parser, end_delimiter, node->count == 0)) {
        parser_add(parser, node, parse_expression(parser));
        if (kind == NODE_MAP) {
            parser_expect(parser, ":");
            parser_add(parser, node, parse_expression(parser));
        }
    }
    return node;
}

static struct syntax_node *parse_strings(struct parser *parser)
{
    struct syntax_node *node = parser_create_node(parser, NODE_CONSTANT, nullptr);
    struct buffer joined = {0};
    while (parser->token->kind == TOKEN_STRING)
        value_print(&joined, parser->token++->value);
    node->value = value_from_buffer(&joined);
    return node;
}

static struct syntax_node *parse_primary(struct parser *parser)
{
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return parser_create_node(parser, NODE_CONSTANT, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return parser_create_node(parser, NODE_CONSTANT, value_bool(false));
    parser->tree->has_lowercase_none |= token_is(parser->token, "none");
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return parser_create_node(parser, NODE_CONSTANT, value_null());
    if (parser->token->kind == TOKEN_NAME)
        return parser_create_named_node(parser, NODE_NAME);
    if (parser->token->kind == TOKEN_STRING)
        return parse_strings(parser);
    if (parser->token->kind == TOKEN_NUMBER)
        return parser_create_node(parser, NODE_CONSTANT, value_ref(parser->token++->value));
    if (parser_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (parser_accept(parser, "{"))
        return parse_collection(parser, NODE_MAP, "}");
    if (!parser_accept(parser, "(")) {
        parser_fail_expected(parser, "a value");
        return parser_create_node(parser, NODE_TUPLE, nullptr);
    }
    struct syntax_node *inner = token_is(parser->token, ")")
                                    ? parser_create_node(parser, NODE_TUPLE, nullptr)
                                    : parse_tuple(parser, false);
    parser_expect(parser, ")");
    return inner;
}

/* Starts after the opening parenthesis, and appends to `call`, which has its callee or input. */
static struct syntax_node *parse_arguments(struct parser *parser, struct syntax_node *call)
{
    bool after_keyword = false;
    while (has_more_items(parser, ")", call->count == 1)) {
        struct syntax_node *wrapper = nullptr;
        if (parser_accept(parser, "*")) {
            wrapper = parser_create_node(parser, NODE_SPREAD, nullptr);
        } else if (parser_accept(parser, "**")) {
            wrapper = parser_create_node(parser, NODE_SPREAD_MAP, nullptr);
        } else if (parser->token->kind == TOKEN_NAME && token_is(parser->token + 1, "=")) {
            wrapper = parser_create_named_node(parser, NODE_KEYWORD);
            parser->token++;
            after_keyword = true;
        } else if (after_keyword) {
            parser_fail(parser, "an argument without a name follows one with a name");
        }
        struct syntax_node *argument = parse_expression(parser);
        parser_add(parser, call, wrapper ? parser_add(parser, wrapper, argument) : argument);
    }
    return call;
}

static struct syntax_node *parse_call(struct parser *parser, struct syntax_node *callee)
{
    if (callee->kind == NODE_ATTRIBUTE && method_mutates(value_get_text(callee->value)))
        parser->tree->may_mutate = true;
    return parse_arguments(parser, create_unary_node(parser, NODE_CALL, callee));
}

[[nodiscard]] static struct syntax_node *parse_bound(struct parser *parser)
{
    bool is_absent = token_is(parser->token, ":") || token_is(parser->token, "]");
    return is_absent ? nullptr : parse_expression(parser);
}

static struct syntax_node *parse_subscript(struct parser *parser, struct syntax_node *owner)
{
    struct syntax_node *node = create_unary_node(parser, NODE_INDEX, owner);
    parser_add(parser, node, token_is(parser->token, ":") ? nullptr : parse_tuple(parser, false));
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        parser_add(parser, node, parse_bound(parser));
        parser_add(parser, node, parser_accept(parser, ":") ? parse_bound(parser) : nullptr);
    }
    parser_expect(parser, "]");
    return node;
}

static struct syntax_node *parse_postfix(struct parser *parser, struct syntax_node *node)
{
    for (;;) {
        if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (!parser_accept(parser, "."))
            return node;
        else if (parser->token->kind == TOKEN_NUMBER)
            node = parser_add(parser, create_unary_node(parser, NODE_INDEX, node),
                              parse_primary(parser));
        else
            node = parser_add(parser, parser_create_named_node(parser, NODE_ATTRIBUTE), node);
    }
}

static struct syntax_node *parse_builtin(struct parser *parser, enum node_kind kind,
                                         struct syntax_node *input)
{
    struct syntax_node *node = parser_add(parser, parser_create_named_node(parser, kind), input);
    struct buffer name = {0};
    value_print(&name, node->value);
    while (parser_accept(parser, "."))
        buffer_printf(&name, ".%s",
                      value_get_text(parser_create_named_node(parser, NODE_NAME)->value));
    value_unref(node->value);
    node->value = value_from_buffer(&name);
    node->builtin =
        builtin_find(kind == NODE_TEST ? FAMILY_TEST : FAMILY_FILTER, value_get_text(node->value));
    return node;
}

struct syntax_node *parse_filter(struct parser *parser, struct syntax_node *input)
{
    struct syntax_node *node = parse_builtin(parser, NODE_FILTER, input);
    return parser_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

/* As in `is divisibleby 3`. */
static bool starts_bare_argument(const struct token *token)
{
    static const char *const following[] = {"else", "or", "and", "if", "is", "recursive", nullptr};
    if (token->kind == TOKEN_NAME)
        return !text_is_one_of(value_get_text(token->value), following);
    return token->kind == TOKEN_STRING || token->kind == TOKEN_NUMBER || token_is(token, "[") ||
           token_is(token, "{");
}

static struct syntax_node *parse_test(struct parser *parser, struct syntax_node *input)
{
    bool negated = parser_accept(parser, "not");
    struct syntax_node *node = parse_builtin(parser, NODE_TEST, input);
    if (parser_accept(parser, "("))
        parse_arguments(parser, node);
    else if (starts_bare_argument(parser->token))
        parser_add(parser, node, parse_postfix(parser, parse_primary(parser)));
    return negated ? create_unary_node(parser, NODE_NOT, node) : node;
}

static struct syntax_node *parse_signed(struct parser *parser)
{
    if (!token_is(parser->token, "-") && !token_is(parser->token, "+"))
        return parse_postfix(parser, parse_primary(parser));
    struct syntax_node *node =
        parser_create_node(parser, NODE_SIGN, value_ref(parser->token++->value));
    parser_descend(parser);
    parser_add(parser, node, parse_signed(parser));
    parser->nesting--;
    return node;
}

static struct syntax_node *parse_filtered(struct parser *parser)
{
    struct syntax_node *node = parse_signed(parser);
    for (;;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

static bool is_next_symbol_in(const struct parser *parser, const char *const *symbols)
{
    return parser->token->kind == TOKEN_SYMBOL &&
           text_is_one_of(value_get_text(parser->token->value), symbols);
}

/* All operators are left-associative, including **, as in Jinja. */
static struct syntax_node *parse_arithmetic(struct parser *parser, size_t level)
{
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == ARRAY_LEN(levels))
        return parse_filtered(parser);
    struct syntax_node *node = parse_arithmetic(parser, level + 1);
    while (is_next_symbol_in(parser, levels[level])) {
        enum node_kind kind = token_is(parser->token, "~") ? NODE_CONCAT : NODE_ARITHMETIC;
        struct value *symbol = parser->token++->value;
        if (kind != NODE_CONCAT || node->kind != NODE_CONCAT)
            node = parser_add(parser, parser_create_node(parser, kind, value_ref(symbol)), node);
        parser_add(parser, node, parse_arithmetic(parser, level + 1));
    }
    return node;
}

[[nodiscard]] static struct value *accept_comparison(struct parser *parser)
{
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", nullptr};
    if (is_next_symbol_in(parser, symbols) || token_is(parser->token, "in"))
        return value_ref(parser->token++->value);
    if (!token_is(parser->token, "not") || !token_is(parser->token + 1, "in"))
        return nullptr;
    parser->token += 2;
    return value_string("not in");
}

static struct syntax_node *parse_comparison(struct parser *parser)
{
    struct syntax_node *first = parse_arithmetic(parser, 0);
    struct syntax_node *chain = nullptr;
    for (struct value *symbol = nullptr; (symbol = accept_comparison(parser));) {
        struct syntax_node *step = parser_create_node(parser, NODE_KEYWORD, symbol);
        parser_add(parser, step, parse_arithmetic(parser, 0));
        chain = parser_add(parser, chain ? chain : create_unary_node(parser, NODE_COMPARE, first),
                           step);
    }
    return chain ? chain : first;
}

static struct syntax_node *parse_not(struct parser *parser)
{
    size_t negations = 0;
    while (parser_accept(parser, "not"))
        negations++;
    struct syntax_node *node = parse_comparison(parser);
    while (negations-- > 0)
        node = create_unary_node(parser, NODE_NOT, node);
    return node;
}

static struct syntax_node *parse_and(struct parser *parser)
{
    struct syntax_node *node = parse_not(parser);
    while (parser_accept(parser, "and")) {
        node = create_unary_node(parser, NODE_AND, node);
        parser_add(parser, node, parse_not(parser));
    }
    return node;
}

static struct syntax_node *parse_or(struct parser *parser)
{
    struct syntax_node *node = parse_and(parser);
    while (parser_accept(parser, "or")) {
        node = create_unary_node(parser, NODE_OR, node);
        parser_add(parser, node, parse_and(parser));
    }
    return node;
}

struct syntax_node *parse_expression(struct parser *parser)
{
    parser_descend(parser);
    struct syntax_node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        node = create_unary_node(parser, NODE_CHOICE, node);
        parser_add(parser, node, parse_or(parser));
        parser_add(parser, node,
                   parser_accept(parser, "else") ? parse_expression(parser) : nullptr);
    }
    parser->nesting--;
    return node;
}

struct syntax_node *parse_tuple(struct parser *parser, bool stop_before_if)
{
    struct syntax_node *(*parse_item)(struct parser *) =
        stop_before_if ? parse_or : parse_expression;
    struct syntax_node *first = parse_item(parser);
    if (!token_is(parser->token, ","))
        return first;
    struct syntax_node *tuple = create_unary_node(parser, NODE_TUPLE, first);
    while (parser_accept(parser, ",") && parser->token->kind != TOKEN_TAG_END &&
           parser->token->kind != TOKEN_END && !token_is(parser->token, ")"))
        parser_add(parser, tuple, parse_item(parser));
    return tuple;
}
