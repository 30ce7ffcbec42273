/* apt, through the node's apt-get and dpkg-query. */
#include "modules.h"
#include "tools.h"

#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <fnmatch.h>
#include <string.h>

[[nodiscard]] static int read_cache_time(const struct module_call *call, double *time,
                                         struct error *err)
{
    static const char *const stamps[] = {"/var/lib/apt/periodic/update-success-stamp",
                                         "/var/lib/apt/lists"};
    *time = 0;
    for (size_t i = 0; *time == 0 && i < ARRAY_LEN(stamps); i++) {
        autovalue struct value *status = node_stat(call, stamps[i], nullptr, err);
        if (!status)
            return -1;
        *time = map_get_float(status, "mtime", 0);
    }
    return 0;
}

/* A fresh machine often runs its own update as it boots, and holds the lock. */
[[nodiscard]] static int update_with_retries(struct tools *tools, struct error *err)
{
    const struct value *args = tools->call->args;
    double max_delay_s = (double)map_get_int(args, "update_cache_retry_max_delay", 12);
    for (int attempt = 1;; attempt++) {
        struct value *argv = WORDS("apt-get", "-q", "-o", "APT::Update::Error-Mode=any", "update");
        if (tools_run_checked(tools, argv, err) == 0)
            return 0;
        if (!tools->last || attempt >= map_get_int(args, "update_cache_retries", 5))
            return error_wrap(err, "Failed to update apt cache");
        error_clear(err);
        if (loop_sleep(fmin(ldexp(1, attempt - 1), max_delay_s), err) < 0)
            return -1;
    }
}

[[nodiscard]] static int update_cache(struct tools *tools, struct value *result, struct error *err)
{
    const struct value *args = tools->call->args;
    double valid = (double)map_get_int(args, "cache_valid_time", 0);
    double before = 0, after = 0;
    if (read_cache_time(tools->call, &before, err) < 0)
        return -1;
    bool is_due = (map_get_bool(args, "update_cache", false) || valid > 0) &&
                  (valid <= 0 || before + valid < clock_wall());
    if (is_due &&
        (update_with_retries(tools, err) < 0 || read_cache_time(tools->call, &after, err) < 0))
        return -1;
    map_set(result, "cache_updated", value_bool(is_due && after != before));
    map_set(result, "cache_update_time", value_int((int64_t)(is_due ? after : before)));
    return 0;
}

static struct value *build_apt_command(const struct value *args, const char *verb)
{
    static const char *const switches[][2] = {
        {"purge", "--purge"},
        {"force", "--force-yes"},
        {"autoremove", "--auto-remove"},
        {"only_upgrade", "--only-upgrade"},
        {"fail_on_autoremove", "--no-remove"},
        {"allow_unauthenticated", "--allow-unauthenticated"},
        {"allow_downgrade", "--allow-downgrades"},
        {"allow_change_held_packages", "--allow-change-held-packages"},
    };
    struct value *argv = WORDS("apt-get", "-q", "-y");
    list_add(argv, value_printf("-oDPkg::Lock::Timeout=%lld",
                                (long long)map_get_int(args, "lock_timeout", 60)));
    autovalue struct value *dpkg =
        text_split(map_get_text(args, "dpkg_options") ?: "force-confdef,force-confold", ',');
    LIST_EACH (option, dpkg) {
        if (option->string.length > 0)
            list_add(argv, value_printf("-oDpkg::Options::=--%s", value_get_text(option)));
    }
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        if (map_get_bool(args, switches[i][0], false))
            list_add(argv, value_string(switches[i][1]));
    }
    if (map_get(args, "install_recommends"))
        list_add(argv, value_printf("-oAPT::Install-Recommends=%s",
                                    map_get_bool(args, "install_recommends", true) ? "yes" : "no"));
    if (map_get_text(args, "default_release"))
        words_add(argv, WORDS("-t", map_get_text(args, "default_release")));
    if (text_equal(verb, "upgrade"))
        list_add(argv, value_string("--with-new-pkgs"));
    if (text_equal(map_get_text(args, "state"), "fixed"))
        list_add(argv, value_string("--fix-broken"));
    words_add(argv, WORDS(verb, "--"));
    return argv;
}

/* Runs apt-get `verb` on `packages`, and takes ownership of them. Returns 1 if anything changed, 0
 * if not, or -1. */
