/* Finds a lookup by name and runs it. */
#include "table.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/text.h"
#include "e2c/workflow/lookup_log.h"

#include <errno.h>
#include <string.h>

static const struct lookup *const tables[] = {data_lookups, file_lookups, system_lookups};

static const struct lookup *find_in_table(const struct lookup *table, const char *name)
{
    if (text_starts_with(name, "ansible.builtin.") || text_starts_with(name, "ansible.legacy.") ||
        text_starts_with(name, "community.general."))
        name = strrchr(name, '.') + 1;
    for (; table->name; table++) {
        if (text_equal(table->name, name))
            return table;
    }
    return nullptr;
}

static const struct lookup *find_lookup(const char *name)
{
    const struct lookup *match = nullptr;
    for (size_t i = 0; i < ARRAY_LEN(tables) && !match; i++)
        match = find_in_table(tables[i], name);
    return match;
}

bool lookup_exists(const char *name)
{
    return find_lookup(name);
}

bool lookup_is_pure(const char *name)
{
    return find_in_table(data_lookups, name);
}

[[nodiscard]] static int set_unknown_lookup_error(const char *name, struct error *err)
{
    autovalue struct value *names = value_list();
    const char *suggestion = nullptr;
    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        for (const struct lookup *item = tables[i]; item->name; item++) {
            list_add(names, strchr(item->name, '.') ? nullptr : value_string(item->name));
            suggestion = suggestion
                             ? suggestion
                             : text_find_closest(name, (const char *[]){item->name, nullptr});
        }
    }
    autofree char *name_list = text_join(names, ", ");
    error_set(err, "there is no lookup named '%s'", name);
    err->kind = ERROR_TEMPLATE_MISUSE;
    return suggestion ? error_hint(err, "did you mean '%s'?", suggestion)
                      : error_hint(err, "e2c has: %s", name_list);
}

int lookup_check_options(const struct value *options, const char *option_names, struct error *err)
{
    autovalue struct value *names = text_split(option_names ? option_names : "", ' ');
    MAP_EACH (entry, options) {
        autofree char *name = value_to_text(entry->key);
        if (list_has_text(names, name))
            continue;
        error_set(err, "the option '%s' is not supported", name);
        err->kind = ERROR_TEMPLATE_MISUSE;
        return option_names ? error_hint(err, "it takes: %s", option_names) : -1;
    }
    return 0;
}

struct value *lookup_parse_inline_options(const struct lookup_call *call, const char *term,
                                          struct value *words, struct error *err)
{
    autovalue struct value *split_words = shell_split(term, err);
    if (!split_words)
        return nullptr;
    struct value *options = value_map();
    map_update(options, call->options);
    LIST_EACH (word, split_words) {
        const char *equals = strchr(value_get_text(word), '=');
        if (equals)
            map_put(options,
                    value_bytes(value_get_text(word), (size_t)(equals - value_get_text(word))),
                    value_string(equals + 1));
        else
            list_add(words, value_ref(word));
    }
    return options;
}

bool lookup_get_flag(const struct value *options, const char *name, bool fallback)
{
    static const char *const true_words[] = {"y", "yes", "on", "1", "true", "t", nullptr};
    const struct value *flag = map_get(options, name);
    if (!value_get_text(flag))
        return flag ? value_is_truthy(flag) : fallback;
    autofree char *word = text_to_lower(value_get_text(flag));
    return text_is_one_of(word, true_words);
}

void lookup_add_lines(struct value *list, const struct buffer *text)
{
    for (size_t offset = 0; offset < text->length;) {
        const char *line = text->data + offset;
        const char *end = memchr(line, '\n', text->length - offset);
        size_t length = end ? (size_t)(end - line) : text->length - offset;
        list_add(list, value_bytes(line, length - (length > 0 && line[length - 1] == '\r')));
        offset += length + 1;
    }
}

[[nodiscard]] static int run_lookup(const struct lookup *lookup, const struct lookup_call *call,
                                    struct error *err)
{
    if (lookup_check_options(call->options, lookup->options, err) < 0)
        return -1;
    if (lookup->run)
        return lookup->run(call, err);
    LIST_EACH (term, call->terms) {
        if (term->type == VALUE_NULL || term->type >= VALUE_LIST)
            return error_set(err, "it takes strings, not %s", value_get_type_name(term));
        autofree char *text = value_to_text(term);
        if (lookup->each_text(call, text, err) < 0)
            return -1;
    }
    return 0;
}

struct value *lookup_run(const char *name, const struct value *terms, const struct value *options,
                         const struct template_scope *scope, const struct value *search_directories,
                         struct error *err)
{
    const struct lookup *lookup = find_lookup(name);
    if (!lookup) {
        (void)set_unknown_lookup_error(name, err);
        return nullptr;
    }
    autovalue struct value *results = value_list();
    bool is_private = false;
    struct lookup_call call = {
        terms, options, scope, search_directories, results, .has_read_private_file = &is_private};
    if (run_lookup(lookup, &call, err) == 0) {
        lookup_log_add(name, terms, results);
        if (is_private)
            lookup_log_hide(name, terms, results);
        return STEAL(results);
    }
    if (err->code == EPERM && access_policy_is_enabled())
        err->kind = ERROR_ACCESS_DENIED; /* so that errors='ignore' does not hide a denial */
    /* An error with a location comes from a template that the lookup rendered. */
    if (!err->location.file && err->kind != ERROR_TEMPLATE_LIMIT && !strchr(lookup->name, '.'))
        error_wrap(err, "lookup '%s'", lookup->name);
    return nullptr;
}

char *lookup_analyze_access(const char *name, const char *term, const struct value *directories,
                            struct source_location location)
{
    autoerror struct error ignored = {0};
    const struct lookup *lookup = name ? find_lookup(name) : nullptr;
    bool runs = lookup && text_is_one_of(lookup->name, (const char *[]){"pipe", "lines", nullptr});
    if (!name)
        (void)access_policy_check(location, &ignored,
                                  "use a lookup whose name is known only at run time");
    if (runs || !name)
        (void)access_policy_check_command(runs ? term : nullptr, location, &ignored);
    if (!term || !lookup || !find_in_table(file_lookups, name))
        return nullptr;
    struct lookup_call call = {.directories = directories, .location = location};
    autovalue struct value *words = value_list();
    bool is_table = text_is_one_of(lookup->name, (const char *[]){"csvfile", "ini", nullptr});
    autovalue struct value *options =
        is_table ? lookup_parse_inline_options(&call, term, words, &ignored) : nullptr;
    const char *file = is_table ? map_get_text(options, "file") : term;
    bool renders = text_equal(lookup->name, "template");
    autofree char *path =
        file ? lookup_find_file(&call, renders ? "templates" : "files", file, &ignored) : nullptr;
    return renders ? STEAL(path) : nullptr;
}
