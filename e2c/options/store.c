/* Options in provenance.json, sweep.json, state.json and the checkpoint of a run. */
#include "field.h"

#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"

/* NULL if `store` does not hold `option`. */
static const char *get_key(const struct run_option *option, enum option_store store)
{
    static const enum option_trait required_traits[STORE_COUNT] = {
        [STORE_PROVENANCE] = OPTION_RECORDED,
        [STORE_SWEEP] = OPTION_RECORDED,
        [STORE_STATE] = OPTION_INHERITED,
        [STORE_CHECKPOINT] = OPTION_RESUMED,
        [STORE_ARCHIVE] = OPTION_REPRODUCED};
    if (!(option->traits & required_traits[store]) ||
        (store == STORE_SWEEP && !(option->commands & COMMAND_SWEEP)))
        return nullptr;
    return option->store_keys[store] ?: option->key;
}

static struct value *encode_option(const struct run_option *option,
                                   const struct run_options *options, enum option_store store)
{
    autovalue struct value *value = option_get_value(option, options);
    enum validation validation = VALIDATE_QUICK;
    if (option->type == OPTION_SETTINGS)
        return settings_to_words(value);
    if (option->type == OPTION_VALIDATION && store != STORE_PROVENANCE &&
        validation_parse(value_get_text(value), &validation))
        return value_int(validation);
    if (!value && store == STORE_SWEEP && option->type != OPTION_TEXT)
        return option_get_default(option);
    return STEAL(value);
}

struct value *options_save(const struct run_options *options, enum option_store store)
{
    struct value *saved = value_map();
    RUN_OPTION_EACH (option) {
        const char *key = get_key(option, store);
        if (key)
            map_set(saved, key, encode_option(option, options, store));
    }
    return saved;
}

/* NULL for an absent or null value. */
static const struct value *get_stored_value(const struct run_option *option,
                                            enum option_store store, const struct value *saved)
{
    const char *key = get_key(option, store);
    const struct value *stored = key ? map_get(saved, key) : nullptr;
    return value_is(stored, VALUE_NULL) ? nullptr : stored;
}

/* The inverse of encode_option(). A value of an unexpected type is returned as it is. */
[[nodiscard]] static struct value *decode_option(const struct run_option *option,
                                                 const struct value *stored, struct error *err)
{
    int64_t number = value_as_int(stored, -1);
    if (option->type == OPTION_VALIDATION && number >= 0 && number < VALIDATION_COUNT)
        return value_string(validation_name((enum validation)number));
    if (option->type != OPTION_SETTINGS || !value_is(stored, VALUE_LIST))
        return value_ref(stored);
    LIST_EACH (word, stored) {
        if (!value_get_text(word)) {
            error_set(err, "a recorded --%s is %s", option->flag.name, value_get_type_name(word));
            return nullptr;
        }
    }
    return settings_parse(stored, err);
}

[[nodiscard]] static int check_value(const struct run_option *option, enum option_store store,
                                     const struct value *value, struct error *err)
{
    error_clear(err);
    /* e2c's own files may name a check of a newer version, which must not block `destroy`. */
    if (option_accepts_value(option, value) &&
        (store != STORE_ARCHIVE || option_check_names(option, value, err) == 0))
        return 0;
    autobuffer struct buffer text = {0};
    value_print_repr(&text, value);
    return (err->message ? error_wrap : error_set)(err, "%s is %.200s", get_key(option, store),
                                                   buffer_get_text(&text));
}

int options_load(struct run_options *options, enum option_store store, const struct value *saved,
                 struct value *storage, struct error *err)
{
    RUN_OPTION_EACH (option) {
        if (!get_key(option, store))
            continue;
        const struct value *stored = get_stored_value(option, store, saved);
        autovalue struct value *value = stored ? decode_option(option, stored, err) : nullptr;
        if (stored && (!value || check_value(option, store, value, err) < 0))
            return -1;
        option_set_value(option, options, STEAL(value), storage);
    }
    return 0;
}

struct value *options_normalize(enum option_store store, const struct value *saved,
                                struct error *err)
{
    autovalue struct value *normalized = value_map();
    RUN_OPTION_EACH (option) {
        if (!get_key(option, store))
            continue;
        const struct value *stored = get_stored_value(option, store, saved);
        struct value *value =
            stored ? decode_option(option, stored, err) : option_get_default(option);
        if (!value)
            return nullptr;
        map_set(normalized, option->key, value);
    }
    return STEAL(normalized);
}

const struct run_option *options_reconcile_sweep(struct value *saved, const struct value *current)
{
    autovalue struct value *defaults = options_save(&(struct run_options){0}, STORE_SWEEP);
    RUN_OPTION_EACH (option) {
        const char *key = get_key(option, STORE_SWEEP);
        if (!key)
            continue;
        const struct value *current_value = map_get(current, key);
        /* A sweep that began before the option existed ran with its default. */
        const struct value *saved_value = map_get(saved, key) ?: map_get(defaults, key);
        if (option->traits & OPTION_CHANGEABLE)
            map_set(saved, key, value_ref(current_value));
        else if (saved_value != current_value &&
                 (!saved_value || !current_value || !value_equal(saved_value, current_value)))
            return option;
    }
    return nullptr;
}

struct value *options_format_flags(const struct value *saved)
{
    struct value *flags = value_list();
    RUN_OPTION_EACH (option) {
        const struct value *stored = get_stored_value(option, STORE_PROVENANCE, saved);
        /* An archive holds one run, so --repeat is omitted. */
        if (!get_key(option, STORE_SWEEP) || option_is_default(option, stored))
            continue;
        autovalue struct value *flag = value_printf("--%s", option->flag.name);
        if (option->type == OPTION_SWITCH) {
            list_add(flags, LIST(value_ref(flag)));
        } else if (option->type == OPTION_SECONDS) {
            list_add(flags,
                     LIST(value_ref(flag), value_printf("%.15g", value_as_float(stored, 0))));
        } else if (option->type == OPTION_WORDS || option->type == OPTION_SETTINGS) {
            LIST_EACH (word, stored)
                list_add(flags, LIST(value_ref(flag), value_ref(word)));
        } else {
            autofree char *text =
                option->type == OPTION_NAMES ? text_join(stored, ",") : value_to_text(stored);
            list_add(flags, LIST(value_ref(flag), value_string(text)));
        }
    }
    return flags;
}
