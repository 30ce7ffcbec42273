/* From command-line flags to struct run_options. */
#include "field.h"

#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"

int options_split_names(const char *flag_name, const struct value *words, struct value **names,
                        struct error *err)
{
    LIST_EACH (word, words) {
        autovalue struct value *parts = text_split(value_get_text(word), ',');
        LIST_EACH (part, parts) {
            autofree char *name = text_trim(value_get_text(part));
            if (*name == '\0')
                continue;
            if (list_has_text(*names, name)) {
                error_set(err, "--%s names '%s' twice", flag_name, name);
                return error_status(err, STATUS_USAGE);
            }
            *names = *names ?: value_list();
            list_add(*names, value_string(name));
        }
        if (!*names) {
            error_set(err, "--%s needs at least one name", flag_name);
            return error_status(err, STATUS_USAGE);
        }
    }
    return 0;
}

[[nodiscard]] static struct value *parse_names(const struct run_option *option,
                                               const struct value *words, struct error *err)
{
    autovalue struct value *names = nullptr;
    if (options_split_names(option->flag.name, words, &names, err) < 0)
        return nullptr;
    if (option_check_names(option, names, err) == 0)
        return STEAL(names);
    error_wrap(err, "--%s", option->flag.name);
    return nullptr;
}

[[nodiscard]] static struct value *parse_scalar(const struct run_option *option, const char *text,
                                                struct error *err)
{
    char *end = nullptr;
    autovalue struct value *value = option->type == OPTION_COUNT ? value_int(strtol(text, &end, 10))
                                    : option->type == OPTION_SECONDS
                                        ? value_float(strtod(text, &end))
                                        : value_string(text);
    const char *unit = option->type == OPTION_SECONDS ? "s" : "";
    bool is_complete = !end || (end != text && (*end == '\0' || text_equal(end, unit)));
    if (is_complete && option_accepts_value(option, value))
        return STEAL(value);
    autofree char *expected = option->type == OPTION_COUNT
                                  ? xasprintf("an integer from 0 to %d", MAX_OPTION_COUNT)
                              : option->type == OPTION_SECONDS ? xstrdup("a number of seconds")
                                                               : xstrdup("quick, full or none");
    error_set(err, "--%s takes %s, not '%s'", option->flag.name, expected, text);
    return nullptr;
}

[[nodiscard]] static struct value *parse_option(const struct run_option *option,
                                                const struct value *flags, struct error *err)
{
    autofree char *list_key = xasprintf("%s[]", option->flag.name);
    const struct value *words = map_get(flags, list_key);
    switch (option->type) {
    case OPTION_SWITCH:
    case OPTION_TEXT:
        return value_ref(map_get(flags, option->flag.name));
    case OPTION_WORDS:
        return value_ref(words);
    case OPTION_NAMES:
        return parse_names(option, words, err);
    case OPTION_SETTINGS:
        return settings_parse(words, err);
    default:
        return parse_scalar(option, map_get_text(flags, option->flag.name), err);
    }
}

int options_parse(struct run_options *options, const struct value *flags, struct value *storage,
                  struct error *err)
{
    RUN_OPTION_EACH (option) {
        if (!map_get(flags, option->flag.name))
            continue;
        struct value *value = parse_option(option, flags, err);
        if (!value)
            return error_status(err, STATUS_USAGE);
        option_set_value(option, options, value, storage);
    }
    return 0;
}
