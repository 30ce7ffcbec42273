/* Loads task lists, and separates each task's module from its keywords. */
#include "ansible/ansible.h"
#include "lookups/lookups.h"
#include "model.h"

#include "e2c/base/text.h"

#include <string.h>

static void task_destroy(struct task *task)
{
    value_unref(task->keywords);
    value_unref(task->args);
    value_unref(task->more_args);
    value_unref(task->free_form);
    task_list_clear(&task->body);
    task_list_clear(&task->rescue);
    task_list_clear(&task->always);
    free(task);
}

void task_list_clear(struct task_list *tasks)
{
    for (size_t i = 0; i < tasks->count; i++)
        task_destroy(tasks->items[i]);
    free(tasks->items);
    *tasks = (struct task_list){0};
}

static void load_block(struct task *task, const struct value *map, struct diagnostics *diagnostics)
{
    task->kind = TASK_BLOCK;
    MAP_EACH (entry, map) {
        const char *name = value_get_text(entry->key);
        if (text_equal(name, "block"))
            task_list_load(task->workflow, entry->value, &task->body, diagnostics);
        else if (text_equal(name, "rescue"))
            task_list_load(task->workflow, entry->value, &task->rescue, diagnostics);
        else if (text_equal(name, "always"))
            task_list_load(task->workflow, entry->value, &task->always, diagnostics);
        else
            keyword_load(entry, ON_BLOCK, task->keywords, diagnostics);
    }
}

static bool is_action_keyword(const char *name)
{
    return text_equal(name, "action") || text_equal(name, "local_action");
}

/* Scores how likely `name` is to be the task's module; 0 for a keyword. */
static int score_action_key(const char *name)
{
    if (!name || text_starts_with(name, "with_"))
        return 0;
    if (keyword_is_known(name))
        return is_action_keyword(name) ? 4 : 0;
    if (module_find(name))
        return 4;
    if (ansible_is_installed() && ansible_has_module(name) > 0)
        return 3;
    return module_find_closest(name) ? 2 : 1;
}

static const struct pair *find_action(const struct value *map)
{
    MAP_EACH (entry, map) {
        const char *name = value_get_text(entry->key);
        if (name && !keyword_is_known(name) && module_find(name))
            return entry;
    }
    const struct pair *best = nullptr;
    int best_score = 0;
    MAP_EACH (entry, map) {
        int score = score_action_key(value_get_text(entry->key));
        if (score > best_score) {
            best = entry;
            best_score = score;
        }
    }
    return best;
}

/* `action: copy src=a dest=b`, or a map with `module`. */
static void load_action_keyword(struct task *task, const struct pair *action,
                                const struct value *args, struct diagnostics *diagnostics)
{
    bool is_map = value_is(action->value, VALUE_MAP);
    const struct value *line = is_map ? map_get(action->value, "module") : action->value;
    const char *text = value_get_text(line);
    if (!text || text[0] == '{') {
        diagnose(diagnostics, SEVERITY_ERROR, action->key->location,
                 "'%s' must start with a module's name", value_get_text(action->key));
        diagnose_hint(diagnostics, "write it as 'shell echo hello', or as a map with 'module'");
        return;
    }
    size_t length = strcspn(text, " \t\n");
    autovalue struct value *name = string_with_origin(line, text, length);
    autovalue struct value *rest = string_with_origin(line, text + length, strlen(text + length));
    autovalue struct value *other_args = is_map ? value_copy(action->value) : nullptr;
    if (other_args) {
        map_remove(other_args, "module");
        map_update(other_args, args);
    }
    action_load(task, name, rest, other_args ? other_args : args, diagnostics);
    if (text_equal(value_get_text(action->key), "local_action"))
        map_set(task->keywords, "delegate_to", value_string("localhost"));
}

static void load_with(struct task *task, const struct pair *pair, const struct value *map,
                      struct diagnostics *diagnostics)
{
    static const char *const common_loops[] = {
        "with_items",         "with_list",      "with_dict",      "with_sequence",
        "with_fileglob",      "with_nested",    "with_together",  "with_subelements",
        "with_lines",         "with_flattened", "with_cartesian", "with_first_found",
        "with_indexed_items", nullptr};
    const char *name = value_get_text(pair->key);
    struct source_location location = pair->key->location;
    if (task->kind == TASK_IMPORT) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "import_tasks cannot loop");
        diagnose_hint(diagnostics, "use include_tasks");
    } else if (task->loop_lookup || map_get(map, "loop")) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "a task can have only one loop");
        diagnose_hint(diagnostics, "with_nested goes through every combination of several lists");
    } else if (value_is(pair->value, VALUE_NULL)) {
        diagnose(diagnostics, SEVERITY_ERROR, location, "'%s' has no value", name);
    } else {
        task->loop_lookup = text_intern(name + strlen("with_"));
        check_templates(pair->value, false, diagnostics);
        map_set(task->keywords, "loop", value_ref(pair->value));
        if (!lookup_exists(task->loop_lookup)) {
            diagnose(diagnostics, SEVERITY_ERROR, location, "'%s' is not a supported loop", name);
            diagnose_misspelling(diagnostics, name, common_loops);
        }
    }
}

static enum keyword_site get_keyword_site(const struct task *task)
{
    if (task->kind == TASK_IMPORT)
        return ON_BLOCK;
    return task->kind == TASK_INCLUDE ? ON_INCLUDE : ON_TASK;
}

