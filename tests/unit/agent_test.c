/* The real agent, as a daemon reached through `e2c-agent attach`. */
#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/transport/image.h"

#include <assert.h>
#include <criterion/criterion.h>
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[] = "/tmp/e2c-unit-XXXXXX";
static struct node *node;
static struct error err;

/* The relay writes its pid to a file, so that a test can break the connection by killing it. */
static struct node *create_node(void)
{
    struct value *script = value_printf(
        "cd %s; echo $$ > relay; HOME=$PWD exec ./agent attach state --start --walltime 120", root);
    autovalue struct value *argv = LIST(value_string("sh"), value_string("-c"), script);
    struct node *created = node_create("node");
    created->endpoint =
        endpoint_copy(&(struct endpoint){.kind = ENDPOINT_RELAY, .child.argv = argv});
    return created;
}

static void set_up(void)
{
    size_t length = 0;
    const void *image = agent_image_get(&length);
    cr_assert(mkdtemp(root) && chdir(root) == 0);
    cr_assert(file_write("agent", image, length, &err) == 0 && chmod("agent", 0755) == 0);
    node = create_node();
    cr_assert_eq(cluster_connect(node, &err), 0, "%s", err.message);
}

static void tear_down(void)
{
    (void)cluster_shut_down(node, &err);
    cluster_disconnect(node);
    node_destroy(node);
    (void)tree_remove(root, &err);
    error_clear(&err);
}

TestSuite(agent, .init = set_up, .fini = tear_down);

/* Describes a shell script to run; `request.argv` is set from `script`. */
struct shell_command {
    const char *script;
    struct exec_request request;
    struct request_options options;
};

/* The results of the last call that start_shell() started, once wait_for_output() has returned. */
static struct exec_reply reply;
static struct buffer streams[2];

static struct call *start_shell(struct shell_command command)
{
    autovalue struct value *argv =
        value_strings((const char *[]){"sh", "-c", command.script, nullptr});
    command.request.argv = argv;
    struct rpc rpc = exec_rpc(&command.request, &reply);
    rpc.options = command.options;
    return cluster_start_call(node, rpc);
}

/* Takes `started`, which must succeed. Returns its standard output. */
static const char *wait_for_output(struct call *started)
{
    scoped(call) struct call *call = started;
    buffer_clear(&streams[0]);
    buffer_clear(&streams[1]);
    struct call_output output;
    while (call_read(call, &output, &err) > 0)
        buffer_add(&streams[output.stream - 1], output.bytes, output.length);
    cr_assert_eq(call_wait(call, &err), 0, "%s", err.message);
    return buffer_get_text(&streams[0]);
}

#define START_SHELL(...) start_shell((struct shell_command){__VA_ARGS__})
#define RUN_SHELL(...) wait_for_output(START_SHELL(__VA_ARGS__))

static void stop_work(const char *tag)
{
    cr_assert_eq(cluster_call(node, stop_rpc(&(struct stop_request){.tag = tag}, nullptr), &err),
                 0);
}

static pid_t read_pid(const char *path)
{
    for (;; (void)loop_sleep(0.005, &err)) {
        autobuffer struct buffer text = {0};
        if (file_read(path, 100, &text, &err) == 0 && text_ends_with(buffer_get_text(&text), "\n"))
            return (pid_t)strtol(text.data, nullptr, 10);
    }
}

static bool is_alive(pid_t pid)
{
    autofree char *path = xasprintf("/proc/%d/stat", pid);
    autobuffer struct buffer text = {0};
    return file_read(path, 4096, &text, &err) == 0 && !strstr(text.data, ") Z ");
}

Test(agent, runs_a_program_with_its_input_directory_and_variables)
{
    autovalue struct value *env = MAP({"WORD", value_int(7)}, {"WHERE", value_string("usr")});
    const char *output = RUN_SHELL("cat; echo $WORD $PWD > /dev/stdout; echo oops >&2; exit 3",
                                   {.input = {"in\n", 3}, .cwd = "/$WHERE", .env = env});
    cr_assert_str_eq(output, "in\n7 /usr\n");
    cr_assert_str_eq(buffer_get_text(&streams[1]), "oops\n");
    cr_assert_eq(reply.rc, 3);

    RUN_SHELL("kill -PIPE $$");
    cr_assert_eq(reply.rc, -SIGPIPE);
    RUN_SHELL("false", {.creates = "/u*/b?n"});
    cr_assert_str_eq(reply.skipped_by, "creates");
}

Test(agent, a_failure_keeps_its_errno_and_kind)
{
    autovalue struct value *argv = LIST(value_string("no-such"));
    struct exec_request request = {.argv = argv};
    cr_assert_eq(cluster_call(node, exec_rpc(&request, nullptr), &err), -1);
    cr_assert(err.code == ENOENT && err.kind == ERROR_UNCLASSIFIED);
    request.cwd = "/no-such";
    cr_assert_eq(cluster_call(node, exec_rpc(&request, nullptr), &err), -1);
    cr_assert(err.code == ENOENT && err.kind == ERROR_WORKING_DIRECTORY);
}

Test(agent, rejects_a_request_without_a_required_field)
{
    cr_assert_eq(cluster_call(node, job_status_rpc(nullptr, nullptr), &err), -1);
    cr_assert(err.status == STATUS_FAILED && err.code == 0);
    cr_assert_str_eq(RUN_SHELL("echo alive"), "alive\n");
}

Test(agent, allocates_a_terminal_on_request)
{
    const struct terminal_size size = {.rows = 30, .columns = 99};
    cr_assert_str_eq(RUN_SHELL("stty size", {.terminal = &size}), "30 99\r\n");
}

