/* Template composition: include, import, extends and block. */
#include "render.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"

#include <errno.h>

/* Returns the tree of the first named template that exists. It is valid until the render ends. */
[[nodiscard]] static const struct syntax_tree *
load_template(struct render *render, struct scope_frame *frame, const struct syntax_node *node)
{
    autovalue struct value *input_value = jinja_evaluate(render, frame, node->children[0]);
    autovalue struct value *names = render_export(render, input_value, false);
    if (!names)
        return nullptr;
    autovalue struct value *terms =
        names->type == VALUE_LIST ? value_ref(names) : LIST(value_ref(names));
    autovalue struct value *lookup_result =
        render_lookup(render, TEMPLATE_SOURCE_LOOKUP, terms, nullptr);
    if (!lookup_result)
        return nullptr;
    const char *path = value_get_text(list_get(lookup_result, 0));
    const struct value *text = list_get(lookup_result, 1);
    if (!path || !value_get_text(text)) {
        render_fail(render, "other templates cannot be loaded here");
        return nullptr;
    }
    struct syntax_options syntax = {.options = render->source->options, .file = text_intern(path)};
    autovalue struct value *parsed =
        render_charge_text(render, text->string.length)
            ? jinja_parse_cached(text->string.text, text->string.length, syntax, render->err)
            : nullptr;
    render_retain(render, parsed);
    return parsed ? get_syntax_tree(parsed) : nullptr;
}

/* Executes `tree` without the block overrides of the current template. */
static int run_isolated(struct render *render, struct scope_frame *frame,
                        const struct syntax_tree *tree, struct buffer *out)
{
    struct value *blocks = STEAL(render->source->blocks);
    int status = jinja_execute(render, frame, tree->root, out);
    value_unref(render->source->blocks);
    render->source->blocks = blocks;
    return status;
}

[[nodiscard]] static int run_include(struct render *render, struct scope_frame *frame,
                                     const struct syntax_node *node, struct buffer *out)
{
    const struct syntax_tree *tree = load_template(render, frame, node);
    if (!tree && node->value && render->err->code == ENOENT) {
        error_clear(render->err);
        return 0;
    }
    scoped(scope_frame) struct scope_frame *inner = frame_create(frame);
    return tree ? run_isolated(render, inner, tree, out) : -1;
}

[[nodiscard]] static int run_import(struct render *render, struct scope_frame *frame,
                                    const struct syntax_node *node)
{
    const struct syntax_tree *tree = load_template(render, frame, node);
    scoped(scope_frame) struct scope_frame *inner = frame_create(frame);
    autobuffer struct buffer discarded = {0};
    if (!tree || run_isolated(render, inner, tree, &discarded) < 0)
        return -1;
    autovalue struct value *module = namespace_create(render, value_ref(inner->names));
    for (size_t i = 1; i < node->count; i++) {
        const struct syntax_node *alias = node->children[i];
        autovalue struct value *member =
            alias->value ? render_get_item(render, module, alias->value) : value_ref(module);
        if (jinja_assign(render, frame, alias->children[0], member) < 0)
            return -1;
    }
    return 0;
}

static const struct value_class block_class = {.name = "block"};

static void collect_blocks(const struct syntax_node *node, struct value *blocks)
{
    if (node && node->kind == NODE_BLOCK) {
        const char *name = value_get_text(node->value);
        list_add(map_ensure_list(blocks, name), value_object(&block_class, (void *)node));
    }
    for (size_t i = 0; node && i < node->count; i++)
        collect_blocks(node->children[i], blocks);
}

[[nodiscard]] static int run_extends(struct render *render, struct scope_frame *frame,
                                     const struct syntax_node *node, struct buffer *out)
{
    const struct syntax_tree *parent = load_template(render, frame, node);
    const struct syntax_node *remainder = node->children[1];
    if (!parent || !render_charge_steps(render, remainder->size))
        return -1;
    if (!render->source->blocks)
        render->source->blocks = value_map();
    collect_blocks(remainder, render->source->blocks);
    autobuffer struct buffer discarded = {0};
    for (size_t i = 0; i < remainder->count; i++) {
        const struct syntax_node *child = remainder->children[i];
        if (child->kind != NODE_BLOCK && jinja_execute(render, frame, child, &discarded) < 0)
            return -1;
    }
    return jinja_execute(render, frame, parent->root, out);
}

/* The most derived template's block runs, and its super() is that of the next base template. */
[[nodiscard]] static int run_block(struct render *render, struct scope_frame *frame,
                                   const struct syntax_node *node, struct buffer *out)
{
    const struct value *versions = map_get(render->source->blocks, value_get_text(node->value));
    autovalue struct value *block = macro_create(render, frame, node, nullptr);
    for (size_t i = value_get_count(versions); i > 0; i--) {
        autovalue struct value *base_block = block;
        block = macro_create(render, frame, list_get(versions, i - 1)->object.data, base_block);
    }
    autovalue struct value *text =
        get_object_class(block)->call(render, block->object.data, &(struct call_arguments){0});
    return jinja_output(render, text, out);
}

int jinja_compose(struct render *render, struct scope_frame *frame, const struct syntax_node *node,
                  struct buffer *out)
{
    if (node->kind == NODE_INCLUDE)
        return run_include(render, frame, node, out);
    if (node->kind == NODE_IMPORT)
        return run_import(render, frame, node);
    return node->kind == NODE_BLOCK ? run_block(render, frame, node, out)
                                    : run_extends(render, frame, node, out);
}
