/* The state of one rendering, and the operations shared by the whole engine. Functions that take a
 * `render` report errors in its `err`, and return NULL, -1 or false. */
#pragma once

#include "syntax.h"

enum {
    MAX_STEPS = 10000000, /* a step is about one operation, one list item or BYTES_PER_STEP */
    BYTES_PER_STEP = 16,
    MAX_TEXT_BYTES = 64 << 20,
    MAX_DEPTH = 1000, /* expressions, statements and variables being evaluated at once */
    MAX_DATA_DEPTH = 100,
};

/* The names that a template has set in one loop iteration, macro call or block. */
struct scope_frame {
    size_t references;
    struct scope_frame *parent;
    struct value *names;
};

/* One string or file being rendered. A variable's template gets its own. */
struct render_source {
    struct render_source *outer;
    const char *variable;    /* the variable whose value this is, or NULL */
    struct value *variables; /* the variables read so far */
    struct value *blocks;    /* the overriding {% block %}s, by name */
    struct template_file_options options;
    bool may_mutate; /* if so, imported values are copied */
    /* Set while a condition with braces is rendered into its expression. */
    bool builds_expression;
    size_t outputs; /* count of the fragments written */
    bool last_was_verbatim;
};

struct render {
    const struct template_scope *scope;
    struct error *err;
    size_t steps;
    size_t steps_at_yield;
    int depth;
    uintptr_t caller_address; /* stack address at which an outer render called the scope, or 0 */
    struct render_source *source;
    const char *loading;    /* the variable whose value is being rendered, or NULL */
    struct value *retained; /* see render_retain() */
    struct value *mutated;  /* see render_track_mutation() */
};

/* render.c: limits and lifetimes */

[[nodiscard]] struct render render_begin(const struct template_scope *scope, struct error *err);
void render_end(struct render *render);
#define autorender [[gnu::cleanup(render_end)]]

/* Returns NULL. */
PRINTF_LIKE(2) struct value *render_fail(struct render *render, const char *format, ...);
struct value *render_set_hint(struct render *render, const char *hint); /* returns NULL */

/* Calls the `yield` hook if enough steps have passed since the last call. */
bool render_yield(struct render *render);

/* Calls the `before_impure_call` hook. */
void render_begin_impure_call(void);

bool render_charge_steps(struct render *render, size_t steps);
bool render_check_length(struct render *render, size_t bytes); /* checks the text length limit */
/* Charges the steps for creating `bytes` of text. */
bool render_charge_text(struct render *render, size_t bytes);
bool render_descend(struct render *render); /* if true, the caller must decrement `depth` */
bool render_check_data_depth(struct render *render, int depth);

/* Bracket each call out of the engine, so that nested renders count towards the depth limit. */
void render_enter_callback(const struct render *render);
void render_leave_callback(void);

/* Retains `value` until render_end(). Values are released newest first, so that freeing deeply
 * nested data never recurses far. */
void render_retain(struct render *render, const struct value *value);

/* Registers a list or map that is modified in place. render_end() empties it, which breaks every
 * reference cycle. */
void render_track_mutation(struct render *render, struct value *collection);
void collection_clear(struct value *collection);

/* undefined.c */

/* Returns a value that fails with `message` when used, or prints as nothing if `message` is NULL.
 * Takes ownership of both strings. */
NEVER_NULL struct value *undefined_create(char *message, char *hint);
NEVER_NULL struct value *undefined_create_member(const struct value *owner,
                                                 const struct value *key);
[[nodiscard]] struct value *
undefined_from_error(struct render *render); /* NULL for other kinds of error */
void undefined_set_owner(struct value *value,
                         const struct syntax_node *owner); /* for the message */
bool is_undefined(const struct value *value);

/* Takes ownership of `value`, which may be NULL, and returns it. Fails if it is undefined. */
[[nodiscard]] struct value *render_require_defined(struct render *render, struct value *value);

/* data.c: importing and exporting values */

/* Takes ownership of the external `value`, which may be NULL, and renders the templates in it. */
struct value *render_import(struct render *render, struct value *value);

/* Returns `value` as plain data: no undefined value, no object, and shallow enough to print or
 * compare. */
struct value *render_resolve(struct render *render, const struct value *value);

/* Like render_resolve(), but no string is marked as a template, and nothing that render_end()
 * empties is shared. */
