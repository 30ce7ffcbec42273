/* The state and functions shared by the expression and statement parsers. After the first error the
 * parser sees only end of input, so parsing functions always return a node, and only loops need to
 * check for the end. */
#pragma once

#include "syntax.h"

struct parser {
    const struct token *token; /* the next token */
    const struct token *last;
    struct syntax_tree *tree;
    struct error *err;
    bool failed;
    int nesting;
};

PRINTF_LIKE(2) void parser_fail(struct parser *parser, const char *format, ...);
void parser_fail_expected(struct parser *parser, const char *description);

/* `word` is a name, such as "in", or a symbol. */
bool token_is(const struct token *token, const char *word);
bool parser_accept(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);

/* Creates a node of `kind` named by the next token, which must be a name. The tree owns the
 * node. */
NEVER_NULL struct syntax_node *parser_create_named_node(struct parser *parser, enum node_kind kind);

/* Creates a node that the tree owns. Takes ownership of `value`. */
NEVER_NULL struct syntax_node *parser_create_node(struct parser *parser, enum node_kind kind,
                                                  struct value *value);
NEVER_NULL struct syntax_node *parser_add(struct parser *parser, struct syntax_node *parent,
                                          struct syntax_node *child);

/* Increments `nesting`, which the caller decrements afterwards. Returns false above the limit. */
bool parser_descend(struct parser *parser);

NEVER_NULL struct syntax_node *parse_expression(struct parser *parser);

/* Parses one expression, or several separated by commas. A for loop's items use
 * `stop_before_if`. */
NEVER_NULL struct syntax_node *parse_tuple(struct parser *parser, bool stop_before_if);

/* Parses a filter's name and arguments, after the `|`. */
NEVER_NULL struct syntax_node *parse_filter(struct parser *parser, struct syntax_node *input);

NEVER_NULL struct syntax_node *parse_template(struct parser *parser);
