/* One task on one node: its loop, conditions and retries. */
#include "pipeline.h"
#include "roles.h"
#include "run.h"

#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>

struct value *make_error_result(struct task_run *run, const struct error *err)
{
    if (err->status == STATUS_INTERRUPTED && !run->stop.message)
        error_copy(&run->stop, err);
    run->is_unreachable |= err->status == STATUS_TESTBED;
    /* An agent reports only an errno, and that of a task delegated to localhost is the
     * controller's. */
    bool is_disk_full = run->target == play_get_localhost(run->execution->play) &&
                        (err->code == ENOSPC || err->code == EDQUOT);
    run->error_kind = is_disk_full ? error_kind_get_name(ERROR_STORAGE) : error_get_kind_name(err);

    struct source_location task_location = run->execution->task->location;
    bool has_other_location = err->location.file && (err->location.file != task_location.file ||
                                                     err->location.line != task_location.line);
    autofree char *location = has_other_location ? source_location_format(err->location) : nullptr;
    struct value *message = value_printf("%s%s%s", location ? location : "", location ? ": " : "",
                                         err->message ? err->message : "failed");
    return MAP({"changed", value_bool(false)}, {"failed", value_bool(true)}, {"msg", message},
               {"hint", value_string(err->hint)},
               {"unreachable", err->status == STATUS_TESTBED ? value_bool(true) : nullptr});
}

static bool must_end(const struct task_run *run)
{
    return run->is_unreachable || run->stop.message;
}

static const struct value *get_task_keyword(const struct task_run *run, const char *name)
{
    return map_get(run->execution->task->keywords, name);
}

/* Makes `result` visible to the task's own conditions and later items. */
static void expose_result(struct task_run *run, const struct value *result)
{
    const char *name = value_get_text(get_task_keyword(run, "register"));
    if (name)
        map_set(run->locals, name, result_seal(result));
}

static void normalize_flags(struct value *result)
{
    const struct value *failed = map_get(result, "failed");
    map_set(result, "failed",
            value_bool(failed ? value_is_truthy(failed) : map_get_int(result, "rc", 0) != 0));
    map_set(result, "changed", value_bool(value_is_truthy(map_get(result, "changed"))));
}

/* Applies changed_when or failed_when. */
[[nodiscard]] static int apply_override(struct task_run *run, const char *keyword, const char *flag,
                                        struct value *result)
{
    const struct value *condition = get_task_keyword(run, keyword);
    if (!condition || (value_is(condition, VALUE_LIST) && value_get_count(condition) == 0))
        return 0;
    autoerror struct error err = {0};
    autofree char *verdict = xasprintf("%s_result", keyword);
    int is_true = template_evaluate_condition(condition, &run->var_scope.scope, &err);
    if (is_true < 0) {
        error_wrap(&err, "%s", keyword);
        autovalue struct value *failure = make_error_result(run, &err);
        map_remove(failure, "changed");
        map_update(result, failure);
        map_set(result, verdict, value_string(err.message));
        return -1;
    }
    map_set(result, flag, value_bool(is_true));
    if (strcmp(flag, "failed") == 0)
        map_set(result, verdict, value_bool(is_true));
    expose_result(run, result);
    return 0;
}

static void store_facts(struct task_run *run, const struct value *result)
{
    const struct value *facts = map_get(result, "ansible_facts");
    if (map_get_bool(result, "failed", false) || !value_is(facts, VALUE_MAP))
        return;
    map_update(run->defined, facts);
    if (!run->facts_owner)
        map_update(run->locals, facts);
}

[[nodiscard]] static struct value *run_attempt(struct task_run *run,
                                               struct module_invocation *invocation, int64_t number,
                                               struct error *err)
{
    autovalue struct value *reply = invocation_run_once(invocation, err);
    if (!reply)
        return nullptr;
    struct value *result = value_copy(reply);
    normalize_flags(result);
    store_facts(run, result);
    if (get_task_keyword(run, "until"))
        map_set(result, "attempts", value_int(number));
    expose_result(run, result);
    if (!map_get(result, "skipped") && apply_override(run, "changed_when", "changed", result) == 0)
        (void)apply_override(run, "failed_when", "failed", result);
    return result;
}