Test(agent, runs_as_another_user)
{
    if (geteuid() != 0)
        cr_skip_test("only root can change user");
    cr_assert_str_eq(RUN_SHELL("echo $(id -un) $USER > /dev/stdout", .options.user = "nobody"),
                     "nobody nobody\n");
}

Test(agent, cancel_kills_detached_descendants_that_ignore_sigterm)
{
    struct call *call =
        START_SHELL("trap '' TERM; (setsid sh -c 'echo $$ > hidden; exec sleep 100' &); sleep 100");
    pid_t hidden = read_pid("hidden");
    call_destroy(call);
    RUN_SHELL("true");
    cr_assert_not(is_alive(hidden));
}

Test(agent, background_processes_run_until_their_tag_is_stopped)
{
    RUN_SHELL("(while :; do echo noise; sleep 0.01; done) & echo $! > first",
              .options.tag = "launch");
    RUN_SHELL("sleep 100 & echo $! > second", .options.tag = "prepare");
    cluster_disconnect(node);
    cr_assert_eq(cluster_connect(node, &err), 0, "%s", err.message);
    (void)loop_sleep(0.1, &err);
    cr_assert(is_alive(read_pid("first")));

    stop_work("launch");
    cr_assert_not(is_alive(read_pid("first")));
    cr_assert(is_alive(read_pid("second")));
    cr_assert_eq(cluster_shut_down(node, &err), 0);
    cr_assert_not(is_alive(read_pid("second")));
    cr_assert_not(path_exists("state"));
}

/* Returns the job's standard output. */
static const char *run_job(const char *script, double limit_s, struct job_status *status)
{
    RUN_SHELL(script, {.is_job = true, .label.limit_s = limit_s});
    const struct job_status_request request = {
        .id = reply.job_id, .wait_s = 60, .sends_output = true};
    return wait_for_output(cluster_start_call(node, job_status_rpc(&request, status)));
}

Test(agent, jobs_keep_their_result_and_end_at_their_limit)
{
    automessage struct job_status status = {0};
    cr_assert_str_eq(run_job("sleep 0.05; echo late; exit 4", 60, &status), "late\n");
    cr_assert(status.rc == 4 && !status.has_timed_out && !status.is_stopped);
    run_job("sleep 100", 0.05, &status);
    cr_assert(status.has_timed_out);

    RUN_SHELL("sleep 100", {.is_job = true});
    stop_work(nullptr);
    automessage struct job_list list = {0};
    cr_assert_eq(cluster_call(node, jobs_rpc(nullptr, &list), &err), 0);
    cr_assert_eq(list.jobs_count, 3);
    cr_assert(list.jobs[2].is_stopped);
}

enum { BLOCK = 1 << 20, BLOCKS = 40 };

static void kill_relay(void)
{
    pid_t relay = read_pid("relay");
    unlink("relay");
    kill(relay, SIGKILL);
}

[[nodiscard]] static int feed_or_drain(size_t index, void *call, struct error *failure)
{
    static char *sums[2];
    scoped(digest) struct digest *digest = digest_create("md5", failure);
    autofree char *block = xmalloc(BLOCK);
    for (int i = 0; index == 0 && i < BLOCKS; i++) {
        for (int at = 0; at < BLOCK; at++)
            block[at] = (char)(at % 251 + i);
        digest_add(digest, block, BLOCK);
        cr_assert_eq(call_write(call, block, BLOCK, failure), 0);
        if (i % 8 == 7)
            kill_relay();
    }
    if (index == 0)
        call_end_input(call);
    struct call_output output;
    while (index == 1 && call_read(call, &output, failure) > 0)
        digest_add(digest, output.bytes, output.length);
    assert(index < ARRAY_LEN(sums));
    sums[index] = digest_finish_hex(digest);
    return sums[!index] && !text_equal(sums[0], sums[1]) ? error_set(failure, "they differ") : 0;
}

Test(agent, lost_connections_lose_nothing_and_repeat_nothing)
{
    struct call *call = START_SHELL("echo ran >> runs; cat", {.streams_input = true});
    cr_assert_eq(parallel(2, feed_or_drain, call, &err), 0, "%s", err.message);
    wait_for_output(call);
    cr_assert_str_eq(RUN_SHELL("cat runs"), "ran\n");
}

Test(agent, a_task_continues_while_the_controller_is_disconnected)
{
    struct call *call = START_SHELL("echo $$ > waiting; until [ -e go ]; do sleep 0.01; done;"
                                    "seq 5000000; touch printed");
    read_pid("waiting");
    kill_relay();
    cr_assert_eq(file_write("go", "", 0, &err), 0);
    while (!path_exists("printed"))
        usleep(5000); /* not through the loop, which would connect again */
    const char *output = wait_for_output(call);
    cr_assert_eq(streams[0].length, 38888896);
    cr_assert(text_ends_with(output, "\n4999999\n5000000\n"));
}

Test(agent, a_dead_agent_fails_its_calls_as_a_node_failure)
{
    scoped(call) struct call *call =
        START_SHELL("cut -d' ' -f4 /proc/$PPID/stat > daemon; sleep 100");
    kill(read_pid("daemon"), SIGTERM);
    cr_assert_eq(call_wait(call, &err), -1);
    cr_assert_eq(err.status, STATUS_TESTBED);
    cr_assert(text_starts_with(err.message, "node: "), "%s", err.message);
}

Test(agent, one_runs_on_the_controller_and_leaves_nothing)
{
    struct node *local_agent = cluster_get_controller_node();
    cr_assert_eq(cluster_connect(local_agent, &err), 0, "%s", err.message);
    autofree char *directory = xstrdup(cluster_get_handshake(local_agent)->directory);
    cr_assert(path_is_directory(directory));
    cluster_disconnect(local_agent);
    cr_assert_not(path_exists(directory));
}