struct value *render_export(struct render *render, const struct value *value, bool drop_omitted);

[[nodiscard]] struct value *render_to_text(struct render *render,
                                           const struct value *value); /* Python's str() */
[[nodiscard]] int render_print(struct render *render, const struct value *value,
                               struct buffer *out);
NEVER_NULL struct value *create_omit_placeholder(void);

/* Marks the output of to_json and similar filters, so that it is never converted from text.
 * `string` must be a new value, and is returned. */
NEVER_NULL struct value *mark_verbatim(struct value *string);
bool is_verbatim(const struct value *value);

/* variables.c */

NEVER_NULL struct scope_frame *frame_create(struct scope_frame *parent);
void frame_release(struct scope_frame *frame);
DEFINE_SCOPED(scope_frame, frame_release)

/* Returns a reference for a value to store. That value may end up in `frame` or an enclosing frame,
 * so render_end() empties them all. */
NEVER_NULL struct scope_frame *frame_capture(struct render *render, struct scope_frame *frame);
/* Takes ownership of `value`. */
void frame_set(struct scope_frame *frame, const char *name, struct value *value);

struct value *render_resolve_name(struct render *render, const struct scope_frame *frame,
                                  const struct value *name);

/* Gets the scope's unrendered value of `name`. Returns 1, 0 if it is undefined, or -1. */
int render_query_scope(struct render *render, const char *name, struct value **out);

/* Caches `stored`, the scope's value of `name`, and takes ownership of it. */
bool render_cache_variable(struct render *render, const struct value *name, struct value *stored);
[[nodiscard]] struct value *render_lookup(struct render *render, const char *name,
                                          const struct value *terms, const struct value *options);

/* template.c: renders a user's string by the rules for task arguments. */
struct value *render_string(struct render *render, const struct value *string);
[[nodiscard]] struct value *jinja_parse_string(const struct value *string,
                                               struct syntax_options syntax, struct error *err);
bool is_blank_string(const struct value *string);

/* access.c: attributes, indexes and iteration */

/* Returns whether `value` is a map computed on demand, such as hostvars. */
bool is_lazy_map(const struct value *value);
/* Expands one level of a lazy map. */
[[nodiscard]] struct value *render_expand_lazy_map(struct render *render,
                                                   const struct value *value);
[[nodiscard]] struct value *render_get_item(struct render *render, const struct value *owner,
                                            const struct value *key);

/* Returns the item at a dotted `path` such as "log.level" or "tags.0", or `owner` for a NULL
 * path. */
[[nodiscard]] struct value *render_get_path(struct render *render, const struct value *owner,
                                            const struct value *path);
[[nodiscard]] struct value *render_slice(struct render *render, const struct value *owner,
                                         struct value *const bounds[3]);
[[nodiscard]] struct value *render_iterate(struct render *render,
                                           const struct value *value); /* returns a list */
[[nodiscard]] struct value *
render_list_members(struct render *render, const struct value *value); /* for a map, its values */
bool is_iterable(const struct value *value);
bool is_hashable(const struct value *resolved);
[[nodiscard]] struct value *
render_convert_key(struct render *render,
                   const struct value *key); /* fails unless it is hashable */
NEVER_NULL struct value *mark_tuple(struct value *new_list);
NEVER_NULL struct value *list_slice(const struct value *list, size_t start, size_t end);
void list_add_all(struct value *list, const struct value *from);
void list_reverse(struct value *list);

/* compare.c: each returns 1, 0, or -1 on error */

[[nodiscard]] int render_is_truthy(struct render *render, const struct value *value);
[[nodiscard]] int render_equal(struct render *render, const struct value *a, const struct value *b);
[[nodiscard]] int render_contains(struct render *render, const struct value *container,
                                  const struct value *part);

/* `symbol` is one of == != < <= > >= and "in" or "not in". */
int render_compare(struct render *render, const char *symbol, const struct value *a,
                   const struct value *b);

/* Returns a new list of `items`, stably sorted by the parallel list `keys`. */
[[nodiscard]] struct value *render_sort(struct render *render, const struct value *items,
                                        const struct value *keys, bool reverse);

static inline struct value *condition_to_value(int condition_result)
{
    return condition_result < 0 ? nullptr : value_bool(condition_result);
}

/* arithmetic.c. Booleans count as integers, as in Python. */

