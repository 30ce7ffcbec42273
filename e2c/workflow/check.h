/* Static checks of a play's tasks, for errors that would otherwise stop it late. */
#pragma once

#include "play.h"

struct workflow_checker {
    struct play *play; /* a dry run */
    struct diagnostics *diagnostics;
    struct value *reported;
    struct value *definitions;    /* map from variable name to source location, for hints */
    bool is_conf_open;            /* a later command may still choose a configuration */
    bool has_unknown_definitions; /* a task may have defined any variable */
    bool has_ansible_task;        /* a task ran through Ansible, and may have defined facts */
    bool may_have_written;        /* an earlier task may have created files on the controller */
};

/* The context in which a value is used. */
struct check_context {
    struct workflow_checker *checker;
    const struct task_frame *frame;
    const struct value *locals;
    const struct host_set *hosts; /* the hosts that may reach this point */
    bool is_certain;              /* all of them reach it */
    const struct value *guards;   /* keys: the "name" and "name.field" that a condition tests */
    bool may_be_unread;           /* in a conditional branch of a template file */
};

/* Returns true the first time that it is called for `subject` at `location`, since configurations
 * and phases repeat diagnostics. */
bool checker_is_first_report(struct workflow_checker *checker, struct source_location location,
                             const char *subject);

/* Warns of each undefined variable and field in `value`. */
void check_uses(const struct check_context *scope, const struct value *value, bool is_expression);

/* Likewise for the template file `path` with the rendered `args`; also checks its syntax. */
void check_template_file(const struct check_context *scope, const char *path,
                         const struct value *args);

/* Adds to `guards` the variables that `value` uses only under `default` or `is defined`. */
void collect_guards(const struct value *value, bool is_expression, struct value *guards);
