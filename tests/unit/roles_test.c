#include "../../e2c/workflow/roles.h"
#include "../../e2c/workflow/walk.h"

#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <criterion/criterion.h>
#include <string.h>

static struct value *parse_yaml(const char *text)
{
    autoerror struct error err = {0};
    struct value *value = value_from_yaml(text, strlen(text), &err);
    cr_assert_not_null(value, "%s", err.message);
    return value;
}

Test(roles, conditions_are_evaluated_by_value_not_by_presence)
{
    static const struct {
        const char *module, *args;
        enum role_state source, destination;
    } cases[] = {
        {"copy", "{}", ROLE_ACTIVE},
        {"copy", "{remote_src: false}", ROLE_ACTIVE},
        {"copy", "{remote_src: 'no'}", ROLE_ACTIVE},
        {"copy", "{remote_src: null}", ROLE_ACTIVE},
        {"copy", "{remote_src: 'yes'}", ROLE_INACTIVE},
        {"copy", "{remote_src: perhaps}", ROLE_UNDECIDED},
        {"unarchive", "{copy: true}", ROLE_ACTIVE},
        {"unarchive", "{copy: false}", ROLE_INACTIVE},
        {"unarchive", "{remote_src: true}", ROLE_INACTIVE},
        {"synchronize", "{}", ROLE_ACTIVE, ROLE_INACTIVE},
        {"synchronize", "{mode: push}", ROLE_ACTIVE, ROLE_INACTIVE},
        {"synchronize", "{mode: pull}", ROLE_INACTIVE, ROLE_ACTIVE},
        {"fetch", "{}", ROLE_INACTIVE, ROLE_ACTIVE},
        {"shell", "{}", ROLE_INACTIVE, ROLE_INACTIVE},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        const struct module *module = module_find(cases[i].module);
        autovalue struct value *args = parse_yaml(cases[i].args);
        cr_expect_eq(module_evaluate_role(module, ROLE_CONTROLLER_SOURCE, args, nullptr),
                     cases[i].source, "case %zu", i);
        cr_expect_eq(module_evaluate_role(module, ROLE_CONTROLLER_DESTINATION, args, nullptr),
                     cases[i].destination, "case %zu", i);
    }
}

Test(roles, a_templated_direction_may_collect)
{
    autovalue struct value *args = MAP({"mode", value_string("{{ direction }}")});
    map_get(args, "mode")->is_template = true;
    cr_expect(module_may_collect(module_find("synchronize"), args));
    cr_expect_not(module_may_collect(module_find("copy"), args));
    cr_expect_not(module_may_collect(nullptr, args));
}

Test(roles, a_secret_argument_is_masked_whatever_its_value)
{
    autovalue struct value *args = parse_yaml("{url_username: alice, url_password: 'k3y{{9Zq'}");
    module_mask_secrets(module_find("get_url"), args);
    cr_expect_str_eq(map_get_text(args, "url_password"), SECRET_MASK);
    cr_expect_str_eq(map_get_text(args, "url_username"), "alice");
}

static void check_role_declaration(const struct module *module, const struct argument *argument)
{
    const struct argument_role *role = argument->role;
    cr_expect(role->kind == ROLE_SECRET || module_find_role(module, role->kind) == argument,
              "%s has two arguments of one role", module->name);
    const char *referenced[] = {role->conditions[0].argument, role->conditions[1].argument,
                                role->optional_with[0], role->optional_with[1]};
    for (size_t i = 0; i < ARRAY_LEN(referenced); i++)
        cr_expect(!referenced[i] || argument_find(module, referenced[i]), "%s has no argument %s",
                  module->name, referenced[i]);
}

Test(roles, the_module_table_is_consistent)
{
    for (const struct module *const *each = module_table; *each; each++) {
        const struct module *module = *each;
        cr_expect_eq(module_find(module->name), module);
        cr_expect(!module->alias || module_find(module->alias) == module);
        cr_expect_eq(module->define_variables != nullptr,
                     module_has_trait(module, MODULE_SETS_VARIABLES | MODULE_LOADS_VARIABLES), "%s",
                     module->name);
        for (const struct argument *argument = module->arguments; argument && argument->name;
             argument++) {
            if (argument->role)
                check_role_declaration(module, argument);
        }
    }
}

/* Appends the task's name, with "!" in a rescue and "?" if a rescue handles its failure. */
static bool log_visit(const struct task_visit *visit, void *log)
{
    const char *name = map_get_text(visit->task->keywords, "name");
    buffer_printf(log, "%s%s%s ", name, visit->is_in_rescue ? "!" : "",
                  visit->has_rescue ? "?" : "");
    return !text_equal(name, "closed");
}

Test(walk, visits_in_order_and_marks_rescues)
{
    autovalue struct value *list = parse_yaml("- name: outer\n"
                                              "  block: [{name: a, ping: }]\n"
                                              "  rescue: [{name: b, ping: }]\n"
                                              "  always: [{name: c, ping: }]\n"
                                              "- {name: closed, block: [{name: d, ping: }]}\n"
                                              "- {name: disabled, ping: , tags: [never]}\n");
    autodiagnostics struct diagnostics diagnostics = {0};
    autotasks struct task_list tasks = {0};
    task_list_load(&(struct workflow){0}, list, &tasks, &diagnostics);
    cr_assert_eq(diagnostics_count(&diagnostics, SEVERITY_ERROR), 0);

    autobuffer struct buffer enabled = {0};
    task_walk_list(&(struct task_walker){log_visit}, &tasks, nullptr, &enabled);
    cr_expect_str_eq(enabled.data, "outer a? b! c closed ");
    autobuffer struct buffer all = {0};
    task_walk_list(&(struct task_walker){log_visit, .visits_disabled = true}, &tasks, nullptr,
                   &all);
    cr_expect_str_eq(all.data, "outer a? b! c closed disabled ");
}
