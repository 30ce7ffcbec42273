/* The lexer and parser. Syntax trees are immutable once built, and are shared. */
#pragma once

#include "e2c/template/template.h"

enum {
    MAX_SOURCE_BYTES = 16 << 20,
    MAX_TOKENS = 2000000,
    MAX_NESTING = 100,
    MAX_TREE_HEIGHT = 400
};

struct syntax_options {
    struct template_file_options options;
    const char *file;     /* interned; NULL for a string, whose errors use the string's location */
    bool is_expression;   /* the entire source is one expression without braces */
    bool raw_backslashes; /* in the strings of {{ }} and of a bare expression */
};

enum token_kind {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_OUTPUT_START,
    TOKEN_BLOCK_START,
    TOKEN_TAG_END,
    TOKEN_NAME,
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_SYMBOL,
};

struct token {
    enum token_kind kind;
    struct source_location location;
    struct value *value; /* the text, name, symbol or constant */
};

struct tokens {
    struct token *items; /* the last is TOKEN_END */
    size_t count;
};

[[nodiscard]] int jinja_lex(const char *source, size_t length, struct syntax_options syntax,
                            struct tokens *out, struct error *err);
void tokens_clear(struct tokens *tokens);

/* The comments list each kind's children in order. One in brackets may be NULL. */
enum node_kind {
    NODE_CONSTANT,  /* `value` */
    NODE_NAME,      /* `value` is its name, as for every named kind */
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items */
    NODE_MAP,       /* key, value, key, value... */
    NODE_ATTRIBUTE, /* owner */
    NODE_INDEX,     /* owner, key */
    NODE_SLICE,     /* owner, [start], [stop], [step] */
    NODE_CALL,      /* callee, arguments... */
    NODE_FILTER,    /* [input], arguments...; without input it filters a block's text */
    NODE_TEST,      /* input, arguments... */
    NODE_KEYWORD,   /* a named argument: value. A macro's parameter: [default] */
    NODE_SPREAD,    /* *list */
    NODE_SPREAD_MAP,
    NODE_NOT,
    NODE_SIGN,       /* operand; `value` is the symbol */
    NODE_ARITHMETIC, /* left, right; `value` is the symbol */
    NODE_CONCAT,     /* operands */
    NODE_COMPARE,    /* first, then a NODE_KEYWORD for each comparison, named by its symbol */
    NODE_AND,
    NODE_OR,
    NODE_CHOICE, /* then, condition, [otherwise] */

    NODE_BODY,       /* statements */
    NODE_TEXT,       /* `value` */
    NODE_OUTPUT,     /* expression */
    NODE_IF,         /* condition, body, condition, body..., and a last body for else */
    NODE_FOR,        /* see enum for_part; `value` is non-NULL when recursive */
    NODE_SET,        /* target, expression */
    NODE_CAPTURE,    /* body, [filters]: the text of a set or filter block, as an expression */
    NODE_WITH,       /* body, NODE_SET... */
    NODE_MACRO,      /* body, parameters... */
    NODE_CALL_BLOCK, /* call, macro */
    NODE_INCLUDE,    /* name; `value` is non-NULL with "ignore missing" */
    NODE_IMPORT,     /* name, then a NODE_SET from each alias to its target */
    NODE_BLOCK,      /* body */
    NODE_EXTENDS,    /* name, the rest of the template */
};

enum for_part { FOR_TARGET, FOR_ITEMS, FOR_CONDITION, FOR_BODY, FOR_ELSE };

struct syntax_node {
    enum node_kind kind;
    int height;
    size_t size; /* descendant count */
    struct source_location location;
    struct value *value;
    const struct builtin *builtin; /* of a filter or test; NULL if the name is unknown */
    struct syntax_node **children;
    size_t count;
};

struct syntax_tree {
    struct syntax_node *root;
    bool may_mutate;         /* calls a method such as append, or loads a template that could */
    bool has_lowercase_none; /* contains lower-case `none`, which is neither Python nor JSON */
    struct syntax_node **nodes;
    size_t count;
};

/* Both return an object whose data is a struct syntax_tree. jinja_parse_cached() caches its
 * results. */
[[nodiscard]] struct value *jinja_parse_cached(const char *source, size_t length,
                                               struct syntax_options syntax, struct error *err);
[[nodiscard]] struct value *jinja_parse(const char *source, size_t length,
                                        struct syntax_options syntax, struct error *err);

static inline const struct syntax_tree *get_syntax_tree(const struct value *parsed)
{
    return parsed->object.data;
}

/* Returns whether `value` is a string from the user's files that contains template syntax. */
bool jinja_needs_rendering(const struct value *value);

/* Returns whether the tree at `node` references a variable called `name`. */
bool node_references(const struct syntax_node *node, const char *name);
