/* Modules that define variables: set_fact and include_vars. */
#include "../run.h"
#include "actions.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/files.h"
#include "e2c/base/regex.h"
#include "e2c/base/text.h"

#include <string.h>

/* Ansible converts these four words to booleans, whatever their source. */
static struct value *convert_fact_value(const struct value *value)
{
    bool is_short = value_get_text(value) && value->string.length <= strlen("false");
    autofree char *word = is_short ? text_to_lower(value_get_text(value)) : nullptr;
    if (text_equal(word, "true") || text_equal(word, "yes"))
        return value_bool(true);
    if (text_equal(word, "false") || text_equal(word, "no"))
        return value_bool(false);
    return value_ref(value);
}

[[nodiscard]] static struct value *define_facts(const struct variable_scope *,
                                                const struct value *args, struct error *err)
{
    autovalue struct value *facts = value_map();
    MAP_EACH (entry, args) {
        autofree char *name = value_to_text(entry->key);
        if (!is_variable_name(name)) {
            error_at(err, entry->key->location, "'%s' cannot name a variable", name);
            return nullptr;
        }
        if (strcmp(name, "cacheable") != 0)
            map_set(facts, name, convert_fact_value(entry->value));
    }
    return MAP({"ansible_facts", STEAL(facts)});
}

[[nodiscard]] static struct value *run_set_fact(const struct module_call *call, struct error *err)
{
    return define_facts(&call->task->var_scope, call->args, err);
}

static void check_set_fact(const struct value *args, struct source_location location,
                           struct diagnostics *diagnostics)
{
    if (value_get_count(args) == (map_get(args, "cacheable") ? 1 : 0))
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "set_fact needs at least one 'name: value'");
    MAP_EACH (entry, args) {
        if (!has_template(entry->key) && !is_variable_name(value_get_text(entry->key)))
            diagnose(diagnostics, SEVERITY_ERROR, entry->key->location,
                     "'%s' cannot name a variable", value_get_text(entry->key));
    }
}

const struct module set_fact_module = {
    .name = "set_fact",
    .arguments = (const struct argument[]){{"cacheable", ARGUMENT_BOOL}, {nullptr}},
    .define_variables = define_facts,
    .check = check_set_fact,
    .run = run_set_fact,
    .traits = MODULE_ON_CONTROLLER | MODULE_ANY_ARGUMENT | MODULE_SETS_VARIABLES,
};

[[nodiscard]] static int matches_pattern(const char *pattern, const char *suffix, const char *name,
                                         struct error *err)
{
    autofree char *full_pattern = xasprintf("%s%s", pattern, suffix);
    scoped(regex) struct regex *regex = regex_create(full_pattern, 0, err);
    return regex ? regex_search(regex, name, strlen(name), 0, err) : -1;
}

/* Returns 1 if the file `name` in the directory is to be read, 0 if not, or -1. */
[[nodiscard]] static int is_selected(const struct value *args, const char *name, struct error *err)
{
    const char *pattern = map_get_text(args, "files_matching");
    int found = pattern ? matches_pattern(pattern, "", name, err) : 1;
    if (found <= 0)
        return found;
    LIST_EACH (item, map_get(args, "ignore_files")) {
        autofree char *ignored = value_to_text(item);
        if ((found = matches_pattern(ignored, "$", name, err)) != 0)
            return found < 0 ? -1 : 0;
    }
    const char *dot = strrchr(name, '.');
    const char *extension = dot ? dot + 1 : "";
    const struct value *extensions = map_get(args, "extensions");
    if (extensions
            ? list_has_text(extensions, extension)
            : text_is_one_of(extension, (const char *const[]){"yaml", "yml", "json", nullptr}))
        return 1;
    if (map_get_bool(args, "ignore_unknown_extensions", false))
        return 0;
    error_set(err, "%s does not have the extension of a file of variables", name);
    return error_hint(err, "give 'ignore_unknown_extensions: true', or list it in 'extensions'");
}

/* A directory's files come before those of its subdirectories. */
[[nodiscard]] static int list_directory(const struct value *args, const char *directory,
                                        int64_t depth, struct value *paths, struct error *err)
{
    enum { MAX_DEPTH = 32 };
    int64_t limit = map_get_int(args, "depth", 0);
    if (depth > (limit > 0 ? limit : MAX_DEPTH))
        return 0;
    autovalue struct value *names = directory_list(directory, err);
    if (!names)
        return -1;
    autovalue struct value *subdirectories = value_list();
    LIST_EACH (name, names) {
        autofree char *path = path_join(directory, value_get_text(name));
        /* It may be a link that leads out of `directory`. */
        if (access_policy_check_read(path, (struct source_location){0}, err) < 0)
            return -1;
        bool is_directory = path_is_directory(path);
        int selected = is_directory ? 1 : is_selected(args, value_get_text(name), err);
        if (selected < 0)
            return -1;
        if (selected)
            list_add(is_directory ? subdirectories : paths, value_string(path));
    }
    LIST_EACH (subdirectory, subdirectories) {
        if (list_directory(args, value_get_text(subdirectory), depth + 1, paths, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static struct value *include_vars_read(const struct variable_scope *view,
                                                     const struct value *args, struct error *err)
{
    const char *directory = map_get_text(args, "dir");
    const char *source = directory ? directory : map_get_text(args, "file");
    autofree char *source_path = scope_find_source(view, source ? source : "", "vars", err);
    autovalue struct value *paths = directory ? value_list() : LIST(value_string(source_path));
    if (!source_path || (directory && list_directory(args, source_path, 1, paths, err) < 0))
        return nullptr;
    autovalue struct value *merged = value_map();
    LIST_EACH (path, paths) {
        autovalue struct value *variables =
            variables_file_read(view->play, value_get_text(path), err);
        if (!variables)
            return nullptr;
        map_update(merged, variables);
    }
    const char *name = map_get_text(args, "name");
    return MAP({"ansible_included_var_files", STEAL(paths)},
               {"ansible_facts", name ? MAP({name, STEAL(merged)}) : STEAL(merged)});
}

[[nodiscard]] static struct value *run_include_vars(const struct module_call *call,
                                                    struct error *err)
{
    return include_vars_read(&call->task->var_scope, call->args, err);
}

static void check_include_vars(const struct value *args, struct source_location location,
                               struct diagnostics *diagnostics)
{
    if (!map_get(args, "file") == !map_get(args, "dir"))
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "include_vars needs either 'file' or 'dir'");
}

const struct module include_vars_module = {
    .name = "include_vars",
    .arguments = (const struct argument[]){{"file", ARGUMENT_TEXT},
                                           {"dir", ARGUMENT_TEXT},
                                           {"name", ARGUMENT_TEXT},
                                           {"depth", ARGUMENT_INT},
                                           {"files_matching", ARGUMENT_TEXT},
                                           {"ignore_files", ARGUMENT_LIST},
                                           {"extensions", ARGUMENT_LIST},
                                           {"ignore_unknown_extensions", ARGUMENT_BOOL},
                                           {"hash_behaviour", ARGUMENT_TEXT, .choices = "replace"},
                                           {nullptr}},
    .free_form = "file",
    .define_variables = include_vars_read,
    .check = check_include_vars,
    .run = run_include_vars,
    .traits = MODULE_ON_CONTROLLER | MODULE_LOADS_VARIABLES | MODULE_RERUNS_ON_RESUME,
};