static inline bool is_integer(const struct value *value)
{
    return value_is(value, VALUE_INT) || value_is(value, VALUE_BOOL);
}

static inline bool is_number(const struct value *value)
{
    return is_integer(value) || value_is(value, VALUE_FLOAT);
}

static inline int64_t get_integer_or_default(const struct value *value, int64_t fallback)
{
    return value_is(value, VALUE_BOOL) ? value->boolean : value_as_int(value, fallback);
}

static inline double get_real(const struct value *value)
{
    return value_as_float(value, value_as_bool(value, false));
}

[[nodiscard]] struct value *render_arithmetic(struct render *render, const char *symbol,
                                              const struct value *a, const struct value *b);
struct value *render_fail_overflow(struct render *render); /* sets an error; returns NULL */
struct value *render_truncate(struct render *render, double real);

/* format.c */

[[nodiscard]] struct value *format_percent(struct render *render, const struct value *format,
                                           const struct value *operands);
[[nodiscard]] struct value *format_braces(struct render *render, const struct value *format,
                                          const struct value *positional,
                                          const struct value *keywords);

/* evaluate.c, statements.c, loop.c, macros.c and compose.c: executing a syntax tree */

struct call_arguments {
    struct value *positional; /* a list, or NULL */
    struct value *keywords;   /* a map, or NULL */
};
void call_arguments_clear(struct call_arguments *arguments);
#define autoarguments [[gnu::cleanup(call_arguments_clear)]]

/* The result of jinja_evaluate() may be undefined. */
[[nodiscard]] struct value *jinja_evaluate(struct render *render, struct scope_frame *frame,
                                           const struct syntax_node *node);
[[nodiscard]] int jinja_test(struct render *render, struct scope_frame *frame,
                             const struct syntax_node *node);

/* `caller` is the body of a call block, or NULL. */
[[nodiscard]] struct value *jinja_call(struct render *render, struct scope_frame *frame,
                                       const struct syntax_node *node, const struct value *caller);
[[nodiscard]] int jinja_execute(struct render *render, struct scope_frame *frame,
                                const struct syntax_node *node, struct buffer *out);
[[nodiscard]] int jinja_output(struct render *render, const struct value *value,
                               struct buffer *out); /* {{ }} */
[[nodiscard]] struct value *jinja_capture(struct render *render, struct scope_frame *frame,
                                          const struct syntax_node *body);
[[nodiscard]] int jinja_assign(struct render *render, struct scope_frame *frame,
                               const struct syntax_node *target, const struct value *value);
[[nodiscard]] int jinja_run_for(struct render *render, struct scope_frame *frame,
                                const struct syntax_node *node, struct buffer *out);
[[nodiscard]] int jinja_compose(struct render *render, struct scope_frame *frame,
                                const struct syntax_node *node,
                                struct buffer *out); /* include, import, block and extends */

/* `super` is what the body's super() calls, or NULL. */
NEVER_NULL struct value *macro_create(struct render *render, struct scope_frame *frame,
                                      const struct syntax_node *node, const struct value *super);

/* The engine's object types: namespaces, loops, macros, dates, etc. Every member is optional. Their
 * `base` has no `get`, which distinguishes them from the scope's objects. */
struct object_class {
    struct value_class base;
    struct value *(*attribute)(void *data, const char *name); /* returns NULL if there is none */
    struct value *(*call)(struct render *render, void *data,
                          const struct call_arguments *arguments);
    void (*print)(void *data, struct buffer *out);
    const struct builtin *methods;
};

/* Returns NULL unless `value` is one of the engine's objects. */
const struct object_class *get_object_class(const struct value *value);

/* The `keys` function of every engine object's `base`. */
struct value *object_has_no_keys(void *data);

/* functions.c */
/* Takes ownership of `names`. */
NEVER_NULL struct value *namespace_create(struct render *render, struct value *names);
struct value *
namespace_get_names(const struct value *value); /* borrowed; NULL unless a namespace */
NEVER_NULL struct value *function_create(const struct builtin *function);

/* dates.c */
bool is_date_or_duration(const struct value *value);
[[nodiscard]] struct value *date_arithmetic(struct render *render, const char *symbol,
                                            const struct value *a, const struct value *b);
/* False unless both are dates or both durations. */
bool date_compare(const struct value *a, const struct value *b, int *order);
