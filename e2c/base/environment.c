#include "e2c/base/environment.h"

#include <string.h>
#include <unistd.h>

struct value *environment_with(const struct value *changes)
{
    struct value *variables = value_list();
    for (char **each = environ; *each; each++) {
        autofree char *name = xstrndup(*each, strcspn(*each, "="));
        if (!map_get(changes, name))
            list_add(variables, value_string(*each));
    }
    MAP_EACH (change, changes) {
        if (value_is(change->value, VALUE_NULL))
            continue;
        struct buffer variable = {0};
        value_print(&variable, change->key);
        buffer_add_char(&variable, '=');
        value_print(&variable, change->value);
        list_add(variables, value_from_buffer(&variable));
    }
    return variables;
}

char **list_to_argv(const struct value *list)
{
    char **texts = xcalloc(value_get_count(list) + 1, sizeof *texts);
    for (size_t i = 0; i < value_get_count(list); i++)
        texts[i] = (char *)(value_get_text(list_get(list, i)) ?: "");
    return texts;
}

const char *environment_get_temporary_directory(void)
{
    const char *configured = getenv("TMPDIR");
    return configured && configured[0] == '/' && access(configured, W_OK | X_OK) == 0 ? configured
                                                                                      : "/tmp";
}

char *environment_get_state_directory(void)
{
    const char *base = getenv("XDG_STATE_HOME");
    if (base && base[0] == '/')
        return xasprintf("%s/e2c", base);
    const char *home = getenv("HOME");
    return home && home[0] == '/' ? xasprintf("%s/.local/state/e2c", home) : nullptr;
}
