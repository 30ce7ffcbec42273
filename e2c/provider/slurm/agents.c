/* Slurm kills a step's processes when the step ends, so an agent cannot outlive the srun that
 * starts it. One long-running step, the host step, therefore waits on each node and runs the agent
 * on request. Short steps upload the program over standard input, and carry the connections. */
#include "slurm.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/transport/image.h"

#include <string.h>

/* Each script gets the directory prefix as $0, and appends the node's name, in case the nodes share
 * a file system. */
#define PRELUDE                                                                                    \
    "d=$0$SLURMD_NODENAME\n"                                                                       \
    "fail() { echo \"$SLURMD_NODENAME: $*\" >&2; exit 1; }\n"                                      \
    "is_mine() { [ -O \"$d\" ] && [ ! -L \"$d\" ]; }\n"                                            \
    "claim() { mkdir -m 700 \"$d\" 2>/dev/null; is_mine || fail \"cannot make $d\"; }\n"           \
    "runs() { kill -0 \"$(cat \"$d/$1.pid\" 2>/dev/null)\" 2>/dev/null; }\n"                       \
    "stop() { kill \"$(cat \"$d/$1.pid\")\"; while runs \"$1\"; do sleep 0.05; done; }\n"

static const char host_script[] =
    PRELUDE "claim\n"
            "runs host && exit\n"
            "echo $$ >\"$d/host.pid\"\n"
            "trap 'kill $! 2>/dev/null; wait; rm -rf \"$d\"; exit' TERM INT HUP\n"
            "while [ -d \"$d\" ]; do\n"
            "  [ -e \"$d/start\" ] || { sleep 0.1; continue; }\n"
            "  rm -rf \"$d/run\"\n"
            "  \"$d/agent\" serve \"$d/run\" &\n"
            "  echo $! >\"$d/agent.pid\"\n"
            "  rm \"$d/start\"\n"
            "  wait\n"
            "  rm -f \"$d/agent.pid\"\n"
            "done\n";

static const char machine_script[] = "echo \"$SLURMD_NODENAME $(uname -m)\"";

/* $1 is the agent's size; $2 is set to replace a running agent. */
static const char install_script[] = PRELUDE
    "claim\n"
    "cat >\"$d/new\" && [ \"$(wc -c <\"$d/new\")\" -eq \"$1\" ] || fail \"cannot write to $d\"\n"
    "runs agent && [ -z \"$2\" ] && exec rm \"$d/new\"\n"
    "runs agent && stop agent\n"
    "chmod 700 \"$d/new\" && mv -f \"$d/new\" \"$d/agent\" && [ -x \"$d/agent\" ] ||\n"
    "  fail \"programs cannot run from $d\"\n"
    ": >\"$d/start\"\n"
    "tries=0\n"
    "until [ ! -e \"$d/start\" ] && [ -S \"$d/run/socket\" ]; do\n"
    "  [ $((tries += 1)) -lt 2400 ] || fail 'the agent did not start'\n"
    "  sleep 0.05\n"
    "done\n";

/* $1 is the exit status for "no agent". */
static const char attach_script[] = PRELUDE "is_mine && [ -x \"$d/agent\" ] || exit \"$1\"\n"
                                            "exec \"$d/agent\" attach \"$d/run\"\n";

static const char remove_script[] = PRELUDE "is_mine || exit 0\n"
                                            "runs agent && stop agent\n"
                                            "rm -rf \"$d\"\n";

static void add_script(struct value *argv, const struct lease *lease, const char *script)
{
    slurm_add_words(argv, (const char *[]){"/bin/sh", "-c", script,
                                           slurm_get_state(lease)->directory_prefix, nullptr});
}

/* Tasks run inside this step, so it gets all of the job's resources, and survives a failed node. */
static void add_host_step(struct value *argv, const struct lease *lease)
{
    slurm_add_words(argv, (const char *[]){"--job-name=e2c-agent", "--whole", "--cpu-bind=none",
                                           "--no-kill", "--kill-on-bad-exit=0", "--wait=0",
                                           "--input=none", nullptr});
    add_script(argv, lease, host_script);
}

char *slurm_build_batch_script(const struct lease *lease, size_t count)
{
    autovalue struct value *argv =
        LIST(value_string("srun"), value_printf("--nodes=%zu", count),
             value_printf("--ntasks=%zu", count), value_string("--ntasks-per-node=1"),
             value_string("--overlap"), value_string("--mpi=none"));
    add_host_step(argv, lease);
    struct buffer script = {0};
    LIST_EACH (word, argv) {
        shell_add_quoted(&script, value_get_text(word));
        buffer_add_char(&script, ' ');
    }
    return buffer_steal(&script);
}

static struct value *build_step_for_all_nodes(const struct lease *lease)
{
    return slurm_build_step_command(slurm_get_state(lease)->job_id,
                                    slurm_get_state(lease)->node_names);
}

/* Runs the shell command `line` with `file` as $0 and `argv` as "$@". Takes ownership of `argv`. */
[[nodiscard]] static int run_through_shell(const char *line, const char *file, struct value *argv,
                                           struct error *err)
{
    const char *const words[] = {"sh", "-c", line, file};
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        list_insert(argv, i, value_string(words[i]));
    autofree char *output = slurm_run(argv, err);
    return output ? 0 : -1;
}

