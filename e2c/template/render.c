/* The limits of a rendering, and the lifetimes of the values that it creates. */
#include "render.h"

/* A callback, such as hostvars or the template lookup, may start another render, and infinite
 * recursion through it must be detected too. A render is nested in the latest callback if it starts
 * just below it on the stack; other fibers' stacks are megabytes away. */
enum { CALLBACK_STACK_BYTES = 256 << 10, CALLBACK_DEPTH = 8 };
static struct {
    uintptr_t address;
    int depth;
} active_callback;

constexpr size_t STEPS_BETWEEN_YIELDS = 4096;

static struct template_hooks current_hooks;

void template_set_hooks(struct template_hooks hooks)
{
    current_hooks = hooks;
}

bool render_yield(struct render *render)
{
    if (render->steps - render->steps_at_yield < STEPS_BETWEEN_YIELDS)
        return true;
    render->steps_at_yield = render->steps;
    return !render->scope || !current_hooks.yield || current_hooks.yield(render->err) == 0;
}

void render_begin_impure_call(void)
{
    if (current_hooks.before_impure_call)
        current_hooks.before_impure_call();
}

void render_enter_callback(const struct render *render)
{
    active_callback.address = (uintptr_t)__builtin_frame_address(0);
    active_callback.depth = render->depth + CALLBACK_DEPTH;
}

void render_leave_callback(void)
{
    active_callback.address = 0;
}

struct render render_begin(const struct template_scope *scope, struct error *err)
{
    uintptr_t below = active_callback.address - (uintptr_t)__builtin_frame_address(0);
    bool is_nested = active_callback.address && below < CALLBACK_STACK_BYTES;
    struct render render = {.scope = scope, .err = err};
    if (is_nested) {
        render.depth = active_callback.depth;
        render.caller_address = active_callback.address;
    }
    return render;
}

void collection_clear(struct value *collection)
{
    struct value *contents = collection->type == VALUE_LIST ? value_list() : value_map();
    struct value blank = *contents;
    *contents = *collection;
    contents->references = 1;
    blank.references = collection->references;
    *collection = blank;
    value_unref(contents);
}

void render_end(struct render *render)
{
    MAP_EACH (each, render->mutated)
        collection_clear(each->value);
    value_unref(render->mutated);
    for (size_t count = value_get_count(render->retained); count > 0; count--)
        list_remove(render->retained, count - 1);
    value_unref(render->retained);
    /* The callback that started this render may start another. */
    active_callback.address = render->caller_address;
    active_callback.depth = render->depth;
}

void render_retain(struct render *render, const struct value *value)
{
    if (!render->retained)
        render->retained = value_list();
    list_add(render->retained, value_ref(value));
}

void render_track_mutation(struct render *render, struct value *collection)
{
    if (!render->mutated)
        render->mutated = value_map();
    map_put(render->mutated, value_int((int64_t)(uintptr_t)collection), value_ref(collection));
}

struct value *render_fail(struct render *render, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *message = xvasprintf(format, args);
    va_end(args);
    error_set(render->err, "%s", message);
    return nullptr;
}

struct value *render_set_hint(struct render *render, const char *hint)
{
    error_hint(render->err, "%s", hint);
    return nullptr;
}

static bool fail_over_limit(struct render *render, const char *description, int limit,
                            const char *unit, const char *hint)
{
    error_set(render->err, "%s more than %d %s", description, limit, unit);
    error_hint(render->err, "%s", hint);
    render->err->kind = ERROR_TEMPLATE_LIMIT;
    return false;
}

bool render_charge_steps(struct render *render, size_t steps)
{
    render->steps += steps < MAX_STEPS ? steps : MAX_STEPS + 1;
    return render->steps <= MAX_STEPS ||
           fail_over_limit(render, "the template takes", MAX_STEPS / 1000000, "million steps",
                           "move work of this size into a script");
}

bool render_check_length(struct render *render, size_t bytes)
{
    return bytes <= MAX_TEXT_BYTES ||
           fail_over_limit(render, "the template makes", MAX_TEXT_BYTES >> 20, "MiB of text",
                           "keep data of this size in files");
}

bool render_charge_text(struct render *render, size_t bytes)
{
    return render_check_length(render, bytes) &&
           render_charge_steps(render, bytes / BYTES_PER_STEP);
}

bool render_descend(struct render *render)
{
    if (render->depth >= MAX_DEPTH)
        return fail_over_limit(render, "the template recurses", MAX_DEPTH, "levels deep",
                               "look for a macro, file or variable that refers to itself");
    if (!render_charge_steps(render, 1))
        return false;
    render->depth++;
    return true;
}

bool render_check_data_depth(struct render *render, int depth)
{
    return depth <= MAX_DATA_DEPTH ||
           fail_over_limit(render, "the data nests", MAX_DATA_DEPTH, "levels deep",
                           "does a list or map contain itself?");
}

struct value *object_has_no_keys(void *)
{
    return value_list();
}

const struct object_class *get_object_class(const struct value *value)
{
    bool is_engine_object =
        value_is(value, VALUE_OBJECT) && value->object.class->keys == object_has_no_keys;
    return is_engine_object ? (const struct object_class *)value->object.class : nullptr;
}
