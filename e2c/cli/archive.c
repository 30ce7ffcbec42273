#include "command.h"

#include "e2c/archive/archive.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/engine/status.h"
#include "e2c/record/record.h"
#include "e2c/report/report.h"
#include "e2c/scenario/scenario.h"

#include <stdio.h>

static int set_usage_error(struct error *err, const char *message)
{
    error_set(err, "%s", message);
    return error_status(err, STATUS_USAGE);
}

/* A killed run still has the status "running", but can be packed. */
static bool is_in_progress(const char *directory)
{
    autofree char *run = path_join(directory, "run.json");
    autofree char *sweep = path_join(directory, "sweep.json");
    autoerror struct error ignored = {0};
    autovalue struct value *document = json_file_read(path_exists(run) ? run : sweep, &ignored);
    const char *scenario = map_get_text(document, "scenario");
    return text_equal(map_get_text(document, "status"), "running") && scenario &&
           status_is_busy(scenario);
}

/* A scenario directory resolves to its newest run or sweep. */
[[nodiscard]] static char *find_directory(const char *operand, struct error *err)
{
    autofree char *layers = scenario_file_find(operand, "layers_services");
    return layers && !report_is_possible(operand) ? result_find_newest(operand, err)
                                                  : xasprintf("%s", operand);
}

[[nodiscard]] static int handle_archive(const struct invocation *invocation, struct error *err)
{
    autofree char *directory =
        find_directory(value_get_text(list_get(invocation->operands, 0)), err);
    if (!directory)
        return error_status(err, STATUS_USAGE);
    const char *file = map_get_text(invocation->flags, "output");
    bool includes_large = map_get_bool(invocation->flags, "include-large", false);
    bool omits_large = map_get_bool(invocation->flags, "omit-large", false);
    autofree char *unpacked = path_join(directory, "archive.json");
    autofree char *run = path_join(directory, "run.json");
    if (!file)
        return set_usage_error(err, "name the archive with -o, as in -o run.tar.zst");
    if (includes_large && omits_large)
        return set_usage_error(err, "give either --include-large or --omit-large");
    if (path_exists(unpacked) && !path_exists(run))
        return set_usage_error(err,
                               "that directory is an unpacked archive, not a result directory");
    if (is_in_progress(directory))
        return set_usage_error(err, "that run is still in progress; pack it when it has ended");
    if (!text_equal(directory, value_get_text(list_get(invocation->operands, 0))))
        event_info("packing %s", directory);
    struct archive_options options = {
        .large = includes_large ? LARGE_INCLUDE
                 : omits_large  ? LARGE_OMIT
                                : LARGE_REJECT,
        .includes_linked = map_get_bool(invocation->flags, "include-linked", false),
        .excluded = map_get(invocation->flags, "exclude[]"),
        .accepted = map_get(invocation->flags, "accept[]"),
        .accepted_secrets = map_get(invocation->flags, "accept-secret[]"),
    };
    if (archive_pack(directory, file, &options, err) < 0)
        return -1;
    puts(file);
    return STATUS_OK;
}

const struct command archive_command = {
    .name = "archive",
    .operands = "RESULT",
    .summary = "pack a run or sweep with all that it takes to run it again",
    .example = "e2c archive scenarios/hello -o hello.tar.zst",
    .flags =
        (const struct flag[]){
            {"output", 'o', "FILE", "the archive: a .tar.zst, .tar.gz or .zip"},
            {"include-large", 0, nullptr,
             "pack the large inputs too, if they are as the run had them"},
            {"omit-large", 0, nullptr, "pack only the hashes of large inputs"},
            {"include-linked", 0, nullptr,
             "pack the inputs behind links that leave the two directories"},
            {"exclude", 0, "PATH", "leave out this file, directory or glob; repeatable"},
            {"accept", 0, "PATH[:LINE]", "publish what the scan reports there; repeatable"},
            {"accept-secret", 0, "NAME",
             "publish this secret where it cannot be masked; repeatable"},
            {nullptr},
        },
    .run = handle_archive,
};
