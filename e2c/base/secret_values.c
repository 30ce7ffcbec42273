/* Registers and masks the secrets in a struct value. */
#include "e2c/base/secret.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <ctype.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_SECRET_BYTES = 16 << 10, MIN_PRIVATE_PART = 6, MIN_RANDOM_LENGTH = 10 };

static void register_value(const char *name, const struct value *value, int depth)
{
    if (secret_is_named(name, value_get_text(value)))
        secret_add(name, value_get_text(value), false);
    LIST_EACH (item, depth < MAX_DEPTH ? value : nullptr)
        register_value(name, item, depth + 1);
    MAP_EACH (each, depth < MAX_DEPTH ? value : nullptr)
        register_value(secret_get_member_name(name, value_get_text(each->key)), each->value,
                       depth + 1);
}

void secret_register_value(const char *name, const struct value *value)
{
    register_value(name, value, 0);
}

size_t secret_register_credentials(const char *bytes, size_t length, enum secret_syntax syntax)
{
    autofree struct secret_span *spans = nullptr;
    size_t count = secret_find_credentials(bytes, length, syntax, &spans);
    for (size_t i = 0; i < count; i++) {
        autofree char *value = xstrndup(bytes + spans[i].start, spans[i].end - spans[i].start);
        if (!secret_is_known(value))
            secret_add(spans[i].name, value, true);
    }
    return count;
}

/* Generated tokens have digits and both cases, or are long and hexadecimal. */
static bool looks_random(const char *word)
{
    size_t length = strlen(word);
    return strpbrk(word, "0123456789") && *word != '/' &&
           ((length >= MIN_RANDOM_LENGTH && strpbrk(word, "abcdefghijklmnopqrstuvwxyz") &&
             strpbrk(word, "ABCDEFGHIJKLMNOPQRSUVWXY")) ||
            (length >= 2 * MIN_RANDOM_LENGTH && !word[strspn(word, "0123456789abcdef-")]));
}

/* A later task may use one line or one field of the text. */
static void register_private_parts(const char *name, const char *text, const char *separators)
{
    for (const char *cursor = text; *(cursor += strspn(cursor, separators));
         cursor += strcspn(cursor, separators)) {
        autofree char *part = xstrndup(cursor, strcspn(cursor, separators));
        if (!strchr(part, ' ') && looks_random(part) && !secret_is_known(part))
            secret_add(name, part, true);
        else if (strlen(part) >= MIN_PRIVATE_PART)
            secret_add_private(part);
    }
}

static void register_private(const char *name, const struct value *value, int depth)
{
    LIST_EACH (item, depth < MAX_DEPTH ? value : nullptr)
        register_private(name, item, depth + 1);
    MAP_EACH (each, depth < MAX_DEPTH ? value : nullptr)
        register_private(name, each->value, depth + 1);
    if (!value_get_text(value) && !value_is(value, VALUE_INT))
        return;
    autofree char *printed = value_to_text(value);
    autofree char *text = text_trim(printed);
    secret_add_private(text);
    size_t credential_count = secret_register_credentials(text, strlen(text), SYNTAX_CONFIG);
    if (strlen(text) > MAX_SECRET_BYTES)
        return;
    bool is_path = *text == '/' && !looks_random(text + 1);
    if (credential_count == 0 && !is_path && secret_is_distinctive(text) && !secret_is_known(text))
        secret_add(name, text, true);
    register_private_parts(name, text, "\r\n");
    register_private_parts(name, text, " \t\r\n\"',:;=[]{}");
}

void secret_register_private(const char *name, const struct value *value)
{
    secret_register_value(name, value);
    register_private(name, value, 0);
}

struct value *secret_mask_value(const struct value *value)
{
    if (!secret_has_distinctive() || !value || value->type < VALUE_STRING ||
        value->type == VALUE_OBJECT)
        return value_ref(value);
    if (value->type == VALUE_STRING)
        return secret_mask_bytes(value->string.text, value->string.length, SECRET_DISTINCTIVE);
    struct value *copy = value->type == VALUE_LIST ? value_list() : value_map();
    LIST_EACH (item, value)
        list_add(copy, secret_mask_value(item));
    MAP_EACH (each, value) {
        bool is_named = secret_is_named(value_get_text(each->key), value_get_text(each->value));
        map_put(copy, secret_mask_value(each->key),
                is_named ? value_string(SECRET_MASK) : secret_mask_value(each->value));
    }
    return copy;
}

/* Also registers each secret that it masks. */
static struct value *mask_members(const char *name, const struct value *value, int depth)
{
    bool is_list = value_is(value, VALUE_LIST);
    if (depth < MAX_DEPTH && (is_list || value_is(value, VALUE_MAP))) {
        struct value *copy = is_list ? value_list() : value_map();
        LIST_EACH (item, value)
            list_add(copy, mask_members(name, item, depth + 1));
        MAP_EACH (each, value)
            map_put(copy, value_ref(each->key),
                    mask_members(secret_get_member_name(name, value_get_text(each->key)),
                                 each->value, depth + 1));
        return copy;
    }
    autofree char *text =
        value_get_text(value) || value_is(value, VALUE_INT) ? value_to_text(value) : nullptr;
    if (!secret_is_named(name, text))
        return value_ref(value);
    secret_add(name, text, false);
    return value_string(SECRET_MASK);
}

