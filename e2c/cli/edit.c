#include "arguments.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/engine/experiment.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const stems[] = {"layers_services", "network", "workflow", "workflow_env"};

/* Matches `choice` by name, by prefix, or by its number in the menu. */
[[nodiscard]] static const char *find_stem(const char *choice, struct error *err)
{
    autofree char *name = xstrndup(choice, strcspn(choice, ".\r\n"));
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    for (size_t i = 0; i < ARRAY_LEN(stems); i++) {
        if (text_starts_with(stems[i], name) || text_equal(name, (char[]){(char)('1' + i), 0}))
            return stems[i];
    }
    usage_error(err, "a scenario has no file '%s'", name);
    error_hint(err, "its files are layers_services, network, workflow and workflow_env");
    return nullptr;
}

[[nodiscard]] static const char *prompt_for_stem(struct error *err)
{
    if (isatty(STDIN_FILENO)) {
        for (size_t i = 0; i < ARRAY_LEN(stems); i++)
            fprintf(stderr, "%zu  %s.yaml\n", i + 1, stems[i]);
        fputs("Which file? [1] ", stderr);
    }
    char answer[80];
    return find_stem(fgets(answer, sizeof answer, stdin) ? answer : "", err);
}

[[nodiscard]] static char *choose_editor(struct error *err)
{
    static const char *const variables[] = {"VISUAL", "EDITOR"};
    static const char *const programs[] = {"editor", "nano", "vi"};
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        const char *editor = getenv(variables[i]);
        if (editor && *editor)
            return xstrdup(editor);
    }
    for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
        autofree char *program = path_find_program(programs[i]);
        if (program)
            return shell_quote(program);
    }
    usage_error(err, "there is no editor to open");
    error_hint(err, "set EDITOR");
    return nullptr;
}

/* Runs the editor through the shell, since $EDITOR may contain options. It inherits the
 * terminal. */
[[nodiscard]] static int open_editor(const char *path, struct error *err)
{
    autofree char *editor = choose_editor(err);
    if (!editor)
        return -1;
    autofree char *line = xasprintf("%s \"$1\"", editor);
    const char *argv[] = {"sh", "-c", line, "sh", path, nullptr};
    pid_t child = 0;
    int status = 0;
    errno = posix_spawn(&child, "/bin/sh", nullptr, nullptr, (char **)argv, environ);
    if (errno)
        return error_errno(err, "cannot start %s", editor);
    while (waitpid(child, &status, 0) < 0) {
        if (errno != EINTR)
            return error_errno(err, "cannot wait for %s", editor);
    }
    return status == 0 ? 0 : error_set(err, "the editor '%s' failed", editor);
}

[[nodiscard]] static int handle_edit(const struct invocation *invocation, struct error *err)
{
    const char *operand = value_get_text(list_get(invocation->operands, 0));
    const char *choice = value_get_text(list_get(invocation->operands, 1));
    if (!path_is_directory(operand))
        return usage_error(err, "'%s' is not a scenario directory", operand);
    autofree char *directory = path_resolve(operand, err);
    const char *stem = !directory ? nullptr
                       : choice   ? find_stem(choice, err)
                                  : prompt_for_stem(err);
    if (!stem)
        return -1;
    autofree char *existing = scenario_file_find(directory, stem);
    autofree char *new_path = xasprintf("%s/%s.yaml", directory, stem);
    if (open_editor(existing ? existing : new_path, err) < 0)
        return -1;
    /* The edit is already saved, so diagnostics do not change the exit status. */
    autodiagnostics struct diagnostics diagnostics = {0};
    experiment_destroy(
        experiment_load(&(struct experiment_options){.scenario_directory = operand}, &diagnostics));
    diagnostics_emit(&diagnostics);
    return STATUS_OK;
}

const struct command edit_command = {
    .name = "edit",
    .operands = "SCENARIO [FILE]",
    .summary = "open one of a scenario's files in your editor, then check the scenario",
    .example = "e2c edit scenario network",
    .run = handle_edit,
};
