#include "state.h"

#include "e2c/base/text.h"
#include "e2c/record/results.h"

#include <math.h>

static const char *const run_status_names[] = {[RUN_PENDING] = "pending",
                                               [RUN_RUNNING] = "running",
                                               [RUN_OK] = "ok",
                                               [RUN_FAILED] = "failed",
                                               nullptr};

static const char *const sweep_status_names[] = {[SWEEP_RUNNING] = "running",
                                                 [SWEEP_INTERRUPTED] = "interrupted",
                                                 [SWEEP_FAILED] = "failed",
                                                 [SWEEP_OK] = "ok",
                                                 nullptr};

const char *sweep_status_get_name(enum sweep_status status)
{
    return sweep_status_names[status];
}

size_t sweep_state_count_runs(const struct sweep_state *state, enum run_status status)
{
    size_t count = 0;
    for (size_t i = 0; i < state->run_count; i++)
        count += state->runs[i].status == status;
    return count;
}

void sweep_run_reset(struct sweep_run *run)
{
    free(run->error_message);
    free(run->error_kind);
    value_unref(run->violations);
    value_unref(run->silent_nodes);
    value_unref(run->rows);
    *run =
        (struct sweep_run){.point = run->point, .repeat = run->repeat, .directory = run->directory};
}

void sweep_state_destroy(struct sweep_state *state)
{
    if (!state)
        return;
    for (size_t i = 0; i < state->run_count; i++) {
        sweep_run_reset(&state->runs[i]);
        free(state->runs[i].directory);
    }
    for (size_t i = 0; i < state->command_count; i++)
        value_unref(state->commands[i].argv);
    struct value *values[] = {state->options,  state->objective,      state->parameters,
                              state->points,   state->changed_inputs, state->best,
                              state->warnings, state->violations};
    for (size_t i = 0; i < ARRAY_LEN(values); i++)
        value_unref(values[i]);
    free(state->runs);
    free(state->commands);
    free(state->e2c_version);
    free(state->scenario_directory);
    free(state->artifacts_directory);
    free(state);
}

static struct value *encode_seconds(double seconds)
{
    return value_float(round(seconds * 1e3) / 1e3);
}

static struct value *encode_time(double time)
{
    return time > 0 ? encode_seconds(time) : nullptr;
}

static struct value *encode_run(const struct sweep_run *run)
{
    return MAP(
        {"point", value_int(run->point)}, {"repeat", value_int(run->repeat)},
        {"folder", value_string(run->directory)},
        {"status", value_string(run_status_names[run->status])},
        {"seconds", sweep_run_is_finished(run) ? encode_seconds(run->duration_s) : nullptr},
        {"error", value_string(run->error_message)}, {"error_kind", value_string(run->error_kind)},
        {"violations", value_ref(run->violations)}, {"silent_nodes", value_ref(run->silent_nodes)});
}

static struct value *encode_command(const struct sweep_command *command)
{
    return MAP({"argv", value_ref(command->argv)}, {"started", encode_time(command->start_time)},
               {"ended", encode_time(command->end_time)},
               {"exit_status", command->end_time > 0 ? value_int(command->exit_status) : nullptr});
}

