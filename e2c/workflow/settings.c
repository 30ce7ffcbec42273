/* Evaluates keywords for one node. */
#include "play.h"

#include <string.h>

struct value *scope_render_as(const struct variable_scope *view, const char *name,
                              const struct value *value, enum argument_type type, struct error *err)
{
    autovalue struct value *rendered = template_expand(value, &view->scope, err);
    struct value *converted =
        rendered ? argument_convert(&(struct argument){name, type}, rendered, err) : nullptr;
    if (!converted)
        error_locate(err, value->location);
    return converted;
}

int scope_evaluate_keyword(const struct variable_scope *view, const char *keyword,
                           enum argument_type type, struct value **out, struct error *err)
{
    const struct value *source = frame_get_keyword(view->frame, keyword);
    if (!source)
        return 0;
    /* Rendered inside a list, so that `omit` yields no item. */
    autovalue struct value *list = LIST(value_ref(source));
    autovalue struct value *rendered = template_expand(list, &view->scope, err);
    if (!rendered)
        return -1;
    if (value_get_count(rendered) == 0)
        return 0;
    *out = argument_convert(&(struct argument){keyword, type}, list_get(rendered, 0), err);
    return *out ? 0 : error_locate(err, source->location);
}

int scope_evaluate_flag(const struct variable_scope *view, const char *keyword, bool *out,
                        struct error *err)
{
    autovalue struct value *value = nullptr;
    int status = scope_evaluate_keyword(view, keyword, ARGUMENT_BOOL, &value, err);
    *out = value_as_bool(value, *out);
    return status;
}

int scope_evaluate_number(const struct variable_scope *view, const char *keyword, double *out,
                          struct error *err)
{
    autovalue struct value *value = nullptr;
    int status = scope_evaluate_keyword(view, keyword, ARGUMENT_FLOAT, &value, err);
    *out = value_as_float(value, *out);
    return status;
}

[[nodiscard]] static int evaluate_when_from(const struct variable_scope *view,
                                            const struct task_frame *frame, struct error *err)
{
    int is_true = frame->outer ? evaluate_when_from(view, frame->outer, err) : 1;
    const struct value *when = map_get(frame->keywords, "when");
    return is_true == 1 && when ? template_evaluate_condition(when, &view->scope, err) : is_true;
}

int scope_evaluate_when(const struct variable_scope *view, struct error *err)
{
    return evaluate_when_from(view, view->frame, err);
}

static bool add_rendered(struct buffer *out, const struct variable_scope *view,
                         const struct value *value)
{
    autoerror struct error ignored = {0};
    autovalue struct value *rendered = template_expand(value, &view->scope, &ignored);
    if (rendered)
        value_print(out, rendered);
    return rendered != nullptr;
}

char *scope_render_partially(const struct variable_scope *view, const struct value *value)
{
    struct buffer out = {0};
    const char *cursor = value_get_text(value);
    if (add_rendered(&out, view, value))
        return buffer_steal(&out);
    if (!cursor || strstr(cursor, "{%"))
        return value_to_text(value);
    const char *open = nullptr;
    const char *close = nullptr;
    while ((open = strstr(cursor, "{{")) && (close = strstr(open, "}}"))) {
        buffer_add(&out, cursor, (size_t)(open - cursor));
        cursor = close + 2;
        autovalue struct value *piece = string_with_origin(value, open, (size_t)(cursor - open));
        if (!add_rendered(&out, view, piece))
            value_print(&out, piece);
    }
    buffer_add_text(&out, cursor);
    return buffer_steal(&out);
}

int play_get_batch_size(struct play *play, size_t batch_index, size_t *size, struct error *err)
{
    struct task_frame frame = play_make_frame(play);
    struct variable_scope view;
    scope_init(&view, play, play->members.items[0], &frame);
    *size = play->members.count;
    autovalue struct value *serial = nullptr;
    if (scope_evaluate_keyword(&view, "serial", ARGUMENT_LIST, &serial, err) < 0)
        return -1;
    size_t count = value_get_count(serial);
    if (count == 0)
        return 0;
    autofree char *text =
        value_to_text(list_get(serial, batch_index < count ? batch_index : count - 1));
    char *end = nullptr;
    long number = strtol(text, &end, 10);
    bool is_share = strcmp(end, "%") == 0;
    if (end == text || (*end && !is_share))
        return error_at(err, frame_get_keyword(&frame, "serial")->location,
                        "'serial' must be a number of nodes or a percentage, not '%s'", text);
    size_t expected = is_share ? (size_t)number * *size / 100 : (size_t)number;
    if (number > 0)
        *size = expected ? expected : 1;
    return 0;
}

static bool names_handler(const struct variable_scope *view, const struct value *source,
                          const char *name)
{
    autovalue struct value *names = value_as_list(source);
    LIST_EACH (item, names) {
        autofree char *text = scope_render_partially(view, item);
        if (strcmp(text, name) == 0)
            return true;
    }
    return false;
}

int scope_find_handlers(const struct variable_scope *view, struct value *indexes, struct error *err)
{
    autovalue struct value *notify = nullptr;
    if (scope_evaluate_keyword(view, "notify", ARGUMENT_ANY, &notify, err) < 0)
        return -1;
    const struct task_list *handlers = &view->play->entry->handlers;
    autovalue struct value *names = value_as_list(notify);
    LIST_EACH (item, names) {
        autofree char *name = value_to_text(item);
        bool has_handler = false;
        for (size_t i = 0; i < handlers->count; i++) {
            const struct value *keywords = handlers->items[i]->keywords;
            if (names_handler(view, map_get(keywords, "name"), name) ||
                names_handler(view, map_get(keywords, "listen"), name)) {
                map_put(indexes, value_int((int64_t)i), value_null());
                has_handler = true;
            }
        }
        if (!has_handler)
            return error_at(err, frame_get_keyword(view->frame, "notify")->location,
                            "this entry has no handler named '%s'", name);
    }
    return 0;
}
