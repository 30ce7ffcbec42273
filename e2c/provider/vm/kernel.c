/* Finds a kernel, and the modules that it needs to mount the machine's files. */
#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "vm.h"

#include <elf.h>
#include <fcntl.h>
#include <stdckdint.h>
#include <string.h>
#include <unistd.h>

/* Offsets in the x86 boot header. */
enum { SETUP_START = 0x200, HEADER_MAGIC = 0x202, VERSION_POINTER = 0x20e };
enum { SETUP_SECTORS = 0x1f1, PAYLOAD_OFFSET = 0x248, SECTOR = 512 };

constexpr int XEN_NOTE_PVH_ENTRY = 18;

char *kernel_resolve_path(const char *choice, const char *directory)
{
    autofree char *expanded = path_expand_home(choice);
    autofree char *path = path_join(directory, expanded);
    autofree char *installed = xasprintf("/boot/vmlinuz-%s", choice);
    return !path_exists(path) && path_exists(installed) ? STEAL(installed) : STEAL(path);
}

/* Returns the release of `image`, as `uname -r` would print it. */
[[nodiscard]] static char *read_release(const char *image, struct error *err)
{
    autoclose int fd = open(image, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_errno(err, "cannot read the kernel %s", image);
        return nullptr;
    }
    char magic[4];
    char version[128] = {0};
    uint16_t pointer = 0;
    if (pread(fd, magic, sizeof magic, HEADER_MAGIC) != sizeof magic ||
        memcmp(magic, "HdrS", sizeof magic) != 0 ||
        pread(fd, &pointer, sizeof pointer, VERSION_POINTER) != sizeof pointer ||
        pread(fd, version, sizeof version - 1, SETUP_START + pointer) <= 0) {
        error_set(err, "%s is not an x86 Linux kernel", image);
        error_hint(err, "give a vmlinuz or bzImage file");
        return nullptr;
    }
    return xstrndup(version, strcspn(version, " /"));
}

/* Returns the directory that holds its lib/modules: beside an unpacked kernel, or the machine's. */
[[nodiscard]] static char *find_module_root(const char *image, const char *release,
                                            struct error *err)
{
    autofree char *image_directory = path_get_parent(image);
    autovalue struct value *roots =
        LIST(value_string(image_directory), value_printf("%s/..", image_directory),
             value_printf("%s/../usr", image_directory), value_string("/"));
    LIST_EACH (root, roots) {
        autofree char *directory = xasprintf("%s/lib/modules/%s", value_get_text(root), release);
        autofree char *index = path_join(directory, "modules.dep");
        if (path_exists(index))
            return path_resolve(value_get_text(root), err);
    }
    error_set(err, "the kernel %s has no modules", image);
    error_hint(err,
               "they belong in lib/modules/%s, under / or beside the kernel or its directory, "
               "indexed by 'depmod -b DIRECTORY %s'",
               release, release);
    return nullptr;
}

[[nodiscard]] static struct value *list_boot_modules(const char *root, const char *release,
                                                     struct error *err)
{
    autofree char *modprobe = require_program("modprobe", "kmod", err);
    autobuffer struct buffer stderr_text = {0};
    if (!modprobe || run_tool(value_strings((const char *[]){
                                  modprobe, "--all", "--show-depends", "-C", "/dev/null", "-d",
                                  root, "-S", release, "virtio_pci", "virtio_net", "virtio_console",
                                  "9pnet_virtio", "9p", "overlay", nullptr}),
                              nullptr, &stderr_text, err) < 0)
        return nullptr;
    autovalue struct value *lines = text_split(buffer_get_text(&stderr_text), '\n');
    struct value *boot_modules = value_list();
    LIST_EACH (line, lines) {
        if (!text_starts_with(value_get_text(line), "insmod "))
            continue;
        autofree char *path = text_trim(value_get_text(line) + strlen("insmod "));
        if (!list_has_text(boot_modules, path))
            list_add(boot_modules, value_string(path));
    }
    return boot_modules;
}

