#include "command.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/engine/status.h"
#include "e2c/record/record.h"
#include "e2c/report/report.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

[[nodiscard]] static char *find_directory(const char *operand, struct error *err)
{
    autofree char *path = path_resolve(operand, err);
    if (path && path_is_directory(path))
        return report_is_possible(path) ? STEAL(path) : result_find_newest(path, err);
    if (path)
        error_set(err, "%s is not a directory", operand);
    error_status(err, STATUS_USAGE);
    return nullptr;
}

/* Can be determined only for a run that is still in its scenario directory, and whose lock is
 * accessible. */
static bool is_unattended(const char *directory)
{
    autoerror struct error ignored = {0};
    autovalue struct value *run = result_read(directory, &ignored);
    autofree char *scenario = path_get_parent(directory);
    autofree char *lock = path_join(scenario, ".e2c/lock");
    return text_equal(map_get_text(run, "scenario"), scenario) && access(lock, R_OK) == 0 &&
           !status_is_busy(scenario);
}

[[nodiscard]] static int write_to_path(const struct buffer *page, const char *path,
                                       struct error *err)
{
    if (text_equal(path, "-"))
        return write_all(STDOUT_FILENO, page->data, page->length) < 0
                   ? error_errno(err, "cannot write the report")
                   : 0;
    if (file_check_overwrite(path, PAGE_OPENING, err) < 0)
        return -1;
    /* A link, a pipe or a device is written through, and not replaced. */
    struct stat status;
    bool is_special = lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
    if ((is_special ? file_write : file_replace)(path, page->data, page->length, err) < 0)
        return -1;
    if (!is_special)
        puts(path);
    return 0;
}

[[nodiscard]] static int handle_report(const struct invocation *invocation, struct error *err)
{
    autofree char *directory =
        find_directory(value_get_text(list_get(invocation->operands, 0)), err);
    if (!directory)
        return -1;
    autobuffer struct buffer page = {0};
    if (report_render(directory, is_unattended(directory), &page, err) < 0)
        return -1;
    const char *output = map_get_text(invocation->flags, "output");
    if (output)
        return write_to_path(&page, output, err);
    if (report_save(directory, &page, err) < 0)
        return err->code ? error_hint(err, "-o FILE writes it elsewhere") : -1;
    autofree char *path = report_get_path(directory);
    puts(path);
    return STATUS_OK;
}

const struct command report_command = {
    .name = "report",
    .operands = "RESULT",
    .summary = "write the HTML report of a run, a sweep or a monitored command",
    .example = "e2c report scenarios/hello -o hello.html",
    .flags =
        (const struct flag[]){
            {"output", 'o', "FILE",
             "write it there, and not to RESULT/report.html; - is standard output"},
            {nullptr},
        },
    .run = handle_report,
};
