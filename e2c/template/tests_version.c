/* The version test. Each scheme turns a version into a list, and the lists are compared. */
#include "builtin.h"

#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>

static int classify_character(char c)
{
    return isdigit((unsigned char)c) ? 1 : islower((unsigned char)c) ? 2 : c == '.' ? 0 : 3;
}

/* Splits `text` into runs of digits, of letters and of other characters; dots only separate. */
static struct value *create_loose_key(const char *text)
{
    struct value *key = value_list();
    for (size_t length = 1; *text; text += length) {
        for (length = 1;
             text[length] && classify_character(text[length]) == classify_character(*text);)
            length++;
        if (isdigit((unsigned char)*text))
            list_add(key, value_int(strtoll(text, nullptr, 10)));
        else if (*text != '.')
            list_add(key, value_bytes(text, length));
    }
    return key;
}

/* A release sorts after its pre-releases, in which numbers sort before words. */
static struct value *create_prerelease_key(const char *text, bool is_semantic)
{
    autofree char *release = xstrndup(text, strspn(text, "0123456789."));
    const char *remainder = text + strlen(release);
    autofree char *stage =
        xstrndup(remainder + (*remainder == '-'), strcspn(remainder + (*remainder == '-'), "+"));
    struct value *key = create_loose_key(release);
    while (value_get_count(key) < 3)
        list_add(key, value_int(0));
    list_add(key, value_bool(!*stage));
    autovalue struct value *parts = is_semantic ? text_split(stage, '.') : create_loose_key(stage);
    LIST_EACH (part, parts) {
        const char *word = get_text_or_default(part, "");
        bool is_digits = *word && !word[strspn(word, "0123456789")];
        list_add(key, value_bool(!is_digits));
        list_add(key, is_digits ? value_int(strtoll(word, nullptr, 10)) : value_ref(part));
    }
    return key;
}

[[nodiscard]] static struct value *
create_version_key(struct builtin_call_args *call, const struct value *version, const char *scheme)
{
    const char *text = value_get_text(version);
    if (!*text)
        return call_fail(call, "a version cannot be empty");
    if (!render_charge_steps(call->render, 50 + 2 * version->string.length))
        return nullptr;
    if (text_equal(scheme, "loose"))
        return create_loose_key(text);
    bool is_semantic = !text_equal(scheme, "strict");
    scoped(regex) struct regex *form =
        regex_create(is_semantic ? "[0-9]+(\\.[0-9]+){2}(-[0-9A-Za-z.-]+)?(\\+[0-9A-Za-z.-]+)?\\Z"
                                 : "[0-9]+(\\.[0-9]+){1,2}([ab][0-9]+)?\\Z",
                     REGEX_ANCHORED, call->render->err);
    if (!form || regex_search(form, text, strlen(text), 0, call->render->err) <= 0)
        return call_fail(call, "'%.60s' is not a %s version", text, scheme);
    return create_prerelease_key(text, is_semantic);
}

[[nodiscard]] static struct value *compare_versions(struct builtin_call_args *call)
{
    static const char *const operators[][2] = {{"==", "eq"}, {"==", "="}, {"!=", "ne"},
                                               {"!=", "<>"}, {"<", "lt"}, {"<=", "le"},
                                               {">", "gt"},  {">=", "ge"}};
    const char *expected = get_text_or_default(call->arg[1], "eq");
    const char *symbol = nullptr;
    for (size_t i = 0; i < ARRAY_LEN(operators); i++) {
        if (text_equal(expected, operators[i][0]) || text_equal(expected, operators[i][1]))
            symbol = operators[i][0];
    }
    if (!symbol)
        return call_fail(call, "the operator must be one of ==, !=, <, <=, > and >=");
    const char *scheme =
        get_text_or_default(call->arg[3], value_is_truthy(call->arg[2]) ? "strict" : "loose");
    if (!text_is_one_of(scheme, (const char *[]){"loose", "strict", "semver", "semantic", nullptr}))
        return call_fail(call, "version_type must be 'loose', 'strict' or 'semver'");
    autovalue struct value *left = create_version_key(call, call->input, scheme);
    autovalue struct value *right = left ? create_version_key(call, call->arg[0], scheme) : nullptr;
    if (!right)
        return nullptr;
    int condition_result = render_compare(call->render, symbol, left, right);
    if (condition_result < 0 && call->render->err->kind == ERROR_UNCLASSIFIED)
        return call_fail(call, "'%.60s' and '%.60s' have different forms",
                         value_get_text(call->input), value_get_text(call->arg[0]));
    return condition_to_value(condition_result);
}

const struct builtin version_tests[] = {
    {"version", compare_versions, INPUT_TEXT, "version!% operator$ strict version_type$"},
    {"version_compare", compare_versions, INPUT_TEXT, "version!% operator$ strict version_type$"},
    {0},
};
