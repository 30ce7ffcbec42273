#include "services.h"

#include "running.h"
#include "table.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/plugin/plugins.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

[[nodiscard]] static int list_plugins(const char *scenario_directory, const struct value *flags,
                                      struct error *err)
{
    if (scenario_directory && !path_is_directory(scenario_directory))
        return usage_error(err, "'%s' is not a scenario directory", scenario_directory);
    autovalue struct value *plugins = plugins_list(scenario_directory);
    if (map_get_bool(flags, "json", false)) {
        print_json(plugins);
        return STATUS_OK;
    }
    autovalue struct value *rows =
        LIST(value_strings((const char *[]){"NAME", "FROM", "FILE", nullptr}));
    LIST_EACH (plugin, plugins)
        list_add(rows, LIST(value_ref(map_get(plugin, "name")),
                            value_printf("%s%s", map_get_text(plugin, "origin"),
                                         map_get_bool(plugin, "hidden", false) ? " (hidden)" : ""),
                            value_ref(map_get(plugin, "file"))));
    table_print(rows, 0);
    return STATUS_OK;
}

[[nodiscard]] static int install_plugin(const char *source, const char *target, bool as_link,
                                        struct error *err)
{
    autobuffer struct buffer content = {0};
    if (!as_link)
        return file_read(source, SIZE_MAX, &content, err) < 0
                   ? -1
                   : file_replace(target, buffer_get_text(&content), content.length, err);
    if ((unlink(target) < 0 && errno != ENOENT) || symlink(source, target) < 0)
        return error_errno(err, "cannot link %s", target);
    return 0;
}

[[nodiscard]] static int add_plugin(const char *file, const struct value *flags, struct error *err)
{
    bool as_link = map_get_bool(flags, "link", false);
    if (as_link && map_get_bool(flags, "copy", false))
        return usage_error(err, "give --copy or --link, not both");
    if (!text_ends_with(file, ".lua")) {
        usage_error(err, "'%s' is not a Lua plugin, whose name ends in .lua", file);
        return text_ends_with(file, ".py") ? error_hint(err, "%s", plugin_porting_hint) : -1;
    }
    autodiagnostics struct diagnostics diagnostics = {0};
    plugin_file_check(file, &diagnostics);
    diagnostics_emit(&diagnostics);
    if (diagnostics_count(&diagnostics, SEVERITY_ERROR) > 0)
        return STATUS_USAGE;

    autofree char *source = path_resolve(file, err);
    autofree char *directory = source ? plugins_get_user_directory(err) : nullptr;
    autofree char *real_directory = directory && directory_create(directory, 0755, err) == 0
                                        ? path_resolve(directory, err)
                                        : nullptr;
    if (!real_directory)
        return -1;
    autofree char *target = path_join(real_directory, path_get_basename(file));
    if (text_equal(source, target))
        return usage_error(err, "'%s' is the installed plugin itself", file);
    bool replaces = path_exists(target);
    if (install_plugin(source, target, as_link, err) < 0)
        return -1;
    event_info("%s %s%s", as_link ? "linked as" : "copied to", target,
               replaces ? ", in place of the earlier one" : "");
    return STATUS_OK;
}

static int set_removal_error(const char *name, struct error *err)
{
    autovalue struct value *plugins = plugins_list(nullptr);
    LIST_EACH (plugin, plugins) {
        if (!text_equal(map_get_text(plugin, "name"), name))
            continue;
        if (!map_get_text(plugin, "file"))
            return usage_error(err, "%s is built in, and cannot be removed", name);
        return usage_error(err, "%s is not installed: it is %s, on E2C_SERVICES_PATH", name,
                           map_get_text(plugin, "file"));
    }
    usage_error(err, "no plugin '%s' is installed", name);
    return error_hint(err, "'e2c services list' shows those that are");
}

[[nodiscard]] static int remove_plugin(const char *name, const struct value *, struct error *err)
{
    autofree char *directory = plugins_get_user_directory(err);
    if (!directory)
        return -1;
    if (strchr(name, '/'))
        return usage_error(err, "give the plugin's name, not the path '%s'", name);
    autofree char *path =
        xasprintf("%s/%s%s", directory, name, text_ends_with(name, ".lua") ? "" : ".lua");
    if (unlink(path) < 0)
        return errno == ENOENT ? set_removal_error(name, err)
                               : error_errno(err, "cannot remove %s", path);
    event_info("removed %s", path);
    return STATUS_OK;
}

[[nodiscard]] static int handle_services(const struct invocation *invocation, struct error *err)
{
    static const struct {
        const char *name;
        const char *needs;
        int (*run)(const char *argument, const struct value *flags, struct error *err);
        services_action *run_in_directory; /* for those that take a directory as well */
    } actions[] = {{"list", nullptr, list_plugins},
                   {"show", "a plugin's name", .run_in_directory = services_show},
                   {"new", "a name for the plugin", .run_in_directory = services_new},
                   {"add", "a plugin's file", add_plugin},
                   {"remove", "a plugin's name", remove_plugin}};
    const char *name = value_get_text(list_get(invocation->operands, 0));
    const char *argument = value_get_text(list_get(invocation->operands, 1));
    const char *directory = value_get_text(list_get(invocation->operands, 2));
    for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
        if (!text_equal(actions[i].name, name))
            continue;
        if (actions[i].needs && !argument)
            return usage_error(err, "'services %s' needs %s", name, actions[i].needs);
        if (directory && actions[i].run)
            return usage_error(err, "'services %s' takes one argument, not also '%s'", name,
                               directory);
        if (directory && !path_is_directory(directory))
            return usage_error(err, "'%s' is not a scenario directory", directory);
        return actions[i].run
                   ? actions[i].run(argument, invocation->flags, err)
                   : actions[i].run_in_directory(argument, directory, invocation->flags, err);
    }
    return usage_error(err, "services takes list, show, new, add or remove, not '%s'", name);
}

const struct command services_command = {
    .name = "services",
    .operands = "list|show|new|add|remove [ARGUMENT] [SCENARIO]",
    .summary = "manage service plugins: list, show NAME, new NAME, add FILE.lua, remove NAME",
    .example = "e2c services show COMPSs",
    .flags =
        (const struct flag[]){{"copy", 0, nullptr, "add a copy of the file (the default)"},
                              {"link", 0, nullptr, "add a link, so that later edits count"},
                              {"source", 0, nullptr, "show the plugin's Lua, to read or adapt"},
                              {"json", 0, nullptr, "list or show for scripts"},
                              {nullptr}},
    .run = handle_services,
};
