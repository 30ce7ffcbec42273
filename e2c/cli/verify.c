#include "archive_limits.h"
#include "command.h"

#include "e2c/archive/archive.h"

#include <stdio.h>

[[nodiscard]] static int handle_verify(const struct invocation *invocation, struct error *err)
{
    const char *path = value_get_text(list_get(invocation->operands, 0));
    const char *directory = map_get_text(invocation->flags, "unpack");
    struct archive_limits limits = {0};
    if (read_archive_limits(invocation->flags, &limits, err) < 0)
        return error_status(err, STATUS_USAGE);
    if (directory && archive_unpack(path, directory, limits, err) < 0)
        return -1;
    autovalue struct value *problems = directory ? value_list() : archive_verify(path, limits, err);
    if (!problems)
        return -1;
    LIST_EACH (problem, problems) {
        autofree char *line = archive_describe_problem(problem);
        puts(line);
    }
    fflush(stdout);
    if (value_get_count(problems) > 0)
        return error_set(err, "%s is not as it was packed", path);
    printf("%s: every file is as it was packed\n", path);
    return STATUS_OK;
}

const struct command verify_command = {
    .name = "verify",
    .operands = "FILE",
    .summary = "check an archive, packed or unpacked, against its manifest",
    .example = "e2c verify hello.tar.zst",
    .flags =
        (const struct flag[]){
            {"unpack", 0, "DIR", "if it is valid, unpack it into this new or empty directory"},
            {"max-size", 0, "SIZE", "refuse one that unpacks to more (default 16G)"},
            {"max-files", 0, "N", "refuse one that holds more (default 500000)"},
            {nullptr},
        },
    .run = handle_verify,
};
