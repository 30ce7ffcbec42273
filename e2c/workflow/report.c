/* Emits the events of a task. */
#include "actions/actions.h"
#include "run.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { MAX_SUMMARY = 60, MAX_DIRECTORY_WORDS = 48 };

/* Takes ownership of `text`. */
static char *mask_title(char *text)
{
    autovalue struct value *title = value_string(text);
    autovalue struct value *masked = secret_mask_arguments(title);
    free(text);
    return value_to_text(masked);
}

char *task_format_title(const struct task *task, const struct variable_scope *view)
{
    const struct value *name = map_get(task->keywords, "name");
    const struct value *no_log = frame_get_keyword(view->frame, "no_log");
    bool may_be_secret = value_is_truthy(no_log);
    if (value_is_truthy(name))
        return mask_title(may_be_secret ? value_to_text(name) : scope_render_partially(view, name));
    const char *main_argument = task->module ? task->module->free_form : nullptr;
    const char *argument =
        main_argument && !may_be_secret ? map_get_text(task->args, main_argument) : nullptr;
    if (!argument)
        return xstrdup(task->action);
    autofree char *text = mask_title(xstrdup(argument)); /* before truncation can split a secret */
    size_t length = strcspn(text, "\n");
    if (length > MAX_SUMMARY) {
        length = MAX_SUMMARY;
        while (length > 0 && (text[length] & 0xc0) == 0x80)
            length--;
    }
    bool is_truncated = text[length + strspn(text + length, " \n")] != '\0';
    return xasprintf("%s: %.*s%s", task->action, (int)length, text, is_truncated ? " ..." : "");
}

static char *format_directory_name(const struct task_execution *step)
{
    const char *title = map_get(step->task->keywords, "name") ? step->name : step->task->action;
    struct buffer name = {0};
    buffer_printf(&name, "%03" PRId64 "-%s", step->number, phase_get_name(step->play->run.phase));
    size_t limit = name.length + MAX_DIRECTORY_WORDS;
    for (const char *cursor = title; *cursor && name.length < limit; cursor++) {
        if (!isalnum((unsigned char)*cursor))
            continue;
        if (cursor == title || !isalnum((unsigned char)cursor[-1]))
            buffer_add_char(&name, '-');
        buffer_add_char(&name, (char)tolower((unsigned char)*cursor));
    }
    return buffer_steal(&name);
}

void report_task_started(struct task_execution *step, const struct host_set *hosts)
{
    struct variable_scope view;
    scope_init(&view, step->play, hosts->items[0], step->frame);
    step->number = allocate_task_number(&step->play->run);
    step->name = task_format_title(step->task, &view);
    step->directory_name = format_directory_name(step);
    autofree char *location = source_location_format(step->task->location);
    event_emit("task_started",
               MAP({"task", value_int(step->number)}, {"name", value_string(step->name)},
                   {"module", value_string(step->task->action)}, {"place", value_string(location)},
                   {"nodes", host_set_list_names(hosts)}));
}

static const char *get_status_name(const struct task_run *run, const struct value *result)
{
    if (!map_get_bool(result, "failed", false)) {
        if (map_get_bool(result, "skipped", false))
            return "skipped";
        return map_get_bool(result, "changed", false) ? "changed" : "ok";
    }
    if (run->ignores_errors)
        return "ignored";
    if (run->is_unreachable)
        return "unreachable";
    return run->host->rescues > 0 && !run->stop.message ? "rescued" : "failed";
}

static struct value *get_failure_message(const struct task_run *run, const struct value *result)
{
    if (run->is_secret)
        return value_string("the details are hidden by no_log");
    struct buffer text = {0};
    const struct value *message = map_get(result, "msg");
    if (run->failed_attempts > 0)
        buffer_printf(&text, "'until' was still false after %" PRId64 " attempts",
                      run->failed_attempts);
    else if (map_get_bool(result, "failed_when_result", false))
        buffer_add_text(&text, "'failed_when' is true");
    if (value_is_truthy(message)) {
        buffer_add_text(&text, text.length ? ": " : "");
        value_print(&text, message);
    }
    if (map_get_text(result, "hint"))
        buffer_printf(&text, "\nhint: %s", map_get_text(result, "hint"));
    return value_from_buffer(&text);
}

