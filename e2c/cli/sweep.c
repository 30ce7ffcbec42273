#include "detach.h"
#include "running.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"
#include "e2c/sweep/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_sweep_directory(const char *kind, const struct value *event, void *)
{
    if (text_equal(kind, "sweep_ended"))
        puts(map_get_text(event, "folder"));
}

[[nodiscard]] static int show_plan(const struct sweep_options *options, bool as_json,
                                   struct error *err)
{
    autovalue struct value *plan = sweep_plan(options, err);
    if (!plan)
        return -1;
    if (as_json) {
        print_json(plan);
        return STATUS_OK;
    }
    autobuffer struct buffer text = {0};
    LIST_EACH (point, map_get(plan, "points")) {
        autovalue struct value *words = settings_to_words(map_get(point, "values"));
        autofree char *values = text_join(words, ", ");
        buffer_printf(&text, "%4" PRId64 "  ", map_get_int(point, "point", 0));
        text_add_printable(&text, values, strlen(values));
        buffer_add_char(&text, '\n');
    }
    printf("%spoints: %zu, runs: %zu, nodes: %" PRId64 "\n", buffer_get_text(&text),
           value_get_count(map_get(plan, "points")), value_get_count(map_get(plan, "runs")),
           map_get_int(plan, "nodes", 0));
    return STATUS_OK;
}

[[nodiscard]] static int read_start(const struct value *flags, struct sweep_options *options,
                                    struct error *err)
{
    bool resumes = map_get_bool(flags, "resume", false),
         restarts = map_get_bool(flags, "restart", false);
    options->retries_failed = map_get_bool(flags, "retry-failed", false);
    options->keeps_going = map_get_bool(flags, "keep-going", false);
    options->start = restarts ? SWEEP_BEGIN : resumes ? SWEEP_RESUME : SWEEP_RESUME_OR_BEGIN;
    if (restarts && (resumes || options->retries_failed))
        return usage_error(err, "--restart does not go with --resume or --retry-failed");
    return 0;
}

[[nodiscard]] static int run_sweep_command(const struct invocation *invocation, struct error *err)
{
    const struct value *flags = invocation->flags;
    autoruncontext struct run_command_context context = {0};
    if (run_context_begin(&context, invocation, err) < 0)
        return -1;
    run_context_resolve_configurations(&context);
    run_context_suppress_directories(&context);
    struct sweep_options options = {.run = context.options, .file = map_get_text(flags, "file")};
    options.run.experiment.artifacts_directory = value_get_text(list_get(invocation->operands, 1));
    if (read_start(flags, &options, err) < 0)
        return -1;
    if (map_get_bool(flags, "plan", false))
        return show_plan(&options, map_get_bool(flags, "json", false), err);
    if (list_has_text(invocation->argv, "--json"))
        return usage_error(err,
                           "--json goes with --plan; a sweep writes sweep.json in its directory");
    event_subscribe(print_sweep_directory, nullptr);
    int status = run_sweep(&options, err);
    event_unsubscribe(print_sweep_directory, nullptr);
    return status;
}

[[nodiscard]] static int handle_sweep(const struct invocation *invocation, struct error *err)
{
    return run_detachable(invocation, run_sweep_command, err);
}

const struct command sweep_command = {
    .name = "sweep",
    .operands = "SCENARIO ARTIFACTS",
    .summary = "run every point of e2c-sweep.yaml, or resume an unfinished sweep",
    .example = "e2c sweep scenarios/delay-sweep artifacts/delay-sweep",
    .option_set = COMMAND_SWEEP,
    .flags =
        (const struct flag[]){
            {"file", 0, "FILE", "read this in place of SCENARIO/e2c-sweep.yaml"},
            {"plan", 0, nullptr, "check and list the points, and run nothing"},
            {"json", 0, nullptr, "with --plan, print JSON"},
            {"resume", 0, nullptr, "only resume; fail if no sweep is unfinished"},
            {"restart", 0, nullptr, "begin a new sweep although the last is unfinished"},
            {"retry-failed", 0, nullptr, "resume the last sweep, and repeat its failed runs"},
            {"keep-going", 0, nullptr, "continue after a failed finalize, losing unfetched output"},
            FLAG_VERBOSE,
            FLAG_DETACH,
            {nullptr},
        },
    .run = handle_sweep,
};