/* A borrowed job does not run e2c's batch script, so the host step's srun stays on this machine. */
[[nodiscard]] static int start_host_step(const struct lease *lease, struct error *err)
{
    struct value *argv = build_step_for_all_nodes(lease);
    add_host_step(argv, lease);
    return run_through_shell("setsid \"$@\" >\"$0\" 2>&1 &", "/dev/null", argv, err);
}

static const char *find_node_platform(const char *name, const struct value *lines)
{
    autofree char *start = xasprintf("%s ", name);
    LIST_EACH (line, lines) {
        if (text_starts_with(value_get_text(line), start))
            return value_get_text(line) + strlen(start);
    }
    return nullptr;
}

/* Returns a map from platform to node names. It queries the nodes, since a cluster may hide Slurm's
 * records of them (PrivateData=nodes). */
[[nodiscard]] static struct value *group_by_platform(const struct lease *lease, struct error *err)
{
    struct value *argv = build_step_for_all_nodes(lease);
    slurm_add_words(argv, (const char *[]){"--job-name=e2c-probe", "--input=none", nullptr});
    add_script(argv, lease, machine_script);
    autofree char *output = slurm_run(argv, err);
    if (!output)
        return nullptr;
    autovalue struct value *lines = text_split(output, '\n');
    autovalue struct value *groups = value_map();
    LIST_EACH (name, slurm_get_state(lease)->node_names) {
        const char *machine = find_node_platform(value_get_text(name), lines);
        if (!machine) {
            error_set(err, "%s did not report its architecture", value_get_text(name));
            return nullptr;
        }
        autobuffer struct buffer platform = {0};
        buffer_add_text(&platform, "Linux ");
        text_add_printable(&platform, machine, strlen(machine));
        list_add(map_ensure_list(groups, buffer_get_text(&platform)), value_ref(name));
    }
    return STEAL(groups);
}

[[nodiscard]] static int install_on_platform(const struct lease *lease, const char *platform,
                                             const struct value *nodes, bool replace,
                                             struct error *err)
{
    size_t size = 0;
    const void *image = agent_image_get_for_platform(platform, &size, err);
    if (!image) {
        autofree char *names = text_fold_names(nodes);
        return error_wrap(err, "%s", names);
    }
    autofree char *path = path_join(lease->directory, "agent");
    if (file_write(path, image, size, err) < 0)
        return -1;
    struct value *argv = slurm_build_step_command(slurm_get_state(lease)->job_id, nodes);
    slurm_add_words(argv, (const char *[]){"--job-name=e2c-install", "--input=all", nullptr});
    add_script(argv, lease, install_script);
    list_add(argv, value_printf("%zu", size));
    list_add(argv, value_string(replace ? "replace" : ""));
    if (run_through_shell("exec \"$@\" <\"$0\"", path, argv, err) == 0)
        return tree_remove(path, err);
    if (err->status == STATUS_INTERRUPTED)
        return -1;
    error_wrap(err, "cannot start the agents");
    return error_hint(err, "they need a directory where programs can run; `tmp_dir` chooses it");
}

[[nodiscard]] static int install_agents(const struct lease *lease, bool replace, struct error *err)
{
    autovalue struct value *groups = group_by_platform(lease, err);
    MAP_EACH (group, groups) {
        if (install_on_platform(lease, value_get_text(group->key), group->value, replace, err) < 0)
            return -1;
    }
    return groups ? 0 : -1;
}

static struct endpoint *create_endpoint(const struct lease *lease, const char *name)
{
    static const char *const job_ended_messages[] = {"has expired", "Invalid job id",
                                                     "already completing or completed", nullptr};
    autovalue struct value *nodes = LIST(value_string(name));
    autovalue struct value *step = slurm_build_step_command(slurm_get_state(lease)->job_id, nodes);
    autovalue struct value *argv = slurm_build_env_command();
    LIST_EACH (word, step)
        list_add(argv, value_ref(word));
    slurm_add_words(argv, (const char *[]){"--job-name=e2c-attach", "--unbuffered", nullptr});
    add_script(argv, lease, attach_script);
    list_add(argv, value_printf("%d", AGENT_ABSENT));
    autovalue struct value *messages = value_strings(job_ended_messages);
    return endpoint_copy(&(struct endpoint){.kind = ENDPOINT_RELAY, .child = {argv, messages}});
}

int slurm_agents_start(struct lease *lease, bool replace, struct error *err)
{
    if ((slurm_get_state(lease)->is_borrowed && start_host_step(lease, err) < 0) ||
        install_agents(lease, replace, err) < 0)
        return -1;
    for (size_t i = 0; i < lease->node_count; i++)
        lease->nodes[i]->endpoint = create_endpoint(lease, lease->nodes[i]->name);
    return cluster_connect_all(lease_get_node_set(lease), err);
}

int slurm_agents_remove(const struct lease *lease, struct error *err)
{
    if (value_get_count(slurm_get_state(lease)->node_names) == 0)
        return 0;
    struct value *argv = build_step_for_all_nodes(lease);
    list_add(argv, value_string("--job-name=e2c-remove"));
    add_script(argv, lease, remove_script);
    autofree char *output = slurm_run(argv, err);
    return output ? 0 : -1;
}
