/* The loaded workflow. Keywords are stored as written, since most may be templates whose values
 * differ between nodes. */
#pragma once

#include "e2c/workflow/workflow.h"
#include "module.h"

enum task_kind {
    TASK_INVALID, /* its error has been reported */
    TASK_MODULE,
    TASK_ANSIBLE, /* a module that runs through ansible-playbook */
    TASK_BLOCK,
    TASK_INCLUDE,
    TASK_IMPORT,
};

struct task_list {
    struct task **items;
    size_t count;
};

struct task {
    const struct workflow *workflow;
    enum task_kind kind;
    struct source_location location;
    struct value *keywords; /* without the action and the nested tasks */

    const char *action;          /* interned; the short name if the module is e2c's own */
    const struct module *module; /* NULL for blocks and Ansible's modules */
    struct value *args;          /* under their canonical names */
    struct value *more_args;     /* a template that yields a map of arguments, or NULL */
    struct value *free_form;     /* for Ansible's modules: the words that are not key=value */
    const char *loop_lookup;     /* the NAME of with_NAME, whose terms are under "loop" */

    /* For an include or import, `body` holds the file's tasks if they were known when planning. */
    struct task_list body, rescue, always;
    bool is_body_known;
};

enum grouping {
    GROUPING_ROUND_ROBIN,
    GROUPING_ASARRAY,
    GROUPING_AGGREGATE,
    GROUPING_ADDRESS_MATCH
};

struct dependency {
    const struct value *selector;
    const char *prefix;
    enum grouping grouping;
    bool lists_host_names; /* array_info: hostname */
    bool optional;
};

struct entry {
    struct source_location location;
    struct value *keywords;
    struct value *selector; /* NULL if `hosts` was invalid */
    bool optional;
    struct dependency *dependencies;
    size_t dependency_count;
    bool has_bad_dependency; /* the variables that it would define are unknown */
    struct task_list phases[PHASE_COUNT];
    struct task_list handlers;
};

struct workflow {
    const struct scenario *scenario;
    char *artifacts_directory; /* or NULL */
    struct entry *entries;
    size_t entry_count;
};

/* keywords.c */

enum keyword_site {
    ON_ENTRY = 1,
    ON_BLOCK = 2, /* imports and an include's `apply` too */
    ON_INCLUDE = 4,
    ON_TASK = 8,
};

/* Returns true if `name` is valid at some site, or is an Ansible keyword that e2c rejects. */
bool keyword_is_known(const char *name);

/* Returns keyword `index` and sets `*sites` to where it is allowed; NULL past the last. */
const struct argument *keyword_get(size_t index, unsigned *sites);

/* The keys of an entry's depends_on. */
extern const struct argument dependency_keys[];

/* Validates `pair` for `site`, and adds it to the map `into` if it is valid. */
void keyword_load(const struct pair *pair, enum keyword_site site, struct value *into,
                  struct diagnostics *diagnostics);

/* Reports each syntax error in the strings of `value`, at any depth. */
void check_templates(const struct value *value, bool is_expression,
                     struct diagnostics *diagnostics);

bool is_variable_name(const char *name);

/* load_task.c */

void task_list_load(const struct workflow *workflow, const struct value *list,
                    struct task_list *tasks, struct diagnostics *diagnostics);
void task_list_clear(struct task_list *tasks);
#define autotasks [[gnu::cleanup(task_list_clear)]]

/* load_action.c */

/* Sets the module and arguments of `task`. `key` names the module; `args` may be NULL. */
void action_load(struct task *task, const struct value *key, const struct value *value,
                 const struct value *args, struct diagnostics *diagnostics);

/* module_table.c */

extern const struct module *const module_table[]; /* NULL-terminated */

/* `name` without its collection; points into `name`. */
const char *module_get_short_name(const char *name);

/* Returns e2c's own module with this short or qualified `name`, or NULL. */
const struct module *module_find(const char *name);

/* Returns the name of the native module that `word` may be a typo of, or NULL. */
const char *module_find_closest(const char *word);

/* words.c */

/* Moves the key=value words of `string` into `pairs`, and returns the rest, or NULL if that is
 * blank. With `only`, other keys stay in the string. */
struct value *words_take_pairs(const struct value *string, const char *const *only,
                               struct value *pairs);

/* Returns the position after the word at `cursor`. Blanks inside quotes and Jinja tags do not end a
 * word. */
const char *skip_word(const char *cursor);

/* Returns a string with the source location of `origin`, which is a template if `origin` is. */
NEVER_NULL struct value *string_with_origin(const struct value *origin, const char *text,
                                            size_t length);

/* Returns true if rendering could change `value`, at any depth. */
bool has_template(const struct value *value);

/* Returns a list's items, or any other value as a one-item list; NULL and null give an empty
 * list. */
NEVER_NULL struct value *value_as_list(const struct value *value);

/* arguments.c */

const struct argument *argument_find(const struct module *module, const char *name);

/* Whether it is passed unrendered, as a condition or an expression. `argument` may be NULL. */
bool argument_is_expression(const struct argument *argument);

/* Converts `value` to the type of `argument`, as Ansible does. */
[[nodiscard]] struct value *argument_convert(const struct argument *argument,
                                             const struct value *value, struct error *err);

/* Adds `input_args` to `args` under their canonical names, and reports those that `module` does not
 * accept. */
void arguments_collect(const struct module *module, const struct value *input_args,
                       struct value *args, struct diagnostics *diagnostics);

/* Checks the arguments of `task` before rendering. Missing ones are reported only if
 * `are_all_named`, since a misspelt one has been reported already. */
void arguments_check(const struct task *task, bool are_all_named, struct diagnostics *diagnostics);

/* Returns the rendered arguments for the task's module. */
[[nodiscard]] struct value *arguments_render(const struct task *task,
                                             const struct template_scope *scope, struct error *err);

/* Moves the first error of `diagnostics` into `err` and returns -1; returns 0 if there is none. */
[[nodiscard]] int take_first_error(const struct diagnostics *diagnostics, struct error *err);