struct value *sweep_state_to_value(const struct sweep_state *state)
{
    struct value *runs = value_list();
    for (size_t i = 0; i < state->run_count; i++)
        list_add(runs, encode_run(&state->runs[i]));
    struct value *commands = state->command_count > 0 ? value_list() : nullptr;
    for (size_t i = 0; i < state->command_count; i++)
        list_add(commands, encode_command(&state->commands[i]));
    return MAP(
        {"format", value_int(SWEEP_FORMAT)},
        {"status", value_string(sweep_status_get_name(state->status))},
        {"results_format", value_int(RESULTS_FORMAT)},
        {"e2c_version", value_string(state->e2c_version)},
        {"started", encode_time(state->start_time)},
        {"scenario", value_string(state->scenario_directory)},
        {"artifacts", value_string(state->artifacts_directory)},
        {"options", value_ref(state->options)}, {"nodes", value_int(state->node_count)},
        {"repeats", value_int(state->repeat_count)}, {"shuffle", value_bool(state->is_shuffled)},
        {"seed", value_int(state->seed)}, {"objective", value_ref(state->objective)},
        {"parameters", value_ref(state->parameters)}, {"points", value_ref(state->points)},
        {"runs", runs}, {"commands", commands},
        {"changed_inputs", value_ref(state->changed_inputs)}, {"best", value_ref(state->best)},
        {"warnings", value_ref(state->warnings)}, {"violations", value_ref(state->violations)},
        {"ended", encode_time(state->end_time)});
}

/* Returns the index of the map's "status" in `names`, or 0. */
static int decode_status(const struct value *map, const char *const *names)
{
    for (int i = 0; names[i]; i++) {
        if (text_equal(map_get_text(map, "status"), names[i]))
            return i;
    }
    return 0;
}

static struct value *decode_member(const struct value *map, const char *key, enum value_type type)
{
    return value_is(map_get(map, key), type) ? value_ref(map_get(map, key)) : nullptr;
}

static struct sweep_run decode_run(const struct value *map)
{
    return (struct sweep_run){.point = map_get_int(map, "point", 0),
                              .repeat = map_get_int(map, "repeat", 0),
                              .directory = xstrdup(map_get_text(map, "folder")),
                              .status = decode_status(map, run_status_names),
                              .duration_s = map_get_float(map, "seconds", 0),
                              .error_message = xstrdup(map_get_text(map, "error")),
                              .error_kind = xstrdup(map_get_text(map, "error_kind")),
                              .violations = decode_member(map, "violations", VALUE_LIST),
                              .silent_nodes = decode_member(map, "silent_nodes", VALUE_MAP)};
}

static struct sweep_command decode_command(const struct value *map)
{
    return (struct sweep_command){.argv = decode_member(map, "argv", VALUE_LIST),
                                  .start_time = map_get_float(map, "started", 0),
                                  .end_time = map_get_float(map, "ended", 0),
                                  .exit_status = (int)map_get_int(map, "exit_status", 0)};
}

struct sweep_state *sweep_state_from_value(const struct value *map)
{
    struct sweep_state *state = xmalloc(sizeof *state);
    *state = (struct sweep_state){
        .status = decode_status(map, sweep_status_names),
        .start_time = map_get_float(map, "started", 0),
        .end_time = map_get_float(map, "ended", 0),
        .e2c_version = xstrdup(map_get_text(map, "e2c_version")),
        .scenario_directory = xstrdup(map_get_text(map, "scenario")),
        .artifacts_directory = xstrdup(map_get_text(map, "artifacts")),
        .options = decode_member(map, "options", VALUE_MAP),
        .node_count = map_get_int(map, "nodes", 0),
        .repeat_count = map_get_int(map, "repeats", 0),
        .is_shuffled = map_get_bool(map, "shuffle", false),
        .seed = map_get_int(map, "seed", -1),
        .objective = decode_member(map, "objective", VALUE_MAP),
        .parameters = decode_member(map, "parameters", VALUE_LIST),
        .points = decode_member(map, "points", VALUE_LIST),
        .changed_inputs = decode_member(map, "changed_inputs", VALUE_LIST),
        .best = decode_member(map, "best", VALUE_MAP),
        .warnings = decode_member(map, "warnings", VALUE_LIST),
        .violations = decode_member(map, "violations", VALUE_LIST),
    };
    LIST_EACH (run, map_get(map, "runs"))
        *APPEND(state->runs, state->run_count) = decode_run(run);
    LIST_EACH (command, map_get(map, "commands"))
        *APPEND(state->commands, state->command_count) = decode_command(command);
    return state;
}
