#include "../../e2c/reproduce/landlock.h"

#include "e2c/base/files.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

struct restricted_call {
    struct landlock_policy policy;
    bool is_restricted;
    int workspace_errno, listed_read_errno, listed_write_errno, private_errno, creation_errno;
};

static int get_open_errno(const char *path, int flags)
{
    autoclose int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd < 0 ? errno : 0;
}

/* A ruleset binds one thread, so the test's own thread can still remove the files. */
static void *open_restricted(void *context)
{
    struct restricted_call *call = context;
    autoerror struct error err = {0};
    call->is_restricted = landlock_restrict_controller(&call->policy, &err) == 0;
    call->workspace_errno = get_open_errno("workspace/new", O_WRONLY | O_CREAT);
    call->listed_read_errno = get_open_errno("listed", O_RDONLY);
    call->listed_write_errno = get_open_errno("listed", O_WRONLY);
    call->private_errno = get_open_errno("private", O_RDONLY);
    call->creation_errno = get_open_errno("new", O_WRONLY | O_CREAT);
    return nullptr;
}

Test(landlock, controller_keeps_only_the_workspace_and_the_listed_paths)
{
    autoerror struct error err = {0};
    if (landlock_check_support(&err) < 0)
        cr_skip_test("the kernel has no Landlock");
    char root[] = "/tmp/e2c-landlock-XXXXXX";
    cr_assert(mkdtemp(root) && chdir(root) == 0 && mkdir("workspace", 0700) == 0);
    cr_assert(file_write("listed", "a", 1, &err) == 0 && file_write("private", "a", 1, &err) == 0);
    autofree char *workspace_path = path_join(root, "workspace");
    autovalue struct value *readable_paths = LIST(value_printf("%s/listed", root));
    struct restricted_call call = {.policy = {&(struct workspace){.top = workspace_path},
                                              &(struct consent){.readable_paths = readable_paths}}};
    pthread_t thread;
    cr_assert(pthread_create(&thread, nullptr, open_restricted, &call) == 0);
    pthread_join(thread, nullptr);
    cr_expect(tree_remove(root, &err) == 0);
    cr_assert(call.is_restricted);
    cr_expect_eq(call.workspace_errno, 0);
    cr_expect_eq(call.listed_read_errno, 0);
    cr_expect_eq(call.listed_write_errno, EACCES);
    cr_expect_eq(call.private_errno, EACCES);
    cr_expect_eq(call.creation_errno, EACCES);
}
