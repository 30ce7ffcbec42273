#include "lock.h"

#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

static const char lock_name[] = ".e2c/lock";

struct value *lock_get_holder(const char *scenario_directory)
{
    autofree char *path = path_join(scenario_directory, lock_name);
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock probe = {.l_type = F_RDLCK};
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &probe) < 0 || probe.l_type == F_UNLCK)
        return nullptr;
    autoerror struct error ignored = {0};
    return json_file_read(path, &ignored) ?: value_map();
}

static int set_busy_error(const char *scenario_directory, struct error *err)
{
    autovalue struct value *holder = lock_get_holder(scenario_directory);
    error_set(err, "another e2c command is working on %s", scenario_directory);
    if (map_get(holder, "argv")) {
        autofree char *command = text_join(map_get(holder, "argv"), " ");
        error_hint(err, "wait for `%s` (process %" PRId64 ") to end, or interrupt it", command,
                   map_get_int(holder, "pid", 0));
    }
    return error_status(err, STATUS_USAGE);
}

/* Used only in messages, so a full disk must not stop `destroy` here. */
static void write_holder_info(int fd, const struct value *command_line)
{
    autovalue struct value *holder =
        MAP({"pid", value_int(getpid())}, {"argv", secret_mask_words(command_line)});
    autobuffer struct buffer text = {0};
    value_print_json(&text, holder, (struct json_style){0});
    if (ftruncate(fd, 0) == 0)
        (void)write_all(fd, text.data, text.length);
}

int lock_acquire(const char *scenario_directory, const struct value *command_line,
                 struct error *err)
{
    autofree char *path = path_join(scenario_directory, lock_name);
    autofree char *directory = path_get_parent(path);
    autoclose int fd = -1;
    if (directory_create(directory, 0700, err) == 0) {
        fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0)
            error_errno(err, "cannot open %s", path);
    }
    if (fd < 0) {
        error_hint(err, "results and state go in the scenario directory, so it must be writable");
        return error_status(err, STATUS_USAGE);
    }
    /* Unlike a process-associated lock, an OFD lock survives a task that copies the scenario
     * directory. */
    if (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0) {
        if (errno == EAGAIN || errno == EACCES)
            return set_busy_error(scenario_directory, err);
        error_errno(err, "cannot lock %s", path);
        return error_status(err, STATUS_USAGE);
    }
    write_holder_info(fd, command_line);
    return steal_fd(&fd);
}
