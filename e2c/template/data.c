/* Import of values into a rendering, and export from it. */
#include "render.h"

#include "e2c/base/text.h"

#include <string.h>

/* A traversal of nested data that rebuilds only what changes. */
struct data_walk {
    struct render *render;
    /* Called for every value except lists and maps. Returns 1 with a replacement in `out`, 0, or
     * -1. */
    int (*visit)(const struct data_walk *walk, const struct value *value, int depth,
                 struct value **out);
    bool copies; /* every list and map is copied */
    bool drops_omitted;
};

static int walk_value(const struct data_walk *walk, const struct value *value, int depth,
                      struct value **out);

static struct value *copy_first_members(const struct value *collection, size_t count)
{
    struct value *copy =
        collection->type == VALUE_LIST ? list_slice(collection, 0, count) : value_map();
    copy->is_tuple = collection->is_tuple;
    copy->location = collection->location;
    for (size_t i = 0; i < count && collection->type == VALUE_MAP; i++) {
        const struct pair *pair = &collection->map.pairs[i];
        map_put(copy, value_ref(pair->key), value_ref(pair->value));
    }
    return copy;
}

static struct value *copy_plain_string(const struct value *string)
{
    struct value *copy = value_bytes(string->string.text, string->string.length);
    copy->location = string->location;
    return copy;
}

[[nodiscard]] static int walk_members(const struct data_walk *walk, const struct value *value,
                                      int depth, struct value **out)
{
    size_t count = value_get_count(value);
    if (!render_check_data_depth(walk->render, depth) ||
        !render_charge_steps(walk->render, 1 + count / 2))
        return -1;
    autovalue struct value *copy = walk->copies ? copy_first_members(value, 0) : nullptr;
    for (size_t i = 0; i < count; i++) {
        const struct value *key = value->type == VALUE_MAP ? value->map.pairs[i].key : nullptr;
        const struct value *member = key ? value->map.pairs[i].value : value->list.items[i];
        autovalue struct value *changed = nullptr;
        if (walk_value(walk, member, depth + 1, &changed) < 0)
            return -1;
        if (changed && !copy)
            copy = copy_first_members(value, i);
        member = changed ? changed : member;
        if (!copy || (walk->drops_omitted && template_is_omit(member)))
            continue;
        if (key)
            map_put(copy, key->is_template ? copy_plain_string(key) : value_ref(key),
                    value_ref(member));
        else
            list_add(copy, value_ref(member));
    }
    if (copy && !render_charge_steps(walk->render, 2 + count))
        return -1;
    *out = STEAL(copy);
    return *out != nullptr;
}

[[nodiscard]] static int walk_value(const struct data_walk *walk, const struct value *value,
                                    int depth, struct value **out)
{
    if (value->type != VALUE_LIST && value->type != VALUE_MAP)
        return walk->visit(walk, value, depth, out);
    if (!render_descend(walk->render))
        return -1;
    int status = walk_members(walk, value, depth, out);
    walk->render->depth--;
    return status;
}

static struct value *apply_walk(const struct data_walk *walk, const struct value *value, int depth)
{
    struct value *changed = nullptr;
    return value && walk_value(walk, value, depth, &changed) == 0 ? value_ref(value) : changed;
}

[[nodiscard]] static int visit_imported(const struct data_walk *walk, const struct value *value,
                                        int depth, struct value **out)
{
    if (!jinja_needs_rendering(value))
        return 0;
    autovalue struct value *rendered = render_string(walk->render, value);
    bool must_copy = rendered && walk->copies && !value_get_text(rendered);
    *out = must_copy ? apply_walk(walk, rendered, depth) : STEAL(rendered);
    return *out ? 1 : -1;
}

struct value *render_import(struct render *render, struct value *value)
{
    autovalue struct value *owned_value = value;
    bool copies = render->source && render->source->may_mutate;
    return apply_walk(&(struct data_walk){render, visit_imported, copies}, owned_value, 0);
}

static struct value *resolve_object(const struct data_walk *walk, const struct value *value,
                                    int depth)
{
    if (is_undefined(value))
        return render_require_defined(walk->render, value_ref(value));
    if (is_lazy_map(value)) {
        autovalue struct value *unfolded = render_expand_lazy_map(walk->render, value);
        return apply_walk(walk, unfolded, depth + 1);
    }
    const struct object_class *class = get_object_class(value);
    struct buffer text = {0};
    if (!class || !class->print)
        return render_fail(walk->render, "a %s cannot be used as data", value->object.class->name);
    class->print(value->object.data, &text);
    return value_from_buffer(&text);
}

[[nodiscard]] static int visit_resolved(const struct data_walk *walk, const struct value *value,
                                        int depth, struct value **out)
{
    if (value->type == VALUE_STRING)
        return render_charge_steps(walk->render, value->string.length / BYTES_PER_STEP) ? 0 : -1;
    /* Finding the shortest representation takes many iterations. */
    if (value->type != VALUE_OBJECT)
        return render_charge_steps(walk->render, value->type == VALUE_FLOAT ? 60 : 1) ? 0 : -1;
    *out = resolve_object(walk, value, depth);
    return *out ? 1 : -1;
}

struct value *render_resolve(struct render *render, const struct value *value)
{
    return apply_walk(&(struct data_walk){render, visit_resolved}, value, 0);
}

[[nodiscard]] static int visit_exported(const struct data_walk *walk, const struct value *value,
                                        int depth, struct value **out)
{
    if (value->type == VALUE_OBJECT)
        return visit_resolved(walk, value, depth, out);
    if (value->type != VALUE_STRING)
        return 0;
    if (depth > 0 && visit_resolved(walk, value, depth, out) < 0)
        return -1;
    *out = value->is_template ? copy_plain_string(value) : nullptr;
    return *out != nullptr;
}

struct value *render_export(struct render *render, const struct value *value, bool drop_omitted)
{
    return apply_walk(&(struct data_walk){render, visit_exported, true, drop_omitted}, value, 0);
}

int render_print(struct render *render, const struct value *value, struct buffer *out)
{
    autovalue struct value *resolved = render_resolve(render, value);
    if (!resolved)
        return -1;
    value_print(out, resolved);
    return render_check_length(render, out->length) ? 0 : -1;
}

struct value *render_to_text(struct render *render, const struct value *value)
{
    if (value_is(value, VALUE_STRING))
        return render_resolve(render, value);
    autobuffer struct buffer text = {0};
    return render_print(render, value, &text) < 0 ? nullptr : value_from_buffer(&text);
}

/* Random, so that a node's output cannot match it. */
static const char *get_omit_text(void)
{
    static char *text;
    if (!text) {
        autofree char *digits = text_random_hex(40);
        text = xasprintf("__omit_place_holder__%s", digits);
    }
    return text;
}

struct value *create_omit_placeholder(void)
{
    return value_string(get_omit_text());
}

bool template_is_omit(const struct value *value)
{
    return text_equal(value_get_text(value), get_omit_text());
}

/* `is_tuple` applies only to lists, so the engine reuses it on strings. */
struct value *mark_verbatim(struct value *string)
{
    string->is_tuple = true;
    return string;
}

bool is_verbatim(const struct value *value)
{
    return value_is(value, VALUE_STRING) && value->is_tuple;
}