[[nodiscard]] static int run_verb(struct tools *tools, const char *verb, struct value *packages,
                                  struct value *result, struct error *err)
{
    struct value *argv = build_apt_command(tools->call->args, verb);
    words_add(argv, packages);
    if (tools_run_checked(tools, argv, err) < 0)
        return -1;
    static const char *const streams[] = {"stdout", "stderr", "stdout_lines", "stderr_lines"};
    for (size_t i = 0; i < ARRAY_LEN(streams); i++)
        map_set(result, streams[i], value_ref(map_get(tools->last, streams[i])));
    const char *output_text = tools_get_output(tools);
    if (text_ends_with(verb, "clean"))
        return text_equal(verb, "clean") || strstr(output_text, "Del ");
    return !strstr(output_text, "\n0 upgraded, 0 newly installed, 0 to remove") ||
           strstr(output_text, "\nSetting up ");
}

/* Returns true if `expected`, as NAME[:ARCH][=VERSION], is in `lines` of "STATUS NAME ARCH
 * VERSION". */
static bool is_installed(const char *expected, const struct value *lines, bool counts_leftovers)
{
    autofree char *name = xstrndup(expected, strcspn(expected, ":="));
    const char *rest = expected + strlen(name);
    autofree char *arch = *rest == ':' ? xstrndup(rest + 1, strcspn(rest + 1, "=")) : xstrdup("*");
    const char *version = strchr(expected, '=') ? strchr(expected, '=') + 1 : "*";
    autofree char *pattern =
        xasprintf("%s %s %s %s", counts_leftovers ? "[!n]*" : "installed", name, arch, version);
    LIST_EACH (line, lines) {
        if (fnmatch(pattern, value_get_text(line), 0) == 0)
            return true;
    }
    return false;
}

/* Returns the packages that are not yet in `state`. */
[[nodiscard]] static struct value *list_pending_packages(struct tools *tools, const char *state,
                                                         struct error *err)
{
    const struct value *args = tools->call->args;
    autovalue struct value *names = convert_to_texts(map_get(args, "name"));
    bool removes = text_equal(state, "absent");
    if (!removes && (!text_equal(state, "present") || map_get_bool(args, "only_upgrade", false)))
        return value_copy(names);
    struct value *argv =
        WORDS("dpkg-query", "--show", "--showformat",
              "${db:Status-Status} ${Package} ${Architecture} ${Version}\\n", "--");
    LIST_EACH (name, names)
        list_add(argv, value_bytes(value_get_text(name), strcspn(value_get_text(name), ":=")));
    if (tools_run(tools, argv, err) < 0)
        return nullptr;
    autovalue struct value *lines = text_split(tools_get_output(tools), '\n');
    struct value *pending = value_list();
    LIST_EACH (name, names) {
        const char *text = value_get_text(name);
        bool is_pattern = strcspn(text, "*?") < strcspn(text, "=");
        bool is_present = is_installed(text, lines, removes && map_get_bool(args, "purge", false));
        if (removes ? is_present : !is_present || is_pattern)
            list_add(pending, value_ref(name));
    }
    return pending;
}

[[nodiscard]] static int change_packages(struct tools *tools, struct value *result,
                                         struct error *err)
{
    const char *state = map_get_text(tools->call->args, "state") ?: "present";
    autovalue struct value *pending = list_pending_packages(tools, state, err);
    if (value_get_count(pending) == 0)
        return pending ? 0 : -1;
    if (text_equal(state, "latest") && list_has_text(pending, "*"))
        return run_verb(tools, "upgrade", nullptr, result, err);
    const char *verb = text_equal(state, "absent") ? "remove" : "install";
    return run_verb(tools, text_equal(state, "build-dep") ? state : verb, STEAL(pending), result,
                    err);
}

[[nodiscard]] static int install_file(struct tools *tools, const char *deb, struct value *result,
                                      struct error *err)
{
    scoped_scratch struct scratch scratch = {0};
    if (strstr(deb, "://"))
        scratch = scratch_choose_path(tools->call, nullptr, ".deb");
    autovalue struct value *source_info = scratch.path
                                              ? download_url(tools->call, deb, scratch.path, err)
                                              : node_stat(tools->call, deb, nullptr, err);
    if (!source_info)
        return -1;
    const char *path = scratch.path ?: map_get_text(source_info, "path");
    if (!path)
        return error_set(err, "the package file %s does not exist", deb);
    return run_verb(tools, "install", LIST(value_printf("%s%s", path[0] == '/' ? "" : "./", path)),
                    result, err);
}

/* Returns NULL unless an upgrade is requested. YAML parses a plain yes or no as a boolean. */
static const char *get_upgrade_verb(const struct value *args)
{
    autofree char *requested = text_to_lower(map_get_text(args, "upgrade") ?: "no");
    if (text_equal(requested, "no") || text_equal(requested, "false"))
        return nullptr;
    return text_equal(requested, "dist") || text_equal(requested, "full") ? "dist-upgrade"
                                                                          : "upgrade";
}

