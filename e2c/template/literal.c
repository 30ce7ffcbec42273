/* Converts rendered text in the syntax of a list, map or boolean. It is parsed, never executed. */
#include "render.h"

#include "e2c/base/text.h"

static struct value *convert_literal(const struct syntax_node *node);

static struct value *convert_list_literal(const struct syntax_node *node)
{
    autovalue struct value *list = value_list();
    list->is_tuple = node->kind == NODE_TUPLE;
    for (size_t i = 0; i < node->count; i++) {
        struct value *item = convert_literal(node->children[i]);
        if (!item)
            return nullptr;
        list_add(list, item);
    }
    return STEAL(list);
}

static struct value *convert_map_literal(const struct syntax_node *node)
{
    autovalue struct value *members = convert_list_literal(node);
    autovalue struct value *map = members ? value_map() : nullptr;
    for (size_t i = 0; i < value_get_count(members); i += 2) {
        const struct value *key = list_get(members, i);
        if (key->type == VALUE_MAP || (key->type == VALUE_LIST && !key->is_tuple))
            return nullptr;
        map_put(map, value_ref(key), value_ref(list_get(members, i + 1)));
    }
    return STEAL(map);
}

static struct value *convert_signed_literal(const struct syntax_node *node)
{
    const struct syntax_node *operand = node->children[0];
    if (operand->kind != NODE_CONSTANT)
        return nullptr;
    const struct value *number = operand->value;
    int sign = text_equal(value_get_text(node->value), "-") ? -1 : 1;
    if (number->type == VALUE_INT)
        return value_int(sign * number->integer);
    return number->type == VALUE_FLOAT ? value_float(sign * number->real) : nullptr;
}

static struct value *convert_literal(const struct syntax_node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return value_ref(node->value);
    case NODE_NAME:
        return text_equal(value_get_text(node->value), "null") ? value_null() : nullptr;
    case NODE_SIGN:
        return convert_signed_literal(node);
    case NODE_LIST:
    case NODE_TUPLE:
        return convert_list_literal(node);
    case NODE_MAP:
        return convert_map_literal(node);
    default:
        return nullptr;
    }
}

struct value *template_convert(const struct value *text)
{
    const char *start = text->string.text;
    if (text_equal(start, "True") || text_equal(start, "False"))
        return value_bool(*start == 'T');
    if (*start != '[' && *start != '{')
        return value_ref(text);
    autoerror struct error not_a_literal = {0};
    autovalue struct value *parsed = jinja_parse(
        start, text->string.length, (struct syntax_options){.is_expression = true}, &not_a_literal);
    struct value *value = parsed && !get_syntax_tree(parsed)->has_lowercase_none
                              ? convert_literal(get_syntax_tree(parsed)->root)
                              : nullptr;
    return value ? value : value_ref(text);
}
