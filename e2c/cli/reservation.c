/* `resume` and `extend`: commands for nodes that are already held. */
#include "detach.h"
#include "running.h"

#include "e2c/base/units.h"

[[nodiscard]] static int run_resume_command(const struct invocation *invocation, struct error *err)
{
    autoruncontext struct run_command_context context = {0};
    return run_context_begin(&context, invocation, err) < 0 ? -1
                                                            : run_resume(&context.options, err);
}

[[nodiscard]] static int handle_resume(const struct invocation *invocation, struct error *err)
{
    return run_detachable(invocation, run_resume_command, err);
}

const struct command resume_command = {
    .name = "resume",
    .operands = "SCENARIO",
    .summary = "resume a deploy that was killed or lost its nodes",
    .example = "e2c resume scenarios/hello",
    .option_set = COMMAND_RESUME,
    .flags = (const struct flag[]){FLAG_VERBOSE, FLAG_DETACH, {nullptr}},
    .run = handle_resume,
};

[[nodiscard]] static int handle_extend(const struct invocation *invocation, struct error *err)
{
    const char *duration = value_get_text(list_get(invocation->operands, 1));
    uint64_t seconds = 0;
    if (parse_walltime(duration + (duration[0] == '+'), &seconds, err) < 0) {
        error_hint(err, "write the time to add as in 30min, 2h or 1:30 (hours and minutes)");
        return error_status(err, STATUS_USAGE);
    }
    return run_extend(value_get_text(list_get(invocation->operands, 0)), seconds, err);
}

const struct command extend_command = {
    .name = "extend",
    .operands = "SCENARIO DURATION",
    .summary = "ask for more time on the nodes, also while a deploy runs",
    .example = "e2c extend scenarios/hello 30min",
    .run = handle_extend,
};
