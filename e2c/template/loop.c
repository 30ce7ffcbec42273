/* The for statement and its `loop` object. */
#include "builtin.h"

#include "e2c/base/text.h"

struct loop {
    const struct syntax_node *node;
    struct scope_frame *frame; /* the enclosing frame; retained only by a recursive loop */
    struct value *items;
    size_t index;
    int64_t depth;
    struct value *last_seen; /* by loop_changed() */
};

static int run_loop(struct render *render, struct scope_frame *frame,
                    const struct syntax_node *node, const struct value *source, int64_t depth,
                    struct buffer *out);

static void destroy_loop(void *data)
{
    struct loop *loop = data;
    frame_release(loop->frame);
    value_unref(loop->items);
    value_unref(loop->last_seen);
    free(loop);
}

static struct value *get_loop_attribute(void *data, const char *name)
{
    const struct loop *loop = data;
    int64_t index = (int64_t)loop->index;
    int64_t length = (int64_t)value_get_count(loop->items);
    const struct {
        const char *name;
        int64_t number;
    } counters[] = {
        {"index", index + 1},         {"index0", index},
        {"revindex", length - index}, {"revindex0", length - index - 1},
        {"length", length},           {"depth", loop->depth + 1},
        {"depth0", loop->depth},
    };
    if (text_equal(name, "first") || text_equal(name, "last"))
        return value_bool(index == (*name == 'f' ? 0 : length - 1));
    if (text_equal(name, "previtem") || text_equal(name, "nextitem"))
        return value_ref(list_get(loop->items, *name == 'p' ? loop->index - 1 : loop->index + 1));
    for (size_t i = 0; i < ARRAY_LEN(counters); i++) {
        if (text_equal(name, counters[i].name))
            return value_int(counters[i].number);
    }
    return nullptr;
}

[[nodiscard]] static struct value *call_loop(struct render *render, void *data,
                                             const struct call_arguments *arguments)
{
    const struct loop *loop = data;
    if (!loop->frame)
        return render_fail(render, "loop() needs a for loop marked 'recursive'");
    if (value_get_count(arguments->positional) != 1 || arguments->keywords)
        return render_fail(render, "loop() takes one list");
    autobuffer struct buffer text = {0};
    int status = run_loop(render, loop->frame, loop->node, list_get(arguments->positional, 0),
                          loop->depth + 1, &text);
    return status < 0 ? nullptr : value_from_buffer(&text);
}

static struct value *loop_cycle(struct builtin_call_args *call)
{
    const struct loop *loop = call->input->object.data;
    size_t count = value_get_count(call->varargs);
    return count ? value_ref(list_get(call->varargs, loop->index % count))
                 : call_fail(call, "there is nothing to cycle through");
}

[[nodiscard]] static struct value *loop_changed(struct builtin_call_args *call)
{
    struct loop *loop = call->input->object.data;
    struct value *seen = render_export(call->render, call->varargs, false);
    if (!seen)
        return nullptr;
    autovalue struct value *before = loop->last_seen;
    loop->last_seen = seen;
    return value_bool(!value_equal(before, seen));
}

static const struct object_class loop_class = {
    {.name = "loop", .destroy = destroy_loop, .keys = object_has_no_keys},
    .attribute = get_loop_attribute,
    .call = call_loop,
    .methods = (const struct builtin[]){{"cycle", loop_cycle, INPUT_RAW, "*"},
                                        {"changed", loop_changed, INPUT_RAW, "*"},
                                        {0}},
};

/* Returns a copy of the items, so that the loop's body cannot change it. */
[[nodiscard]] static struct value *select_items(struct render *render, struct scope_frame *frame,
                                                const struct syntax_node *node,
                                                const struct value *source)
{
    autovalue struct value *items = render_iterate(render, source);
    autovalue struct value *all = value_copy(items);
    if (!all || !node->children[FOR_CONDITION])
        return STEAL(all);
    autovalue struct value *selected = value_list();
    scoped(scope_frame) struct scope_frame *inner = frame_create(frame);
    LIST_EACH (item, all) {
        if (jinja_assign(render, inner, node->children[FOR_TARGET], item) < 0)
            return nullptr;
        int condition_result = jinja_test(render, inner, node->children[FOR_CONDITION]);
        if (condition_result < 0)
            return nullptr;
        list_add(selected, condition_result ? value_ref(item) : nullptr);
    }
    return STEAL(selected);
}

[[nodiscard]] static int run_loop(struct render *render, struct scope_frame *frame,
                                  const struct syntax_node *node, const struct value *source,
                                  int64_t depth, struct buffer *out)
{
    struct value *items = select_items(render, frame, node, source);
    if (!items)
        return -1;
    struct loop *loop = xmalloc(sizeof *loop);
    *loop = (struct loop){.node = node, .items = items, .depth = depth};
    autovalue struct value *object = value_object(&loop_class.base, loop);
    autovalue struct value *name = value_string("loop");
    if (node->value) {
        loop->frame = frame_capture(render, frame);
        render_retain(render, object);
    }
    for (size_t i = 0; i < value_get_count(items); i++) {
        scoped(scope_frame) struct scope_frame *round = frame_create(frame);
        loop->index = i;
        map_put(round->names, value_ref(name), value_ref(object));
        if (!render_charge_steps(render, 2) ||
            jinja_assign(render, round, node->children[FOR_TARGET], list_get(items, i)) < 0 ||
            jinja_execute(render, round, node->children[FOR_BODY], out) < 0)
            return -1;
    }
    if (value_get_count(items) > 0 || !node->children[FOR_ELSE])
        return 0;
    scoped(scope_frame) struct scope_frame *inner = frame_create(frame);
    return jinja_execute(render, inner, node->children[FOR_ELSE], out);
}

int jinja_run_for(struct render *render, struct scope_frame *frame, const struct syntax_node *node,
                  struct buffer *out)
{
    autovalue struct value *source = jinja_evaluate(render, frame, node->children[FOR_ITEMS]);
    return source ? run_loop(render, frame, node, source, 0, out) : -1;
}
