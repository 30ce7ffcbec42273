#include "arguments.h"
#include "command.h"
#include "table.h"
#include "trace_replay.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/trace/launch.h"
#include "e2c/trace/show.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *get_flag_text(const struct invocation *invocation, const char *name)
{
    return value_get_text(map_get(invocation->flags, name));
}

static bool has_flag(const struct invocation *invocation, const char *name)
{
    return map_get(invocation->flags, name) != nullptr;
}

static void warn_of_caveats(const struct trace *trace)
{
    autovalue struct value *caveats = trace_list_caveats(trace_get_info(trace));
    LIST_EACH (caveat, caveats)
        event_warning("%s", value_get_text(caveat));
}

[[nodiscard]] static int report_traces(const struct value *files, struct error *err)
{
    if (value_get_count(files) > 1)
        event_warning("the command ran %zu MPI jobs, and each has a trace of its own",
                      value_get_count(files));
    LIST_EACH (file, files) {
        scoped(trace) struct trace *trace = trace_open(value_get_text(file), err);
        if (!trace)
            return -1;
        autofree char *headline = trace_format_headline(trace_get_info(trace));
        event_info("Recorded %s: %s", value_get_text(file), headline);
        warn_of_caveats(trace);
    }
    return 0;
}

[[nodiscard]] static int handle_record(const struct invocation *invocation, struct error *err)
{
    const char *output = get_flag_text(invocation, "output");
    if (!output || value_get_count(invocation->operands) > 1 ||
        !value_get_count(invocation->trailing)) {
        usage_error(err, "trace record needs -o FILE, and the command after --");
        return error_hint(err, "usage: e2c trace record -o FILE -- mpirun -n 4 ./program");
    }
    const char *mpi = trace_choose_mpi(get_flag_text(invocation, "mpi"), invocation->trailing, err);
    struct recording recording = {0};
    if (!mpi || trace_record(invocation->trailing, mpi, output, &recording, err) < 0)
        return -1;
    autovalue struct value *files = recording.files;
    if (value_get_count(files) > 0)
        return report_traces(files, err) < 0 ? error_status(err, STATUS_FAILED) : recording.status;
    error_set(err, "no trace was written to %s%s", output,
              path_exists(output) ? "; the file there is an older one" : "");
    if (recording.status != 0)
        error_hint(err,
                   "the command ended with status %d, and a trace needs every rank to reach "
                   "MPI_Finalize",
                   recording.status);
    else
        error_hint(err,
                   "unless a rank said why above, check that the program is linked dynamically "
                   "to MPI, and that LD_PRELOAD reaches it");
    event_error(err);
    return recording.status ?: STATUS_FAILED;
}

[[nodiscard]] static int choose_rank(const char *text, const struct trace *trace, int *rank,
                                     struct error *err)
{
    *rank = ALL_RANKS;
    if (!text)
        return 0;
    int ranks = trace_get_info(trace)->ranks;
    long number = strtol(text, nullptr, 10);
    if (!*text || text[strspn(text, "0123456789")] || number >= ranks)
        return usage_error(err, "there is no rank '%s': the trace has ranks 0 to %d", text,
                           ranks - 1);
    *rank = (int)number;
    return 0;
}

[[nodiscard]] static int show_flat(const struct trace *trace, int rank, struct error *err)
{
    scoped(trace_cursor) struct trace_cursor *cursor = trace_cursor_create(trace, rank, err);
    if (!cursor)
        return -1;
    autobuffer struct buffer line = {0};
    const struct trace_call *call = nullptr;
    int result = 0;
    while (!ferror(stdout) && (result = trace_cursor_next(cursor, &call, err)) > 0) {
        buffer_resize(&line, 0);
        trace_add_call(&line, call);
        puts(line.data);
    }
    return result < 0 ? -1 : 0;
}

[[nodiscard]] static int show_summary(const struct trace *trace, int rank, struct error *err)
{
    scoped(trace_totals) struct trace_totals *totals = trace_totals_create(trace, rank, err);
    if (!totals)
        return -1;
    autofree char *headline = trace_format_headline(trace_get_info(trace));
    autofree char *share = trace_format_mpi_time(trace_get_info(trace));
    autovalue struct value *rows = trace_totals_create_table(totals);
    printf("%s\n%s\n\n", headline, share);
    if (rank != ALL_RANKS)
        printf("Rank %d, with times from the means of all ranks:\n", rank);
    table_print(rows, 0);
    puts("\n" TRACE_BYTES_NOTE);
    return 0;
}