static void load_other_key(struct task *task, const struct pair *pair, const struct value *map,
                           struct diagnostics *diagnostics)
{
    autofree char *name = value_to_text(pair->key);
    bool is_keyword = keyword_is_known(name);
    if (text_starts_with(name, "with_")) {
        load_with(task, pair, map, diagnostics);
    } else if (!is_keyword && task->module && argument_find(task->module, name)) {
        diagnose(diagnostics, SEVERITY_ERROR, pair->key->location,
                 "'%s' is an argument of %s, not a keyword", name, task->action);
        diagnose_hint(diagnostics, "indent it under '%s:', or put it under 'args:'", task->action);
    } else if (task->action && (is_keyword ? is_action_keyword(name) : !!module_find(name))) {
        diagnose(diagnostics, SEVERITY_ERROR, pair->key->location, "one task has both %s and %s",
                 task->action, name);
        diagnose_hint(diagnostics, "start a new task with '- %s:'", name);
    } else if (!text_equal(name, "args")) {
        keyword_load(pair, get_keyword_site(task), task->keywords, diagnostics);
    }
}

static void warn_if_missing_companion_key(const struct task *task, const struct value *map,
                                          const char *keyword, const char *needed,
                                          struct diagnostics *diagnostics)
{
    const struct pair *pair = map_find_text(map, keyword);
    if (pair && task->kind != TASK_INVALID && !map_get(map, needed) &&
        !map_get(task->keywords, needed))
        diagnose(diagnostics, SEVERITY_WARNING, pair->key->location,
                 "'%s' has no effect without '%s'", keyword, needed);
}

static void check_combinations(const struct task *task, const struct value *map,
                               struct diagnostics *diagnostics)
{
    warn_if_missing_companion_key(task, map, "retries", "until", diagnostics);
    warn_if_missing_companion_key(task, map, "delay", "until", diagnostics);
    warn_if_missing_companion_key(task, map, "poll", "async", diagnostics);
    warn_if_missing_companion_key(task, map, "loop_control", "loop", diagnostics);
    if (map_get_bool(task->keywords, "abort_on_failure", false) &&
        map_get_float(task->keywords, "poll", 1) == 0)
        diagnose(diagnostics, SEVERITY_WARNING, task->location,
                 "'abort_on_failure' does not watch a job that 'poll: 0' leaves running");
    bool detaches = module_has_trait(task->module, MODULE_OVERLAPS | MODULE_DETACHES);
    if (map_get(map, "async") && map_get_float(task->keywords, "poll", 1) == 0 && !detaches &&
        task->kind != TASK_INVALID) {
        diagnose(diagnostics, SEVERITY_WARNING, task->location,
                 "%s cannot be left running, so e2c waits for it despite 'poll: 0'", task->action);
        diagnose_hint(diagnostics, "docs/workflow.md lists the modules that run in the background");
    }
}

static void load_apply(struct task *task, struct diagnostics *diagnostics)
{
    const struct value *apply = map_get(task->args, "apply");
    if (task->kind != TASK_INCLUDE)
        return;
    /* Ansible hides only the include itself, which is never the intent. */
    struct value *keywords = MAP({"no_log", value_ref(map_get(task->keywords, "no_log"))});
    if (value_get_text(apply))
        diagnose(diagnostics, SEVERITY_ERROR, apply->location, "'apply' must be written as a map");
    MAP_EACH (entry, apply)
        keyword_load(entry, ON_BLOCK, keywords, diagnostics);
    map_set(task->keywords, "apply", keywords);
    map_remove(task->args, "apply");
}

static void load_task(struct task *task, const struct value *map, struct diagnostics *diagnostics)
{
    const struct pair *action = find_action(map);
    const struct value *args = map_get(map, "args");
    if (!action) {
        diagnose(diagnostics, SEVERITY_ERROR, task->location, "this task names no module");
        diagnose_hint(diagnostics,
                      "add one, such as 'shell: ...', or remove a dash before the next key");
    } else if (is_action_keyword(value_get_text(action->key))) {
        load_action_keyword(task, action, args, diagnostics);
    } else {
        action_load(task, action->key, action->value, args, diagnostics);
    }
    MAP_EACH (entry, map) {
        if (entry != action)
            load_other_key(task, entry, map, diagnostics);
    }
    load_apply(task, diagnostics);
    check_combinations(task, map, diagnostics);
}

void task_list_load(const struct workflow *workflow, const struct value *list,
                    struct task_list *tasks, struct diagnostics *diagnostics)
{
    if (list && list->type != VALUE_LIST && list->type != VALUE_NULL) {
        diagnose(diagnostics, SEVERITY_ERROR, list->location, "expected a list of tasks, not %s",
                 value_get_type_name(list));
        diagnose_hint(diagnostics, "start each task with '- '");
    }
    LIST_EACH (item, list) {
        if (!value_is(item, VALUE_MAP)) {
            diagnose(diagnostics, SEVERITY_ERROR, item->location, "a task must be a map, not %s",
                     value_get_type_name(item));
            diagnose_hint(diagnostics,
                          "write it as '- shell: COMMAND', with a space after the colon");
            continue;
        }
        struct task *task = xcalloc(1, sizeof *task);
        *task = (struct task){
            .workflow = workflow, .location = item->location, .keywords = value_map()};
        *APPEND(tasks->items, tasks->count) = task;
        if (map_get(item, "block"))
            load_block(task, item, diagnostics);
        else
            load_task(task, item, diagnostics);
    }
}
