#include "roles.h"

#include "run.h"

#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <string.h>
#include <strings.h>

static bool has_role(const struct argument *argument, enum role_kind kind)
{
    return argument->role && argument->role->kind == kind;
}

const struct argument *module_find_role(const struct module *module, enum role_kind kind)
{
    for (const struct argument *item = module ? module->arguments : nullptr; item && item->name;
         item++) {
        if (has_role(item, kind))
            return item;
    }
    return nullptr;
}

static enum role_state evaluate_condition(const struct module *module,
                                          const struct role_condition *condition,
                                          const struct value *args,
                                          const struct variable_scope *view)
{
    const struct value *written = map_get(args, condition->argument);
    autoerror struct error ignored = {0};
    autovalue struct value *rendered = !has_template(written) ? value_ref(written)
                                       : view ? template_expand(written, &view->scope, &ignored)
                                              : nullptr;
    if (!written || value_is(rendered, VALUE_NULL))
        return condition->holds_by_default ? ROLE_ACTIVE : ROLE_INACTIVE;
    autovalue struct value *converted =
        rendered ? argument_convert(argument_find(module, condition->argument), rendered, &ignored)
                 : nullptr;
    if (!converted)
        return ROLE_UNDECIDED;
    autofree char *text = value_to_text(converted);
    return strcasecmp(text, condition->equals) == 0 ? ROLE_ACTIVE : ROLE_INACTIVE;
}

static enum role_state conjoin_states(enum role_state a, enum role_state b)
{
    return a < b ? a : b;
}

enum role_state module_evaluate_role(const struct module *module, enum role_kind kind,
                                     const struct value *args, const struct variable_scope *view)
{
    const struct argument *argument = module_find_role(module, kind);
    if (!argument)
        return ROLE_INACTIVE;
    enum role_state state = ROLE_ACTIVE;
    for (size_t i = 0; i < ARRAY_LEN(argument->role->conditions); i++) {
        const struct role_condition *condition = &argument->role->conditions[i];
        if (condition->argument)
            state = conjoin_states(state, evaluate_condition(module, condition, args, view));
    }
    return state;
}

bool module_may_collect(const struct module *module, const struct value *args)
{
    return module_has_trait(module,
                            MODULE_COLLECTS | MODULE_SETS_VARIABLES | MODULE_LOADS_VARIABLES) ||
           module_evaluate_role(module, ROLE_CONTROLLER_DESTINATION, args, nullptr) !=
               ROLE_INACTIVE;
}

bool module_renders_file(const struct module *module)
{
    const struct argument *source = module_find_role(module, ROLE_CONTROLLER_SOURCE);
    return module_has_trait(module, MODULE_LOADS_VARIABLES) ||
           (source && (source->role->traits & PATH_IS_TEMPLATE));
}

void module_mask_secrets(const struct module *module, struct value *args)
{
    for (const struct argument *item = module ? module->arguments : nullptr; item && item->name;
         item++) {
        const char *text = has_role(item, ROLE_SECRET) ? map_get_text(args, item->name) : nullptr;
        if (!text || !*text || text_equal(text, SECRET_MASK))
            continue;
        secret_add(item->name, text, false);
        map_set(args, item->name, value_string(SECRET_MASK));
    }
}

/* NULL if `written` is NULL, or its value is only known at run time. */
static char *render_text(const struct variable_scope *view, const struct value *written)
{
    autoerror struct error ignored = {0};
    autovalue struct value *text =
        written ? scope_render_as(view, "the value", written, ARGUMENT_TEXT, &ignored) : nullptr;
    return xstrdup(value_get_text(text));
}

const struct host *view_predict_target(const struct variable_scope *view)
{
    const struct value *connection = frame_get_keyword(view->frame, "connection");
    autofree char *connection_name = render_text(view, connection);
    if (text_equal(connection_name, "local"))
        return play_get_localhost(view->play);
    if (has_template(connection) && !connection_name)
        return nullptr;
    const struct value *delegate = frame_get_keyword(view->frame, "delegate_to");
    if (!delegate)
        return view->host;
    autoerror struct error ignored = {0};
    autofree char *name = render_text(view, delegate);
    return name ? play_find_delegate(view->play, name, &ignored) : nullptr;
}

/* Only the first word is rendered, since the others may be unknown before the run. */
static char *render_first_word(const struct variable_scope *view, const struct value *command_line)
{
    const char *text = value_get_text(command_line);
    if (!text || strstr(text, "{%"))
        return nullptr;
    autovalue struct value *word =
        string_with_origin(command_line, text, (size_t)(skip_word(text) - text));
    autofree char *rendered = render_text(view, word);
    autoerror struct error ignored = {0};
    autovalue struct value *words = rendered ? shell_split(rendered, &ignored) : nullptr;
    return xstrdup(value_get_text(list_get(words, 0)));
}

/* Whether the controller is one end of a PATH_FOLLOWS_DELEGATE transfer. */
static enum role_state evaluate_delegation(const struct variable_scope *view)
{
    if (!frame_get_keyword(view->frame, "delegate_to"))
        return ROLE_ACTIVE;
    const struct host *target = view_predict_target(view);
    if (!target)
        return ROLE_UNDECIDED;
    return target == play_get_localhost(view->play) ? ROLE_ACTIVE : ROLE_INACTIVE;
}

struct task_path task_resolve_path(const struct task *task, enum role_kind kind,
                                   const struct variable_scope *view)
{
    const struct argument *argument = module_find_role(task->module, kind);
    if (!argument)
        return (struct task_path){ROLE_INACTIVE};
    struct task_path path = {module_evaluate_role(task->module, kind, task->args, view),
                             argument->role, task->location};
    if (path.role->traits & PATH_FOLLOWS_DELEGATE)
        path.state = conjoin_states(path.state, evaluate_delegation(view));
    const struct value *written = map_get(task->args, argument->name);
    if (path.state != ROLE_ACTIVE || !written || written->type == VALUE_NULL)
        return path;
    path.location = written->location;
    path.name = path.role->traits & PATH_IS_FIRST_WORD ? render_first_word(view, written)
                                                       : render_text(view, written);
    return path;
}

void task_path_clear(struct task_path *path)
{
    free(path->name);
}

bool task_requires_source(const struct task *task, const struct task_path *source,
                          const struct variable_scope *view)
{
    for (size_t i = 0; i < ARRAY_LEN(source->role->optional_with); i++) {
        const char *name = source->role->optional_with[i];
        if (name && value_is_truthy(map_get(task->args, name)))
            return false;
    }
    if (task->more_args ||
        ((source->role->traits & PATH_MAY_BE_PATTERN) && strpbrk(source->name, "*?[{")))
        return false;
    autoerror struct error ignored = {0};
    bool ignores_errors = false;
    return scope_evaluate_flag(view, "ignore_errors", &ignores_errors, &ignored) == 0 &&
           !ignores_errors;
}
