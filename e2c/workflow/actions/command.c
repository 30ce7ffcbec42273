/* shell, command, raw and script. */
#include "../roles.h"
#include "../run.h"
#include "actions.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>
#include <time.h>

enum { MAX_SCRIPT_BYTES = 15 << 20 };

struct value *format_timestamp(double time)
{
    time_t seconds = (time_t)time;
    struct tm parts = {0};
    char text[64] = "";
    if (localtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &parts);
    return value_printf("%s.%06d", text, (int)((time - (double)seconds) * 1e6));
}

static struct value *format_duration(double seconds)
{
    long long micro = seconds > 0 ? (long long)(seconds * 1e6) : 0;
    long long whole_seconds = micro / 1000000;
    return value_printf("%lld:%02lld:%02lld.%06lld", whole_seconds / 3600, whole_seconds / 60 % 60,
                        whole_seconds % 60, micro % 1000000);
}

struct value *make_command_result(const struct exec_reply *reply, const struct value *output,
                                  const struct value *command)
{
    int rc = reply->rc;
    double start = reply->start;
    double end = reply->end;
    return MAP({"changed", value_bool(true)}, {"stdout", value_ref(map_get(output, "stdout"))},
               {"stderr", value_ref(map_get(output, "stderr"))}, {"rc", value_int(rc)},
               {"cmd", value_ref(command)}, {"start", format_timestamp(start)},
               {"end", format_timestamp(end)}, {"delta", format_duration(end - start)},
               {"msg", value_string(rc == 0 ? "" : NONZERO_EXIT_MESSAGE)},
               {"stdout_lines", value_ref(map_get(output, "stdout_lines"))},
               {"stderr_lines", value_ref(map_get(output, "stderr_lines"))},
               {"failed", value_bool(rc != 0)});
}

/* Takes ownership of all arguments except `command`. */
static struct value *make_not_run_result(const struct value *command, struct value *rc,
                                         struct value *stdout_text, struct value *message)
{
    return MAP(
        {"changed", value_bool(false)}, {"stdout", stdout_text}, {"stderr", value_string("")},
        {"rc", rc}, {"cmd", value_ref(command)}, {"start", value_null()}, {"end", value_null()},
        {"delta", value_null()}, {"msg", message},
        {"stdout_lines", LIST(value_is_truthy(stdout_text) ? value_ref(stdout_text) : nullptr)},
        {"stderr_lines", value_list()}, {"failed", value_bool(value_as_int(rc, 1) != 0)});
}

static struct value *make_skipped_result(const struct module_call *call, const char *guard,
                                         const struct value *command)
{
    bool exists = strcmp(guard, "creates") == 0;
    const char *path = map_get_text(call->args, exists ? "creates" : "removes");
    const char *state = exists ? "exists" : "does not exist";
    if (module_find_role(call->task->execution->task->module, ROLE_CONTROLLER_SOURCE)) /* script */
        return MAP({"skipped", value_bool(true)},
                   {"msg", value_printf("%s %s, matching %s option", path, state,
                                        exists ? "creates" : "removes")});
    return make_not_run_result(command, value_int(0),
                               value_printf("skipped, since %s %s", path, state),
                               value_printf("Did not run command since '%s' %s", path, state));
}

/* Returns NULL if the argument `name` is absent or empty. */
static const char *get_path_argument(const struct module_call *call, const char *name)
{
    const char *path = map_get_text(call->args, name);
    return path && path[0] ? path : nullptr;
}

/* Completes and sends `request`, which has the words to run. `command` is what the result shows. */
[[nodiscard]] static struct value *run_request(const struct module_call *call,
                                               struct exec_request *request,
                                               const struct value *command, bool strips,
                                               struct error *err)
{
    struct task_run *run = call->task;
    request->cwd = get_path_argument(call, "chdir");
    request->creates = get_path_argument(call, "creates");
    request->removes = get_path_argument(call, "removes");
    job_describe_request(run, command, request);
    automessage struct exec_reply reply = {0};
    scoped(call) struct call *running = module_start_exec(call, request, &reply);
    autovalue struct value *output =
        capture_output(run, running, CAPTURE_OPTIONAL | (strips ? CAPTURE_STRIP : 0), err);
    if (!output)
        return nullptr;
    if (reply.skipped_by)
        return make_skipped_result(call, reply.skipped_by, command);
    if (reply.job_id)
        return job_make_started_result(run, reply.job_id);
    return make_command_result(&reply, output, command);
}

