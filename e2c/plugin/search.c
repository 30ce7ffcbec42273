/* The plugin search path. */
#include "plugin.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>
#include <sys/stat.h>

char *plugins_get_user_directory(struct error *err)
{
    const char *data = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    if (data && *data == '/')
        return path_join(data, "e2c/services");
    if (home && *home)
        return path_join(home, ".local/share/e2c/services");
    error_set(err, "there is no directory for installed plugins, since HOME is not set");
    return nullptr;
}

/* Returns a map from each directory to its origin, in search order. */
static struct value *list_search_directories(const char *scenario_directory)
{
    struct value *directories = value_map();
    if (scenario_directory) {
        autofree char *services = path_join(scenario_directory, "services");
        map_set(directories, scenario_directory, value_string("scenario"));
        map_set(directories, services, value_string("scenario"));
    }
    const char *search_path = getenv("E2C_SERVICES_PATH");
    autovalue struct value *listed = text_split(search_path ? search_path : "", ':');
    LIST_EACH (directory, listed) {
        autoerror struct error missing = {0};
        autofree char *expanded = path_expand_home(value_get_text(directory));
        autofree char *absolute = *expanded ? path_resolve(expanded, &missing) : nullptr;
        if (absolute && !map_get(directories, absolute))
            map_set(directories, absolute, value_string("path"));
    }
    autoerror struct error homeless = {0};
    autofree char *installed = plugins_get_user_directory(&homeless);
    if (installed)
        map_set(directories, installed, value_string("installed"));
    return directories;
}

char *plugin_find_file(const char *scenario_directory, const char *name, const char *suffix)
{
    autovalue struct value *directories =
        strchr(name, '/') ? nullptr : list_search_directories(scenario_directory);
    autofree char *file = xasprintf("%s%s", name, suffix);
    MAP_EACH (each, directories) {
        struct stat status; /* a dangling link is found, and reading it then fails */
        autofree char *path = path_join(value_get_text(each->key), file);
        if (lstat(path, &status) == 0)
            return STEAL(path);
    }
    return nullptr;
}

static void add_listed(struct value *list, const char *name, const char *origin, const char *file)
{
    bool is_hidden = false;
    LIST_EACH (previous, list)
        is_hidden |= text_equal(map_get_text(previous, "name"), name);
    list_add(list, MAP({"name", value_string(name)}, {"origin", value_string(origin)},
                       {"file", value_string(file)}, {"hidden", value_bool(is_hidden)}));
}

struct value *plugins_list(const char *scenario_directory)
{
    struct value *list = value_list();
    autovalue struct value *directories = list_search_directories(scenario_directory);
    MAP_EACH (each, directories) {
        autoerror struct error missing = {0};
        autovalue struct value *files = directory_list(value_get_text(each->key), &missing);
        LIST_EACH (file, files) {
            if (!text_ends_with(value_get_text(file), ".lua"))
                continue;
            autofree char *name =
                xstrndup(value_get_text(file), file->string.length - strlen(".lua"));
            autofree char *path = path_join(value_get_text(each->key), value_get_text(file));
            add_listed(list, name, value_get_text(each->value), path);
        }
    }
    for (const struct builtin *builtin = builtins; builtin->name; builtin++)
        add_listed(list, builtin->name, "built-in", nullptr);
    return list;
}
