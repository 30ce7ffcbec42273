#include "files.h"

#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns 0 or an errno. */
static int spawn_utility(const struct utility *program, const char *path, const int fds[3],
                         pid_t *pid)
{
    autofree char **argv = list_to_argv(program->argv);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], i);
    if (program->directory)
        posix_spawn_file_actions_addchdir_np(&actions, program->directory);

    sigset_t all_signals, none;
    sigfillset(&all_signals);
    sigemptyset(&none);
    posix_spawnattr_t signals;
    posix_spawnattr_init(&signals);
    posix_spawnattr_setsigdefault(&signals, &all_signals);
    posix_spawnattr_setsigmask(&signals, &none);
    posix_spawnattr_setflags(&signals, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    int code = posix_spawn(pid, path, &actions, &signals, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&signals);
    return code;
}

static void read_captured_output(int fd, struct buffer *out)
{
    off_t size = lseek(fd, 0, SEEK_END);
    if (size <= 0 || lseek(fd, 0, SEEK_SET) < 0)
        return;
    ssize_t count = read_all(fd, buffer_reserve(out, (size_t)size), (size_t)size);
    buffer_resize(out, out->length + (size_t)(count < 0 ? 0 : count));
}

int utility_run(struct utility *program, struct error *err)
{
    const char *name = value_get_text(list_get(program->argv, 0)) ?: "";
    autofree char *path = path_get_basename(name) == name ? path_find_program(name) : xstrdup(name);
    if (!path)
        return error_set(err, "%s is not installed on the node", name);
    autoclose int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    autoclose int out = memfd_create("stdout", MFD_CLOEXEC);
    autoclose int errors = memfd_create("stderr", MFD_CLOEXEC);
    if (null_fd < 0 || out < 0 || errors < 0)
        return error_errno(err, "cannot run %s", name);
    pid_t pid = 0;
    int status = 0;
    errno = spawn_utility(program, path,
                          (int[]){program->input ?: null_fd, program->output ?: out, errors}, &pid);
    if (errno != 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_errno(err, "cannot run %s", name);
    read_captured_output(out, &program->out);
    read_captured_output(errors, &program->errors);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int utility_run_checked(struct utility *program, struct error *err)
{
    int status = utility_run(program, err);
    return status <= 0 ? status : utility_set_error(program, status, err);
}

int utility_set_error(const struct utility *program, int status, struct error *err)
{
    autofree char *output_text =
        text_trim(buffer_get_text(program->errors.length ? &program->errors : &program->out));
    return error_set(err, "%s exited with %d%s%.4000s", value_get_text(list_get(program->argv, 0)),
                     status, output_text[0] ? ": " : "", output_text);
}

void utility_clear(struct utility *program)
{
    buffer_clear(&program->out);
    buffer_clear(&program->errors);
}
