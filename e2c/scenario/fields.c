#include "e2c/scenario/fields.h"

#include "e2c/base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *scalar_get_text(const struct value *value)
{
    if (!value || value->type == VALUE_NULL)
        return nullptr;
    return value->spelling ? value->spelling : value_get_text(value);
}

bool scalar_parse_boolean(const struct value *value, bool *out)
{
    if (value_is(value, VALUE_BOOL)) {
        *out = value->boolean;
        return true;
    }
    autofree char *word = text_to_lower(scalar_get_text(value) ? scalar_get_text(value) : "");
    bool is_true = text_is_one_of(word, (const char *[]){"true", "yes", "on", "1", nullptr});
    if (!is_true && !text_is_one_of(word, (const char *[]){"false", "no", "off", "0", nullptr}))
        return false;
    *out = is_true;
    return true;
}

bool scalar_parse_number(const struct value *value, double *out)
{
    /* The spelling takes precedence, so that 010 is ten with or without quotes. */
    autofree char *text = text_trim(scalar_get_text(value) ? scalar_get_text(value) : "");
    char *end = nullptr;
    double number = strtod(text, &end);
    if (end == text || *end)
        number = value_as_float(value, NAN);
    if (!isfinite(number))
        return false;
    *out = number;
    return true;
}

bool scalar_parse_integer(const struct value *value, int64_t *out)
{
    double number = 0;
    if (!scalar_parse_number(value, &number) || number != floor(number))
        return false;
    if (fabs(number) < 0x1p53)
        *out = (int64_t)number;
    else if (value->type == VALUE_INT)
        *out = value->integer;
    else
        return false;
    return true;
}

struct value *field_get(const struct value *map, const char *key)
{
    struct value *value = map_get(map, key);
    return value_is(value, VALUE_NULL) ? nullptr : value;
}

struct value *field_get_or_warn(const struct value *map, const char *key,
                                struct diagnostics *diagnostics)
{
    const struct pair *pair = map_find_text(map, key);
    if (!pair || (pair->value->type != VALUE_NULL && !text_equal(value_get_text(pair->value), "")))
        return pair ? pair->value : nullptr;
    diagnose(diagnostics, SEVERITY_WARNING, pair->key->location, "'%s' is empty, and is ignored",
             key);
    return nullptr;
}

void field_reject(const struct value *value, const char *description, const char *expected,
                  struct diagnostics *diagnostics)
{
    const char *text = scalar_get_text(value);
    autofree char *actual =
        text ? xasprintf("'%.60s'", text)
             : xstrdup(value->type == VALUE_NULL ? "empty" : value_get_type_name(value));
    diagnose(diagnostics, SEVERITY_ERROR, value->location, "%s must be %s, but is %s", description,
             expected, actual);
    if (text && strstr(text, "{{"))
        diagnose_hint(diagnostics, "templates work in workflow.yaml only");
}

bool field_expect(const struct value *value, enum value_type type, const char *description,
                  struct diagnostics *diagnostics)
{
    if (value->type == type)
        return true;
    field_reject(value, description, type == VALUE_LIST ? "a list" : "a map of keys and values",
                 diagnostics);
    if (type == VALUE_LIST)
        diagnose_hint(diagnostics, "begin each item with '- '");
    else if (value->type == VALUE_LIST)
        diagnose_hint(diagnostics, "remove the '- ' before its keys");
    else if (scalar_get_text(value) && strstr(scalar_get_text(value), "\u00a0"))
        diagnose_hint(diagnostics,
                      "it contains a no-break space: replace it with an ordinary space");
    else
        diagnose_hint(diagnostics, "write 'key: value', with a space after the colon");
    return false;
}

bool field_read_boolean(const struct value *map, const char *key, bool *out,
                        struct diagnostics *diagnostics)
{
    const struct value *value = field_get_or_warn(map, key, diagnostics);
    if (!value || scalar_parse_boolean(value, out))
        return true;
    autofree char *description = xasprintf("'%s'", key);
    field_reject(value, description, "true or false", diagnostics);
    return false;
}

bool field_read_integer(const struct value *map, const char *key, int64_t minimum, int64_t maximum,
                        int64_t *out, struct diagnostics *diagnostics)
{
    const struct value *value = map_get(map, key);
    int64_t integer = 0;
    if (!value)
        return true;
    if (scalar_parse_integer(value, &integer) && integer >= minimum && integer <= maximum) {
        *out = integer;
        return true;
    }
    autofree char *description = xasprintf("'%s'", key);
    autofree char *expected =
        xasprintf("an integer from %" PRId64 " to the limit of %" PRId64, minimum, maximum);
    field_reject(value, description, expected, diagnostics);
    return false;
}

size_t fields_check(const struct value *map, const char *const *known, const char *description,
                    enum severity severity, struct diagnostics *diagnostics)
{
    size_t unknown = 0;
    MAP_EACH (each, map) {
        const char *key = scalar_get_text(each->key) ? scalar_get_text(each->key) : "";
        if (text_is_one_of(key, known) || text_starts_with(key, "x-"))
            continue;
        unknown++;
        diagnose(diagnostics, severity, each->key->location, "unknown key '%.60s' in %s", key,
                 description);
        diagnose_set_kind(diagnostics, ERROR_UNKNOWN_KEY);
        if (strchr(key, ':')) {
            diagnose_hint(diagnostics, "put a space after the colon");
        } else if (!diagnose_misspelling(diagnostics, key, known)) {
            autovalue struct value *names = value_strings(known);
            autofree char *choices = text_join(names, ", ");
            diagnose_hint(diagnostics, "check its indentation; the keys here are %s", choices);
        }
    }
    return unknown;
}

/* One insertion, deletion, substitution or adjacent transposition, ignoring case. */
static bool is_one_edit_apart(const char *a, const char *b)
{
    while (*a && strncasecmp(a, b, 1) == 0)
        a++, b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= 1;
    return strcasecmp(a + 1, b + 1) == 0 || strcasecmp(a + 1, b) == 0 ||
           strcasecmp(a, b + 1) == 0 ||
           (a[0] == b[1] && a[1] == b[0] && strcasecmp(a + 2, b + 2) == 0);
}

const char *field_find_typo(const struct value *map, const char *key, const char *const *known)
{
    if (!key || text_is_one_of(key, known))
        return nullptr;
    for (; *known; known++) {
        if (!map_get(map, *known) && is_one_edit_apart(key, *known))
            return *known;
    }
    return nullptr;
}
