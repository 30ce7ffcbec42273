/* Name resolution: the template's own names, then the scope's, then the global functions. */
#include "builtin.h"

#include "e2c/base/secret.h"
#include "e2c/base/text.h"

struct scope_frame *frame_create(struct scope_frame *parent)
{
    struct scope_frame *frame = xmalloc(sizeof *frame);
    *frame = (struct scope_frame){.references = 1, .parent = parent, .names = value_map()};
    if (parent)
        parent->references++;
    return frame;
}

void frame_release(struct scope_frame *frame)
{
    while (frame && --frame->references == 0) {
        autofree struct scope_frame *released = frame;
        value_unref(released->names);
        frame = released->parent;
    }
}

struct scope_frame *frame_capture(struct render *render, struct scope_frame *frame)
{
    frame->references++;
    for (struct scope_frame *each = frame; each; each = each->parent) {
        render_track_mutation(render, each->names);
        render->steps += 4;
    }
    return frame;
}

void frame_set(struct scope_frame *frame, const char *name, struct value *value)
{
    map_set(frame->names, name, value);
}

int render_query_scope(struct render *render, const char *name, struct value **out)
{
    if (!render->scope || !render->scope->variable)
        return 0;
    render_enter_callback(render);
    int status = render->scope->variable(render->scope->context, name, out, render->err);
    render_leave_callback();
    return status;
}

struct value *render_lookup(struct render *render, const char *name, const struct value *terms,
                            const struct value *options)
{
    if (!render->scope || !render->scope->lookup)
        return render_fail(render, "the lookup '%s' cannot be used here", name);
    autovalue struct value *none = value_map();
    if (!render_charge_steps(render, 100))
        return nullptr;
    render_enter_callback(render);
    struct value *results = render->scope->lookup(render->scope->context, name, terms,
                                                  options ? options : none, render->err);
    render_leave_callback();
    enum { STEPS_PER_RESULT = 12 };
    render->steps += STEPS_PER_RESULT * value_get_count(results);
    return results;
}

static char *create_hint(struct render *render, const struct scope_frame *frame, const char *name)
{
    static const char *const booleans[] = {"yes", "no", "TRUE", "FALSE", nullptr};
    if (text_equal(name, "item"))
        return xstrdup("'item' exists only in a task with a loop");
    if (text_is_one_of(name, booleans) || text_equal(name, "null"))
        return xstrdup("inside a template, write true, false or none");
    for (; frame && render_charge_steps(render, value_get_count(frame->names));
         frame = frame->parent) {
        MAP_EACH (each, frame->names) {
            if (text_find_closest(name, (const char *[]){value_get_text(each->key), nullptr}))
                return xasprintf("did you mean '%s'?", value_get_text(each->key));
        }
    }
    return xasprintf("check its spelling, define it under vars, or write %s | default(...)", name);
}

static bool refers_to_itself(struct render *render, const char *name)
{
    for (const struct render_source *source = render->source; source; source = source->outer) {
        if (text_equal(source->variable, name)) {
            error_set(render->err, "recursive loop: the variable '%s' is defined through itself",
                      name);
            error_hint(render->err, "give the new value another name");
            return true;
        }
    }
    return false;
}

/* A variable that depends on an undefined one is also undefined, so `default` applies to it. */
[[nodiscard]] static struct value *load_variable(struct render *render, const char *name,
                                                 struct value *stored)
{
    if (refers_to_itself(render, name)) {
        value_unref(stored);
        return nullptr;
    }
    const char *outer = render->loading;
    render->loading = name;
    struct value *value = render_import(render, stored);
    render->loading = outer;
    if (value_get_text(value))
        secret_register_value(name, value);
    return value ? value : undefined_from_error(render);
}

bool render_cache_variable(struct render *render, const struct value *name, struct value *stored)
{
    struct value *value = load_variable(render, value_get_text(name), stored);
    if (value)
        map_put(render->source->variables, value_ref(name), value);
    return value != nullptr;
}

static struct value *resolve_name(struct render *render, const struct scope_frame *frame,
                                  const char *name)
{
    struct value *stored = nullptr;
    int status = render_query_scope(render, name, &stored);
    if (status != 0)
        return status < 0 ? undefined_from_error(render) : load_variable(render, name, stored);
    if (text_equal(name, "omit"))
        return create_omit_placeholder();
    const struct builtin *function = builtin_find(FAMILY_FUNCTION, name);
    if (function)
        return function_create(function);
    return undefined_create(xasprintf("'%s' is undefined", name), create_hint(render, frame, name));
}

struct value *render_resolve_name(struct render *render, const struct scope_frame *frame,
                                  const struct value *name)
{
    const struct pair *cached = nullptr;
    for (const struct scope_frame *each = frame; each && !cached; each = each->parent)
        cached = map_find(each->names, name);
    if (cached || (cached = map_find(render->source->variables, name)))
        return value_ref(cached->value);
    struct value *value = resolve_name(render, frame, value_get_text(name));
    if (value)
        map_put(render->source->variables, value_ref(name), value_ref(value));
    return value;
}
