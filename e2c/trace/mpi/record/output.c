#include "output.h"

#include "recorder.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char *directory;
static char *file; /* NULL when each job takes a new name in `directory` */
static bool can_write;

static const char *get_setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : nullptr;
}

bool output_prepare(void)
{
    autofree char *working_directory = getcwd(nullptr, 0);
    if (get_setting("E2C_TRACE_FOLDER")) {
        directory = path_join(working_directory ?: ".", get_setting("E2C_TRACE_FOLDER"));
    } else {
        file = path_join(working_directory ?: ".", get_setting("E2C_TRACE_FILE") ?: "e2c.trace");
        directory = path_get_parent(file);
    }
    can_write = path_is_directory(directory) && access(directory, W_OK | X_OK) == 0;
    return can_write;
}

const char *output_get_directory(void)
{
    return directory;
}

[[nodiscard]] static int save_as(const char *path, const struct buffer *trace, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, "%s is not a regular file", path);
    return file_replace(path, trace->data, trace->length, err);
}

/* NFS has no RENAME_NOREPLACE, and some other file systems have no links. */
[[nodiscard]] static int rename_no_replace(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    return errno == EEXIST ? -1 : link(from, to);
}

[[nodiscard]] static int save_in_directory(const struct buffer *trace, struct error *err)
{
    autofree char *unique = text_random_hex(12);
    autofree char *temporary = xasprintf("%s/.draft-%s", directory, unique);
    if (save_as(temporary, trace, err) < 0)
        return -1;
    int result = -1;
    errno = EEXIST;
    for (int number = 1; result < 0 && errno == EEXIST; number++) {
        autofree char *path = xasprintf("%s/trace-%d.e2ct", directory, number);
        result = rename_no_replace(temporary, path);
    }
    if (result < 0)
        error_errno(err, "cannot name the trace in %s", directory);
    unlink(temporary);
    return result;
}

static void save_to_temporary_directory(const struct buffer *trace)
{
    autoerror struct error err = {0};
    autofree char *unique = text_random_hex(12);
    autofree char *path = xasprintf("%s/trace-%s.e2ct", get_setting("TMPDIR") ?: "/tmp", unique);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    if (save_as(path, trace, &err) < 0)
        recorder_log("no trace was written: %s", err.message);
    else
        recorder_log("the trace is in %s on %s instead", path, host);
}

void output_save(const struct buffer *trace)
{
    /* RLIMIT_FSIZE must not terminate the program. */
    struct sigaction previous;
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, &previous);
    autoerror struct error err = {0};
    if (!can_write && !path_is_directory(directory)) {
        save_to_temporary_directory(trace); /* already reported at the start */
    } else if ((file ? save_as(file, trace, &err) : save_in_directory(trace, &err)) < 0) {
        recorder_log("cannot save the trace: %s", err.message);
        save_to_temporary_directory(trace);
    }
    sigaction(SIGXFSZ, &previous, nullptr);
}
