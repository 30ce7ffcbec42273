#include "program.h"

#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/protocol/socket.h"
#include "expand.h"
#include "identity.h"

#include <errno.h>
#include <fcntl.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum spawn_step { STEP_NONE, STEP_ACCOUNT, STEP_DIRECTORY, STEP_PROGRAM };

/* Shared with the child until it has called exec. */
struct spawn_state {
    char **argv;
    const char *directory;
    const struct account *account;
    int fds[3];
    bool is_terminal;
    enum spawn_step failed_step;
    int failure;
};

static int run_child(void *context)
{
    struct spawn_state *spawn = context;
    setsid();
    for (int fd = 0; fd < 3; fd++)
        dup2(spawn->fds[fd], fd);
    if (spawn->is_terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    signal(SIGPIPE, SIG_DFL);
    sigset_t empty_set;
    sigemptyset(&empty_set);
    sigprocmask(SIG_SETMASK, &empty_set, nullptr);

    enum spawn_step step = STEP_PROGRAM;
    if (spawn->account && identity_switch(spawn->account) < 0)
        step = STEP_ACCOUNT;
    else if (spawn->directory && chdir(spawn->directory) < 0)
        step = STEP_DIRECTORY;
    else
        execvp(spawn->argv[0], spawn->argv);
    spawn->failure = errno;
    spawn->failed_step = step;
    _exit(127);
}

/* Sharing memory until exec, as posix_spawn() does, avoids copying page tables for each task;
 * posix_spawn() itself cannot switch account. */
[[nodiscard]] static pid_t start_child(struct spawn_state *spawn, size_t word_count,
                                       struct error *err)
{
    size_t stack_size = ((64 << 10) + word_count * sizeof(char *)) & ~(size_t)15;
    autofree char *stack = xmalloc(stack_size);
    pid_t pid = clone(run_child, stack + stack_size, CLONE_VM | CLONE_VFORK | SIGCHLD, spawn);
    if (pid < 0)
        return error_errno(err, "cannot start a process");
    if (spawn->failed_step == STEP_NONE)
        return pid;
    TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
    errno = spawn->failure;
    if (spawn->failed_step == STEP_ACCOUNT)
        return error_errno(err, "cannot become %s", spawn->account->name);
    if (spawn->failed_step == STEP_DIRECTORY) {
        error_errno(err, "cannot enter %s", spawn->directory);
        return error_set_kind(err, ERROR_WORKING_DIRECTORY);
    }
    return error_errno(err, "cannot run %s", spawn->argv[0]);
}

[[nodiscard]] static int open_terminal(struct program *program, const struct terminal_size *size,
                                       struct spawn_state *spawn)
{
    struct winsize window = {.ws_row = size->rows, .ws_col = size->columns};
    program->is_terminal = spawn->is_terminal = true;
    program->outputs[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    int master = program->outputs[0];
    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &window) < 0)
        return -1;
    program->input = fcntl(master, F_DUPFD_CLOEXEC, 0);
    const char *name = ptsname(master);
    for (int fd = 0; fd < 3; fd++) {
        if (!name || (spawn->fds[fd] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int open_pipes(struct program *program, bool has_input,
                                    struct spawn_state *spawn)
{
    int *parent_fds[] = {&program->input, &program->outputs[0], &program->outputs[1]};
    for (int fd = has_input ? 0 : 1; fd < 3; fd++) {
        int pipe_fds[2];
        if (pipe2(pipe_fds, O_CLOEXEC) < 0)
            return -1;
        *parent_fds[fd] = pipe_fds[fd == 0];
        spawn->fds[fd] = pipe_fds[fd != 0];
        fcntl(*parent_fds[fd], F_SETFL, O_NONBLOCK);
    }
    if (!has_input)
        spawn->fds[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return spawn->fds[0] < 0 ? -1 : 0;
}

[[nodiscard]] static int open_streams(struct program *program, const struct exec_request *args,
                                      struct spawn_state *spawn, struct error *err)
{
    if (args->input.data)
        buffer_add(queue_get_back(&program->pending_input), args->input.data, args->input.length);
    bool has_input = program->input_source || args->input.data;
    if (args->terminal ? open_terminal(program, args->terminal, spawn)
                       : open_pipes(program, has_input, spawn))
        return error_errno(err, "cannot open the program's streams");

    /* Without this another account could not reopen /dev/stdout. */
    for (int fd = has_input ? 0 : 1; spawn->account && fd < 3; fd++) {
        if (fchown(spawn->fds[fd], spawn->account->uid, spawn->account->gid) < 0)
            return error_errno(err, "cannot become %s", spawn->account->name);
    }
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    sigprocmask(SIG_BLOCK, &exits, nullptr);
    program->exits = signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK);
    return program->exits < 0 ? error_errno(err, "cannot watch the program") : 0;
}

static bool is_present(const char *directory, const char *pattern)
{
    autofree char *expanded = expand_path(pattern);
    autofree char *path = path_join(directory ?: "", expanded);
    return pattern_matches_a_file(path);
}

static const char *find_skip_reason(const struct exec_request *args, const char *directory)
{
    if (directory && !path_is_directory(directory))
        return nullptr; /* starting it will fail, and report the cause */
    if (args->creates && is_present(directory, args->creates))
        return "creates";
    if (args->removes && !is_present(directory, args->removes))
        return "removes";
    return nullptr;
}

static struct value *build_argv(const struct exec_request *args)
{
    struct value *words = value_list();
    LIST_EACH (word, args->argv) {
        const char *text = value_get_text(word);
        autofree char *expanded = args->expands_argv ? expand_path(text) : nullptr;
        list_add(words, value_string(expanded ?: text));
    }
    return words;
}

static bool contains_nul(const struct value *words)
{
    LIST_EACH (word, words) {
        if (word->type == VALUE_STRING && memchr(word->string.text, 0, word->string.length))
            return true;
    }
    return false;
}

/* Runs with the program's environment installed, since expansion and the PATH search read it. */
[[nodiscard]] static int start_in_environment(struct program *program,
                                              const struct exec_request *args,
                                              const struct account *account, const char **skipped,
                                              struct error *err)
{
    autofree char *directory = args->cwd ? expand_path(args->cwd) : nullptr;
    if ((*skipped = find_skip_reason(args, directory)))
        return 0;
    autovalue struct value *words = build_argv(args);
    if (value_get_count(words) == 0)
        return error_set(err, "no command was given");
    autofree char **argv = list_to_argv(words);
    struct spawn_state spawn = {
        .argv = argv, .directory = directory, .account = account, .fds = {-1, -1, -1}};
    bool is_started = open_streams(program, args, &spawn, err) == 0 &&
                      (program->pid = start_child(&spawn, value_get_count(words), err)) > 0;
    for (int i = 0; i < 2 && !spawn.is_terminal; i++)
        program->output_writers[i] = steal_fd(&spawn.fds[i + 1]);
    for (int fd = 0; fd < 3; fd++)
        close_fd(&spawn.fds[fd]);
    return is_started ? 1 : -1;
}

int program_start(struct program *program, struct request *request, const struct exec_request *args,
                  const char **skipped, struct error *err)
{
    const struct account *account = nullptr;
    if (identity_resolve(request_get_options(request)->user, &account, err) < 0)
        return -1;
    program->input_source = args->streams_input ? request : nullptr;
    autovalue struct value *changes = identity_get_variables(account);
    map_update(changes, args->env);
    autovalue struct value *variables = environment_with(changes);
    if (contains_nul(args->argv) || contains_nul(variables))
        return error_set(err, "the command or its environment holds a NUL byte");

    autofree char **envp = list_to_argv(variables);
    char **saved_environment = environ;
    environ = envp;
    int started = start_in_environment(program, args, account, skipped, err);
    environ = saved_environment;
    return started;
}