[[nodiscard]] static int apply_state(struct tools *tools, struct value *result, struct error *err)
{
    const struct value *args = tools->call->args;
    if (update_cache(tools, result, err) < 0)
        return -1;
    int changed = 0;
    if (get_upgrade_verb(args))
        changed = run_verb(tools, get_upgrade_verb(args), nullptr, result, err);
    else if (map_get_text(args, "deb"))
        changed = install_file(tools, map_get_text(args, "deb"), result, err);
    else if (value_get_count(map_get(args, "name")) > 0)
        changed = change_packages(tools, result, err);
    else if (text_equal(map_get_text(args, "state"), "fixed"))
        changed = run_verb(tools, "install", nullptr, result, err);
    else if (map_get_bool(args, "autoremove", false))
        changed = run_verb(tools, "autoremove", nullptr, result, err);
    else
        changed = map_get_bool(result, "cache_updated", false);
    static const char *const clean_verbs[] = {"autoclean", "clean"};
    for (size_t i = 0; changed >= 0 && i < ARRAY_LEN(clean_verbs); i++) {
        if (map_get_bool(args, clean_verbs[i], false))
            changed |= run_verb(tools, clean_verbs[i], nullptr, result, err);
    }
    return changed;
}

[[nodiscard]] static int validate_apt_arguments(const struct value *args, struct error *err)
{
    const struct value *state = map_get(args, "state");
    if (map_get(args, "deb") && is_constant(state) && !text_equal(value_get_text(state), "present"))
        return error_set(err, "deb only supports state=present");
    if (check_mutually_exclusive(args, "name", "deb", err) < 0 ||
        (get_upgrade_verb(args) && check_mutually_exclusive(args, "name", "upgrade", err) < 0))
        return -1;
    return get_upgrade_verb(args) ? check_mutually_exclusive(args, "deb", "upgrade", err) : 0;
}

static void check_apt(const struct value *args, struct source_location location,
                      struct diagnostics *diagnostics)
{
    check_rule(validate_apt_arguments, args, location, diagnostics);
}

[[nodiscard]] static struct value *run_apt(const struct module_call *call, struct error *err)
{
    scoped_tools struct tools tools = tools_begin(call);
    map_set(tools.env, "DEBIAN_FRONTEND", value_string("noninteractive"));
    map_set(tools.env, "DEBIAN_PRIORITY", value_string("critical"));
    autovalue struct value *result = value_map();
    int changed =
        validate_apt_arguments(call->args, err) < 0 ? -1 : apply_state(&tools, result, err);
    if (changed < 0)
        return tools_make_failure_result(&tools, err);
    map_set(result, "changed", value_bool(changed));
    return STEAL(result);
}

const struct module apt_module = {
    .name = "apt",
    .arguments =
        (const struct argument[]){
            {"name", ARGUMENT_LIST, .aliases = "package pkg"},
            {"state", .choices = "absent build-dep fixed latest present"},
            {"deb"},
            {"upgrade", .choices = "dist full no safe yes True False"},
            {"update_cache", ARGUMENT_BOOL, .aliases = "update-cache"},
            {"cache_valid_time", ARGUMENT_INT},
            {"update_cache_retries", ARGUMENT_INT},
            {"update_cache_retry_max_delay", ARGUMENT_INT},
            {"install_recommends", ARGUMENT_BOOL, .aliases = "install-recommends"},
            {"default_release", .aliases = "default-release"},
            {"dpkg_options"},
            {"lock_timeout", ARGUMENT_INT},
            {"purge", ARGUMENT_BOOL},
            {"force", ARGUMENT_BOOL},
            {"force_apt_get", ARGUMENT_BOOL},
            {"autoremove", ARGUMENT_BOOL},
            {"autoclean", ARGUMENT_BOOL},
            {"clean", ARGUMENT_BOOL},
            {"only_upgrade", ARGUMENT_BOOL},
            {"fail_on_autoremove", ARGUMENT_BOOL},
            {"allow_unauthenticated", ARGUMENT_BOOL, .aliases = "allow-unauthenticated"},
            {"allow_downgrade", ARGUMENT_BOOL,
             .aliases = "allow-downgrade allow_downgrades allow-downgrades"},
            {"allow_change_held_packages", ARGUMENT_BOOL},
            {nullptr},
        },
    .check = check_apt,
    .run = run_apt,
    .traits = MODULE_OVERLAPS,
};
