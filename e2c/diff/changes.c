/* Lists the differences between two values for display. */
#include "diff.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <math.h>
#include <string.h>

enum { MAX_EXCERPT_BYTES = 100, CONTEXT_BYTES = 20 };

static bool is_same(const struct value *a, const struct value *b)
{
    if (!a || !b)
        return a == b;
    bool are_nan =
        a->type == VALUE_FLOAT && b->type == VALUE_FLOAT && isnan(a->real) && isnan(b->real);
    if (a->is_verbatim && b->is_verbatim)
        return text_equal(a->spelling, b->spelling);
    return are_nan || (value_equal(a, b) && (a->type == VALUE_BOOL) == (b->type == VALUE_BOOL) &&
                       (a->type == VALUE_STRING) == (b->type == VALUE_STRING));
}

static char *format_value(const struct value *value, bool is_quoted)
{
    const char *text = value_get_text(value);
    if (!value)
        return xstrdup("(none)");
    if (text && *text && !is_quoted && !strpbrk(text, " \t\r\n"))
        return xstrdup(text);
    struct buffer out = {0};
    value_print_json(&out, value, (struct json_style){.python = true});
    return buffer_steal(&out);
}

static size_t find_character_start(const char *text, size_t offset)
{
    while (offset > 0 && (text[offset] & 0xc0) == 0x80)
        offset--;
    return offset;
}

/* Appends `text`, or if it is long, an excerpt around offset `from`. */
static void add_excerpt(struct buffer *out, const char *text, size_t from)
{
    size_t length = strlen(text);
    size_t start = length > MAX_EXCERPT_BYTES && from > CONTEXT_BYTES
                       ? find_character_start(text, from - CONTEXT_BYTES)
                       : 0;
    size_t end = length - start > MAX_EXCERPT_BYTES
                     ? find_character_start(text, start + MAX_EXCERPT_BYTES)
                     : length;
    buffer_printf(out, "%s%.*s%s", start ? "..." : "", (int)(end - start), text + start,
                  end < length ? "..." : "");
}

void change_add(struct value *list, const char *section_name, const char *key,
                const struct value *a, const struct value *b)
{
    if (is_same(a, b))
        return;
    bool changes_type = a && b && a->type != b->type;
    autofree char *before = format_value(a, changes_type);
    autofree char *after = format_value(b, changes_type);
    size_t shared = 0;
    while (before[shared] && before[shared] == after[shared])
        shared++;
    struct buffer text = {0};
    buffer_printf(&text, "%s: %s%s", section_name, key, *key ? " " : "");
    add_excerpt(&text, before, shared);
    buffer_add_text(&text, " -> ");
    add_excerpt(&text, after, shared);
    list_add(list,
             MAP({"where", value_string(section_name)}, {"key", value_string(key)},
                 {"a", value_ref(a)}, {"b", value_ref(b)}, {"text", value_from_buffer(&text)}));
}

void change_describe(struct value *list, const char *section_name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *description = xvasprintf(format, args);
    va_end(args);
    list_add(list, MAP({"where", value_string(section_name)},
                       {"text", value_printf("%s: %s", section_name, description)}));
}

struct value *list_key_union(const struct value *a, const struct value *b)
{
    struct value *keys = value_list();
    MAP_EACH (each, a)
        list_add(keys, value_ref(each->key));
    MAP_EACH (each, b) {
        if (!map_find(a, each->key))
            list_add(keys, value_ref(each->key));
    }
    return keys;
}

static void compare_values(struct value *list, const char *section_name, const char *key,
                           const struct value *a, const struct value *b);

/* Skips the common suffix of both lists, so that one insertion is one change. */
static void compare_lists(struct value *list, const char *section_name, const char *key,
                          const struct value *a, const struct value *b)
{
    size_t count_a = value_get_count(a), count_b = value_get_count(b);
    while (count_a > 0 && count_b > 0 &&
           is_same(list_get(a, count_a - 1), list_get(b, count_b - 1))) {
        count_a--;
        count_b--;
    }
    for (size_t i = 0; i < count_a || i < count_b; i++) {
        autofree char *inner = xasprintf("%s[%zu]", key, i);
        compare_values(list, section_name, inner, i < count_a ? list_get(a, i) : nullptr,
                       i < count_b ? list_get(b, i) : nullptr);
    }
}

static void compare_maps(struct value *list, const char *section_name, const char *key,
                         const struct value *a, const struct value *b)
{
    autovalue struct value *names = list_key_union(a, b);
    LIST_EACH (name, names) {
        autofree char *text = value_to_text(name);
        autofree char *inner = xasprintf("%s%s%s", key, *key ? "." : "", text);
        const struct pair *before = map_find(a, name), *after = map_find(b, name);
        compare_values(list, section_name, inner, before ? before->value : nullptr,
                       after ? after->value : nullptr);
    }
}

static void compare_values(struct value *list, const char *section_name, const char *key,
                           const struct value *a, const struct value *b)
{
    if (value_is(a, VALUE_MAP) && value_is(b, VALUE_MAP))
        compare_maps(list, section_name, key, a, b);
    else if (value_is(a, VALUE_LIST) && value_is(b, VALUE_LIST))
        compare_lists(list, section_name, key, a, b);
    else
        change_add(list, section_name, key, a, b);
}

void changes_add_by_key(struct value *list, const char *section_name, const struct value *a,
                        const struct value *b)
{
    compare_values(list, section_name, "", a, b);
}