[[nodiscard]] static struct value *
run_attempts_until(struct task_run *run, struct module_invocation *invocation, struct error *err)
{
    const struct value *until = get_task_keyword(run, "until");
    double retries = until ? 3 : 0;
    double delay = 5;
    if (until && (scope_evaluate_number(&run->var_scope, "retries", &retries, err) < 0 ||
                  scope_evaluate_number(&run->var_scope, "delay", &delay, err) < 0))
        return nullptr;
    for (int64_t number = 1;; number++) {
        size_t previous_bytes = run->retained_bytes;
        autovalue struct value *result = run_attempt(run, invocation, number, err);
        if (!result || retries <= 0)
            return STEAL(result);
        int is_true = template_evaluate_condition(until, &run->var_scope.scope, err);
        if (is_true != 0)
            return is_true > 0 ? STEAL(result) : nullptr;
        if ((double)number > retries) {
            map_set(result, "attempts", value_int(number - 1));
            map_set(result, "failed", value_bool(true));
            run->failed_attempts = number;
            return STEAL(result);
        }
        run->execution->retained_bytes -= run->retained_bytes - previous_bytes;
        run->retained_bytes = previous_bytes;
        if (!is_next_call_checkpointed(run) && loop_sleep(delay < 0 ? 1 : delay, err) < 0)
            return nullptr;
    }
}

static struct value *make_skipped_result(void)
{
    return MAP({"changed", value_bool(false)}, {"skipped", value_bool(true)},
               {"skip_reason", value_string("Conditional result was False")});
}

[[nodiscard]] static struct value *resolve_include_path(struct task_run *run, struct error *err)
{
    autofree char *path = include_find(run->execution->task, &run->var_scope, err);
    if (!path)
        return nullptr;
    return MAP({"changed", value_bool(false)}, {"failed", value_bool(false)},
               {"include", value_string(path)});
}

/* After a failure, a condition may depend on a task that did not run. Collecting too much is then
 * better than losing results. */
[[nodiscard]] static int should_run(struct task_run *run, struct error *err)
{
    int is_true = scope_evaluate_when(&run->var_scope, err);
    if (is_true >= 0 || !run->host->failed || err->kind != ERROR_UNDEFINED_VARIABLE)
        return is_true;
    error_clear(err);
    return !module_has_trait(run->execution->task->module, MODULE_SETS_VARIABLES);
}

[[nodiscard]] static struct value *run_module(struct task_run *run, struct error *err)
{
    const struct task *task = run->execution->task;
    if (task->kind == TASK_INCLUDE)
        return resolve_include_path(run, err);
    autoinvocation struct module_invocation invocation = {0};
    if (invocation_prepare(&invocation, run, err) < 0)
        return nullptr;
    if (run->host->failed && !module_may_collect(task->module, invocation.args)) {
        play_mark_incomplete(run->execution->play, task);
        return make_skipped_result();
    }
    pipeline_report_call(&invocation);
    return run_attempts_until(run, &invocation, err);
}

/* If no_log cannot be evaluated, it is treated as true. */
static void evaluate_no_log(struct task_run *run)
{
    autoerror struct error ignored = {0};
    bool is_secret = false;
    run->is_secret =
        scope_evaluate_flag(&run->var_scope, "no_log", &is_secret, &ignored) < 0 || is_secret;
}

static bool should_ignore_errors(struct task_run *run)
{
    autoerror struct error ignored = {0};
    bool ignores_errors = false;
    (void)scope_evaluate_flag(&run->var_scope,
                              run->is_unreachable ? "ignore_unreachable" : "ignore_errors",
                              &ignores_errors, &ignored);
    return ignores_errors && !run->stop.message;
}

/* `loop_error` is the reason why the loop had no items, which matters only if the task is to
 * run. */
static struct value *execute_once(struct task_run *run, const struct error *loop_error)
{
    autoerror struct error err = {0};
    evaluate_no_log(run);
    int is_true = should_run(run, &err);
    if (is_true == 0)
        return make_skipped_result();
    if (loop_error)
        return make_error_result(run, loop_error);
    struct value *result = is_true > 0 ? run_module(run, &err) : nullptr;
    return result ? result : make_error_result(run, &err);
}

static void record_include(struct task_run *run, const struct value *result,
                           const struct value *variables)
{
    if (run->execution->task->kind == TASK_INCLUDE)
        list_add(run->includes, MAP({"path", value_ref(map_get(result, "include"))},
                                    {"variables", value_ref(variables)}));
}

