/* Loads a task's module and its arguments. */
#include "ansible/ansible.h"
#include "model.h"

#include "e2c/base/text.h"

#include <string.h>

/* These modify the play itself, so a separate ansible-playbook cannot run them. */
static const char *const play_modules[] = {"include_role", "import_role", "import_playbook",
                                           "add_host",     "group_by",    nullptr};

static bool is_in_library(const struct workflow *workflow, const char *name)
{
    const char *artifacts = workflow->artifacts_directory;
    return ansible_directory_has_module(".", name) ||
           ansible_directory_has_module(workflow->scenario->directory, name) ||
           (artifacts && ansible_directory_has_module(artifacts, name));
}

static bool can_run_through_ansible(const struct workflow *workflow, const char *name,
                                    struct source_location location,
                                    struct diagnostics *diagnostics)
{
    if (text_is_one_of(module_get_short_name(name), play_modules)) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "%s is not supported", name);
        diagnose_hint(diagnostics,
                      "use include_tasks for tasks, and layers_services.yaml for groups");
        return false;
    }
    bool is_installed = ansible_is_installed();
    if (is_installed && (ansible_has_module(name) != 0 || is_in_library(workflow, name)))
        return true;
    diagnose(diagnostics, SEVERITY_ERROR, location,
             is_installed ? "neither e2c nor the installed Ansible has a module '%s'"
                          : "e2c has no module '%s', and Ansible is not installed to run it",
             name);
    const char *closest = module_find_closest(name);
    if (closest)
        diagnose_hint(diagnostics, "did you mean '%s'?", closest);
    else if (is_installed)
        diagnose_hint(diagnostics, "check the name, or install its collection with ansible-galaxy");
    else
        diagnose_hint(diagnostics, "install Ansible (apt install ansible), or use shell");
    return false;
}

static bool is_one_expression(const struct value *value)
{
    return value_get_text(value) && has_template(value) &&
           text_starts_with(value_get_text(value), "{{");
}

static void load_string(struct task *task, const struct value *string, struct value *raw_args,
                        struct diagnostics *diagnostics)
{
    static const char *const command_options[] = {
        "creates",           "removes",          "chdir", "executable", "warn", "stdin",
        "stdin_add_newline", "strip_empty_ends", nullptr};
    const struct module *module = task->module;
    bool is_command = module && (module->traits & MODULE_COMMAND_LINE);
    autovalue struct value *rest =
        words_take_pairs(string, is_command ? command_options : nullptr, raw_args);
    if (!rest)
        return;
    if (module && module->free_form) {
        map_put(raw_args, string_with_origin(string, module->free_form, strlen(module->free_form)),
                STEAL(rest));
    } else if (is_one_expression(rest) && !task->more_args) {
        task->more_args = STEAL(rest);
    } else if (!module) {
        task->free_form = STEAL(rest);
    } else {
        diagnose(diagnostics, SEVERITY_ERROR, string->location,
                 "%s takes key=value words or a map, and '%.60s' is neither", module->name,
                 value_get_text(rest));
        diagnose_hint(diagnostics, "quote a value that has spaces: key=\"two words\"");
    }
}

/* Returns the arguments under the names that the user wrote. */
static struct value *load_raw_arguments(struct task *task, const struct value *value,
                                        struct diagnostics *diagnostics)
{
    if (value_is(value, VALUE_MAP))
        return value_ref(value);
    struct value *raw_args = value_map();
    if (value_is(value, VALUE_STRING)) {
        load_string(task, value, raw_args, diagnostics);
    } else if (value_is(value, VALUE_LIST)) {
        diagnose(diagnostics, SEVERITY_ERROR, value->location,
                 "the arguments of %s cannot be a list", task->action);
        diagnose_hint(diagnostics, "write them as 'key: value', without dashes");
    } else if (value && value->type != VALUE_NULL) {
        /* `command: true` names a program. */
        autofree char *text = value->spelling ? xstrdup(value->spelling) : value_to_text(value);
        autovalue struct value *string = string_with_origin(value, text, strlen(text));
        load_string(task, string, raw_args, diagnostics);
    }
    return raw_args;
}

static void add_arguments(struct task *task, const struct value *raw_args,
                          struct diagnostics *diagnostics)
{
    if (task->module)
        arguments_collect(task->module, raw_args, task->args, diagnostics);
    else
        map_update(task->args, raw_args);
}

static void load_args_keyword(struct task *task, const struct value *args,
                              struct diagnostics *diagnostics)
{
    if (value_is(args, VALUE_MAP))
        add_arguments(task, args, diagnostics);
    else if (is_one_expression(args))
        task->more_args = value_ref(args);
    else if (args && args->type != VALUE_NULL)
        diagnose(diagnostics, SEVERITY_ERROR, args->location, "'args' must be a map, not %s",
                 value_get_type_name(args));
}

static enum task_kind get_task_kind(const struct module *module)
{
    if (module_has_trait(module, MODULE_INCLUDES_TASKS))
        return TASK_INCLUDE;
    if (module_has_trait(module, MODULE_IMPORTS_TASKS))
        return TASK_IMPORT;
    return module ? TASK_MODULE : TASK_ANSIBLE;
}

void action_load(struct task *task, const struct value *key, const struct value *value,
                 const struct value *args, struct diagnostics *diagnostics)
{
    autofree char *name = value_to_text(key);
    task->module = module_find(name);
    task->action = text_intern(task->module ? task->module->name : name);
    task->args = value_map();
    if (!task->module && !can_run_through_ansible(task->workflow, name, key->location, diagnostics))
        return;
    task->kind = get_task_kind(task->module);

    size_t initial_count = diagnostics->count;
    load_args_keyword(task, args, diagnostics);
    autovalue struct value *raw_args = load_raw_arguments(task, value, diagnostics);
    add_arguments(task, raw_args, diagnostics);
    check_templates(task->more_args, false, diagnostics);
    check_templates(task->free_form, false, diagnostics);
    if (!task->module)
        check_templates(task->args, false, diagnostics);
    else
        arguments_check(task, diagnostics->count == initial_count, diagnostics);
}
