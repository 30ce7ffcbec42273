/* Parsing and formatting of --set arguments. */
#include "e2c/scenario/settings.h"

#include "e2c/base/csv.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"
#include "e2c/scenario/fields.h"

#include <string.h>

static const char location_prefix[] = "--set ";

struct source_location setting_get_location(const char *name)
{
    autofree char *text = xasprintf("%s%s", location_prefix, name);
    return (struct source_location){.file = text_intern(text)};
}

bool location_is_setting(struct source_location location)
{
    return location.file && text_starts_with(location.file, location_prefix);
}

bool setting_is_variable(const char *name)
{
    return !strchr(name, '.');
}

/* Returns the first `stop` character outside brackets, or the end of `text`. */
static const char *find_outside_brackets(const char *text, char stop)
{
    for (int depth = 0; *text && (depth > 0 || *text != stop); text++)
        depth += (*text == '[') - (*text == ']');
    return text;
}

struct value *setting_split_path(const char *name)
{
    autofree char *path = xstrndup(name, strlen(name) - text_ends_with(name, "?"));
    struct value *parts = value_list();
    for (const char *cursor = path;; cursor++) {
        const char *end = find_outside_brackets(cursor, '.');
        size_t brackets = *cursor == '[' && end[-1] == ']';
        list_add(parts, value_bytes(cursor + brackets, (size_t)(end - cursor) - 2 * brackets));
        if (!*(cursor = end))
            return parts;
    }
}

char *setting_get_last_key(const char *name)
{
    autovalue struct value *parts = setting_split_path(name);
    return xstrdup(value_get_text(list_get(parts, value_get_count(parts) - 1)));
}

/* `spelling` is how the scalar `value` was written, or NULL. */
static struct value *copy_scalar(const struct value *value, const char *spelling)
{
    if (!spelling || value->type == VALUE_NULL || value->type == VALUE_STRING)
        return value_ref(value);
    if (value->type == VALUE_BOOL)
        return strcasecmp(spelling, value->boolean ? "true" : "false") == 0
                   ? value_ref(value)
                   : value_set_verbatim(value_bool(value->boolean), spelling);
    if (value->type == VALUE_FLOAT)
        return value_set_verbatim(value_float(value->real), spelling);
    const char *digits = spelling + strspn(spelling, "+-");
    bool is_octal = digits[0] == '0' && digits[1] && !strchr("xb", digits[1]);
    return is_octal ? value_string(spelling)
                    : value_set_verbatim(value_int(value->integer), spelling);
}

/* `source` is the same text read as YAML, which unlike JSON retains spellings. */
static struct value *copy_with_spellings(const struct value *value, const struct value *source)
{
    if (value->type == VALUE_LIST) {
        struct value *list = value_list();
        LIST_EACH (item, value)
            list_add(list, copy_with_spellings(item, list_get(source, value_get_count(list))));
        return list;
    }
    if (value->type != VALUE_MAP)
        return copy_scalar(value, scalar_get_text(source));
    struct value *map = value_map();
    MAP_EACH (each, value) {
        const struct pair *original = map_find(source, each->key);
        map_put(map, value_ref(each->key),
                copy_with_spellings(each->value, original ? original->value : nullptr));
    }
    return map;
}

struct value *setting_preserve_spelling(const struct value *value)
{
    /* YAML 1.1 reads 1e-3 as text. */
    const char *text = value_get_text(value);
    return (text && strpbrk(text, "eE") ? parse_verbatim_decimal(text) : nullptr)
               ?: copy_with_spellings(value, value);
}

[[nodiscard]] static struct value *parse_structure(const char *text, struct error *err)
{
    autoerror struct error ignored = {0};
    autovalue struct value *json = value_from_json(text, strlen(text), &ignored);
    autovalue struct value *yaml = value_from_yaml(text, strlen(text), json ? &ignored : err);
    struct value *value = json || yaml ? copy_with_spellings(json ?: yaml, yaml) : nullptr;
    /* JSON, in which it would be recorded, cannot spell `no` or 0x10. */
    if (value && !json && value_get_count(value) > 0)
        value->spelling = xstrdup(text);
    return value;
}

/* Plain text is not parsed as YAML, which would truncate a password at " #" and read "no" as
 * false. */
[[nodiscard]] static struct value *parse_value(const char *text, struct error *err)
{
    if (*text && strchr("[{\"'", *text) && !text_starts_with(text, "{{") &&
        !text_starts_with(text, "{%"))
        return parse_structure(text, err);
    if (text_equal(text, "null"))
        return value_null();
    autofree char *lower = text_to_lower(text);
    if (text_equal(lower, "true") || text_equal(lower, "false"))
        return value_bool(*lower == 't');
    return parse_verbatim_decimal(text) ?: value_string(text);
}

[[nodiscard]] static int add_word(struct value *settings, const char *word, struct error *err)
{
    const char *equals = find_outside_brackets(word, '=');
    if (!*equals || equals == word) {
        error_set(err, "--set takes NAME=VALUE");
        return error_hint(err, "as in --set size=10 or --set networks.edge.cloud.delay=5ms");
    }
    autofree char *name = xstrndup(word, (size_t)(equals - word));
    struct value *value = parse_value(equals + 1, err);
    if (!value) { /* the parser's message might quote a secret */
        error_set(err, "the value of --set %s starts like YAML, but is not valid YAML", name);
        return error_hint(err, "for plain text, put it in quotes: --set '%s=\"...\"'", name);
    }
    map_remove(settings, name);
    map_set(settings, name, value);
    return 0;
}

struct value *settings_parse(const struct value *words, struct error *err)
{
    autovalue struct value *settings = value_map();
    LIST_EACH (word, words) {
        if (add_word(settings, value_get_text(word) ?: "", err) < 0) {
            error_status(err, STATUS_USAGE);
            return nullptr;
        }
    }
    return STEAL(settings);
}

/* Whether parse_value() reads `text` as a value of the same type that prints like `value`. */
static bool is_spelling_of(const char *text, const struct value *value)
{
    autoerror struct error ignored = {0};
    autovalue struct value *parsed = text ? parse_value(text, &ignored) : nullptr;
    autofree char *actual = value_to_text(parsed);
    autofree char *expected = value_to_text(value);
    return value_is(parsed, value->type) && text_equal(actual, expected);
}

static void add_value(struct buffer *word, const struct value *value)
{
    const char *plain_text = value->spelling ?: value_get_text(value);
    autobuffer struct buffer json = {0};
    value_print_json(&json, value, (struct json_style){0});
    bool prefers_json = value_get_count(value) > 0 && is_spelling_of(json.data, value);
    bool is_plain = value->is_verbatim || (!prefers_json && is_spelling_of(plain_text, value));
    buffer_add_text(word, is_plain ? plain_text : json.data);
}

struct value *settings_to_words(const struct value *settings)
{
    struct value *words = value_list();
    MAP_EACH (each, settings) {
        struct buffer word = {0};
        buffer_printf(&word, "%s=", value_get_text(each->key));
        add_value(&word, each->value);
        list_add(words, value_from_buffer(&word));
    }
    return words;
}

struct value *settings_merge(const struct value *previous, const struct value *later)
{
    struct value *merged = value_map();
    map_update(merged, previous);
    MAP_EACH (each, later) {
        map_remove_key(merged, each->key);
        map_put(merged, value_ref(each->key), value_ref(each->value));
    }
    return merged;
}
