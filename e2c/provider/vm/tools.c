/* The programs and devices of the machine that guests rely on. */
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/process.h"
#include "vm.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

int run_tool(struct value *words, const char *directory, struct buffer *out, struct error *err)
{
    autovalue struct value *owned_words = words;
    autofree char **argv = list_to_argv(owned_words);
    autovalue struct value *environment = MAP({"LC_ALL", value_string("C")});
    autobuffer struct buffer errors = {0};
    int status = process_run(&(struct process_request){.argv = (const char *const *)argv,
                                                       .directory = directory,
                                                       .environment = environment,
                                                       .out = out,
                                                       .errors = &errors},
                             err);
    if (status <= 0)
        return status;
    autofree char *error_message = text_trim(buffer_get_text(&errors));
    return error_set(err, "%s exited with %d: %s", path_get_basename(argv[0]), status,
                     error_message);
}

char *require_program(const char *name, const char *package, struct error *err)
{
    char *path = path_find_program(name);
    if (!path) {
        error_set(err, "vm nodes need %s, which is not installed", name);
        error_hint(err, "on Debian, install the package %s", package);
    }
    return path;
}

int choose_program(struct value *settings, const char *key, const char *name, const char *package,
                   struct error *err)
{
    autofree char *path = require_program(name, package, err);
    autofree char *parent = path ? path_get_parent(path) : nullptr;
    /* Only its directory is resolved, since modprobe is a symlink whose name selects its
     * behaviour. */
    autofree char *directory = path ? path_resolve(parent, err) : nullptr;
    if (!directory)
        return -1;
    map_set(settings, key, value_printf("%s/%s", directory, name));
    return 0;
}

int choose_required_programs(struct value *settings, struct error *err)
{
    struct utsname machine;
    if (uname(&machine) == 0 && !text_equal(machine.machine, "x86_64"))
        return error_set(err, "vm nodes need an x86_64 machine, not %s", machine.machine);
    if (choose_program(settings, "qemu", "qemu-system-x86_64", "qemu-system-x86", err) < 0)
        return -1;
    return choose_program(settings, "modprobe", "modprobe", "kmod", err);
}

int elf_find_segment(int fd, uint32_t type, Elf64_Phdr *segment)
{
    Elf64_Ehdr header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return -1;
    for (size_t i = 0; i < header.e_phnum; i++) {
        off_t offset = (off_t)(header.e_phoff + i * header.e_phentsize);
        if (pread(fd, segment, sizeof *segment, offset) != sizeof *segment)
            return -1;
        if (segment->p_type == type)
            return 1;
    }
    return 0;
}

static bool is_static_program(const char *path)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    Elf64_Phdr loader;
    return elf_find_segment(fd, PT_INTERP, &loader) == 0;
}

char *busybox_find(void)
{
    autofree char *cached = cache_get_path(CACHED_BUSYBOX);
    autofree char *installed = path_find_program("busybox");
    autovalue struct value *candidates =
        LIST(value_string(installed), value_printf("%s/bin/busybox", cached),
             value_printf("%s/usr/bin/busybox", cached));
    LIST_EACH (candidate, candidates) {
        if (is_static_program(value_get_text(candidate)))
            return realpath(value_get_text(candidate), nullptr);
    }
    return nullptr;
}

/* Some virtual machines have a /dev/kvm without it, in which an ordinary kernel never boots. */
static bool has_hardware_virtualisation(void)
{
    autoerror struct error too_long = {0};
    autobuffer struct buffer cpuinfo = {0};
    (void)file_read("/proc/cpuinfo", 16 << 10, &cpuinfo, &too_long);
    return strstr(buffer_get_text(&cpuinfo), " vmx ") || strstr(buffer_get_text(&cpuinfo), " svm ");
}

int kvm_check(struct error *err)
{
    if (!has_hardware_virtualisation()) {
        error_set(err, "the processor offers no hardware virtualisation");
        return error_hint(err, "turn it on in the firmware, or nested virtualisation in the host");
    }
    autoclose int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    autoclose int machine = kvm < 0 ? -1 : ioctl(kvm, KVM_CREATE_VM, 0);
    if (machine >= 0)
        return 0;
    error_errno(err, "/dev/kvm");
    return error_hint(err, err->code == EACCES ? "join the group kvm, and log in again"
                                               : "as root, load the module kvm_intel or kvm_amd");
}