/* A list may be an argument vector, in which an option and its value are separate items. */
static void register_nested_credentials(const struct value *value, int depth)
{
    if (value_get_text(value))
        secret_register_credentials(value->string.text, value->string.length, SYNTAX_SHELL);
    autobuffer struct buffer command = {0};
    LIST_EACH (item, depth < MAX_DEPTH ? value : nullptr) {
        register_nested_credentials(item, depth + 1);
        shell_add_quoted(&command, value_get_text(item) ?: "");
        buffer_add_char(&command, ' ');
    }
    secret_register_credentials(buffer_get_text(&command), command.length, SYNTAX_SHELL);
    MAP_EACH (each, depth < MAX_DEPTH ? value : nullptr) {
        register_nested_credentials(each->value, depth + 1);
        if (!value_get_text(each->key) || !strcasestr(value_get_text(each->key), "cookie"))
            continue;
        autofree char *header = xasprintf("Cookie: %s", value_get_text(each->value) ?: "");
        secret_register_credentials(header, strlen(header), SYNTAX_SHELL);
    }
}

static struct value *mask_private(const struct value *value, int depth)
{
    if (depth >= MAX_DEPTH)
        return value_string(SECRET_MASK);
    if (value_is(value, VALUE_LIST) || value_is(value, VALUE_MAP)) {
        struct value *copy = value->type == VALUE_LIST ? value_list() : value_map();
        LIST_EACH (item, value)
            list_add(copy, mask_private(item, depth + 1));
        MAP_EACH (each, value)
            map_put(copy, secret_mask_value(each->key), mask_private(each->value, depth + 1));
        return copy;
    }
    if (!value_get_text(value) && !value_is(value, VALUE_INT))
        return value_ref(value);
    autobuffer struct buffer text = {0};
    value_print(&text, value);
    autovalue struct value *masked =
        secret_mask_bytes(buffer_get_text(&text), text.length, SECRET_PRIVATE);
    return value_ref(value_get_text(value) || strstr(value_get_text(masked), SECRET_MASK) ? masked
                                                                                          : value);
}

struct value *secret_mask_arguments(const struct value *arguments)
{
    register_nested_credentials(arguments, 0);
    autovalue struct value *by_name = mask_members(nullptr, arguments, 0);
    return mask_private(by_name, 0);
}

/* Re-serializes the list or map in `yaml` with its secrets masked. Returns NULL if `yaml` is not a
 * collection or has no secret. */
static char *mask_collection(const char *name, const char *yaml)
{
    autoerror struct error ignored = {0};
    autovalue struct value *collection =
        *yaml == '{' || *yaml == '[' ? value_from_yaml(yaml, strlen(yaml), &ignored) : nullptr;
    autovalue struct value *masked = collection ? mask_members(name, collection, 0) : nullptr;
    if (!masked || value_equal(masked, collection))
        return nullptr;
    struct buffer text = {0};
    value_print_json(&text, masked, (struct json_style){0});
    return buffer_steal(&text);
}

/* NAME=VALUE, or --flag=NAME=VALUE. */
static struct value *mask_assignment(const struct value *word)
{
    const char *text = value_get_text(word) ?: "";
    const char *name = text;
    for (int remaining_count = text[0] == '-' ? 2 : 1; remaining_count > 0 && strchr(name, '=');
         remaining_count--) {
        const char *value = strchr(name, '=') + 1;
        autofree char *key = xstrndup(name, (size_t)(value - 1 - name));
        if (secret_is_named(key, value)) {
            secret_add(key, value, false);
            return value_printf("%.*s%s", (int)(value - text), text, SECRET_MASK);
        }
        autofree char *masked = mask_collection(key, value);
        if (masked)
            return value_printf("%.*s%s", (int)(value - text), text, masked);
        name = value;
    }
    /* The value may be a URL or a command. */
    const char *value = strchr(text, '=') ? strchr(text, '=') + 1 : text;
    if (secret_register_credentials(value, strlen(value), SYNTAX_SHELL) == 0)
        return value_ref(word);
    autovalue struct value *masked = secret_mask_bytes(value, strlen(value), SECRET_PRIVATE);
    return value_printf("%.*s%s", (int)(value - text), text, value_get_text(masked));
}

struct value *secret_mask_words(const struct value *words)
{
    autovalue struct value *masked = words ? value_list() : nullptr;
    LIST_EACH (word, words)
        list_add(masked, mask_assignment(word));
    return secret_mask_value(masked);
}