[[nodiscard]] static int show_html(const struct trace *trace, const char *output, struct error *err)
{
    scoped(trace_totals) struct trace_totals *totals = trace_totals_create(trace, ALL_RANKS, err);
    if (!totals)
        return -1;
    autobuffer struct buffer page = {0};
    trace_add_html(&page, trace_get_info(trace), totals);
    if (!output) {
        fputs(page.data, stdout);
        return 0;
    }
    if (file_check_overwrite(output, TRACE_PAGE_OPENING, err) < 0 ||
        file_write(output, page.data, page.length, err) < 0)
        return -1;
    event_info("Wrote %s", output);
    return 0;
}

[[nodiscard]] static int show_structure(const struct trace *trace, int rank, struct error *err)
{
    autobuffer struct buffer text = {0};
    autofree char *headline = trace_format_headline(trace_get_info(trace));
    if (trace_add_structure(&text, trace, rank, err) < 0)
        return -1;
    printf("%s\n%s", headline, buffer_get_text(&text));
    return 0;
}

[[nodiscard]] static int check_show_flags(const struct invocation *invocation, const char *path,
                                          struct error *err)
{
    bool is_flat = has_flag(invocation, "flat"), is_html = has_flag(invocation, "html");
    const char *output = get_flag_text(invocation, "output");
    if (!path || value_get_count(invocation->trailing) > 0)
        return usage_error(err, "trace show needs one FILE");
    if (is_flat + is_html + has_flag(invocation, "summary") > 1)
        return usage_error(err, "choose one of --flat, --summary and --html");
    if (is_flat && !has_flag(invocation, "rank"))
        return usage_error(err, "--flat needs --rank N");
    if (is_html && has_flag(invocation, "rank"))
        return usage_error(err, "--html draws all ranks, so it takes no --rank");
    if (output && !is_html)
        return usage_error(err, "trace show takes -o only with --html");
    autofree char *real_output = output ? realpath(output, nullptr) : nullptr;
    autofree char *real_path = realpath(path, nullptr);
    if (text_equal(real_output, real_path))
        return usage_error(err, "-o %s would overwrite the trace", output);
    return 0;
}

[[nodiscard]] static int handle_show(const struct invocation *invocation, struct error *err)
{
    const char *path = value_get_text(list_get(invocation->operands, 1));
    if (check_show_flags(invocation, path, err) < 0)
        return -1;
    scoped(trace) struct trace *trace = trace_open(path, err);
    int rank = ALL_RANKS;
    if (!trace || choose_rank(get_flag_text(invocation, "rank"), trace, &rank, err) < 0)
        return -1;
    warn_of_caveats(trace);
    if (has_flag(invocation, "flat"))
        return show_flat(trace, rank, err);
    if (has_flag(invocation, "summary"))
        return show_summary(trace, rank, err);
    if (!has_flag(invocation, "html"))
        return show_structure(trace, rank, err);
    autofree char *default_output = isatty(STDOUT_FILENO) ? xasprintf("%s.html", path) : nullptr;
    return show_html(trace, get_flag_text(invocation, "output") ?: default_output, err);
}

[[nodiscard]] static int handle_trace(const struct invocation *invocation, struct error *err)
{
    const char *action = value_get_text(list_get(invocation->operands, 0));
    if (text_equal(action, "record"))
        return handle_record(invocation, err);
    if (text_equal(action, "show"))
        return handle_show(invocation, err);
    if (text_equal(action, "replay"))
        return trace_replay(invocation, err);
    return usage_error(err, "trace can record, show or replay, not '%s'", action);
}

const struct command trace_command = {
    .name = "trace",
    .operands = "ACTION [FILE] [-- COMMAND...]",
    .summary = "work with MPI traces: record -o FILE -- COMMAND, show FILE, replay FILE",
    .example = "e2c trace record -o run.e2ct -- mpirun -n 4 ./program\n"
               "  e2c trace show run.e2ct --summary\n"
               "  mpirun -n 4 e2c trace replay run.e2ct",
    .flags =
        (const struct flag[]){
            {"output", 'o', "FILE", "record: the trace to write; show --html: the page to write"},
            {"mpi", 0, "NAME", "openmpi or mpich, if the command does not show which"},
            {"rank", 0, "N", "show: only this rank"},
            {"flat", 0, nullptr, "show: one line for each call of the rank"},
            {"summary", 0, nullptr, "show: calls, bytes and the share of time in MPI"},
            {"html", 0, nullptr,
             "show: draw the rank-to-rank matrix, on standard output, or from a terminal in "
             "FILE.html"},
            {"compute", 0, "HOW", "replay: the time between calls: recorded, none, or a factor"},
            {"scratch", 0, "DIRECTORY", "replay: where its files go; $TMPDIR or /tmp by default"},
            {nullptr}},
    .run = handle_trace,
};
