#include "slurm.h"

#include "e2c/base/environment.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/loop/process.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

constexpr double COMMAND_SECONDS = 300.0;

enum { NOT_FOUND = 127, MAX_LINES = 4 };

void slurm_add_words(struct value *argv, const char *const *words)
{
    for (; *words; words++)
        list_add(argv, value_string(*words));
}

/* The user's defaults could hide a job from squeue and scancel, or make sbatch submit several jobs
 * or use another cluster. A job also inherits the environment, which must not leak another
 * testbed's token. An enclosing step exports a CPU mask that may be invalid for other steps. */
struct value *slurm_build_env_command(void)
{
    static const char *const removed_prefixes[] = {
        "SQUEUE_",       "SCANCEL_",       "SBATCH_WAIT=",     "SBATCH_ARRAY_INX=",
        "PORTAL_TOKEN=", "SLURM_CPU_BIND", "SBATCH_CLUSTERS=", "SLURM_CLUSTERS="};
    struct value *argv = LIST(value_string("env"));
    for (char **variable = environ; *variable; variable++) {
        for (size_t i = 0; i < ARRAY_LEN(removed_prefixes); i++) {
            if (text_starts_with(*variable, removed_prefixes[i]))
                list_add(argv,
                         value_printf("--unset=%.*s", (int)strcspn(*variable, "="), *variable));
        }
    }
    return argv;
}

static int explain_failure(const char *program, int status, const char *errors, struct error *err)
{
    autofree char *trimmed = text_trim(errors);
    autovalue struct value *lines = text_split(trimmed, '\n');
    while (value_get_count(lines) > MAX_LINES)
        list_remove(lines, MAX_LINES);
    autofree char *joined = text_join(lines, "; ");
    autobuffer struct buffer message = {0};
    text_add_printable(&message, joined, strlen(joined));
    if (message.length)
        error_set(err, "%s", buffer_get_text(&message));
    else
        error_set(err, "%s exited with %d", program, status);
    if (strstr(errors, "Invalid job id"))
        error_set_kind(err, ERROR_JOB_GONE);
    if (status == NOT_FOUND && text_starts_with(joined, "env:")) {
        error_set(err, "%s is not installed here", program);
        error_hint(err, "run e2c on the cluster's login node");
        err->code = ENOENT;
    }
    return error_status(err, STATUS_TESTBED);
}

char *slurm_run(struct value *argv, struct error *err)
{
    autovalue struct value *owned_argv = argv;
    const char *program = value_get_text(list_get(owned_argv, 0));
    autovalue struct value *command = slurm_build_env_command();
    if (text_equal(program, "squeue"))
        list_add(command, value_string("SLURM_TIME_FORMAT=%s"));
    LIST_EACH (word, owned_argv)
        list_add(command, value_ref(word));
    autofree char **words = list_to_argv(command);
    autobuffer struct buffer out = {0};
    autobuffer struct buffer errors = {0};

    double outer = loop_set_deadline(NO_DEADLINE);
    loop_set_deadline(fmin(outer, clock_now() + COMMAND_SECONDS));
    int status = process_run(&(struct process_request){.argv = (const char *const *)words,
                                                       .out = &out,
                                                       .errors = &errors},
                             err);
    loop_set_deadline(outer);
    if (status < 0 && err->code == ETIMEDOUT) {
        error_set(err, "%s did not answer in time", program);
        error_status(err, STATUS_TESTBED);
    } else if (status > 0) {
        explain_failure(program, status, buffer_get_text(&errors), err);
    }
    return status == 0 ? text_trim(buffer_get_text(&out)) : nullptr;
}

struct value *slurm_build_step_command(const char *job, const struct value *nodes)
{
    autofree char *names = text_join(nodes, ",");
    return LIST(value_string("srun"), value_printf("--jobid=%s", job),
                value_printf("--nodelist=%s", names),
                value_printf("--nodes=%zu", value_get_count(nodes)),
                value_printf("--ntasks=%zu", value_get_count(nodes)),
                value_string("--ntasks-per-node=1"), value_string("--overlap"),
                value_string("--mpi=none"), value_string("--chdir=/"), value_string("--quiet"));
}
