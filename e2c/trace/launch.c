#include "e2c/trace/launch.h"

#include "format.h"

#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/installed_files.h"
#include "e2c/base/text.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const MPIS[] = {"openmpi", "mpich", nullptr};

struct mpi_signature {
    const char *text;
    const char *mpi;
};

static const char *match_signature(const char *bytes, size_t length,
                                   const struct mpi_signature *signatures)
{
    for (; signatures->text; signatures++) {
        if (memmem(bytes, length, signatures->text, strlen(signatures->text)))
            return signatures->mpi;
    }
    return nullptr;
}

static char *find_program(const char *word)
{
    if (!strchr(word, '/'))
        return path_find_program(word) ?: xstrdup(word);
    return xstrdup(word);
}

/* The names of a program's shared libraries are near the start of its file. */
static const char *detect_program_mpi(const char *word)
{
    static const struct mpi_signature signatures[] = {
        {"libmpi.so.40", "openmpi"},   {"libmpi_mpifh.so", "openmpi"},
        {"libmpi_usempi", "openmpi"},  {"libmpich.so", "mpich"},
        {"libmpichfort.so", "mpich"},  {"libmpi.so.12", "mpich"},
        {"libmpifort.so.12", "mpich"}, {nullptr}};
    enum { START_BYTES = 1 << 22 };
    autofree char *path = find_program(word);
    struct stat status;
    /* e2c's own executable contains these names. */
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || access(path, X_OK) < 0 ||
        text_equal(path_get_basename(path), "e2c"))
        return nullptr;
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    autofree char *start = xmalloc(START_BYTES);
    ssize_t length = fd < 0 ? 0 : read_all(fd, start, START_BYTES);
    if (length < SELFMAG || memcmp(start, ELFMAG, SELFMAG) != 0)
        return nullptr;
    return match_signature(start, (size_t)length, signatures);
}

static const char *detect_launcher_mpi(const char *word)
{
    static const struct mpi_signature signatures[] = {
        {"orterun", "openmpi"}, {"prterun", "openmpi"}, {".openmpi", "openmpi"},
        {".hydra", "mpich"},    {".mpich", "mpich"},    {nullptr}};
    autofree char *path = find_program(word);
    autofree char *real = realpath(path, nullptr);
    return real ? match_signature(path_get_basename(real), strlen(path_get_basename(real)),
                                  signatures)
                : nullptr;
}

/* Returns the number of MPIs that e2c was built for, and stores one in `*name`. */
static int find_mpis_built(const char **name)
{
    int count = 0;
    for (const char *const *mpi = MPIS; *mpi; mpi++) {
        autoerror struct error ignored = {0};
        autofree char *path = trace_find_library(*mpi, &ignored);
        count += path != nullptr;
        *name = path ? *mpi : *name;
    }
    return count;
}

const char *trace_choose_mpi(const char *requested, const struct value *command, struct error *err)
{
    const char *mpi = requested;
    LIST_EACH (word, command)
        mpi = mpi ?: detect_program_mpi(value_get_text(word));
    LIST_EACH (word, command)
        mpi = mpi ?: detect_launcher_mpi(value_get_text(word));
    const char *name = nullptr;
    int built = find_mpis_built(&name);
    mpi = mpi ?: built == 1 ? name : nullptr;
    if (text_is_one_of(mpi, MPIS))
        return mpi;
    if (requested) {
        error_set(err, "--mpi must be openmpi or mpich, not '%s'", requested);
    } else if (built == 0) {
        error_set(err,
                  "this e2c was built without MPI, so it can show traces but not record or replay");
        error_hint(err, "install Open MPI's or MPICH's development files, and build e2c again");
    } else {
        error_set(err, "cannot determine which MPI the command uses");
        error_hint(err, "add --mpi openmpi or --mpi mpich");
    }
    error_status(err, STATUS_USAGE);
    return nullptr;
}

char *trace_find_library(const char *mpi, struct error *err)
{
    autofree char *name = xasprintf("libe2c-trace-%s.so", mpi);
    char *path = find_installed_file(name, err);
    if (!path) {
        error_hint(err, "install that MPI's development files, and build e2c again");
        error_status(err, STATUS_USAGE);
    }
    return path;
}

static struct value *append_item(const char *list, char separator, const char *item)
{
    return list && *list ? value_printf("%s%c%s", list, separator, item) : value_string(item);
}

#define ENV_LIST "mca_base_env_list"
#define FORWARDED_VARIABLES "LD_PRELOAD;E2C_TRACE_FOLDER"

static bool has_tune_file(const struct value *command)
{
    return text_equal(detect_launcher_mpi(value_get_text(list_get(command, 0))), "openmpi") &&
           (list_has_text(command, "--tune") || list_has_text(command, "-tune"));
}

/* The command may set the ranks' environment itself. */
static struct value *adapt_command(const struct value *command, const char *library)
{
    static const char *const HYDRA_SETTERS[] = {"-env", "-genv", "--env", "--genv", nullptr};
    struct value *words = value_list();
    const char *previous = nullptr, *before_previous = nullptr;
    LIST_EACH (each, command) {
        const char *word = value_get_text(each);
        if (text_equal(previous, ENV_LIST))
            list_add(words, append_item(word, ';', FORWARDED_VARIABLES));
        else if ((text_starts_with(word, "LD_PRELOAD=") && !strchr(word, ' ')) ||
                 (text_equal(previous, "LD_PRELOAD") &&
                  text_is_one_of(before_previous, HYDRA_SETTERS)))
            list_add(words, append_item(word, ':', library));
        else
            list_add(words, value_ref(each));
        before_previous = previous;
        previous = word;
    }
    return words;
}