struct kernel *kernel_open(const char *image, struct error *err)
{
    scoped(kernel) struct kernel *kernel = xcalloc(1, sizeof *kernel);
    autofree char *release = read_release(image, err);
    kernel->image = release ? path_resolve(image, err) : nullptr;
    autofree char *root = kernel->image ? find_module_root(kernel->image, release, err) : nullptr;
    if (!root)
        return nullptr;
    autofree char *modules = xasprintf("%s/lib/modules/%s", root, release);
    kernel->modules = path_resolve(modules, err);
    kernel->boot_modules = kernel->modules ? list_boot_modules(root, release, err) : nullptr;
    if (kernel->boot_modules)
        return STEAL(kernel);
    if (!err->hint)
        error_hint(err,
                   "a guest's kernel needs virtio, 9p and overlayfs, which \"cloud\" ones lack");
    error_wrap(err, "the kernel %s", image);
    return nullptr;
}

static int compare_newest_first(const void *left, const void *right)
{
    return strverscmp(value_get_text(*(struct value *const *)right),
                      value_get_text(*(struct value *const *)left));
}

struct kernel *kernel_find(const char *root)
{
    autoerror struct error ignored = {0};
    autofree char *boot = path_join(root, "boot");
    autovalue struct value *names = directory_list(boot, &ignored);
    list_sort(names, compare_newest_first);
    LIST_EACH (name, names) {
        autofree char *image = path_join(boot, value_get_text(name));
        struct kernel *kernel = text_starts_with(value_get_text(name), "vmlinuz-")
                                    ? kernel_open(image, &ignored)
                                    : nullptr;
        if (kernel)
            return kernel;
    }
    return nullptr;
}

/* Writes the compressed kernel inside `image` next to `output`, and returns the command that
 * decompresses it. */
static struct value *extract_payload(const char *image, const char *output)
{
    static const char *const formats[][3] = {{"\xfd\x37zXZ", "xz", "xz"},
                                             {"\x28\xb5\x2f\xfd", "zstd", "zst"}};
    autoerror struct error ignored = {0};
    autobuffer struct buffer file = {0};
    uint32_t offset[2]; /* offset and length, whose last four bytes are a size */
    if (file_read(image, 256 << 20, &file, &ignored) < 0 ||
        file.length < PAYLOAD_OFFSET + sizeof offset)
        return nullptr;
    memcpy(offset, file.data + PAYLOAD_OFFSET, sizeof offset);
    size_t start = ((uint8_t)file.data[SETUP_SECTORS] + 1UL) * SECTOR + offset[0];
    if (offset[1] < SECTOR || start + offset[1] > file.length)
        return nullptr;
    for (size_t i = 0; i < ARRAY_LEN(formats); i++) {
        autofree char *compressed_path = xasprintf("%s.%s", output, formats[i][2]);
        if (text_starts_with(file.data + start, formats[i][0]) &&
            file_write(compressed_path, file.data + start, offset[1] - 4, &ignored) == 0)
            return value_strings((const char *[]){formats[i][1], "-d", compressed_path, nullptr});
    }
    return nullptr;
}

static bool has_direct_entry(const char *path)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    Elf64_Phdr notes;
    size_t end = 0;
    if (elf_find_segment(fd, PT_NOTE, &notes) <= 0 || ckd_add(&end, notes.p_offset, notes.p_filesz))
        return false;
    struct {
        Elf64_Nhdr header;
        char name[4];
    } note;
    for (size_t offset = notes.p_offset; offset < end;) {
        if (pread(fd, &note, sizeof note, (off_t)offset) != sizeof note)
            return false;
        if (note.header.n_type == XEN_NOTE_PVH_ENTRY && memcmp(note.name, "Xen", 4) == 0)
            return true;
        offset += sizeof note.header + (note.header.n_namesz + 3UL) / 4 * 4 +
                  (note.header.n_descsz + 3UL) / 4 * 4;
    }
    return false;
}

bool kernel_unpack(const char *image, const char *output)
{
    autoerror struct error ignored = {0};
    struct value *command = extract_payload(image, output);
    return command && run_tool(command, nullptr, nullptr, &ignored) == 0 &&
           has_direct_entry(output);
}

void kernel_destroy(struct kernel *kernel)
{
    if (!kernel)
        return;
    free(kernel->image);
    free(kernel->modules);
    value_unref(kernel->boot_modules);
    free(kernel);
}
