#include "archive_limits.h"
#include "comparison.h"
#include "display/display.h"
#include "running.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/diff/diff.h"
#include "e2c/loop/loop.h"
#include "e2c/reproduce/reproduce.h"
#include "e2c/scenario/tolerance.h"

#include <poll.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

/* Blocks the event loop, so that the prompt is shown once for all nodes and no output overwrites
 * it. */
static bool prompt_yes_no(const char *question)
{
    tcflush(STDIN_FILENO, TCIFLUSH); /* discard typed-ahead input */
    fprintf(stderr, "%s [y/N] ", question);
    fflush(stderr);
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (!loop_get_interrupt() && poll(&input, 1, 100) <= 0)
        continue;
    char line[256] = "";
    if (loop_get_interrupt() || read(STDIN_FILENO, line, sizeof line - 1) <= 0)
        fputc('\n', stderr);
    autofree char *trimmed = text_trim(line);
    autofree char *answer = text_to_lower(trimmed);
    return text_is_one_of(answer, (const char *[]){"y", "yes", nullptr});
}

static bool has_terminal(void)
{
    return isatty(STDERR_FILENO) && tcgetpgrp(STDIN_FILENO) == getpgrp();
}

/* Consent and the testbed never come from E2C_* variables: those are meant for the user's own
 * scenarios, and an untrusted directory may contain an .e2c_env. */
static const struct value *get_command_line_flag(const struct invocation *invocation,
                                                 const char *name)
{
    autofree char *flag = xasprintf("--%s", name);
    autofree char *with_value = xasprintf("--%s=", name);
    LIST_EACH (word, invocation->argv) {
        if (text_equal(value_get_text(word), flag) ||
            text_starts_with(value_get_text(word), with_value))
            return map_get(invocation->flags, name);
    }
    return nullptr;
}

[[nodiscard]] static int read_options(const struct invocation *invocation,
                                      struct reproduce_options *options, struct error *err)
{
    const struct value *flags = invocation->flags;
    *options = (struct reproduce_options){
        .archive = value_get_text(list_get(invocation->operands, 0)),
        .directory = map_get_text(flags, "output"),
        .provider = value_get_text(get_command_line_flag(invocation, "on")),
        .command_line = invocation->argv,
        .settings = get_command_line_flag(invocation, "set") ? map_get(flags, "set[]") : nullptr,
        .variables = get_command_line_flag(invocation, "env") ? map_get(flags, "env[]") : nullptr,
        .supplies =
            get_command_line_flag(invocation, "supply") ? map_get(flags, "supply[]") : nullptr,
        .allowed_checks =
            get_command_line_flag(invocation, "allow") ? map_get(flags, "allow[]") : nullptr,
        .force = map_get_bool(flags, "force", false),
        .shared_directories =
            get_command_line_flag(invocation, "share") ? map_get(flags, "share[]") : nullptr,
        .allows_listed = value_as_bool(get_command_line_flag(invocation, "yes"), false),
        .is_trusted = value_as_bool(get_command_line_flag(invocation, "trust"), false),
        .asks_while_running = value_as_bool(get_command_line_flag(invocation, "ask"), false),
        .prompt = has_terminal() ? prompt_yes_no : nullptr,
    };
    if (!options->directory || !*options->directory)
        return usage_error(err, "reproduce needs -o DIR, a new directory to work in");
    return read_archive_limits(flags, &options->limits, err) < 0 ? error_status(err, STATUS_USAGE)
                                                                 : 0;
}

/* As for `diff`, except that an experiment without results counts as reproduced. */
static bool is_reproduced(const struct value *comparison)
{
    static const char *const parts[] = {"inputs", "network", "results", "outcome"};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        const struct value *part = map_get(comparison, parts[i]);
        const char *verdict = map_get_text(part, "verdict");
        if (!text_equal(verdict, "agree") && !map_get_bool(part, "empty", false))
            return false;
    }
    return true;
}

/* Prints the comparison, and returns the exit status. `status` is the deployment's. */
[[nodiscard]] static int compare_runs(const struct reproduction *reproduction,
                                      const struct value *tolerances, int status, bool as_json)
{
    autoerror struct error err = {0};
    autovalue struct value *comparison =
        reproduction->rerun && status < STATUS_INTERRUPTED
            ? diff_compare(reproduction->original, reproduction->rerun, tolerances, &err)
            : nullptr;
    if (err.message)
        event_warning("the runs cannot be compared: %s", err.message);
    if (status == STATUS_OK && !is_reproduced(comparison))
        status = STATUS_FAILED;
    autovalue struct value *document =
        MAP({"format", value_int(DIFF_FORMAT)}, {"folder", value_string(reproduction->rerun)},
            {"exit_status", value_int(status)}, {"comparison", value_ref(comparison)});
    if (as_json)
        print_json(document);
    else if (comparison)
        comparison_print(comparison, false);
    return status;
}

[[nodiscard]] static int handle_reproduce(const struct invocation *invocation, struct error *err)
{
    struct reproduce_options options;
    autovalue struct value *tolerances =
        tolerances_parse(map_get(invocation->flags, "tolerance[]"), err);
    if (!tolerances || read_options(invocation, &options, err) < 0)
        return -1;
    autoreproduction struct reproduction reproduction = {0};
    display_start_watching(display_get_stderr());
    int status = run_reproduce(&options, &reproduction, err);
    display_stop_watching(display_get_stderr());
    return status < 0 ? -1
                      : compare_runs(&reproduction, tolerances, status,
                                     map_get_bool(invocation->flags, "json", false));
}

const struct command reproduce_command = {
    .name = "reproduce",
    .operands = "FILE",
    .summary = "run an untrusted archive again, confined, and compare",
    .example = "e2c reproduce paper.tar.zst -o again",
    .option_set = COMMAND_REPRODUCE,
    .flags =
        (const struct flag[]){
            {"output", 'o', "DIR", "the new or empty directory to work in"},
            {"on", 0, "PROVIDER", "run there, and not on local nodes"},
            {"set", 0, "NAME=VALUE",
             "give a secret, a variable or a scenario key; may be repeated"},
            {"env", 0, "NAME=VALUE", "replace a recorded env lookup; may be repeated"},
            {"supply", 0, "NAME=FILE", "give a file that the archive left out; may be repeated"},
            {"share", 0, "DIR", "let nodes and tasks read this directory; may be repeated"},
            {"yes", 0, nullptr, "allow the accesses that are listed at the start, and no others"},
            {"ask", 0, nullptr,
             "ask about accesses known only at run time, instead of refusing them"},
            {"trust", 0, nullptr, "allow every access, and confine neither nodes nor commands"},
            FLAG_TOLERANCE,
            {"json", 0, nullptr, "print the result directory and the comparison as JSON"},
            {"max-size", 0, "SIZE", "unpack at most this much; 16G by default"},
            {"max-files", 0, "N", "unpack at most this many files; 500000 by default"},
            FLAG_VERBOSE,
            {nullptr},
        },
    .run = handle_reproduce,
};