[[nodiscard]] static struct value *run_words(const struct module_call *call,
                                             struct exec_request *request,
                                             const struct value *command, struct error *err)
{
    const struct value *input = map_get(call->args, "stdin");
    autobuffer struct buffer text = {0};
    if (value_is_truthy(input)) {
        value_print(&text, input);
        if (map_get_bool(call->args, "stdin_add_newline", true))
            buffer_add_char(&text, '\n');
        request->input = (struct byte_span){text.data, text.length};
    }
    struct value *result = run_request(call, request, command,
                                       map_get_bool(call->args, "strip_empty_ends", true), err);
    /* As in Ansible, a program that cannot start gives its errno as rc. */
    bool failed_to_start = !result && err->status == STATUS_FAILED &&
                           (err->code == ENOENT || err->code == EACCES || err->code == ENOTDIR ||
                            err->code == ENOEXEC);
    if (!failed_to_start)
        return result;
    /* An invalid `chdir` has no rc, or a failed_when that allows 2 would accept a command that
     * never ran. */
    bool is_directory = err->kind == ERROR_WORKING_DIRECTORY;
    result = make_not_run_result(command, is_directory ? value_null() : value_int(err->code),
                                 value_string(""), value_string(err->message));
    error_clear(err);
    return result;
}

static bool is_blank(const struct value *command)
{
    const char *text = value_get_text(command);
    return !text || text[strspn(text, " \t\r\n")] == '\0';
}

static struct value *make_no_command_result(const struct value *command)
{
    return make_not_run_result(command, value_int(256), value_string(""),
                               value_string("no command given"));
}

/* The caller must clear the request. */
static struct exec_request create_shell_request(const char *shell, const struct value *line)
{
    struct exec_request request = {0};
    struct value *argv = LIST(value_string(shell && *shell ? shell : "/bin/sh"), value_string("-c"),
                              value_ref(line));
    request.argv = MESSAGE_OWN(&request, argv);
    return request;
}

[[nodiscard]] static struct value *run_shell(const struct module_call *call, struct error *err)
{
    const struct value *line = map_get(call->args, "cmd");
    if (is_blank(line))
        return make_no_command_result(line);
    automessage struct exec_request request =
        create_shell_request(map_get_text(call->args, "executable"), line);
    return run_words(call, &request, line, err);
}

[[nodiscard]] static struct value *run_command(const struct module_call *call, struct error *err)
{
    const struct value *line = map_get(call->args, "cmd");
    if (line && map_get(call->args, "argv")) {
        error_set(err, "only command or argv can be given, not both");
        return nullptr;
    }
    autovalue struct value *words = line ? shell_split(value_get_text(line), err) : value_list();
    if (!words)
        return nullptr;
    LIST_EACH (word, map_get(call->args, "argv")) {
        struct buffer text = {0};
        value_print(&text, word);
        list_add(words, value_from_buffer(&text));
    }
    if (value_get_count(words) == 0)
        return make_no_command_result(words);
    automessage struct exec_request request = {
        .argv = words, .expands_argv = map_get_bool(call->args, "expand_argument_vars", true)};
    return run_words(call, &request, words, err);
}

[[nodiscard]] static struct value *run_raw(const struct module_call *call, struct error *err)
{
    const struct value *line = map_get(call->args, "cmd");
    automessage struct exec_request request =
        create_shell_request(map_get_text(call->args, "executable"), line);
    return run_request(call, &request, line, false, err);
}

/* The script is sent as the input of a shell that saves, runs and removes it. A directory that is
 * mounted noexec is skipped. */
static struct value *build_script_command(const char *name, const char *interpreter,
                                          const char *arguments)
{
    autofree char *quoted = shell_quote(name);
    return value_printf(
        "e2c_name=%s e2c_folder=\n"
        "trap 'rm -rf \"$e2c_folder\"' EXIT\n"
        "trap 'exit 143' TERM\n"
        "for e2c_base in \"${TMPDIR:-/tmp}\" /var/tmp \"$HOME\" /dev/shm; do\n"
        "  [ -z \"$e2c_folder\" ] || rm -rf \"$e2c_folder\"\n"
        "  e2c_folder=$(mktemp -d \"$e2c_base/tmp.XXXXXXXXXX\") || continue\n"
        "  e2c_script=$e2c_folder/$e2c_name\n"
        "  : > \"$e2c_script\" && chmod 700 \"$e2c_script\" && [ -x \"$e2c_script\" ] && break\n"
        "done\n"
        "cat > \"$e2c_script\" || exit\n"
        "exec < /dev/null\n"
        "%s \"$e2c_script\"%s",
        quoted, interpreter ? interpreter : "", arguments);
}

