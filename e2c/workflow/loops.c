/* The items of `loop` and with_*, and the variables of each iteration. */
#include "play.h"

#include "e2c/base/text.h"

/* with_first_found skips the names that are undefined. */
[[nodiscard]] static struct value *
list_defined_terms(const struct value *source, const struct variable_scope *view, struct error *err)
{
    autovalue struct value *terms = value_list();
    LIST_EACH (item, source) {
        struct value *term = template_expand(item, &view->scope, err);
        if (!term && err->kind != ERROR_UNDEFINED_VARIABLE)
            return nullptr;
        error_clear(err);
        list_add(terms, term);
    }
    return STEAL(terms);
}

struct value *loop_evaluate_items(const struct task *task, const struct variable_scope *view,
                                  struct error *err)
{
    const struct value *source = map_get(task->keywords, "loop");
    bool is_lenient = text_equal(task->loop_lookup, "first_found") && value_is(source, VALUE_LIST);
    autovalue struct value *value = is_lenient ? list_defined_terms(source, view, err)
                                               : template_expand(source, &view->scope, err);
    if (!value)
        return nullptr;
    if (task->loop_lookup) {
        autovalue struct value *terms = value_as_list(value);
        autovalue struct value *options = value_map();
        struct value *items =
            view->scope.lookup(view->scope.context, task->loop_lookup, terms, options, err);
        if (!items)
            error_locate(err, source->location);
        return items;
    }
    if (value_is(value, VALUE_LIST))
        return STEAL(value);
    error_at(err, source->location, "'loop' needs a list, not %s", value_get_type_name(value));
    error_hint(err, "%s",
               value_is(value, VALUE_MAP) ? "add '| dict2items'"
                                          : "use query() in place of lookup(), or split the text");
    return nullptr;
}

int loop_evaluate_control(const struct task *task, const struct variable_scope *view,
                          const char *name, enum argument_type type, struct value **out,
                          struct error *err)
{
    const struct value *source = map_get(map_get(task->keywords, "loop_control"), name);
    if (!source || source->type == VALUE_NULL)
        return 0;
    *out = scope_render_as(view, name, source, type, err);
    return *out ? 0 : -1;
}

static struct value *make_extended_variables(const struct value *items, size_t index, bool with_all)
{
    int64_t position = (int64_t)index;
    int64_t length = (int64_t)value_get_count(items);
    return MAP({"index", value_int(position + 1)}, {"index0", value_int(position)},
               {"first", value_bool(position == 0)}, {"last", value_bool(position + 1 == length)},
               {"length", value_int(length)}, {"revindex", value_int(length - position)},
               {"revindex0", value_int(length - position - 1)},
               {"allitems", with_all ? value_ref(items) : nullptr},
               {"nextitem", value_ref(list_get(items, index + 1))},
               {"previtem", index ? value_ref(list_get(items, index - 1)) : nullptr});
}

struct value *loop_make_variables(const struct task *task, const struct variable_scope *view,
                                  const struct value *items, size_t index, struct error *err)
{
    autovalue struct value *item_name = nullptr;
    autovalue struct value *index_name = nullptr;
    autovalue struct value *extended = nullptr;
    autovalue struct value *with_all = nullptr;
    if (loop_evaluate_control(task, view, "loop_var", ARGUMENT_TEXT, &item_name, err) < 0 ||
        loop_evaluate_control(task, view, "index_var", ARGUMENT_TEXT, &index_name, err) < 0 ||
        loop_evaluate_control(task, view, "extended", ARGUMENT_BOOL, &extended, err) < 0 ||
        loop_evaluate_control(task, view, "extended_allitems", ARGUMENT_BOOL, &with_all, err) < 0)
        return nullptr;
    const char *name = item_name ? value_get_text(item_name) : "item";
    struct value *variables =
        MAP({name, value_ref(list_get(items, index))}, {"ansible_loop_var", value_string(name)});
    if (index_name) {
        map_set(variables, value_get_text(index_name), value_int((int64_t)index));
        map_set(variables, "ansible_index_var", value_ref(index_name));
    }
    if (value_is_truthy(extended))
        map_set(variables, "ansible_loop",
                make_extended_variables(items, index, value_as_bool(with_all, true)));
    return variables;
}

struct value *loop_make_unknown_variables(const struct task *task,
                                          const struct variable_scope *view)
{
    autoerror struct error ignored = {0};
    autovalue struct value *items = LIST(value_null());
    autovalue struct value *names = loop_make_variables(task, view, items, 0, &ignored);
    struct value *variables = value_map();
    MAP_EACH (entry, names)
        map_put(variables, value_ref(entry->key), make_unknown_value());
    return variables;
}
