/* e2c-replay [--compute recorded|none|FACTOR] [--scratch DIRECTORY] [--results] FILE
 *
 * `e2c trace replay` executes this program, and the MPI plugin sends it to nodes. Only rank 0 reads
 * the file, and one rank prints for all. */
#include "replay.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/trace/show.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { NAME_DIGITS = 16 };

struct options {
    const char *file;
    const char *scratch;
    double compute; /* the factor for the time between calls */
    bool prints_results;
};

struct replay replay;

void replay_abort(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    autofree char *reason = xvasprintf(format, args);
    va_end(args);
    autobuffer struct buffer call = {0};
    if (replay.call)
        trace_add_call(&call, replay.call);
    fprintf(stderr, "e2c: error: rank %d: %.200s: %s\n", replay.rank, buffer_get_text(&call),
            reason);
    scratch_remove();
    PMPI_Abort(MPI_COMM_WORLD, STATUS_FAILED);
    exit(STATUS_FAILED);
}

/* Collective. If any rank has an error, the lowest such rank prints it and all return its
 * status. */
static int reduce_error(const struct error *err)
{
    int local_value[] = {err->message ? replay.rank : INT_MAX, err->message ? (int)err->status : 0};
    int first[2];
    PMPI_Allreduce(local_value, first, 1, MPI_2INT, MPI_MINLOC, MPI_COMM_WORLD);
    if (first[0] == replay.rank) {
        fprintf(stderr, "e2c: error: %s\n", err->message);
        if (err->hint)
            fprintf(stderr, "    hint: %s\n", err->hint);
    }
    return first[1];
}

[[nodiscard]] static int parse_compute(const char *text, double *factor, struct error *err)
{
    char *end = nullptr;
    *factor = strtod(text, &end);
    if (text_equal(text, "recorded") || text_equal(text, "none"))
        *factor = text_equal(text, "recorded");
    else if (end == text || *end || !isfinite(*factor) || *factor < 0)
        return error_set(err, "--compute is recorded, none or a factor such as 0.5, not '%s'",
                         text);
    return 0;
}