/* Hydra and Slurm pass the entire environment to the ranks, but Open MPI forwards only listed
 * variables. Setting the list in the environment also reaches an mpirun inside a script. The public
 * list cannot be combined with -x, so unless it is in use, this sets the internal list that tune
 * files fill. */
static void configure_open_mpi(const struct value *command, struct value *words,
                               struct value *changes)
{
    static const char *const EXPORTS[] = {"-x", "LD_PRELOAD", "-x", "E2C_TRACE_FOLDER"};
    bool has_list = getenv("OMPI_MCA_" ENV_LIST) || list_has_text(command, ENV_LIST);
    const char *variable = has_list ? "OMPI_MCA_" ENV_LIST : "OMPI_MCA_" ENV_LIST "_internal";
    if (has_list || !has_tune_file(command)) {
        map_set(changes, variable, append_item(getenv(variable), ';', FORWARDED_VARIABLES));
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(EXPORTS); i++)
        list_insert(words, 1 + i, value_string(EXPORTS[i]));
}

/* `signals` are blocked. Signals from the terminal reach the command directly. */
static int wait_for_command(pid_t pid, const sigset_t *signals)
{
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        siginfo_t info;
        if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
            info.si_code != SI_KERNEL)
            kill(pid, info.si_signo);
    }
    return WIFSIGNALED(status) ? STATUS_INTERRUPTED + WTERMSIG(status) : WEXITSTATUS(status);
}

[[nodiscard]] static int run_command(const struct value *command, const struct value *changes,
                                     struct error *err)
{
    static const int AWAITED[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    autovalue struct value *environment = environment_with(changes);
    autofree char **argv = list_to_argv(command);
    autofree char **envp = list_to_argv(environment);
    sigset_t signals, previous;
    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LEN(AWAITED); i++)
        sigaddset(&signals, AWAITED[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &previous);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &previous);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t pid = 0;
    errno = posix_spawnp(&pid, argv[0], nullptr, &attributes, argv, envp);
    int status =
        errno ? error_errno(err, "cannot run %s", argv[0]) : wait_for_command(pid, &signals);
    posix_spawnattr_destroy(&attributes);
    sigprocmask(SIG_SETMASK, &previous, nullptr);
    return status < 0 ? error_status(err, STATUS_USAGE) : status;
}

/* The output is replaced by rename(), which ignores its mode and content. */
[[nodiscard]] static int check_output(const char *output, struct error *err)
{
    struct stat status;
    bool exists = stat(output, &status) == 0;
    if (!*output || text_ends_with(output, "/") || (exists && !S_ISREG(status.st_mode)))
        return error_set(err, "cannot write the trace to '%s': it must be a regular file", output);
    if (!exists && errno == ENOENT)
        return 0;
    autoclose int fd = exists ? open(output, O_RDWR | O_CLOEXEC) : -1;
    char start[sizeof(TRACE_MAGIC) - 1];
    ssize_t length = fd < 0 ? -1 : read_all(fd, start, sizeof(start));
    if (length < 0)
        return error_errno(err, "cannot write the trace to %s", output);
    if (memcmp(start, TRACE_MAGIC, (size_t)length) == 0)
        return 0;
    error_set(err, "%s exists and is not a trace, so it is not replaced", output);
    return error_hint(err, "remove it, or give -o another name");
}

/* Created beside `output`, so that an unwritable directory is reported before the run. */
[[nodiscard]] static char *create_spool(const char *output, struct error *err)
{
    if (check_output(output, err) < 0)
        return nullptr;
    autofree char *parent = path_get_parent(output);
    autofree char *directory = realpath(parent, nullptr);
    autofree char *spool = directory ? path_join(directory, ".e2c-trace-XXXXXX") : nullptr;
    if (!spool || !mkdtemp(spool)) {
        error_errno(err, "cannot write the trace in %s", parent);
        return nullptr;
    }
    return STEAL(spool);
}

[[nodiscard]] static int collect_traces(const char *spool, const char *output, struct value *files,
                                        struct error *err)
{
    for (int number = 1, suffix = 2;; number++) {
        autofree char *from = xasprintf("%s/trace-%d.e2ct", spool, number);
        if (!path_exists(from))
            return 0;
        autofree char *to = number == 1 ? xstrdup(output) : nullptr;
        while (!to || (number > 1 && path_exists(to))) {
            free(to);
            to = xasprintf("%s.%d", output, suffix++);
        }
        if (rename(from, to) < 0)
            return error_errno(err, "the trace is in %s, but cannot be moved to %s", from, to);
        list_add(files, value_string(to));
    }
}

int trace_record(const struct value *command, const char *mpi, const char *output,
                 struct recording *recording, struct error *err)
{
    autofree char *library = trace_find_library(mpi, err);
    if (!library)
        return -1;
    if (strpbrk(library, " :")) {
        error_set(err, "cannot preload %s: its path has a space or a colon", library);
        return error_status(err, STATUS_USAGE);
    }
    autofree char *spool = create_spool(output, err);
    if (!spool)
        return error_status(err, STATUS_USAGE);
    autovalue struct value *words = adapt_command(command, library);
    autovalue struct value *changes =
        MAP({"LD_PRELOAD", append_item(getenv("LD_PRELOAD"), ':', library)},
            {"E2C_TRACE_FOLDER", value_string(spool)});
    if (text_equal(mpi, "openmpi"))
        configure_open_mpi(command, words, changes);
    int status = run_command(words, changes, err);
    autovalue struct value *files = value_list();
    if (collect_traces(spool, output, files, err) < 0)
        return -1;
    autoerror struct error ignored = {0};
    (void)tree_remove(spool, &ignored);
    if (status < 0)
        return -1;
    *recording = (struct recording){status, STEAL(files)};
    return 0;
}
