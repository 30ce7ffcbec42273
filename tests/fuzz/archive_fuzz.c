/* Reading a stranger's archive writes only in its directory. The manifest would stop every input
 * that the fuzzer finds, so this drives the pass that writes, and then the judging. */
#include "../../e2c/archive/contents.h"

#include "e2c/base/files.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autoerror struct error err = {0};
    char outer[] = "/tmp/e2c-fuzz-XXXXXX";
    autoclose int fd = memfd_create("archive", MFD_CLOEXEC);
    if (fd < 0 || write_all(fd, data, size) < 0 || !mkdtemp(outer))
        abort();
    autofree char *file = xasprintf("/proc/self/fd/%d", fd);
    autofree char *middle = path_join(outer, "middle");
    autofree char *target = path_join(middle, "target");
    (void)directory_create(target, 0700, &err);

    autocontents struct contents contents = {0};
    if (contents_read_archive(&contents, file, target, (struct archive_limits){1 << 20, 100},
                              &err) == 0) {
        autofree char *top = contents_find_root(&contents, &err);
        autovalue struct value *problems = top ? contents_verify(&contents, top, &err) : nullptr;
        LIST_EACH (problem, problems)
            free(archive_describe_problem(problem));
    }
    autovalue struct value *beside_middle = directory_list(outer, &err);
    autovalue struct value *beside_target = directory_list(middle, &err);
    if (value_get_count(beside_middle) != 1 || value_get_count(beside_target) != 1 ||
        tree_remove(outer, &err) < 0)
        abort();
    return 0;
}