[[nodiscard]] static int parse_options(int argc, char **argv, struct options *options,
                                       struct error *err)
{
    static const struct option known[] = {{"compute", required_argument, nullptr, 'c'},
                                          {"scratch", required_argument, nullptr, 's'},
                                          {"results", no_argument, nullptr, 'r'},
                                          {0}};
    const char *temporary = getenv("TMPDIR");
    *options =
        (struct options){.scratch = temporary && *temporary ? temporary : "/tmp", .compute = 1};
    opterr = 0;
    int letter = 0;
    while ((letter = getopt_long(argc, argv, "", known, nullptr)) > 0 && letter != '?') {
        if (letter == 'c' && parse_compute(optarg, &options->compute, err) < 0)
            return error_status(err, STATUS_USAGE);
        options->scratch = letter == 's' && *optarg ? optarg : options->scratch;
        options->prints_results |= letter == 'r';
    }
    options->file = argv[optind];
    if (letter != '?' && optind == argc - 1)
        return 0;
    error_set(err, "a replay needs one FILE, and takes --compute and --scratch");
    error_hint(err, "usage: mpirun -n N e2c trace replay FILE");
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int read_trace(const char *path, struct buffer *bytes, struct error *err)
{
    if (file_read(path, INT_MAX, bytes, err) < 0)
        return error_status(err, STATUS_USAGE);
    scoped(trace) struct trace *trace = trace_parse(bytes->data, bytes->length, err);
    if (!trace)
        return error_wrap(err, "%s", path);
    int needed = trace_get_info(trace)->ranks;
    int ranks = 0;
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks == needed)
        return 0;
    error_set(err, "%s was recorded on %d rank%s, but this job has %d", path, needed,
              needed == 1 ? "" : "s", ranks);
    error_hint(err, "start it with mpirun -n %d; in a scenario, set quantity and ranks_per_node",
               needed);
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static struct trace *broadcast_trace(struct buffer *bytes, struct error *err)
{
    int length = (int)bytes->length;
    PMPI_Bcast(&length, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (replay.rank != 0) {
        buffer_reserve(bytes, length);
        buffer_resize(bytes, length);
    }
    PMPI_Bcast(bytes->data, length, MPI_BYTE, 0, MPI_COMM_WORLD);
    return trace_parse(bytes->data, bytes->length, err);
}

static uint64_t sum_over_ranks(uint64_t local_value)
{
    uint64_t total = 0;
    PMPI_Allreduce(&local_value, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

[[nodiscard]] static int create_shared_scratch(const char *parent, struct error *err)
{
    autofree char *digits = text_random_hex(NAME_DIGITS);
    PMPI_Bcast(digits, NAME_DIGITS, MPI_CHAR, 0, MPI_COMM_WORLD);
    autofree char *name = xasprintf("e2c-replay-%s", digits);
    return scratch_create(parent, name, err);
}

/* Returns the name of the first send or receive call that the trace omits, or NULL. */
static const char *find_omitted_message_call(const struct trace_info *info)
{
    for (size_t i = 0; i < info->omission_count; i++) {
        const char *name = info->omissions[i].name;
        if (strcasestr(name, "send") || strcasestr(name, "recv"))
            return name;
    }
    return nullptr;
}

/* A program may leave a send or receive unmatched, but if one side was omitted the other would
 * block. */
[[nodiscard]] static int check_pairs(const struct trace *trace, unsigned long long sends,
                                     unsigned long long receives, const char *file,
                                     struct error *err)
{
    const char *omitted_call = find_omitted_message_call(trace_get_info(trace));
    if (sends == receives || !omitted_call)
        return 0;
    error_set(err,
              "%s: its sends (%llu) and receives (%llu) do not pair up, since %s is not recorded, "
              "so the replay would hang",
              file, sends, receives, omitted_call);
    return error_status(err, STATUS_USAGE);
}

static void print_caveats(const struct trace *trace, const struct options *options,
                          long long unreceived)
{
    autovalue struct value *caveats = trace_list_caveats(trace_get_info(trace));
    if (unreceived > 0)
        list_add(caveats,
                 value_printf("the trace has no finished receive for %lld of its messages; "
                              "the replay hangs if MPI does not buffer them",
                              unreceived));
    if (!replay.shares_scratch)
        list_add(caveats, value_printf("the nodes do not share %s, so each has its own scratch "
                                       "files, and file calls send nothing over the network",
                                       options->scratch));
    LIST_EACH (caveat, caveats)
        fprintf(stderr, "e2c: warning: %s\n", value_get_text(caveat));
}

static void issue_call(void)
{
    static int (*const families[])(void) = {issue_message, issue_completion, issue_collective,
                                            issue_communicator, issue_file};
    int code = CALL_NOT_HANDLED;
    for (size_t i = 0; i < ARRAY_LEN(families) && code == CALL_NOT_HANDLED; i++)
        code = families[i]();
    if (code == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING] = "this call cannot be replayed";
    int length = 0;
    if (code != CALL_NOT_HANDLED)
        PMPI_Error_string(code, text, &length);
    replay_abort("%s", text);
}

/* Returns the seconds that this rank's calls took. */
static double replay_calls(struct trace_cursor *cursor, double compute)
{
    autoerror struct error err = {0};
    PMPI_Barrier(MPI_COMM_WORLD);
    double start = clock_now();
    pace_start(compute);
    int status = 0;
    while ((status = trace_cursor_next(cursor, &replay.call, &err)) > 0) {
        if (replay.call->kind == CALL_INIT)
            continue;
        replay.time = trace_cursor_get_time(cursor);
        pace_before_call();
        if (replay.call->kind != CALL_FINALIZE)
            issue_call();
        pace_after_call();
        arguments_release(false);
    }
    replay.call = nullptr;
    if (status < 0)
        replay_abort("%s", err.message);
    return clock_now() - start;
}

static void print_summary(const struct options *options, const struct trace_info *info,
                          uint64_t local_calls, double local_seconds)
{
    double seconds = 0;
    PMPI_Reduce(&local_seconds, &seconds, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    unsigned long long calls = sum_over_ranks(local_calls);
    unsigned long long detached_count = sum_over_ranks(replay.detached_send_count);
    if (replay.rank != 0)
        return;
    if (detached_count > 0)
        fprintf(stderr,
                "e2c: warning: %llu send%s stalled, probably since this MPI buffers less than the "
                "recorded one, and had to be detached: the time below is too long\n",
                detached_count, detached_count == 1 ? "" : "s");
    printf("replayed %llu calls of %s on %d rank%s in %.6f s; the recorded run took %.6f s\n",
           calls, info->program, info->ranks, info->ranks == 1 ? "" : "s", seconds, info->seconds);
    if (options->prints_results) {
        for (size_t i = 0; i < info->omission_count; i++)
            printf("E2C_INCOMPLETE the replayed trace lacks %llu calls of %s\n",
                   (unsigned long long)info->omissions[i].count, info->omissions[i].name);
        if (detached_count > 0)
            printf("E2C_INCOMPLETE replay_s includes the timeouts of %llu stalled sends\n",
                   detached_count);
        printf("E2C_RESULT replay_s=%.6f\n", seconds);
    }
    fflush(stdout);
}

[[nodiscard]] static int replay_trace(const struct trace *trace, const struct options *options,
                                      struct error *err)
{
    struct trace_validation validation = {0};
    scoped(trace_cursor) struct trace_cursor *cursor = nullptr;
    if (trace && validate_rank(trace, replay.rank, &validation, err) == 0)
        cursor = trace_cursor_create(trace, replay.rank, err);
    if (!cursor)
        error_wrap(err, "%s", options->file);
    bool needs_scratch = sum_over_ranks(validation.opens_files) > 0;
    if (needs_scratch)
        (void)create_shared_scratch(options->scratch, err);
    uint64_t sends = sum_over_ranks(validation.sends),
             receives = sum_over_ranks(validation.receives);
    if (sum_over_ranks(err->message != nullptr) == 0)
        (void)check_pairs(trace, sends, receives, options->file, err);
    int status = reduce_error(err);
    if (status != STATUS_OK)
        return status;

    replay.shares_scratch = !needs_scratch || scratch_is_shared();
    if (replay.rank == 0)
        print_caveats(trace, options, (long long)(sends - receives));
    replay.may_detach_sends = sum_over_ranks(validation.has_races) > 0;
    arguments_start();
    double seconds = replay_calls(cursor, options->compute);
    print_summary(options, trace_get_info(trace), validation.calls, seconds);
    arguments_release(true);
    return STATUS_OK;
}

[[nodiscard]] static int run_replay(int argc, char **argv)
{
    autoerror struct error err = {0};
    autobuffer struct buffer bytes = {0};
    struct options options;
    if (parse_options(argc, argv, &options, &err) == 0 && replay.rank == 0)
        (void)read_trace(options.file, &bytes, &err);
    int status = reduce_error(&err);
    if (status != STATUS_OK)
        return status;
    scoped(trace) struct trace *trace = broadcast_trace(&bytes, &err);
    return replay_trace(trace, &options, &err);
}

/* MPICH before 4.2 can hang in MPI_Finalize over UCX's TCP, unless all ranks are idle first. */
static void wait_for_completion(void)
{
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
    char host[HOST_NAME_MAX + 1] = "";
    char common[sizeof(host)];
    gethostname(host, HOST_NAME_MAX);
    PMPI_Allreduce(host, common, sizeof(host), MPI_BYTE, MPI_BAND, MPI_COMM_WORLD);
    const char *transports = getenv("UCX_TLS");
    bool may_use_tcp =
        transports ? strstr(transports, "tcp") != nullptr : memcmp(host, common, sizeof(host)) != 0;
    if (sum_over_ranks(may_use_tcp) > 0)
        sleep(1);
#endif
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    PMPI_Comm_rank(MPI_COMM_WORLD, &replay.rank);
    int status = run_replay(argc, argv);
    scratch_remove();
    wait_for_completion();
    MPI_Finalize();
    return status;
}