[[nodiscard]] static struct value *execute_item(struct task_run *run, const struct value *items,
                                                size_t index, struct error *err)
{
    const struct task *task = run->execution->task;
    autovalue struct value *pause = nullptr;
    autovalue struct value *variables =
        loop_make_variables(task, &run->var_scope, items, index, err);
    if (!variables || loop_yield(err) < 0)
        return nullptr;
    map_update(run->locals, variables);
    if (loop_evaluate_control(task, &run->var_scope, "pause", ARGUMENT_FLOAT, &pause, err) < 0 ||
        (index > 0 && pause && !is_next_call_checkpointed(run) && loop_sleep(pause->real, err) < 0))
        return nullptr;

    autovalue struct value *result = execute_once(run, nullptr);
    if (pipeline_end_requests(err) < 0)
        return nullptr;
    record_include(run, result, variables);
    const struct value *label = map_get(map_get(task->keywords, "loop_control"), "label");
    autofree char *text = label ? scope_render_partially(&run->var_scope, label) : nullptr;
    autovalue struct value *item_label =
        text ? value_string(text) : value_ref(list_get(items, index));
    run->ignores_errors = map_get_bool(result, "failed", false) && should_ignore_errors(run);
    report_item(run, item_label, result);
    map_update(result, variables);
    return STEAL(result);
}

static struct value *execute_loop(struct task_run *run, const struct value *items)
{
    autovalue struct value *results = value_list();
    bool changed = false;
    bool failed = false;
    bool skipped = true;
    bool are_all_ignored = true;
    bool is_any_secret = false;
    scoped(pipeline) struct pipeline *pipeline = pipeline_create(run, items, execute_item);
    for (size_t i = 0; i < value_get_count(items) && !must_end(run); i++) {
        autoerror struct error err = {0};
        autovalue struct value *result =
            pipeline ? pipeline_get_next_result(pipeline, &err) : execute_item(run, items, i, &err);
        if (!result) {
            run->ignores_errors = false;
            return make_error_result(run, &err);
        }
        changed |= map_get_bool(result, "changed", false);
        skipped &= map_get_bool(result, "skipped", false);
        failed |= map_get_bool(result, "failed", false);
        are_all_ignored &= !map_get_bool(result, "failed", false) || run->ignores_errors;
        is_any_secret |= run->is_secret;
        if (get_task_keyword(run, "register") || run->host->rescues > 0)
            list_add(results, result_seal(result));
        if (run->execution->aborts && !are_all_ignored)
            break;
    }
    run->ignores_errors = are_all_ignored;
    run->is_secret = is_any_secret;
    const char *message = failed    ? "One or more items failed"
                          : skipped ? "All items skipped"
                                    : "All items completed";
    return MAP({"results", STEAL(results)}, {"skipped", value_bool(skipped)},
               {"changed", value_bool(changed)}, {"failed", failed ? value_bool(true) : nullptr},
               {"msg", value_string(message)},
               {"unreachable", run->is_unreachable ? value_bool(true) : nullptr});
}

static struct value *execute_task(struct task_run *run)
{
    autoerror struct error err = {0};
    bool loops = get_task_keyword(run, "loop") != nullptr;
    autovalue struct value *items =
        loops ? loop_evaluate_items(run->execution->task, &run->var_scope, &err) : nullptr;
    if (value_get_count(items) > 0)
        return execute_loop(run, items);
    if (items)
        return MAP({"changed", value_bool(false)}, {"skipped", value_bool(true)},
                   {"skipped_reason", value_string("No items in the list")},
                   {"results", value_list()});
    struct value *result = execute_once(run, loops ? &err : nullptr);
    record_include(run, result, nullptr);
    run->ignores_errors = map_get_bool(result, "failed", false) && should_ignore_errors(run);
    return result;
}

void task_execute(struct task_run *run)
{
    run->result = execute_task(run);
    if (!map_get_bool(run->result, "changed", false) || map_get_bool(run->result, "failed", false))
        return;
    autoerror struct error err = {0};
    if (scope_find_handlers(&run->var_scope, run->host->notified, &err) < 0) {
        autovalue struct value *failure = make_error_result(run, &err);
        map_update(run->result, failure);
        run->ignores_errors = false;
    }
}
