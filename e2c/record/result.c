/* Result directories on disk: their names and run.json. */
#include "result.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/document.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

char *result_create_directory(const char *scenario_directory, const char *prefix, struct error *err)
{
    time_t now = time(nullptr);
    struct tm local;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
    autofree char *name = xasprintf("%s%s", prefix, stamp);
    autofree char *first = path_join(scenario_directory, name);
    for (int number = 1;; number++) {
        autofree char *directory = number == 1 ? xstrdup(first) : xasprintf("%s-%d", first, number);
        if (mkdir(directory, 0777) == 0)
            return STEAL(directory);
        if (errno != EEXIST) {
            error_errno(err, "cannot create the result directory %s", directory);
            return nullptr;
        }
    }
}

struct value *result_read(const char *directory, struct error *err)
{
    autofree char *path = path_join(directory, "run.json");
    autovalue struct value *run = document_read(path, RECORD_FORMAT, err);
    if (!run)
        return nullptr;
    bool is_complete = map_get_text(run, "status") != nullptr;
    const struct value *lists[] = {map_get(run, "commands"), map_get(run, "steps")};
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        is_complete &= value_is(lists[i], VALUE_LIST);
        LIST_EACH (item, lists[i])
            is_complete &= value_is(item, VALUE_MAP);
    }
    if (is_complete)
        return STEAL(run);
    error_set(err, "%s is damaged: it lacks its status, commands or steps", path);
    return nullptr;
}

int result_write(const char *directory, const struct value *run, struct error *err)
{
    autofree char *path = path_join(directory, "run.json");
    return document_write(path, run, false, err);
}

void result_mark_failed(const char *directory)
{
    static const char before[] = "\"status\": \"running\"";
    static const char after[] = "\"status\":  \"failed\"";
    autofree char *path = path_join(directory, "run.json");
    autoclose int fd = open(path, O_RDWR | O_CLOEXEC);
    char start[128] = {0};
    if (fd < 0 || read_all(fd, start, sizeof start - 1) < 0)
        return;
    const char *status = strstr(start, before);
    if (status && lseek(fd, status - start, SEEK_SET) >= 0)
        (void)write_all(fd, after, strlen(after));
}
