/* Modules that interact with the user or control the play: debug, assert, fail, pause and meta. */
#include "../run.h"
#include "actions.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

/* As in `runs.results[0]['rc']`: nothing that calls, filters or computes. */
static bool is_variable_path(const char *text)
{
    if (!text || !(isalpha((unsigned char)*text) || *text == '_'))
        return false;
    while (isalnum((unsigned char)*text) || (*text && strchr("_.[]'\"", *text)))
        text++;
    return !*text;
}

/* `var: "{{ name }}"` shows the variable with that name. The rendered text may come from a node, so
 * anything but a variable path is shown literally. */
[[nodiscard]] static struct value *get_debug_variable(const struct value *source,
                                                      const struct template_scope *scope,
                                                      struct error *err)
{
    bool is_literal = source->is_template && !has_template(source);
    autovalue struct value *name = template_expand(source, scope, err);
    if (!name)
        return nullptr;
    autofree char *text = value_to_text(name);
    if (!is_literal && !is_variable_path(value_get_text(name)))
        return MAP({value_get_text(source) ? value_get_text(source) : text, value_ref(name)});
    struct value *value = template_evaluate(text, source->location, scope, err);
    if (!value && err->kind != ERROR_UNDEFINED_VARIABLE)
        return nullptr;
    error_clear(err);
    return MAP({text, value ? value : value_string("VARIABLE IS NOT DEFINED!")});
}

[[nodiscard]] static struct value *run_debug(const struct module_call *call, struct error *err)
{
    if (map_get_int(call->args, "verbosity", 0) > 0)
        return MAP({"skipped", value_bool(true)},
                   {"skipped_reason", value_string("Verbosity threshold not met.")});
    const struct value *variable = map_get(call->args, "var");
    const struct value *message = map_get(call->args, "msg");
    struct value *show = variable  ? get_debug_variable(variable, call->scope, err)
                         : message ? value_ref(message)
                                   : value_string("Hello world!");
    if (!show)
        return nullptr;
    value_unref(call->task->show);
    call->task->show = show;
    return variable ? value_copy(show) : MAP({"msg", value_ref(show)});
}

static void check_debug(const struct value *args, struct source_location location,
                        struct diagnostics *diagnostics)
{
    if (map_get(args, "msg") && map_get(args, "var"))
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "debug takes either 'msg' or 'var', not both");
}

const struct module debug_module = {
    .name = "debug",
    .arguments = (const struct argument[]){{"msg", ARGUMENT_ANY},
                                           {"var", ARGUMENT_EXPRESSION},
                                           {"verbosity", ARGUMENT_INT},
                                           {nullptr}},
    .check = check_debug,
    .run = run_debug,
    .traits = MODULE_ON_CONTROLLER,
};

static struct value *get_argument_or_default(const struct module_call *call, const char *name,
                                             const char *default_text)
{
    const struct value *argument = map_get(call->args, name);
    return argument && argument->type != VALUE_NULL ? value_ref(argument)
                                                    : value_string(default_text);
}

[[nodiscard]] static struct value *run_assert(const struct module_call *call, struct error *err)
{
    autovalue struct value *conditions = value_as_list(map_get(call->args, "that"));
    LIST_EACH (condition, conditions) {
        int is_true = template_evaluate_condition(condition, call->scope, err);
        if (is_true < 0)
            return nullptr;
        if (is_true)
            continue;
        autofree char *text = value_to_text(condition);
        return MAP({"failed", value_bool(true)}, {"evaluated_to", value_bool(false)},
                   {"assertion", value_string(text)},
                   {"msg", get_argument_or_default(call, "fail_msg", "Assertion failed")});
    }
    if (map_get(call->args, "success_msg") && !map_get_bool(call->args, "quiet", false)) {
        value_unref(call->task->show);
        call->task->show = value_ref(map_get(call->args, "success_msg"));
    }
    return MAP({"msg", get_argument_or_default(call, "success_msg", "All assertions passed")});
}

const struct module assert_module = {
    .name = "assert",
    .arguments = (const struct argument[]){{"that", ARGUMENT_CONDITION, true},
                                           {"fail_msg", ARGUMENT_ANY, .aliases = "msg"},
                                           {"success_msg", ARGUMENT_ANY},
                                           {"quiet", ARGUMENT_BOOL},
                                           {nullptr}},
    .run = run_assert,
    .traits = MODULE_ON_CONTROLLER,
};

