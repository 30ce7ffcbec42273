/* Internals of the `vm` provider, whose nodes are QEMU guests that boot a distribution kernel over
 * the machine's own files.
 *
 * The supervisor has one process per guest, which runs its QEMU and relays controller connections
 * to its serial ports, and one switch process for the experiment network. They use no network
 * sockets, and need neither root nor a namespace. */
#pragma once

#include "../layout.h"
#include "../supervisor.h"

#include <elf.h>

/* Maximum concurrent controller connections per guest, such as `deploy` and `exec`. */
constexpr int CONTROL_PORTS = 4;

/* A guest prints this on its console just before its agent starts. */
#define READY_MARK "e2c: the node is up"

/* kernel.c */

struct kernel {
    char *image;
    char *modules;              /* module directory, named after the release */
    struct value *boot_modules; /* module files needed to boot, in load order */
};

/* Returns the kernel path for `choice`: a path (relative to `directory`), a release in /boot, or
 * NULL. */
NEVER_NULL char *kernel_resolve_path(const char *choice, const char *directory);

/* Opens the kernel file `image` and locates its modules. */
[[nodiscard]] struct kernel *kernel_open(const char *image, struct error *err);

/* Returns the newest readable kernel in `root`/boot that can boot a guest, or NULL. */
struct kernel *kernel_find(const char *root);

void kernel_destroy(struct kernel *kernel);
DEFINE_SCOPED(kernel, kernel_destroy)

/* Decompresses `image` to `output` if QEMU can boot that form, and returns true if it did. An
 * emulated processor takes several times longer to decompress it than for the rest of the boot. */
bool kernel_unpack(const char *image, const char *output);

/* fetch.c: the user's cache of unpacked distribution packages. */

enum cached_package { CACHED_KERNEL, CACHED_BUSYBOX };

/* Returns the directory of `item` in the cache, whether or not it exists. */
NEVER_NULL char *cache_get_path(enum cached_package item);

/* Downloads and unpacks `item`, unless it is cached. */
[[nodiscard]] int cache_fill(enum cached_package item, struct error *err);

/* tools.c */

/* Runs `words` in `directory`; a failure includes the program's stderr. Takes ownership of
 * `words`. */
[[nodiscard]] int run_tool(struct value *words, const char *directory, struct buffer *out,
                           struct error *err);

/* Returns the path of program `name`, or fails with a hint to install `package`. */
[[nodiscard]] char *require_program(const char *name, const char *package, struct error *err);

/* Like require_program(), but stores the absolute path in `settings` under `key`. */
[[nodiscard]] int choose_program(struct value *settings, const char *key, const char *name,
                                 const char *package, struct error *err);

/* Sets "qemu" and "modprobe" in `settings`: the required programs that e2c cannot download. */
[[nodiscard]] int choose_required_programs(struct value *settings, struct error *err);

/* Reads the first segment of `type` into `segment`. Returns 1 if found, 0 if not, or -1 if `fd` is
 * not a 64-bit ELF file. */
[[nodiscard]] int elf_find_segment(int fd, uint32_t type, Elf64_Phdr *segment);

/* Returns the path of an installed or cached busybox, or NULL. */
char *busybox_find(void);

/* Fails with the reason if this user cannot use KVM. */
[[nodiscard]] int kvm_check(struct error *err);

/* doctor.c */

void vm_report_prerequisites(doctor_report *report, void *context);

/* initrd.c */

[[nodiscard]] int initrd_write(const char *path, const struct supervisor *supervisor,
                               struct error *err);

/* switch.c */

/* Forwards frames between the datagram sockets `fds`, one per node of `supervisor`. */
[[noreturn]] void switch_run(const struct supervisor *supervisor, const int *fds);

/* relay.c */

/* Returns the socket path of serial `port` of guest `index`, relative to the supervisor's
 * directory. */
NEVER_NULL char *relay_get_port_path(size_t index, int port);

/* Connects each controller that `listener` accepts to a free port of guest `index`, until `stop_fd`
 * is readable. */
void relay_run(size_t index, int listener, int stop_fd);

extern const struct supervisor_ops vm_supervisor_ops;
