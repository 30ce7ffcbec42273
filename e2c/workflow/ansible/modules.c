/* Finds modules in Ansible's files, since running Ansible takes a second or more. */
#include "ansible.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <glob.h>
#include <string.h>

enum { FILE_LIMIT = 16 << 20, REDIRECT_LIMIT = 8 };

bool ansible_is_installed(void)
{
    autofree char *program = path_find_program("ansible-playbook");
    return program;
}

static char *find_first_match(const char *pattern)
{
    glob_t matches = {0};
    glob(pattern, GLOB_BRACE, nullptr, &matches);
    char *path = matches.gl_pathc ? xstrdup(matches.gl_pathv[0]) : nullptr;
    globfree(&matches);
    return path;
}

/* The Python package of PREFIX/bin/ansible-playbook, or NULL. */
static char *find_package(void)
{
    autoerror struct error ignored = {0};
    autofree char *program = path_find_program("ansible-playbook");
    autofree char *resolved = program ? path_resolve(program, &ignored) : nullptr;
    if (!resolved)
        return nullptr;
    autofree char *bin = path_get_parent(resolved);
    autofree char *pattern = xasprintf("%s/../lib*/python3*/*-packages/ansible/modules", bin);
    autofree char *modules = find_first_match(pattern);
    return modules ? path_get_parent(modules) : nullptr;
}

static bool contains_module(const char *directory, const char *name)
{
    autofree char *pattern = xasprintf("%s/{,_}%s{,.*}", directory, name);
    autofree char *path = find_first_match(pattern);
    return path && !path_is_directory(path);
}

static bool has_plugin(const char *root, const char *modules, const char *name)
{
    autofree char *module_directory = path_join(root, modules);
    autofree char *action_directory = path_join(root, "plugins/action");
    return contains_module(module_directory, name) || contains_module(action_directory, name);
}

/* Returns the new name that a routing file gives a moved module, or NULL. */
static char *find_redirect(const char *root, const char *file, const char *name)
{
    autofree char *path = path_join(root, file);
    autobuffer struct buffer routes = {0};
    autoerror struct error ignored = {0};
    if (file_read(path, FILE_LIMIT, &routes, &ignored) < 0)
        return nullptr;
    autofree char *heading = xasprintf("\n    %s:\n", name);
    const char *section = strstr(buffer_get_text(&routes), "\n  modules:");
    const char *entry = section ? strstr(section, heading) : nullptr;
    const char *field = "      redirect: ";
    for (const char *line = entry ? entry + strlen(heading) : "";
         text_starts_with(line, "     ");) {
        size_t length = strcspn(line, "\n");
        if (text_starts_with(line, field))
            return xstrndup(line + strlen(field), strcspn(line + strlen(field), " \n"));
        line += length + (line[length] == '\n');
    }
    return nullptr;
}

static struct value *list_configured_directories(const char *variable, const char *defaults)
{
    const char *configured = getenv(variable);
    autovalue struct value *entries = text_split(configured ? configured : defaults, ':');
    struct value *directories = value_list();
    LIST_EACH (item, entries) {
        autofree char *directory = path_expand_home(value_get_text(item));
        list_add(directories, value_string(directory));
    }
    return directories;
}

/* Returns true if Ansible may be configured with directories that are not searched here. */
static bool has_custom_search_path(void)
{
    const char *const files[] = {getenv("ANSIBLE_CONFIG"), "ansible.cfg", "~/.ansible.cfg",
                                 "/etc/ansible/ansible.cfg"};
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        autofree char *path = files[i] ? path_expand_home(files[i]) : nullptr;
        autobuffer struct buffer text = {0};
        autoerror struct error ignored = {0};
        if (path && file_read(path, FILE_LIMIT, &text, &ignored) == 0 &&
            (strstr(buffer_get_text(&text), "\nlibrary") ||
             strstr(buffer_get_text(&text), "\ncollections_")))
            return true;
    }
    return getenv("ANSIBLE_COLLECTIONS_PATHS") || getenv("ANSIBLE_HOME");
}

static char *find_collection(const char *package, const char *namespace, const char *collection)
{
    autovalue struct value *roots = list_configured_directories(
        "ANSIBLE_COLLECTIONS_PATH", "~/.ansible/collections:/usr/share/ansible/collections");
    list_add(roots, value_printf("%s/..", package));
    list_add(roots, value_string("/usr/{local/,}lib/python3*/*-packages"));
    LIST_EACH (root, roots) {
        autofree char *pattern = xasprintf("%s/{ansible_collections/,}%s/%s/plugins",
                                           value_get_text(root), namespace, collection);
        autofree char *plugins = find_first_match(pattern);
        if (plugins)
            return path_get_parent(plugins);
    }
    return nullptr;
}

static bool is_in_library(const char *name)
{
    autovalue struct value *directories = list_configured_directories(
        "ANSIBLE_LIBRARY", "~/.ansible/plugins/modules:/usr/share/ansible/plugins/modules");
    LIST_EACH (directory, directories) {
        autofree char *pattern = xasprintf("%s{,/*}", value_get_text(directory));
        if (contains_module(pattern, name))
            return true;
    }
    return false;
}

static bool has_module(const char *package, const char *name, int redirects)
{
    const char *dot = strrchr(name, '.');
    const char *last = dot ? dot + 1 : name;
    bool is_builtin = text_starts_with(name, "ansible.builtin.");
    autofree char *redirect = nullptr;
    if (!dot || is_builtin || text_starts_with(name, "ansible.legacy.")) {
        if (has_plugin(package, "modules", last) || (!is_builtin && is_in_library(last)))
            return true;
        redirect = find_redirect(package, "config/ansible_builtin_runtime.yml", last);
    } else {
        autovalue struct value *parts = text_split(name, '.');
        autofree char *collection =
            value_get_count(parts) < 3
                ? nullptr
                : find_collection(package, value_get_text(list_get(parts, 0)),
                                  value_get_text(list_get(parts, 1)));
        if (!collection)
            return false;
        if (has_plugin(collection, "plugins/modules{,/*,/*/*}", last))
            return true;
        redirect = find_redirect(collection, "meta/runtime.yml", last);
    }
    return redirect && redirects < REDIRECT_LIMIT && has_module(package, redirect, redirects + 1);
}

static bool is_module_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_.-", *c))
            return false;
    return name[0] && name[0] != '.' && !text_ends_with(name, ".");
}

int ansible_has_module(const char *name)
{
    if (!is_module_name(name))
        return 0;
    autofree char *package = find_package();
    if (!package)
        return -1;
    if (has_module(package, name, 0))
        return 1;
    return has_custom_search_path() ? -1 : 0;
}

bool ansible_directory_has_module(const char *directory, const char *name)
{
    if (!directory || !is_module_name(name))
        return false;
    autofree char *library = path_join(directory, "library");
    autofree char *collections = path_join(directory, "collections/ansible_collections");
    if (!strchr(name, '.'))
        return contains_module(library, name);
    autofree char *namespace = xasprintf("%s/%.*s", collections, (int)strcspn(name, "."), name);
    return path_is_directory(namespace);
}
