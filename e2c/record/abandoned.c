/* Recovery of the result directory of a killed command. */
#include "result.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

/* Transfers create temporary files anywhere; documents only in e2c's own directories. */
static bool is_temporary_file(const char *name, bool is_in_own_directory)
{
    return fnmatch(".e2c-" HEX4 HEX4 HEX4, name, 0) == 0 ||
           (is_in_own_directory && fnmatch("*.@(json|" HEX4 HEX4 ").tmp", name, FNM_EXTMATCH) == 0);
}

static void remove_temporary_files(const char *directory, int depth, bool is_own)
{
    static const char *const own_directories[] = {"provenance", "monitoring-data", "services",
                                                  nullptr};
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (item, names) {
        const char *name = value_get_text(item);
        autofree char *path = path_join(directory, name);
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            remove_temporary_files(path, depth + 1,
                                   depth == 0 ? text_is_one_of(name, own_directories) : is_own);
        else if (is_temporary_file(name, is_own))
            unlink(path);
    }
}

/* A long write may have been truncated, and the next command's first line would be appended to
 * it. */
static int drop_unfinished_line(const char *directory, const char *name)
{
    autofree char *path = path_join(directory, name);
    autoclose int fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    off_t end = size;
    for (char last = 0; end > 0 && pread(fd, &last, 1, end - 1) == 1 && last != '\n';)
        end--;
    return end < size ? ftruncate(fd, end) : 0;
}

/* Returns whether the last command wrote run_ended, which follows run.json and the report. */
static bool was_closed(const char *directory)
{
    autofree char *path = path_join(directory, "events.jsonl");
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    char tail[2 * PATH_MAX] = "";
    off_t start = fd < 0 ? 0 : lseek(fd, 0, SEEK_END) - (off_t)sizeof tail + 1;
    ssize_t length = fd < 0 ? 0 : pread(fd, tail, sizeof tail - 1, start > 0 ? start : 0);
    const char *line = length > 0 ? memrchr(tail, '\n', (size_t)length - 1) : nullptr;
    return !line || strstr(line, "\"run_ended\"");
}

static void interrupt_if_running(struct value *part)
{
    if (text_equal(map_get_text(part, "status"), "running"))
        map_set(part, "status", value_string("interrupted"));
}

/* A run that was killed before it wrote run.json had done nothing. */
static void remove_if_not_started(const char *directory)
{
    autofree char *temporary = path_join(directory, "run.json.tmp");
    unlink(temporary);
    rmdir(directory);
}

int result_mark_abandoned(const char *directory, report_updater *write_report, struct error *err)
{
    autovalue struct value *run = result_read(directory, err);
    if (!run && err->code == ENOENT)
        remove_if_not_started(directory);
    if (!run)
        return -1;
    bool is_running = text_equal(map_get_text(run, "status"), "running");
    if (!is_running && was_closed(directory))
        return 0;
    remove_temporary_files(directory, 0, true);
    drop_unfinished_line(directory, "events.jsonl");
    drop_unfinished_line(directory, "workflow-validate.out");
    if (is_running) {
        interrupt_if_running(run);
        LIST_EACH (step, map_get(run, "steps"))
            interrupt_if_running(step);
        map_set(run, "error", value_string("e2c was killed before the run ended"));
        if (result_write(directory, run, err) < 0)
            return -1;
    }
    write_report(directory);
    return 0;
}
