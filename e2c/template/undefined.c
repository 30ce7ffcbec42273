/* Undefined values. An attribute or index of one is the same value, so `a.b.c | default(1)` works.
 * Any other use fails with the stored reason. */
#include "builtin.h"

#include "e2c/base/text.h"

enum { MAX_LISTED_KEYS = 12 };

struct undefined {
    struct error reason;
    /* For a missing member. The message is formatted only if it is needed. */
    struct value *owner, *key;
    const struct syntax_node *owner_node; /* the owner's expression, or NULL */
};

static void destroy_undefined(void *data)
{
    struct undefined *undefined = data;
    error_clear(&undefined->reason);
    value_unref(undefined->owner);
    value_unref(undefined->key);
    free(undefined);
}

static const struct object_class undefined_class = {
    {.name = "undefined", .destroy = destroy_undefined, .keys = object_has_no_keys}};

static struct value *allocate_undefined(struct undefined fields)
{
    struct undefined *undefined = xmalloc(sizeof *undefined);
    *undefined = fields;
    return value_object(&undefined_class.base, undefined);
}

struct value *undefined_create(char *message, char *hint)
{
    return allocate_undefined((struct undefined){.reason = {.message = message, .hint = hint}});
}

struct value *undefined_create_member(const struct value *owner, const struct value *key)
{
    return allocate_undefined((struct undefined){.owner = value_ref(owner), .key = value_ref(key)});
}

struct value *undefined_from_error(struct render *render)
{
    if (render->err->kind != ERROR_UNDEFINED_VARIABLE)
        return nullptr;
    struct value *undefined = allocate_undefined((struct undefined){.reason = *render->err});
    *render->err = (struct error){0};
    return undefined;
}

bool is_undefined(const struct value *value)
{
    return value_is(value, VALUE_OBJECT) && value->object.class == &undefined_class.base;
}

void undefined_set_owner(struct value *value, const struct syntax_node *owner)
{
    if (is_undefined(value) && value->references == 1)
        ((struct undefined *)value->object.data)->owner_node = owner;
}

/* Returns false unless `node` is a name with constant attributes and indexes. */
static bool format_access_path(const struct syntax_node *node, struct buffer *out)
{
    bool is_access = node && (node->kind == NODE_ATTRIBUTE || node->kind == NODE_INDEX);
    if (is_access ? !format_access_path(node->children[0], out) : !node || node->kind != NODE_NAME)
        return false;
    if (node->kind != NODE_INDEX) {
        buffer_printf(out, "%s%s", is_access ? "." : "", value_get_text(node->value));
        return true;
    }
    const struct syntax_node *key = node->children[1];
    buffer_add_char(out, '[');
    if (key->kind == NODE_CONSTANT)
        value_print_repr(out, key->value);
    else if (!format_access_path(key, out))
        return false;
    buffer_add_char(out, ']');
    return true;
}

static void suggest_key(const struct value *owner, const char *expected, struct error *err)
{
    autovalue struct value *keys =
        is_lazy_map(owner) ? owner->object.class->keys(owner->object.data) : value_list();
    MAP_EACH (each, owner)
        list_add(keys, value_get_text(each->key) ? value_ref(each->key) : nullptr);
    size_t count = value_get_count(keys);
    autofree const char **names = xcalloc(count + 1, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = value_get_text(list_get(keys, i));
    const char *suggestion = text_find_closest(expected, names);
    autovalue struct value *listed_keys = list_slice(keys, 0, MAX_LISTED_KEYS);
    autofree char *listed = text_join(listed_keys, ", ");
    if (suggestion)
        error_hint(err, "did you mean '%s'?", suggestion);
    else if (map_get_bool(owner, "skipped", false))
        error_hint(err, "the task that registered it was skipped; use default() or 'is skipped'");
    else if (count > 0)
        error_hint(err, "it has: %.300s%s", listed, count > MAX_LISTED_KEYS ? ", ..." : "");
}

static void explain_member(const struct undefined *undefined, struct error *err)
{
    const struct value *owner = undefined->owner;
    const struct value *key = undefined->key;
    const char *type =
        owner->type == VALUE_OBJECT ? owner->object.class->name : value_get_type_name(owner);
    autobuffer struct buffer path = {0};
    autofree char *subject = format_access_path(undefined->owner_node, &path)
                                 ? xasprintf("'%.200s' (%s)", path.data, type)
                                 : xstrdup(type);
    autobuffer struct buffer formatted_text = {0};
    if (key->type == VALUE_LIST || key->type == VALUE_MAP)
        buffer_printf(&formatted_text, "that is %s", value_get_type_name(key));
    else
        value_print_repr(&formatted_text, key);
    const char *name = value_get_text(key);
    if (is_integer(key) && owner->type == VALUE_LIST)
        error_set(err, "index %s is undefined: %s has %zu items", formatted_text.data, subject,
                  value_get_count(owner));
    else
        error_set(err, "attribute %.100s is undefined in %s", formatted_text.data, subject);
    if (name && method_find(owner, name))
        error_hint(err, "call it: %s()", name);
    else if (name)
        suggest_key(owner, name, err);
}

struct value *render_require_defined(struct render *render, struct value *value)
{
    if (!is_undefined(value))
        return value;
    autovalue struct value *owned_value = value;
    const struct undefined *undefined = owned_value->object.data;
    if (undefined->owner)
        explain_member(undefined, render->err);
    else if (undefined->reason.message)
        error_copy(render->err, &undefined->reason);
    else
        return value_string("");
    render->err->kind = ERROR_UNDEFINED_VARIABLE;
    error_status(render->err, STATUS_FAILED);
    return nullptr;
}
