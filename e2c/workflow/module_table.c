/* The table of e2c's own modules. */
#include "model.h"

#include "e2c/base/text.h"

#include <string.h>

/* Each NAME is defined as `const struct module NAME_module`. */
// clang-format off
#define MODULES(X) \
    X(shell) X(command) X(raw) X(script) X(async_status) X(ping) X(setup) \
    X(debug) X(assert) X(fail) X(pause) X(meta) X(set_fact) X(include_vars) \
    X(include_tasks) X(import_tasks) \
    X(copy) X(template) X(fetch) X(slurp) X(synchronize) X(file) X(stat) X(find) \
    X(lineinfile) X(blockinfile) X(replace) X(archive) X(unarchive) X(wait_for) \
    X(apt) X(pip) X(git) X(get_url)
// clang-format on

#define DECLARE_MODULE(name) extern const struct module name##_module;
#define LIST_MODULE(name) &name##_module,

MODULES(DECLARE_MODULE)

const struct module *const module_table[] = {MODULES(LIST_MODULE) nullptr};

const char *module_get_short_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool is_in_collection(const char *name, const char *collection)
{
    size_t length = strlen(collection);
    return strncmp(name, collection, length) == 0 &&
           name + length + 1 == module_get_short_name(name);
}

const struct module *module_find(const char *name)
{
    const char *short_name = module_get_short_name(name);
    bool is_builtin = name == short_name || is_in_collection(name, "ansible.builtin") ||
                      is_in_collection(name, "ansible.legacy");
    for (const struct module *const *item = module_table; *item; item++) {
        const struct module *module = *item;
        if ((text_equal(module->name, short_name) || text_equal(module->alias, short_name)) &&
            (is_builtin || (module->collection && is_in_collection(name, module->collection))))
            return module;
    }
    return nullptr;
}

const char *module_find_closest(const char *word)
{
    const char *names[ARRAY_LEN(module_table)] = {};
    for (size_t i = 0; module_table[i]; i++)
        names[i] = module_table[i]->name;
    return text_find_closest(module_get_short_name(word), names);
}

bool module_has_trait(const struct module *module, unsigned traits)
{
    return module && (module->traits & traits);
}
