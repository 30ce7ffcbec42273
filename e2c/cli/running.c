#include "running.h"

#include "display/display.h"

#include "e2c/base/event.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <stdio.h>

static void print_result_directory(const char *kind, const struct value *event, void *)
{
    if (!text_equal(kind, "run_ended"))
        return;
    puts(map_get_text(event, "folder"));
    fflush(stdout);
}

int run_context_begin(struct run_command_context *context, const struct invocation *invocation,
                      struct error *err)
{
    context->options = (struct run_options){
        .experiment.scenario_directory = value_get_text(list_get(invocation->operands, 0)),
        .command_line = invocation->argv,
    };
    context->storage = value_list();
    event_subscribe(print_result_directory, context);
    display_start_watching(display_get_stderr());
    return options_parse(&context->options, invocation->flags, context->storage, err);
}

void run_context_suppress_directories(struct run_command_context *context)
{
    event_unsubscribe(print_result_directory, context);
}

void run_context_resolve_configurations(struct run_command_context *context)
{
    if (context->options.experiment.app_confs)
        return;
    struct value *none = value_list();
    list_add(context->storage, none);
    context->options.experiment.app_confs = none;
}

void run_context_end(struct run_command_context *context)
{
    if (!context->options.command_line)
        return;
    display_stop_watching(display_get_stderr());
    event_unsubscribe(print_result_directory, context);
    value_unref(context->storage);
}

void print_json(const struct value *value)
{
    autobuffer struct buffer text = {0};
    value_print_json(&text, value, (struct json_style){.indent = 2});
    puts(text.data);
}
