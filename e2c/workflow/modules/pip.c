/* pip, through the node's pip program. */
#include "modules.h"
#include "tools.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>

[[nodiscard]] static int run_creator(struct tools *tools, struct value *argv, const char *directory,
                                     struct error *err)
{
    if (map_get_bool(tools->call->args, "virtualenv_site_packages", false))
        list_add(argv, value_string("--system-site-packages"));
    list_add(argv, value_string(directory));
    return tools_run_checked(tools, argv, err) < 0 ? -1 : 1;
}

/* Returns 1 if the environment was created, 0 if it existed, or -1. */
[[nodiscard]] static int make_environment(struct tools *tools, const char *directory,
                                          struct error *err)
{
    const struct value *args = tools->call->args;
    autofree char *resolved_directory = path_join(tools->directory ?: "", directory);
    autofree char *activate = path_join(resolved_directory, "bin/activate");
    int exists = node_path_exists(tools->call, activate, err);
    if (exists)
        return exists < 0 ? -1 : 0;
    const char *python = map_get_text(args, "virtualenv_python");
    autovalue struct value *argv =
        map_get(args, "virtualenv_command") ? value_list() : WORDS("virtualenv");
    if (words_add_split(argv, args, "virtualenv_command", err) < 0)
        return -1;
    if (python)
        list_add(argv, value_printf("-p%s", python));
    int created = run_creator(tools, STEAL(argv), directory, err);
    if (created >= 0 || err->code != ENOENT || map_get(args, "virtualenv_command"))
        return created;
    error_clear(err);
    return run_creator(tools, WORDS(python ?: "python3", "-m", "venv"), directory, err);
}

/* A name given as text was split at its commas, also those in "a>1,<2" and "a[b,c]". */
static struct value *list_requirement_names(const struct value *args)
{
    struct value *names = value_list();
    LIST_EACH (item, map_get(args, "name")) {
        autofree char *part = text_trim(value_get_text(item));
        size_t count = value_get_count(names);
        const char *last = count ? value_get_text(list_get(names, count - 1)) : nullptr;
        if (last && part[0] &&
            (strchr("<>=!~", part[0]) || (strchr(last, '[') && !strchr(last, ']')))) {
            list_add(names, value_printf("%s,%s", last, part));
            list_remove(names, count - 1);
        } else if (part[0]) {
            list_add(names, value_string(part));
        }
    }
    return names;
}

[[nodiscard]] static int add_names(struct value *argv, const struct value *args, struct error *err)
{
    autovalue struct value *names = list_requirement_names(args);
    const char *version = map_get_text(args, "version") ?: "";
    if (version[0] && value_get_count(names) != 1)
        return error_set(err,
                         "'version' needs exactly one name; put versions in the names instead");
    const char *relation = !version[0] || strchr("<>=!~", version[0]) ? "" : "==";
    LIST_EACH (name, names) {
        if (map_get_bool(args, "editable", false))
            list_add(argv, value_string("-e"));
        list_add(argv, value_printf("%s%s%s", value_get_text(name), relation, version));
    }
    return 0;
}

[[nodiscard]] static struct value *build_pip_command(const struct value *pip,
                                                     const struct value *args, struct error *err)
{
    const char *state = map_get_text(args, "state") ?: "present";
    autovalue struct value *argv = value_copy(pip);
    words_add(argv, text_equal(state, "absent") ? WORDS("uninstall", "-y") : WORDS("install"));
    if (text_equal(state, "latest") || text_equal(state, "forcereinstall"))
        list_add(argv, value_string("-U"));
    if (text_equal(state, "forcereinstall"))
        list_add(argv, value_string("--force-reinstall"));
    if (words_add_split(argv, args, "extra_args", err) < 0 || add_names(argv, args, err) < 0)
        return nullptr;
    if (map_get_text(args, "requirements"))
        words_add(argv, WORDS("-r", map_get_text(args, "requirements")));
    return STEAL(argv);
}

static bool has_login(const char *word)
{
    const char *separator = strstr(word, "://");
    return separator && separator[3 + strcspn(separator + 3, "/@")] == '@' &&
           !strstr(word, "ssh://");
}

/* Returns the environment variable equivalent to the option `word`, which may have its value
 * attached; or NULL. */
