/* sshd puts the connection in the environment of the processes that it starts. sudo clears that,
 * and the daemon outlives its first login, so the ancestors of every process that runs this program
 * are searched. */
#include "operation.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>
#include <sys/stat.h>

enum { MAX_ANCESTORS = 8, MAX_FILE_BYTES = 4 << 20 };

[[nodiscard]] static bool read_process_file(long pid, const char *name, struct buffer *out)
{
    autoerror struct error ignored = {0};
    autofree char *path = xasprintf("/proc/%ld/%s", pid, name);
    return file_read(path, MAX_FILE_BYTES, out, &ignored) == 0;
}

static long get_parent_pid(long pid)
{
    autobuffer struct buffer status = {0};
    const char *line = read_process_file(pid, "status", &status)
                           ? strstr(buffer_get_text(&status), "\nPPid:")
                           : nullptr;
    return line ? strtol(line + strlen("\nPPid:"), nullptr, 10) : 0;
}

/* Sets `login`, whose strings `reply` then owns, and returns true if the process has one. */
static bool read_login(long pid, struct ssh_login *login, struct network_logins_reply *reply)
{
    static const char name[] = "SSH_CONNECTION=";
    autobuffer struct buffer variables = {0};
    (void)read_process_file(pid, "environ", &variables);
    for (size_t offset = 0; offset < variables.length;
         offset += strlen(variables.data + offset) + 1) {
        if (!text_starts_with(variables.data + offset, name))
            continue;
        autovalue struct value *words = text_split(variables.data + offset + strlen(name), ' ');
        if (value_get_count(words) != 4)
            continue;
        *login = (struct ssh_login){
            .client = value_get_text(list_get(words, 0)),
            .server = value_get_text(list_get(words, 2)),
            .port = (uint16_t)strtol(value_get_text(list_get(words, 3)), nullptr, 10)};
        MESSAGE_OWN(reply, value_ref(words));
        return true;
    }
    return false;
}

static bool shares_proc_entry(const char *pid, const char *name)
{
    autofree char *other_path = xasprintf("/proc/%s/%s", pid, name);
    autofree char *self_path = xasprintf("/proc/self/%s", name);
    struct stat a, b;
    return stat(other_path, &a) == 0 && stat(self_path, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

int serve_network_logins(struct request *, const struct empty *, struct network_logins_reply *reply,
                         struct error *)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list("/proc", &ignored);
    struct ssh_login *logins = nullptr;
    LIST_EACH (name, names) {
        long pid = strtol(value_get_text(name), nullptr, 10);
        if (pid <= 0 || !shares_proc_entry(value_get_text(name), "exe") ||
            !shares_proc_entry(value_get_text(name), "ns/net"))
            continue;
        struct ssh_login login;
        bool has_login = false;
        for (int i = 0; i < MAX_ANCESTORS && pid > 1 && !has_login; i++, pid = get_parent_pid(pid))
            has_login = read_login(pid, &login, reply);
        if (has_login)
            *APPEND(logins, reply->logins_count) = login;
    }
    reply->logins = MESSAGE_OWN(reply, logins);
    return 0;
}
