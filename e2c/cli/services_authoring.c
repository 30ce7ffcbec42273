#include "services.h"

#include "running.h"
#include "table.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/plugin/plugins.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* Below the plugin's directory, where editors find it and the search for plugins does not. */
#define ANNOTATIONS_FILE "lua-types/e2c.lua"

static const char skeleton[] =
    "-- The first node serves, and the others are its clients.\n"
    "\n"
    "-- Editors with the Lua language server take the types from " ANNOTATIONS_FILE ".\n"
    "---@type e2c.Plugin\n"
    "return {\n"
    "  -- The service's keys in layers_services.yaml, which `e2c plan` checks.\n"
    "  params = {\n"
    "    port = { type = \"integer\", default = 5000, min = 1, max = 65535, help = \"the "
    "server's\" },\n"
    "  },\n"
    "\n"
    "  -- The fields of `_self` that deploy sets.\n"
    "  vars = { cores = \"how many the node has\" },\n"
    "\n"
    "  -- Gives the ids. It also runs when planning, before there are nodes.\n"
    "  ---@param service e2c.Service\n"
    "  assign = function(service)\n"
    "    service:register{ sub_service = \"server\", hosts = { service.hosts[1] },\n"
    "                      port = service.params.port }\n"
    "    service:register{ sub_service = \"client\", hosts = { table.unpack(service.hosts, 2) } }\n"
    "  end,\n"
    "\n"
    "  -- Sets the nodes up, before the network and the workflow's prepare.\n"
    "  ---@param service e2c.Service\n"
    "  deploy = function(service)\n"
    "    for _, facts in ipairs(service:facts(service.hosts)) do\n"
    "      service:set_vars(facts.host, { cores = facts.cores })\n"
    "    end\n"
    "  end,\n"
    "}\n";

static void print_line(const char *text)
{
    autobuffer struct buffer line = {0};
    text_add_printable(&line, text, strlen(text));
    puts(buffer_get_text(&line));
}

static struct value *describe_values(const struct value *declaration)
{
    autofree char *choices = text_join(map_get(declaration, "choices"), "|");
    struct buffer text = {0};
    buffer_add_text(&text, *choices ? choices : map_get_text(declaration, "type") ?: "any");
    if (map_get(declaration, "min"))
        buffer_printf(&text, " from %.15g", map_get_float(declaration, "min", 0));
    if (map_get(declaration, "max"))
        buffer_printf(&text, " to %.15g", map_get_float(declaration, "max", 0));
    return value_from_buffer(&text);
}

static struct value *describe_default(const struct value *declaration)
{
    const struct value *fallback = map_get(declaration, "default");
    if (!fallback)
        return value_string(map_get_bool(declaration, "required", false) ? "(required)" : "");
    if (fallback->type == VALUE_BOOL)
        return value_string(fallback->boolean ? "true" : "false");
    autofree char *text = value_to_text(fallback);
    return value_string(text);
}

static void print_rows(const struct value *rows)
{
    if (value_get_count(rows) == 1)
        return;
    putchar('\n');
    table_print(rows, 0);
}

static void print_description(const struct value *plugin)
{
    autofree char *hooks = text_join(map_get(plugin, "hooks"), ", ");
    autofree char *heading =
        xasprintf("%s (%s)\n%s%shooks: %s", map_get_text(plugin, "name"),
                  map_get_text(plugin, "file") ?: map_get_text(plugin, "origin"),
                  map_get_text(plugin, "summary"), *map_get_text(plugin, "summary") ? "\n" : "",
                  *hooks ? hooks : "none");
    print_line(heading);
    autovalue struct value *keys =
        LIST(value_strings((const char *[]){"KEY", "VALUES", "DEFAULT", "MEANING", nullptr}));
    MAP_EACH (entry, map_get(plugin, "params"))
        list_add(keys, LIST(value_ref(entry->key), describe_values(entry->value),
                            describe_default(entry->value),
                            value_string(map_get_text(entry->value, "help") ?: "")));
    print_rows(keys);
    autovalue struct value *vars =
        LIST(value_strings((const char *[]){"SETS", "MEANING", nullptr}));
    MAP_EACH (entry, map_get(plugin, "vars"))
        list_add(vars, LIST(value_printf("_self.%s", value_get_text(entry->key)),
                            value_ref(entry->value)));
    print_rows(vars);
}

int services_show(const char *name, const char *directory, const struct value *flags,
                  struct error *)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    const char *current_directory = path_exists("layers_services.yaml") ? "." : nullptr;
    autovalue struct value *plugin =
        plugin_describe(directory ?: current_directory, name, &diagnostics);
    diagnostics_emit(&diagnostics);
    if (!plugin)
        return STATUS_USAGE;
    if (map_get_bool(flags, "json", false))
        print_json(plugin);
    else if (map_get_bool(flags, "source", false))
        fputs(map_get_text(plugin, "source"), stdout);
    else
        print_description(plugin);
    return STATUS_OK;
}

static bool is_plugin_name(const char *name)
{
    for (const char *cursor = name; *cursor; cursor++) {
        if (!isalnum((unsigned char)*cursor) && *cursor != '_' && *cursor != '-')
            return false;
    }
    return isalpha((unsigned char)*name);
}

[[nodiscard]] static int write_annotations(const char *directory, struct error *err)
{
    autofree char *path = path_join(directory, ANNOTATIONS_FILE);
    autofree char *parent = path_get_parent(path);
    if (directory_create(parent, 0777, err) < 0 ||
        file_write(path, plugin_get_annotations(), strlen(plugin_get_annotations()), err) < 0)
        return -1;
    event_info("wrote %s, the API's type annotations for the Lua language server", path);
    return 0;
}

int services_new(const char *name, const char *directory, const struct value *, struct error *err)
{
    autofree char *stem =
        xstrndup(name, strlen(name) - (text_ends_with(name, ".lua") ? strlen(".lua") : 0));
    if (!is_plugin_name(stem)) {
        usage_error(err, "'%s' cannot name a plugin: use a letter, then letters, digits, _ and -",
                    name);
        return error_hint(err,
                          "a directory comes after the name: e2c services new Broker SCENARIO");
    }
    autofree char *file = xasprintf("%s.lua", stem);
    autofree char *path = path_join(directory ?: ".", file);
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 && errno == EEXIST)
        return usage_error(err, "%s exists already, and is left as it is", path);
    if (fd < 0 || write_all(fd, skeleton, strlen(skeleton)) < 0)
        return error_errno(err, "cannot write %s", path);
    event_info("wrote %s; a service with `name: %s` in a scenario there uses it", path, stem);
    return write_annotations(directory ?: ".", err) < 0 ? -1 : STATUS_OK;
}
