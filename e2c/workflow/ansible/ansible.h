/* Runs the modules that e2c lacks through a real ansible-playbook, which reaches the nodes through
 * e2c's own agents. */
#pragma once

#include "e2c/plan/node.h"

bool ansible_is_installed(void);

/* Returns 1 if the installed Ansible has a module with this short or qualified `name`, 0 if not, or
 * -1 if that cannot be determined. Only reads files. */
[[nodiscard]] int ansible_has_module(const char *name);

/* Returns true if `directory`, which may be NULL, has module `name` in its library/ or
 * collections/. */
bool ansible_directory_has_module(const char *directory, const char *name);

/* One task on one node, for one loop item. The caller handles keywords and templates; nothing here
 * is rendered again. */
struct ansible_task {
    const char *module;              /* as written */
    const struct value *args;        /* a map, or NULL */
    const char *free_form;           /* the free-form string, including key=value pairs, or NULL */
    const struct node *node;         /* where it acts */
    bool on_controller;              /* delegated to localhost: `node` is then not used */
    const char *user;                /* become_user, or NULL */
    const struct value *environment; /* a map, or NULL */
    const char *const *exec_prefix;  /* see struct phase_run */
    const struct value *search_directories; /* a list; searched for relative sources and library/ */

    /* Optional: the task's variables whose names start with "ansible_", such as
     * ansible_python_interpreter. Connection variables are omitted. */
    const struct value *variables;
};

/* Returns Ansible's result map, with "changed" and "failed"; a module failure is not an error.
 * Called from each node's fiber; concurrent calls share one ansible-playbook process. */
[[nodiscard]] struct value *ansible_run_task(const struct ansible_task *task, struct error *err);
