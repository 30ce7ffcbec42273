#include "command.h"
#include "display/display.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/engine/status.h"
#include "e2c/record/record.h"
#include "e2c/record/replay.h"
#include "e2c/record/results.h"

#include <unistd.h>

enum { FOLLOW_PERIOD_US = 100000 };

/* Prints a run's events until its command ends or moves to another result directory. */
[[nodiscard]] static int show_run(const char *directory, const char *followed_scenario,
                                  struct display *display, struct error *err)
{
    scoped(replay) struct replay *replay = replay_open(directory, display_event, display, err);
    if (!replay)
        return -1;
    for (bool is_running = true; is_running;) {
        autoerror struct error ignored = {0};
        autofree char *latest =
            followed_scenario ? result_find_latest_run(followed_scenario, &ignored) : nullptr;
        is_running = text_equal(latest, directory) && status_is_busy(followed_scenario);
        if (replay_advance(replay, err) < 0)
            return -1;
        display_flush_calls(display);
        if (fflush(stdout) != 0)
            return 0;
        if (is_running)
            usleep(FOLLOW_PERIOD_US);
    }
    /* Shows the progress of an unfinished task. */
    display_event("step_ended", nullptr, display);
    return 0;
}

[[nodiscard]] static int handle_logs(const struct invocation *invocation, struct error *err)
{
    autofree char *operand = path_resolve(value_get_text(list_get(invocation->operands, 0)), err);
    if (!operand)
        return error_status(err, STATUS_USAGE);
    autofree char *events = path_join(operand, "events.jsonl");
    bool is_result = path_exists(events);
    autofree char *scenario = is_result || results_directory_is_sweep(operand)
                                  ? result_get_scenario_directory(operand)
                                  : xstrdup(operand);
    autofree char *directory = is_result ? xstrdup(operand) : result_find_latest_run(operand, err);
    if (!directory)
        return -1;

    scoped(display) struct display *display = display_create(stdout);
    display_configure(display, (struct display_options){
                                   .debug = map_get_bool(invocation->flags, "debug", false),
                                   .output = !map_get_bool(invocation->flags, "no-output", false),
                                   .calls = true,
                               });
    bool follow = map_get_bool(invocation->flags, "follow", false);
    while (directory) {
        if (show_run(directory, follow ? scenario : nullptr, display, err) < 0)
            return -1;
        autofree char *previous_directory = directory;
        directory = follow && !is_result ? result_find_next(scenario, previous_directory) : nullptr;
    }
    return STATUS_OK;
}

const struct command logs_command = {
    .name = "logs",
    .operands = "SCENARIO",
    .summary = "show the latest run again, with its tasks' commands and output",
    .example = "e2c logs scenarios/hello -f",
    .flags =
        (const struct flag[]){
            {"follow", 'f', nullptr, "continue until the running command ends"},
            {"no-output", 0, nullptr, "leave out what the tasks printed"},
            {nullptr},
        },
    .run = handle_logs,
};