[[nodiscard]] static struct value *run_fail(const struct module_call *call, struct error *)
{
    return MAP({"failed", value_bool(true)},
               {"msg", get_argument_or_default(call, "msg", "Failed as requested from task")});
}

const struct module fail_module = {
    .name = "fail",
    .arguments = (const struct argument[]){{"msg", ARGUMENT_ANY}, {nullptr}},
    .run = run_fail,
    .traits = MODULE_ON_CONTROLLER,
};

[[nodiscard]] static int wait_for_answer(const char *prompt, struct buffer *answer,
                                         struct error *err)
{
    if (!isatty(STDIN_FILENO) || tcgetpgrp(STDIN_FILENO) != getpgrp()) {
        event_warning("not waiting at this pause, since there is no terminal to answer from");
        return 0;
    }
    event_note("%s", prompt ? prompt : "paused: press Enter to continue");
    for (char c = 0;; buffer_add_char(answer, c)) {
        if (loop_wait_fd(STDIN_FILENO, POLLIN, NO_DEADLINE, err) < 0)
            return -1;
        if (read(STDIN_FILENO, &c, 1) != 1 || c == '\n')
            return 0;
    }
}

[[nodiscard]] static struct value *run_pause(const struct module_call *call, struct error *err)
{
    const char *prompt = map_get_text(call->args, "prompt");
    bool in_seconds = map_get(call->args, "seconds") != nullptr;
    bool is_timed = in_seconds || map_get(call->args, "minutes");
    double seconds =
        map_get_float(call->args, "seconds", 60 * map_get_float(call->args, "minutes", 0));
    double start = clock_wall();
    autobuffer struct buffer answer = {0};
    if (is_timed && prompt && !call->task->is_secret)
        event_info("%s", prompt);
    if ((is_timed ? loop_sleep(seconds, err) : wait_for_answer(prompt, &answer, err)) < 0)
        return nullptr;
    double stop = clock_wall();
    return MAP({"rc", value_int(0)}, {"stderr", value_string("")},
               {"stdout", value_printf("Paused for %.2f %s", (stop - start) / (in_seconds ? 1 : 60),
                                       in_seconds ? "seconds" : "minutes")},
               {"start", format_timestamp(start)}, {"stop", format_timestamp(stop)},
               {"delta", value_int((int64_t)(stop - start))}, {"echo", value_bool(true)},
               {"user_input", value_from_buffer(&answer)});
}

static void check_pause(const struct value *args, struct source_location location,
                        struct diagnostics *diagnostics)
{
    if (map_get(args, "seconds") && map_get(args, "minutes"))
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "pause takes 'seconds' or 'minutes', not both");
    if (!map_get_bool(args, "echo", true) && !map_get(args, "seconds") && !map_get(args, "minutes"))
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "pause cannot hide what is typed ('echo: false')");
}

const struct module pause_module = {
    .name = "pause",
    .arguments = (const struct argument[]){{"seconds", ARGUMENT_FLOAT},
                                           {"minutes", ARGUMENT_FLOAT},
                                           {"prompt", ARGUMENT_TEXT},
                                           {"echo", ARGUMENT_BOOL},
                                           {nullptr}},
    .check = check_pause,
    .run = run_pause,
    .traits = MODULE_ON_CONTROLLER | MODULE_RUNS_ONCE,
};

/* Connections and the inventory never become stale, so resetting them is a no-op. */
[[nodiscard]] static struct value *run_meta(const struct module_call *call, struct error *)
{
    const char *action = map_get_text(call->args, "free_form");
    struct host *host = call->task->host;
    struct play *play = call->task->execution->play;
    host->should_run_handlers = text_equal(action, "flush_handlers");
    host->ended |= text_equal(action, "end_host");
    play->ended |= text_equal(action, "end_play");
    for (size_t i = 0; text_equal(action, "end_batch") && i < play->batch.count; i++)
        play->batch.items[i]->ended = true;
    if (text_equal(action, "clear_facts")) {
        value_unref(host->facts);
        host->facts = value_map();
        host->facts_state = FACTS_UNKNOWN;
    }
    return MAP({"msg", value_string(action)});
}

const struct module meta_module = {
    .name = "meta",
    .arguments =
        (const struct argument[]){{"free_form", ARGUMENT_TEXT, true,
                                   .choices = "noop flush_handlers end_host end_batch end_play "
                                              "clear_facts reset_connection refresh_inventory"},
                                  {nullptr}},
    .free_form = "free_form",
    .run = run_meta,
    .traits = MODULE_ON_CONTROLLER | MODULE_RERUNS_ON_RESUME,
};
