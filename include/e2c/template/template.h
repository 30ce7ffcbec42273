/* Jinja, as Ansible 2.14 configures it. All I/O goes through the template_scope. Its callbacks may
 * suspend the calling fiber and may render other templates. */
#pragma once

#include "e2c/base/value.h"

struct template_scope {
    /* Returns 1 and a new reference in `out`, 0 if `name` is undefined, or -1. The engine renders
     * the `is_template` strings in the value, and detects self-reference. */
    int (*variable)(void *context, const char *name, struct value **out, struct error *err);

    /* Implements lookup(), query() and q(): returns the list of results for the list `terms` and
     * the map `options`, which excludes wantlist and errors since the engine handles them.
     * Optional. */
    struct value *(*lookup)(void *context, const char *name, const struct value *terms,
                            const struct value *options, struct error *err);

    void *context;
};

/* Optional callbacks for every render that has a scope. Both may suspend the calling fiber. */
struct template_hooks {
    /* Called periodically during a long render, which fails if it returns -1. It is called only
     * where the template could as well have called back into its scope. */
    int (*yield)(struct error *err);

    /* Called before a template reads the clock or draws a random number. */
    void (*before_impure_call)(void);
};

void template_set_hooks(struct template_hooks hooks);

/* Errors below carry the location of the failing string. Their kind may be
 * ERROR_UNDEFINED_VARIABLE, ERROR_TEMPLATE_LIMIT, ERROR_TEMPLATE_MISUSE or ERROR_ACCESS_DENIED; a
 * lookup's errors="ignore" suppresses none of these. */

/* Two lookups that the engine itself requests from the scope. The source lookup returns [path,
 * text] of the template file in its one term, for include and import. The path lookup's terms are
 * the name of a file test or filter, such as "exists" or "realpath", and its operands. */
#define TEMPLATE_SOURCE_LOOKUP "e2c.template_source"
#define TEMPLATE_PATH_LOOKUP "e2c.path"

/* Expands a task argument: renders every `is_template` string in `value`, at any depth, with
 * Ansible's rules for converting the result to a list, map, number or boolean. Map members and list
 * items that render as `omit` are removed. The result contains no template and no object. */
[[nodiscard]] struct value *template_expand(const struct value *value,
                                            const struct template_scope *scope, struct error *err);

/* Returns whether the entire argument `value` rendered as `omit`. */
bool template_is_omit(const struct value *value);

/* Returns the list, map or boolean that the rendered `text` represents in Python or JSON syntax, or
 * else `text` itself. */
NEVER_NULL struct value *template_convert(const struct value *text);

/* Returns 32 hexadecimal digits derived from the run's seed, in the sequence of the scope's
 * node. */
NEVER_NULL char *template_generate_hex(const struct template_scope *scope);

/* Python's `format % operands`. */
[[nodiscard]] struct value *template_format(const struct value *format,
                                            const struct value *operands, struct error *err);

/* Evaluates an `expression` without braces, as for `debug: var=`. */
[[nodiscard]] struct value *template_evaluate(const char *expression,
                                              struct source_location location,
                                              const struct template_scope *scope,
                                              struct error *err);

/* Evaluates the `condition` of `when` and similar keywords: a boolean, an expression or a list of
 * them. Returns 1, 0, or -1 on error. */
[[nodiscard]] int template_evaluate_condition(const struct value *condition,
                                              const struct template_scope *scope,
                                              struct error *err);

struct template_file_options {
    bool keep_block_newlines; /* trim_blocks: false */
    bool lstrip_blocks;
    /* Replacements for {% %}, {{ }} and {# #}; NULL selects the default. */
    const char *block_start, *block_end;
    const char *variable_start, *variable_end;
    const char *comment_start, *comment_end;
};

/* Renders `text`, the content of a template file, into `out`. `path` is used in messages. */
[[nodiscard]] int template_render_file(const char *text, size_t length, const char *path,
                                       struct template_file_options options,
                                       const struct template_scope *scope, struct buffer *out,
                                       struct error *err);

/* One reference of a template to a variable or lookup. */
struct template_use {
    const char *variable;  /* NULL for a lookup */
    const char *attribute; /* the constant that follows, as in `_self.url`, or NULL */
    const char *lookup;    /* a lookup's name, if it is a constant */
    const char *term;      /* a lookup's first term, if it is a constant */
    bool guarded;          /* under `default` or `is defined`, so it may be missing */
    bool conditional;      /* in a branch, loop or macro, so it may never be read */
    struct source_location location;
};

typedef void template_visitor(const struct template_use *use, void *context);

/* Checks the syntax, filters and tests of `string` without rendering it, and passes each reference
 * to `visit`, which may be NULL. */
[[nodiscard]] int template_check(const struct value *string, bool is_expression,
                                 template_visitor *visit, void *context, struct error *err);

/* Like template_check(), for the `text` of a template file. The files that it loads are not
 * checked. */
[[nodiscard]] int template_check_file(const char *text, size_t length, const char *path,
                                      struct template_file_options options, template_visitor *visit,
                                      void *context, struct error *err);
