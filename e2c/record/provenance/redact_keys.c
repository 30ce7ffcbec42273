/* Finds the values of secret-named keys in YAML and JSON files. */
#include "e2c/record/provenance/redact.h"

#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>
#include <yaml.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* A larger JSON file is data. */
enum { MAX_YAML_BYTES = 16 << 20, MAX_OTHER_BYTES = 256 << 10, MAX_PATH_DEPTH = 64 };
enum { MIN_TOKEN_LENGTH = 24 };

static bool is_yaml(const char *name)
{
    return text_ends_with(name, ".yaml") || text_ends_with(name, ".yml");
}

bool may_have_keys(const char *file_name, uint64_t size)
{
    if (is_yaml(file_name))
        return size <= MAX_YAML_BYTES;
    return size <= MAX_OTHER_BYTES && text_ends_with(file_name, ".json");
}

static bool mentions_secret(const char *text)
{
    static const char *const stems[] = {"pass",  "pw",         "key", "secret",
                                        "token", "credential", "auth"};
    for (size_t i = 0; i < ARRAY_LEN(stems); i++) {
        if (strcasestr(text, stems[i]))
            return true;
    }
    return false;
}

static void add_redaction(struct redactions *redactions, const char *key, const char *value,
                          struct redaction location)
{
    bool is_in_use = !text_equal(value, SECRET_MASK);
    location.name = is_in_use ? secret_add(key, value, true) : text_intern(key);
    *APPEND(redactions->items, redactions->count) = location;
}

struct key_search {
    const char *text;
    bool is_json;
    bool distinctive_only;
    struct redactions *redactions;
    yaml_document_t document;
    bool *visited; /* for each node, since aliases may form a cycle */
};

/* Converts `mark` to a pointer. libyaml counts characters, excluding the byte order mark. */
static const char *find_mark(const char *text, yaml_mark_t mark)
{
    text += text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    for (size_t i = 0; i < mark.index && *text; i++) {
        text++;
        while (((unsigned char)*text & 0xC0) == 0x80)
            text++;
    }
    return text;
}

static bool is_secret_scalar(const struct key_search *search, const char *key,
                             const yaml_node_t *node)
{
    static const char *const switches[] = {"true", "false", "yes", "no", "null", "~", nullptr};
    const char *value = (const char *)node->data.scalar.value;
    if (!secret_is_named(key, value) || (search->distinctive_only && !secret_is_distinctive(value)))
        return false;
    /* As in a language model's output: {"token": "international"}. */
    if (search->is_json && !secret_name_is_certain(key) && !strpbrk(value, "0123456789(") &&
        strlen(value) < MIN_TOKEN_LENGTH)
        return false;
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE || text_equal(value, SECRET_MASK))
        return true;
    autofree char *word = text_to_lower(value);
    return !search->is_json && !text_is_one_of(word, switches);
}

static void redact_scalar(struct key_search *search, const char *key, const char *path,
                          const yaml_node_t *node)
{
    const char *start = find_mark(search->text, node->start_mark);
    const char *end = find_mark(search->text, node->end_mark);
    while (start < end && (*start == '&' || *start == '!')) { /* keep its anchor and tag */
        start += strcspn(start, " \t\r\n");
        start += strspn(start, " \t\r\n");
    }
    while (end > start && isspace((unsigned char)end[-1]))
        end--;
    if (search->is_json && *start == '"') { /* keep the quotes, so that the file remains JSON */
        start++;
        end--;
    }
    if (start < end)
        add_redaction(search->redactions, key, (const char *)node->data.scalar.value,
                      (struct redaction){(size_t)(start - search->text),
                                         (size_t)(end - search->text), .path = text_intern(path)});
}

/* An alias shares its anchor's node, so a password is found at the anchor's text. */
static void visit_node(struct key_search *search, int id, const char *key, const char *path,
                       int depth)
{
    yaml_document_t *document = &search->document;
    const yaml_node_t *node = yaml_document_get_node(document, id);
    if (node->type == YAML_SCALAR_NODE && is_secret_scalar(search, key, node))
        redact_scalar(search, key, path, node);
    if (node->type == YAML_SCALAR_NODE || search->visited[id] || depth > MAX_PATH_DEPTH)
        return;
    search->visited[id] = true;
    const char *dot = *path ? "." : "";
    if (node->type == YAML_SEQUENCE_NODE) {
        const yaml_node_item_t *first = node->data.sequence.items.start;
        for (const yaml_node_item_t *item = first; item < node->data.sequence.items.top; item++) {
            autofree char *inner = xasprintf("%s%s%td", path, dot, item - first);
            visit_node(search, *item, key, inner, depth + 1);
        }
        return;
    }
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(document, pair->key);
        const char *text =
            name->type == YAML_SCALAR_NODE ? (const char *)name->data.scalar.value : "";
        autofree char *inner = xasprintf("%s%s%s", path, dot, text);
        visit_node(search, pair->value, secret_get_member_name(key, text), inner, depth + 1);
    }
}

/* libyaml's run time is quadratic in the nesting depth. */
static bool is_nested_too_deeply(const char *text)
{
    int depth = 0;
    for (; *text && depth <= 10 * MAX_PATH_DEPTH; text++)
        depth += (*text == '[' || *text == '{') - (depth > 0 && (*text == ']' || *text == '}'));
    return *text != '\0';
}

/* Stops at the first YAML syntax error. */
static void search_documents(struct key_search *search, size_t length)
{
    yaml_parser_t parser;
    if (is_nested_too_deeply(search->text) || !yaml_parser_initialize(&parser))
        return;
    yaml_parser_set_input_string(&parser, (const unsigned char *)search->text, length);
    for (size_t count = 1; count > 0 && yaml_parser_load(&parser, &search->document);) {
        count = (size_t)(search->document.nodes.top - search->document.nodes.start);
        search->visited = xcalloc(count + 1, sizeof(bool));
        if (count > 0)
            visit_node(search, 1, nullptr, "", 0);
        free(STEAL(search->visited));
        yaml_document_delete(&search->document);
    }
    yaml_parser_delete(&parser);
}

void find_under_keys(const char *file_name, const struct buffer *text, enum redact_mode redact_mode,
                     struct redactions *redactions)
{
    struct key_search search = {buffer_get_text(text), text_ends_with(file_name, ".json"),
                                redact_mode == REDACT_RESULT, redactions};
    if (may_have_keys(file_name, text->length) && mentions_secret(search.text))
        search_documents(&search, text->length);
}
