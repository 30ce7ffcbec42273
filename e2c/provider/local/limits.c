/* Kernel limits and policies that affect local nodes, and their remedies. */
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "local.h"

#include <errno.h>
#include <string.h>

long sysctl_read(const char *name)
{
    autoerror struct error ignored = {0};
    autobuffer struct buffer text = {0};
    autofree char *path = path_join("/proc/sys", name);
    return file_read(path, 4096, &text, &ignored) < 0 ? -1
                                                      : strtol(buffer_get_text(&text), nullptr, 10);
}

static const char *get_permission_remedy(void)
{
    if (sysctl_read("kernel/apparmor_restrict_unprivileged_userns") == 1)
        return "AppArmor keeps ordinary users from using user namespaces. As root, run 'sysctl "
               "kernel.apparmor_restrict_unprivileged_userns=0', or give e2c a profile with the "
               "rule 'userns,'; --on vm needs neither";
    if (sysctl_read("kernel/unprivileged_userns_clone") == 0)
        return "user namespaces are off for ordinary users. As root, run 'sysctl "
               "kernel.unprivileged_userns_clone=1', or use --on vm";
    return "a container or a security policy forbids namespaces or mounts here. Start the "
           "container with --privileged, or use --on vm";
}

int add_kernel_error_hint(struct error *err)
{
    if (err->hint)
        return -1;
    switch (err->code) {
    case EPERM:
    case EACCES:
    case EROFS:
        return error_hint(err, "%s", get_permission_remedy());
    case ENOSPC:
    case EDQUOT:
        if (err->kind != ERROR_NAMESPACE_LIMIT)
            return error_hint(err,
                              "free some disk space, or set E2C_NODES_DIR to another directory");
        return error_hint(err, "a limit on namespaces is reached: see 'sysctl user'. A run needs "
                               "user.max_user_namespaces of 2, and each node 2 of "
                               "user.max_mnt_namespaces and 1 of net, pid, uts and ipc");
    case EAGAIN:
        return error_hint(err, "the limit on processes is reached: raise 'ulimit -u', or the "
                               "TasksMax of your session");
    case EMFILE:
    case ENFILE:
        return error_hint(err, "the limit on open files is reached: raise 'ulimit -n'");
    case ENOMEM:
        return error_hint(err, "the machine is out of memory: use fewer nodes");
    default:
        return -1;
    }
}