static const char *get_option_variable(const char *word)
{
    static const char *const options[][2] = {{"-i", "PIP_INDEX_URL"},
                                             {"--index-url", "PIP_INDEX_URL"},
                                             {"--extra-index-url", "PIP_EXTRA_INDEX_URL"},
                                             {"-f", "PIP_FIND_LINKS"},
                                             {"--find-links", "PIP_FIND_LINKS"},
                                             {"--proxy", "PIP_PROXY"}};
    for (size_t i = 0; i < ARRAY_LEN(options); i++) {
        size_t length = strlen(options[i][0]);
        if (text_starts_with(word, options[i][0]) &&
            (length == 2 || !word[length] || word[length] == '='))
            return options[i][1];
    }
    return nullptr;
}

/* Returns `argv` without the URLs that hold a login. Those of options and git repositories go into
 * `env`, and the other requirements into the lines of `requirements`. */
static struct value *remove_logins(const struct value *argv, struct value *env,
                                   struct buffer *requirements)
{
    struct value *public_argv = value_list();
    for (size_t i = 0; i < value_get_count(argv); i++) {
        const char *word = value_get_text(list_get(argv, i));
        const char *variable = get_option_variable(word);
        const char *next = value_get_text(list_get(argv, i + 1)) ?: "";
        bool is_separate =
            variable && !strstr(word, "://") && !strchr(word, '=') && has_login(next);
        const char *git_url = strstr(word, "git+http");
        if (variable && (is_separate || has_login(word))) {
            const char *url = is_separate      ? next
                              : word[1] == '-' ? strchr(word, '=') + 1
                                               : word + 2;
            bool is_list = map_get(env, variable) && !text_equal(variable, "PIP_INDEX_URL");
            map_set(env, variable,
                    value_printf("%s%s%s", is_list ? map_get_text(env, variable) : "",
                                 is_list ? " " : "", url));
            i += is_separate;
        } else if (git_url) {
            git_url += strlen("git+");
            autofree char *url = git_move_login_to_environment(git_url, env);
            list_add(public_argv, value_printf("%.*s%s", (int)(git_url - word), word, url));
        } else if (has_login(word)) {
            const char *previous =
                value_get_text(list_get(public_argv, value_get_count(public_argv) - 1));
            bool is_value =
                text_is_one_of(previous, (const char *const[]){"-r", "-c", "-e", "--requirement",
                                                               "--constraint", nullptr});
            buffer_printf(requirements, "%s %s\n", is_value ? previous : "", word);
            if (is_value)
                list_remove(public_argv, value_get_count(public_argv) - 1);
        } else {
            list_add(public_argv, value_string(word));
        }
    }
    return public_argv;
}

/* Other users of the node can read a command line. */
[[nodiscard]] static int run_without_logins(struct tools *tools, const struct value *argv,
                                            struct error *err)
{
    autobuffer struct buffer requirements = {0};
    autovalue struct value *public_argv = remove_logins(argv, tools->env, &requirements);
    if (requirements.length == 0)
        return tools_run_checked(tools, STEAL(public_argv), err);
    scoped_scratch struct scratch file = scratch_choose_path(tools->call, nullptr, ".txt");
    if (scratch_write_private(&file, nullptr, requirements.data, err) < 0)
        return -1;
    words_add(public_argv, WORDS("-r", file.path));
    return tools_run_checked(tools, STEAL(public_argv), err);
}

[[nodiscard]] static char *list_installed(struct tools *tools, const struct value *pip,
                                          struct error *err)
{
    struct value *argv = value_copy(pip);
    words_add(argv, WORDS("list", "--format=freeze"));
    return tools_run_checked(tools, argv, err) < 0 ? nullptr : xstrdup(tools_get_output(tools));
}

/* pip reinstalls a package from a repository or directory each time, so its output does not show a
 * change. */
static bool needs_comparing(const struct value *args)
{
    LIST_EACH (name, map_get(args, "name")) {
        if (strstr(value_get_text(name), "://"))
            return true;
    }
    return map_get(args, "requirements");
}

