/* Global functions, and the small objects that they create. */
#include "builtin.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

[[nodiscard]] static struct value *call_function(struct render *render, void *data,
                                                 const struct call_arguments *arguments)
{
    return builtin_call(render, data, nullptr, arguments);
}

struct value *function_create(const struct builtin *function)
{
    static const struct object_class function_class = {
        {.name = "function", .keys = object_has_no_keys}, .call = call_function};
    return value_object(&function_class.base, (void *)function);
}

[[nodiscard]] static struct value *create_range(struct builtin_call_args *call)
{
    int64_t start = call->arg[1] ? get_integer_or_default(call->arg[0], 0) : 0;
    int64_t stop = get_integer_or_default(call->arg[call->arg[1] ? 1 : 0], 0);
    int64_t step = get_integer_or_default(call->arg[2], 1);
    if (step == 0)
        return call_fail(call, "the step cannot be zero");
    __int128 span = step > 0 ? (__int128)stop - start : (__int128)start - stop;
    __int128 count = span > 0 ? (span - 1) / (step > 0 ? step : -(__int128)step) + 1 : 0;
    if (!render_charge_steps(call->render, count > MAX_STEPS ? SIZE_MAX : 2 * (size_t)count))
        return nullptr;
    struct value *list = value_list();
    for (__int128 i = 0; i < count; i++)
        list_add(list, value_int((int64_t)(start + i * step)));
    return list;
}

[[nodiscard]] static int add_pair(struct render *render, struct value *map,
                                  const struct value *item)
{
    autovalue struct value *pair = render_iterate(render, item);
    if (pair && value_get_count(pair) != 2)
        return error_set(render->err, "a map is made from pairs, but one item has %zu members",
                         value_get_count(pair));
    struct value *key = pair ? render_convert_key(render, list_get(pair, 0)) : nullptr;
    if (key)
        map_put(map, key, value_ref(list_get(pair, 1)));
    return key ? 0 : -1;
}

struct value *render_dict(struct render *render, const struct value *source,
                          const struct value *keywords)
{
    autovalue struct value *map = value_map();
    if (source) {
        bool is_map = source->type == VALUE_MAP || is_lazy_map(source);
        autovalue struct value *members =
            is_map ? render_expand_lazy_map(render, source) : render_iterate(render, source);
        if (!members || !render_charge_steps(render, 2 * value_get_count(members)))
            return nullptr;
        map_update(map, members);
        LIST_EACH (item, members) {
            if (add_pair(render, map, item) < 0)
                return nullptr;
        }
    }
    map_update(map, keywords);
    return STEAL(map);
}

[[nodiscard]] static struct value *create_dict(struct builtin_call_args *call)
{
    return render_dict(call->render, call->arg[0], call->options);
}

/* The data of a namespace, a cycler and a joiner is a map. */
static void destroy_map(void *data)
{
    value_unref(data);
}

static struct value *get_map_attribute(void *data, const char *name)
{
    return value_ref(map_get(data, name));
}

static struct value *create_map_object(struct render *render, const struct object_class *class,
                                       struct value *map)
{
    render_track_mutation(render, map);
    render->steps += 4;
    return value_object(&class->base, map);
}

static const struct object_class namespace_class = {
    {.name = "namespace", .destroy = destroy_map, .keys = object_has_no_keys},
    .attribute = get_map_attribute};

struct value *namespace_create(struct render *render, struct value *names)
{
    return create_map_object(render, &namespace_class, names);
}

struct value *namespace_get_names(const struct value *value)
{
    return get_object_class(value) == &namespace_class ? value->object.data : nullptr;
}

[[nodiscard]] static struct value *new_namespace(struct builtin_call_args *call)
{
    struct value *names = create_dict(call);
    return names ? namespace_create(call->render, names) : nullptr;
}

static void cycler_move(struct value *cycler, int64_t position)
{
    const struct value *items = map_get(cycler, "items");
    position %= (int64_t)value_get_count(items);
    map_set(cycler, "pos", value_int(position));
    map_set(cycler, "current", value_ref(list_get(items, (size_t)position)));
}

static struct value *cycler_next(struct builtin_call_args *call)
{
    struct value *cycler = call->input->object.data;
    struct value *current = value_ref(map_get(cycler, "current"));
    cycler_move(cycler, map_get_int(cycler, "pos", 0) + 1);
    return current;
}

static struct value *cycler_reset(struct builtin_call_args *call)
{
    cycler_move(call->input->object.data, 0);
    return value_null();
}

