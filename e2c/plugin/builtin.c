/* The Lua files under services/, embedded at build time. */
#include "plugin.h"

#include "e2c/base/text.h"

static const char annotations_text[] = {
#embed "services/meta/e2c.lua" suffix(, 0)
};

const struct builtin builtins[] = {
#include "services.inc"
    {nullptr},
};

static const struct builtin libraries[] = {
#include "service_libraries.inc"
    {nullptr},
};

static const char *find_source(const struct builtin *table, const char *name)
{
    while (table->name && !text_equal(table->name, name))
        table++;
    return table->source;
}

const char *builtin_get_source(const char *name)
{
    return find_source(builtins, name);
}

const char *builtin_get_library(const char *name)
{
    return find_source(libraries, name);
}

const char *plugin_get_annotations(void)
{
    return annotations_text;
}