[[nodiscard]] static struct value *install_packages(struct tools *tools, const struct value *pip,
                                                    struct error *err)
{
    const struct value *args = tools->call->args;
    autofree char *before = nullptr;
    if (needs_comparing(args) && !(before = list_installed(tools, pip, err)))
        return nullptr;
    autovalue struct value *argv = build_pip_command(pip, args, err);
    if (!argv || run_without_logins(tools, argv, err) < 0)
        return nullptr;
    autovalue struct value *result = value_copy(tools->last);
    bool changed = strstr(tools_get_output(tools), "Successfully installed") ||
                   strstr(tools_get_output(tools), "Successfully uninstalled");
    autofree char *after = nullptr;
    if (before && !(after = list_installed(tools, pip, err)))
        return nullptr;
    map_set(result, "changed", value_bool(before ? !text_equal(before, after) : changed));
    return STEAL(result);
}

[[nodiscard]] static int validate_pip_arguments(const struct value *args, struct error *err)
{
    if (!map_get(args, "name") && !map_get(args, "requirements"))
        return error_set(err, "one of the following is required: name, requirements");
    if (map_get(args, "version") && text_equal(map_get_text(args, "state"), "latest"))
        return error_set(err, "version is incompatible with state=latest");
    return check_mutually_exclusive(args, "name", "requirements", err) < 0
               ? -1
               : check_mutually_exclusive(args, "executable", "virtualenv", err);
}

static void check_pip(const struct value *args, struct source_location location,
                      struct diagnostics *diagnostics)
{
    check_rule(validate_pip_arguments, args, location, diagnostics);
}

[[nodiscard]] static struct value *expand_paths(const struct module_call *call, struct error *err)
{
    static const char *const names[] = {"virtualenv", "requirements", "executable"};
    autovalue struct value *args = build_node_arguments(call);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        autofree char *path = nullptr;
        if (map_get_text(args, names[i]) &&
            !(path = node_expand_path(call, map_get_text(args, names[i]), err)))
            return nullptr;
        map_set(args, names[i], value_string(path));
    }
    return STEAL(args);
}

[[nodiscard]] static struct value *run_pip(const struct module_call *call, struct error *err)
{
    autovalue struct value *args =
        validate_pip_arguments(call->args, err) < 0 ? nullptr : expand_paths(call, err);
    if (!args)
        return nullptr;
    struct module_call expanded = *call;
    expanded.args = args;
    const char *directory = map_get_text(args, "virtualenv");
    scoped_tools struct tools tools = tools_begin(&expanded);
    tools.directory = map_get_text(args, "chdir");

    map_set(tools.env, "PIP_DISABLE_PIP_VERSION_CHECK", value_string("1"));
    int created = directory ? make_environment(&tools, directory, err) : 0;
    autovalue struct value *pip = directory ? LIST(value_printf("%s/bin/python", directory),
                                                   value_string("-m"), value_string("pip"))
                                  : map_get(args, "executable")
                                      ? WORDS(map_get_text(args, "executable"))
                                      : WORDS("python3", "-m", "pip");
    bool is_idle = !map_get(args, "requirements") && value_get_count(map_get(args, "name")) == 0;
    struct value *result = created < 0 ? nullptr
                           : is_idle   ? value_map()
                                       : install_packages(&tools, pip, err);
    if (!result)
        return tools_make_failure_result(&tools, err);
    static const char *const echoed[] = {"name", "version", "requirements", "virtualenv"};
    for (size_t i = 0; i < ARRAY_LEN(echoed); i++)
        map_set(result, echoed[i], value_ref(map_get(args, echoed[i])) ?: value_null());
    map_set(result, "state", value_string(map_get_text(args, "state") ?: "present"));
    map_set(result, "changed", value_bool(created || map_get_bool(result, "changed", false)));
    return result;
}

const struct module pip_module = {
    .name = "pip",
    .arguments =
        (const struct argument[]){
            {"name", ARGUMENT_LIST},
            {"version"},
            {"requirements"},
            {"state", .choices = "absent forcereinstall latest present"},
            {"virtualenv"},
            {"virtualenv_command"},
            {"virtualenv_python"},
            {"virtualenv_site_packages", ARGUMENT_BOOL},
            {"extra_args"},
            {"editable", ARGUMENT_BOOL},
            {"chdir"},
            {"executable"},
            {nullptr},
        },
    .check = check_pip,
    .run = run_pip,
    .traits = MODULE_OVERLAPS,
};
