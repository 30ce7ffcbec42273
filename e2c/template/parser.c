/* The parser's primitives, its syntax trees, and their cache. */
#include "parser.h"

#include "e2c/base/text.h"

#include <string.h>

enum { MAX_CACHED_TREES = 4096, MAX_CACHED_BYTES = 8 << 20 };

void parser_fail(struct parser *parser, const char *format, ...)
{
    if (!parser->failed) {
        va_list args;
        va_start(args, format);
        autofree char *message = xvasprintf(format, args);
        va_end(args);
        error_at(parser->err, parser->token->location, "%s", message);
    }
    parser->failed = true;
    parser->token = parser->last;
}

void parser_fail_expected(struct parser *parser, const char *description)
{
    const struct token *token = parser->token;
    if (token->kind == TOKEN_END) {
        parser_fail(parser, "expected %s, but the text ends", description);
        return;
    }
    autofree char *actual = value_to_text(token->value);
    parser_fail(parser, "expected %s, found '%.40s'", description, actual);
    if (token_is(token, "="))
        error_hint(parser->err, "compare with ==");
    else if (token_is(token, "."))
        error_hint(parser->err, "put braces meant for another program between {%% raw %%} and "
                                "{%% endraw %%}");
}

bool token_is(const struct token *token, const char *word)
{
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           token->value->string.text[0] == word[0] && text_equal(token->value->string.text, word);
}

bool parser_accept(struct parser *parser, const char *word)
{
    bool is_match = token_is(parser->token, word);
    parser->token += is_match;
    return is_match;
}

void parser_expect(struct parser *parser, const char *word)
{
    if (parser_accept(parser, word))
        return;
    autofree char *quoted = xasprintf("'%s'", word);
    parser_fail_expected(parser, quoted);
}

struct syntax_node *parser_create_node(struct parser *parser, enum node_kind kind,
                                       struct value *value)
{
    struct syntax_node *node = xmalloc(sizeof *node);
    *node = (struct syntax_node){.kind = kind, .location = parser->token->location, .value = value};
    *APPEND(parser->tree->nodes, parser->tree->count) = node;
    return node;
}

struct syntax_node *parser_create_named_node(struct parser *parser, enum node_kind kind)
{
    if (parser->token->kind != TOKEN_NAME) {
        parser_fail_expected(parser, "a name");
        return parser_create_node(parser, kind, value_string(""));
    }
    struct syntax_node *node = parser_create_node(parser, kind, value_ref(parser->token->value));
    parser->token++;
    return node;
}

struct syntax_node *parser_add(struct parser *parser, struct syntax_node *parent,
                               struct syntax_node *child)
{
    *APPEND(parent->children, parent->count) = child;
    parent->size += child ? child->size + 1 : 0;
    if (child && child->height >= parent->height)
        parent->height = child->height + 1;
    if (parent->height > MAX_TREE_HEIGHT)
        parser_fail(parser, "the expression chains more than %d operations", MAX_TREE_HEIGHT);
    return parent;
}

bool parser_descend(struct parser *parser)
{
    if (++parser->nesting > MAX_NESTING)
        parser_fail(parser, "the template nests more than %d levels deep", MAX_NESTING);
    return !parser->failed;
}

bool node_references(const struct syntax_node *node, const char *name)
{
    if (!node)
        return false;
    for (size_t i = 0; i < node->count; i++) {
        if (node_references(node->children[i], name))
            return true;
    }
    return node->kind == NODE_NAME && text_equal(value_get_text(node->value), name);
}

static void destroy_tree(void *data)
{
    struct syntax_tree *tree = data;
    for (size_t i = 0; i < tree->count; i++) {
        value_unref(tree->nodes[i]->value);
        free(tree->nodes[i]->children);
        free(tree->nodes[i]);
    }
    free(tree->nodes);
    free(tree);
}

struct value *jinja_parse(const char *source, size_t length, struct syntax_options syntax,
                          struct error *err)
{
    static const struct value_class tree_class = {.name = "template", .destroy = destroy_tree};
    [[gnu::cleanup(tokens_clear)]] struct tokens tokens = {0};
    if (jinja_lex(source, length, syntax, &tokens, err) < 0)
        return nullptr;
    struct syntax_tree *tree = xcalloc(1, sizeof *tree);
    autovalue struct value *parsed = value_object(&tree_class, tree);
    struct parser parser = {tokens.items, &tokens.items[tokens.count - 1], tree, err};
    tree->root = syntax.is_expression ? parse_tuple(&parser, false) : parse_template(&parser);
    if (parser.token->kind != TOKEN_END)
        parser_fail_expected(&parser, "the end of the expression");
    return parser.failed ? nullptr : STEAL(parsed);
}

static struct value *create_cache_key(const char *source, size_t length,
                                      struct syntax_options syntax)
{
    const struct template_file_options *options = &syntax.options;
    const char *texts[] = {
        syntax.file,           options->block_start,   options->block_end,  options->variable_start,
        options->variable_end, options->comment_start, options->comment_end};
    const bool flags[] = {syntax.is_expression, syntax.raw_backslashes, options->lstrip_blocks,
                          options->keep_block_newlines};
    struct buffer key = {0};
    buffer_add(&key, flags, sizeof flags);
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        buffer_add(&key, texts[i] ? texts[i] : "", texts[i] ? strlen(texts[i]) + 1 : 1);
    buffer_add(&key, source, length);
    return value_from_buffer(&key);
}

struct value *jinja_parse_cached(const char *source, size_t length, struct syntax_options syntax,
                                 struct error *err)
{
    static struct value *cache;
    static size_t cached_bytes;
    autovalue struct value *key = create_cache_key(source, length, syntax);
    const struct pair *cached = map_find(cache, key);
    if (cached)
        return value_ref(cached->value);
    struct value *parsed = jinja_parse(source, length, syntax, err);
    if (!parsed)
        return nullptr;
    /* Active renders hold their own references, so clearing the cache is always safe. */
    if (!cache || value_get_count(cache) >= MAX_CACHED_TREES || cached_bytes > MAX_CACHED_BYTES) {
        value_unref(cache);
        cache = value_map();
        cached_bytes = 0;
    }
    cached_bytes += length;
    map_put(cache, STEAL(key), value_ref(parsed));
    return parsed;
}

bool jinja_needs_rendering(const struct value *value)
{
    if (!value_is(value, VALUE_STRING) || !value->is_template)
        return false;
    const char *end = value->string.text + value->string.length;
    for (const char *cursor = value->string.text;
         (cursor = memchr(cursor, '{', (size_t)(end - cursor))); cursor++) {
        if (cursor[1] == '{' || cursor[1] == '%' || cursor[1] == '#')
            return true;
    }
    return false;
}
