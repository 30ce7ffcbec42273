#include "e2c/loop/child.h"

#include "e2c/base/environment.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static void describe_files(const struct spawn_request *request, posix_spawn_file_actions_t *files)
{
    posix_spawn_file_actions_init(files);
    for (int fd = 0; fd < 3; fd++) {
        if (request->fds[fd] >= 0)
            posix_spawn_file_actions_adddup2(files, request->fds[fd], fd);
        else
            posix_spawn_file_actions_addopen(files, fd, "/dev/null", O_RDWR, 0);
    }
    if (request->directory)
        posix_spawn_file_actions_addchdir_np(files, request->directory);
}

struct spawn_call {
    const struct spawn_request *request;
    pid_t pid;
    int error_code;
};

static void spawn_process(void *context)
{
    struct spawn_call *call = context;
    const struct spawn_request *request = call->request;
    posix_spawn_file_actions_t files;
    describe_files(request, &files);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    sigset_t ignored;
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &ignored);

    autovalue struct value *variables = environment_with(request->environment);
    autofree char **envp = list_to_argv(variables);
    call->error_code = posix_spawnp(&call->pid, request->program ?: request->argv[0], &files,
                                    &attributes, (char *const *)request->argv, envp);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
}

pid_t child_spawn(const struct spawn_request *request, struct error *err)
{
    struct spawn_call call = {.request = request};
    if (access_policy_spawn(request->access_kind, spawn_process, &call, err) < 0)
        return error_wrap(err, "cannot confine %s", request->argv[0]);
    errno = call.error_code;
    return errno != 0 ? error_errno(err, "cannot run %s", request->argv[0]) : call.pid;
}

int child_wait(pid_t pid, double deadline, struct error *err)
{
    int status = 0;
    pid_t exited_pid = 0;
    /* Its output has closed by now, so the first or second poll nearly always finds it exited. */
    for (int round = 0; (exited_pid = waitpid(pid, &status, WNOHANG)) == 0; round++) {
        bool is_late = clock_now() >= deadline && error_set(err, "timed out") < 0;
        if (is_late || loop_sleep(round < 20 ? 0.001 : 0.02, err) < 0) {
            kill(-pid, SIGKILL);
            TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
            return -1;
        }
    }
    if (exited_pid < 0)
        return error_errno(err, "cannot wait for process %d", pid);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