[[nodiscard]] static struct value *create_cycler(struct builtin_call_args *call)
{
    static const struct builtin methods[] = {{"next", cycler_next}, {"reset", cycler_reset}, {0}};
    static const struct object_class cycler_class = {
        {.name = "cycler", .destroy = destroy_map, .keys = object_has_no_keys},
        .attribute = get_map_attribute,
        .methods = methods};
    if (value_get_count(call->varargs) == 0)
        return call_fail(call, "it needs at least one item");
    struct value *state = MAP({"items", mark_tuple(value_ref(call->varargs))});
    cycler_move(state, 0);
    return create_map_object(call->render, &cycler_class, state);
}

static struct value *call_joiner(struct render *, void *data, const struct call_arguments *)
{
    bool used = map_get_bool(data, "used", false);
    map_set(data, "used", value_bool(true));
    return used ? value_ref(map_get(data, "sep")) : value_string("");
}

static struct value *create_joiner(struct builtin_call_args *call)
{
    static const struct object_class joiner_class = {
        {.name = "joiner", .destroy = destroy_map, .keys = object_has_no_keys},
        .call = call_joiner};
    struct value *separator = call->arg[0] ? value_ref(call->arg[0]) : value_string(", ");
    return create_map_object(call->render, &joiner_class, MAP({"sep", separator}));
}

static struct value *create_undefined(struct builtin_call_args *call)
{
    return undefined_create(
        xstrdup(get_text_or_default(call->arg[0], "a variable that must be given is undefined")),
        nullptr);
}

/* call_lookup() joins string results with commas, and returns a single result of another type
 * unchanged. */
[[nodiscard]] static struct value *unwrap_results(struct render *render,
                                                  const struct value *results)
{
    LIST_EACH (result, results) {
        if (!value_get_text(result))
            return value_ref(value_get_count(results) == 1 ? result : results);
    }
    if (value_get_count(results) <= 1)
        return value_ref(value_get_count(results) ? list_get(results, 0) : results);
    autovalue struct value *comma = value_string(",");
    return render_join(render, results, comma);
}

enum { RETURNS_LIST = 1 };

/* Whether errors='ignore' and errors='warn' apply to `err`. */
static bool is_ignorable(const struct error *err)
{
    return err->status == STATUS_FAILED && err->kind != ERROR_UNDEFINED_VARIABLE &&
           err->kind != ERROR_TEMPLATE_LIMIT && err->kind != ERROR_TEMPLATE_MISUSE &&
           err->kind != ERROR_ACCESS_DENIED;
}

[[nodiscard]] static struct value *call_lookup(struct builtin_call_args *call)
{
    struct render *render = call->render;
    bool returns_list = call->variant == RETURNS_LIST || value_is_truthy(call->arg[1]);
    const char *errors = get_text_or_default(call->arg[2], "strict");
    if (!text_is_one_of(errors, (const char *[]){"strict", "warn", "ignore", nullptr}))
        return call_fail(call, "errors must be 'strict', 'warn' or 'ignore'");
    autovalue struct value *terms = render_export(render, call->varargs, false);
    autovalue struct value *options = terms ? render_export(render, call->options, false) : nullptr;
    if (!options)
        return nullptr;
    autovalue struct value *raw_results =
        render_lookup(render, value_get_text(call->arg[0]), terms, options);
    if (!raw_results) {
        const struct error *err = render->err;
        if (text_equal(errors, "strict") || !is_ignorable(err))
            return nullptr;
        /* Omits the cause, which may quote what no_log hides. */
        if (text_equal(errors, "warn"))
            event_warning(
                "the lookup '%s' failed and returns nothing; errors='strict' reports the cause",
                value_get_text(call->arg[0]));
        error_clear(render->err);
        return returns_list ? value_list() : value_null();
    }
    /* Exporting copies the results and ensures that none is treated as a template. */
    autovalue struct value *results = render_export(render, raw_results, false);
    return results && !returns_list ? unwrap_results(render, results) : STEAL(results);
}

#define LOOKUP_PARAMETERS "_name!$ * wantlist errors$ allow_unsafe **"

const struct builtin global_functions[] = {
    {"cycler", create_cycler, .parameters = "*"},
    {"dict", create_dict, .parameters = "_source **"},
    {"joiner", create_joiner, .parameters = "sep%"},
    {"lookup", call_lookup, .parameters = LOOKUP_PARAMETERS},
    {"namespace", new_namespace, .parameters = "_source **"},
    {"q", call_lookup, .parameters = LOOKUP_PARAMETERS, RETURNS_LIST},
    {"query", call_lookup, .parameters = LOOKUP_PARAMETERS, RETURNS_LIST},
    {"range", create_range, .parameters = "start!# stop# step#"},
    {"undef", create_undefined, .parameters = "hint$"},
    {0},
};