/* Ansible's own modules report an exit status only by this constant, too. */
static const char *classify_failure(const struct task_run *run, const struct value *message)
{
    if (text_equal(value_get_text(message), NONZERO_EXIT_MESSAGE))
        return error_kind_get_name(ERROR_EXIT_STATUS);
    return run->error_kind ?: error_kind_get_name(ERROR_TASK_FAILED);
}

/* Modules that run through Ansible return their output only in their result. */
static void save_result_output(struct task_run *run, const struct value *result)
{
    autoerror struct error err = {0};
    const char *const names[] = {"stdout", "stderr"};
    for (int i = 0; i < 2 && run->execution->task->kind == TASK_ANSIBLE; i++) {
        const char *text = map_get_text(result, names[i]);
        if (text && *text && output_write(&run->output, i + 1, text, strlen(text), &err) < 0)
            violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0}, "%s",
                             err.message);
    }
}

/* Later tasks may use what a no_log task registers or defines. */
static void register_result_secrets(const struct task_run *run, const struct value *result)
{
    MAP_EACH (fact, !module_has_trait(run->execution->task->module, MODULE_GATHERS_FACTS)
                        ? map_get(result, "ansible_facts")
                        : nullptr)
        secret_register_private(value_get_text(fact->key) ?: "no_log", fact->value);
    const char *name = map_get_text(run->execution->task->keywords, "register");
    if (!name)
        return;
    static const char *const outputs[] = {"stdout", "stderr", "content", "json", "user_input"};
    for (size_t i = 0; i < ARRAY_LEN(outputs); i++)
        secret_register_private(name, map_get(result, outputs[i]));
    const char *encoded = text_equal(map_get_text(result, "encoding"), "base64")
                              ? map_get_text(result, "content")
                              : nullptr;
    struct buffer decoded = {0};
    autoerror struct error ignored = {0};
    if (encoded)
        (void)base64_add_decoded(&decoded, encoded, strlen(encoded), &ignored);
    autovalue struct value *content = value_from_buffer(&decoded);
    secret_register_private(name, content);
}

/* Adds the fields from "status" on, and resets the state for the next item. */
static void add_details(struct task_run *run, const struct value *result, struct value *report)
{
    map_set(report, "status", value_string(get_status_name(run, result)));
    if (map_get_bool(result, "failed", false)) {
        struct value *message = get_failure_message(run, result);
        map_set(report, "msg", message);
        map_set(report, "error_kind", value_string(classify_failure(run, message)));
    }
    run->failed_attempts = 0;
    run->error_kind = nullptr;
    autovalue struct value *show = STEAL(run->show);
    if (run->is_secret)
        register_result_secrets(run, result);
    else
        save_result_output(run, result);
    values_commit(run, result, show, get_status_name(run, result));
    if (run->is_secret)
        return;
    if (value_is(map_get(result, "rc"), VALUE_INT))
        map_set(report, "rc", value_ref(map_get(result, "rc")));
    map_set(report, "show", STEAL(show));
    map_set(report, "stdout", output_take_tail(&run->output, 1));
    map_set(report, "stderr", output_take_tail(&run->output, 2));
}

void report_item(struct task_run *run, const struct value *label, const struct value *result)
{
    struct value *report =
        MAP({"item", run->is_secret ? value_string("hidden") : secret_mask_arguments(label)});
    add_details(run, result, report);
    if (!run->item_reports)
        run->item_reports = value_list();
    list_add(run->item_reports, report);
}

void report_result(struct task_run *run, double seconds)
{
    struct value *report =
        MAP({"task", value_int(run->execution->number)}, {"node", value_ref(run->host->name)});
    add_details(run, run->result, report);
    map_set(report, "seconds", value_float(round(seconds * 1e6) / 1e6));
    map_set(report, "stdout_file", value_string(run->output.streams[0].path));
    map_set(report, "stderr_file", value_string(run->output.streams[1].path));
    map_set(report, "items", STEAL(run->item_reports));
    event_emit("task_result", report);
    values_emit(run);
}
