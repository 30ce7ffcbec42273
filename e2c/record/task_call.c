#include "e2c/record/task_call.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <inttypes.h>

static const char *const context_fields[] = {"environment", "user", "delegate_to"};

void task_call_copy_fields(struct value *target, const struct value *event)
{
    static const char *const fields[] = {"module", "cmd", "args", "no_log"};
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        map_set(target, fields[i], value_ref(map_get(event, fields[i])));
    for (size_t i = 0; i < ARRAY_LEN(context_fields); i++)
        map_set(target, context_fields[i], value_ref(map_get(event, context_fields[i])));
}

static void add_field(struct buffer *out, const char *name, const struct value *value)
{
    buffer_printf(out, " %s=", name);
    value_print_json(out, value, (struct json_style){0});
}

static char *format_call(const struct value *event)
{
    const char *module = map_get_text(event, "module") ?: "";
    struct buffer text = {0};
    buffer_printf(&text, "%s:", module);
    if (map_get_bool(event, "no_log", false))
        buffer_add_text(&text, " (hidden by no_log)");
    autofree char *command = text_trim(map_get_text(event, "cmd") ?: "");
    if (*command)
        buffer_printf(&text, " %s", command);

    autobuffer struct buffer fields = {0};
    MAP_EACH (each, map_get(event, "args"))
        add_field(*command ? &fields : &text, value_get_text(each->key) ?: "", each->value);
    for (size_t i = 0; i < ARRAY_LEN(context_fields); i++) {
        if (map_get(event, context_fields[i]))
            add_field(&fields, context_fields[i], map_get(event, context_fields[i]));
    }
    if (fields.length > 0)
        buffer_printf(&text, "\n  with%s", buffer_get_text(&fields));
    return buffer_steal(&text);
}

void task_call_add_to_groups(struct value *groups, const struct value *event)
{
    autofree char *text = format_call(event);
    int64_t index = map_get_int(event, "index", -1);
    autofree char *key = index < 0 ? STEAL(text) : xasprintf("[%" PRId64 "] %s", index, text);
    if (!map_get(groups, key))
        map_set(groups, key, value_list());
    list_add(map_get(groups, key), value_string(map_get_text(event, "node") ?: ""));
}