[[nodiscard]] static struct value *run_script(const struct module_call *call, struct error *err)
{
    const struct value *command = map_get(call->args, "cmd");
    autofree char *line = text_trim(value_get_text(command));
    const char *arguments = skip_word(line);
    autofree char *first = xstrndup(line, (size_t)(arguments - line));
    autovalue struct value *words = shell_split(first, err);
    if (!words)
        return nullptr;
    if (value_get_count(words) == 0)
        return make_no_command_result(command);
    autofree char *path = module_find_source(call, value_get_text(list_get(words, 0)), err);
    autobuffer struct buffer script = {0};
    if (!path || file_read(path, MAX_SCRIPT_BYTES, &script, err) < 0)
        return nullptr;
    autovalue struct value *wrapper = build_script_command(
        path_get_basename(path), map_get_text(call->args, "executable"), arguments);
    automessage struct exec_request request = create_shell_request(nullptr, wrapper);
    request.input = (struct byte_span){buffer_get_text(&script), script.length};
    return run_request(call, &request, command, false, err);
}

static void check_command(const struct value *args, struct source_location location,
                          struct diagnostics *diagnostics)
{
    const struct value *line = map_get(args, "cmd");
    if (!value_is_truthy(line) == !value_is_truthy(map_get(args, "argv")) && !has_template(args)) {
        diagnose(diagnostics, SEVERITY_ERROR, location,
                 "command needs either a command line or 'argv'");
        return;
    }
    const struct value *executable = map_get(args, "executable");
    if (executable) {
        diagnose(diagnostics, SEVERITY_WARNING, executable->location,
                 "command does not use 'executable'");
        diagnose_hint(diagnostics, "use shell to have the line read by a shell");
    }
    autoerror struct error err = {0};
    if (value_get_text(line) && !has_template(line))
        value_unref(shell_split(value_get_text(line), &err));
    if (err.message) {
        error_locate(&err, line->location);
        diagnose_error(diagnostics, &err);
    }
}

/* `warn` silenced advice that old versions of Ansible gave. */
#define COMMAND_OPTIONS                                                                            \
    {"chdir", ARGUMENT_TEXT}, {"creates", ARGUMENT_TEXT}, {"removes", ARGUMENT_TEXT},              \
        {"executable", ARGUMENT_TEXT}, {"stdin", ARGUMENT_TEXT},                                   \
        {"stdin_add_newline", ARGUMENT_BOOL}, {"strip_empty_ends", ARGUMENT_BOOL},                 \
    {                                                                                              \
        "warn", ARGUMENT_BOOL                                                                      \
    }

static const struct argument shell_arguments[] = {
    {"cmd", ARGUMENT_TEXT, true},
    COMMAND_OPTIONS,
    {nullptr},
};

static const struct argument command_arguments[] = {
    {"cmd", ARGUMENT_TEXT},
    {"argv", ARGUMENT_LIST},
    {"expand_argument_vars", ARGUMENT_BOOL},
    COMMAND_OPTIONS,
    {nullptr},
};

static const struct argument raw_arguments[] = {
    {"cmd", ARGUMENT_TEXT, true},
    {"executable", ARGUMENT_TEXT},
    {nullptr},
};

static const struct argument_role script_source_role = {ROLE_CONTROLLER_SOURCE, PATH_IS_FIRST_WORD,
                                                        .subdirectory = "files",
                                                        .optional_with = {"creates", "removes"}};

static const struct argument script_arguments[] = {
    {"cmd", ARGUMENT_TEXT, true, .role = &script_source_role},
    {"chdir", ARGUMENT_TEXT},
    {"creates", ARGUMENT_TEXT},
    {"removes", ARGUMENT_TEXT},
    {"executable", ARGUMENT_TEXT},
    {nullptr},
};

enum { TRAITS = MODULE_COMMAND_LINE | MODULE_DETACHES };

const struct module shell_module = {
    .name = "shell",
    .arguments = shell_arguments,
    .free_form = "cmd",
    .run = run_shell,
    .traits = TRAITS | MODULE_PIPELINES,
};

const struct module command_module = {
    .name = "command",
    .arguments = command_arguments,
    .free_form = "cmd",
    .check = check_command,
    .run = run_command,
    .traits = TRAITS | MODULE_PIPELINES,
};

const struct module raw_module = {
    .name = "raw",
    .arguments = raw_arguments,
    .free_form = "cmd",
    .run = run_raw,
    .traits = TRAITS | MODULE_PIPELINES,
};

const struct module script_module = {
    .name = "script",
    .arguments = script_arguments,
    .free_form = "cmd",
    .run = run_script,
    .traits = TRAITS,
};
