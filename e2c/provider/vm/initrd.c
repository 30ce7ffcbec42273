/* Builds the guests' initrd: busybox, a few modules, the agent, and a script that mounts the
 * machine's files under an in-memory overlay. All guests of a lease share it. */
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/transport/image.h"
#include "vm.h"

#include <string.h>
#include <sys/stat.h>

/* The kernel's command line gives $name, $address and $address6. Any failure ends process 1. */
static const char mount_machine[] =
    "#!/busybox sh\n"
    "set -e\n"
    "/busybox mkdir -p /bin /dev /proc /machine /changes /merged /new\n"
    "/busybox mount -t proc proc /proc\n"
    "/busybox --install -s /bin\n"
    "export PATH=/bin\n"
    "for module in /module-*; do [ ! -e $module ] || insmod $module; done\n"
    "mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 machine /machine\n"
    "mount -t tmpfs -o mode=755,size=80% changes /changes\n"
    "mkdir /changes/upper /changes/work\n"
    "mount -t overlay -o lowerdir=/machine,upperdir=/changes/upper,workdir=/changes/work"
    " overlay /merged\n"
    "mount --bind /merged /new\n"
    "mount -t proc proc /new/proc\n"
    "mount -t sysfs sysfs /new/sys\n"
    "mount -t devtmpfs devtmpfs /new/dev\n"
    "mkdir -p /new/dev/pts\n"
    "mount -t devpts -o gid=5,mode=620 devpts /new/dev/pts\n"
    "ln -s /proc/self/fd /new/dev/fd\n"
    "ln -s fd/0 /new/dev/stdin; ln -s fd/1 /new/dev/stdout; ln -s fd/2 /new/dev/stderr\n"
    "empty() { mkdir -p \"/new$1\"; mount -t tmpfs -o mode=$2,size=80% tmpfs \"/new$1\"; }\n"
    "show() { mkdir -p \"/new$2\"; mount --bind \"/merged$1\" \"/new$2\"; }\n"
    "empty /dev/shm 1777\n"
    "empty /run 755\n"
    "mkdir -m 1777 /new/run/lock; mkdir /new/run/sshd\n";

/* The gateway does not exist; the route is for programs that look for a default one. */
static const char join_network[] =
    "for file in /etc/*; do rm -f /new$file; cp -p $file /new$file; done\n"
    "echo $name > /new/etc/hostname\n"
    "echo $name > /proc/sys/kernel/hostname\n"
    "echo 0 2147483647 > /proc/sys/net/ipv4/ping_group_range\n"
    "echo 0 > /proc/sys/net/ipv6/conf/" NODE_DEVICE "/accept_dad\n"
    "echo 0 > /proc/sys/net/ipv6/conf/" NODE_DEVICE "/router_solicitations\n"
    "ip link set lo up\n"
    "ip link set " NODE_DEVICE " up\n"
    "ip address add $address broadcast + dev " NODE_DEVICE "\n"
    "ip address add $address6 dev " NODE_DEVICE "\n"
    "ip route add default via " NODE_GATEWAY "\n"
    "ip -6 route add default via " NODE_GATEWAY6 "\n";

/* Takes ownership of `words`. */
static void add_command(struct buffer *script, const char *start, struct value *words,
                        const char *end)
{
    buffer_add_text(script, start);
    LIST_EACH (word, words) {
        buffer_add_char(script, ' ');
        shell_add_quoted(script, value_get_text(word));
    }
    buffer_add_text(script, end);
    value_unref(words);
}

static void add_directories(struct buffer *script, const struct supervisor *supervisor)
{
    MAP_EACH (directory, supervisor->private_directories)
        add_command(script, "empty",
                    LIST(value_ref(directory->key),
                         value_printf("%o", (unsigned)value_as_int(directory->value, 0700))),
                    "\n");
    autovalue struct value *visible =
        layout_list_visible_directories(supervisor->input_directories);
    LIST_EACH (directory, visible)
        add_command(script, "show", LIST(value_ref(directory), value_ref(directory)), "\n");

    /* With the modules at their standard path, the kernel loads any driver on first use. */
    const char *modules = map_get_text(supervisor->settings, "modules");
    autofree char *library = realpath("/lib", nullptr);
    autofree char *resolved = realpath(modules, nullptr);
    add_command(script, "show",
                LIST(value_string(resolved ?: modules),
                     value_printf("%s/modules/%s", library ?: "/lib", path_get_basename(modules))),
                "\n");
    add_command(script, "echo", LIST(value_ref(map_get(supervisor->settings, "modprobe"))),
                " > /proc/sys/kernel/modprobe\n");
}

static void add_rdma(struct buffer *script, const struct value *settings)
{
    /* Soft-RoCE requests its checksum module too late for autoloading; newer kernels include it. */
    const struct value *modprobe = map_get(settings, "modprobe");
    add_command(script, "chroot /new", LIST(value_ref(modprobe)), " -q crc32_generic || true\n");
    add_command(script, "chroot /new", LIST(value_ref(modprobe)),
                " -a rdma_rxe rdma_ucm ib_uverbs\n");
    add_command(script, "chroot /new", LIST(value_ref(map_get(settings, "rdma"))),
                " link add rxe0 type rxe netdev " NODE_DEVICE "\n");
}

static void add_agent_start(struct buffer *script, const struct supervisor *supervisor)
{
    buffer_printf(script,
                  "until set -- /new/dev/vport*; [ $# = %d ]; do usleep 10000; done\n"
                  "ports=; for port; do ports=\"$ports --device=${port#/new}\"; done\n",
                  CONTROL_PORTS);
    buffer_add_text(script, "cp /agent /new/run/e2c-agent\n"
                            "ulimit -l unlimited; ulimit -H -n 524288\n"
                            "umount -l /merged /changes /machine\n"
                            "echo '" READY_MARK "'\n");
    add_command(
        script, "exec env -i",
        layout_build_environment(supervisor->private_directories, supervisor->input_directories),
        "");
    add_command(script, " /bin/switch_root /new",
                supervisor_build_agent_argv(supervisor, "/run/e2c-agent"), " $ports\n");
}

static void pad_archive(struct buffer *archive)
{
    buffer_add(archive, "\0\0\0", (4 - archive->length % 4) % 4);
}

/* One entry in cpio's "newc" format. */
static void add_entry(struct buffer *archive, const char *name, unsigned mode, const void *bytes,
                      size_t length)
{
    const size_t fields[] = {archive->length + 1, mode, 0, 0, 1, 0, length, 0, 0, 0, 0,
                             strlen(name) + 1,    0};
    buffer_add_text(archive, "070701");
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        buffer_printf(archive, "%08zx", fields[i]);
    buffer_add(archive, name, strlen(name) + 1);
    pad_archive(archive);
    buffer_add(archive, bytes, length);
    pad_archive(archive);
}

[[nodiscard]] static int add_copy(struct buffer *archive, const char *name, const char *path,
                                  struct error *err)
{
    static const char *const compressors[][2] = {{".xz", "xz"}, {".zst", "zstd"}, {".gz", "gzip"}};
    const char *compressor = nullptr;
    for (size_t i = 0; i < ARRAY_LEN(compressors); i++) {
        if (text_ends_with(path, compressors[i][0]))
            compressor = compressors[i][1];
    }
    autobuffer struct buffer content = {0};
    if (compressor ? run_tool(value_strings((const char *[]){compressor, "-dc", path, nullptr}),
                              nullptr, &content, err) < 0
                   : file_read(path, 64 << 20, &content, err) < 0)
        return -1;
    add_entry(archive, name, S_IFREG | 0755, content.data, content.length);
    return 0;
}

static void add_init(struct buffer *archive, const struct supervisor *supervisor)
{
    autobuffer struct buffer script = {0};
    buffer_add_text(&script, mount_machine);
    add_directories(&script, supervisor);
    buffer_add_text(&script, join_network);
    if (map_get(supervisor->settings, "rdma"))
        add_rdma(&script, supervisor->settings);
    add_agent_start(&script, supervisor);
    add_entry(archive, "init", S_IFREG | 0755, script.data, script.length);
}

int initrd_write(const char *path, const struct supervisor *supervisor, struct error *err)
{
    autobuffer struct buffer archive = {0};
    if (add_copy(&archive, "busybox", map_get_text(supervisor->settings, "busybox"), err) < 0)
        return -1;
    MAP_EACH (setting, supervisor->settings) {
        const char *key = value_get_text(setting->key);
        if (text_starts_with(key, "module-") &&
            add_copy(&archive, key, value_get_text(setting->value), err) < 0)
            return -1;
    }
    add_entry(&archive, "etc", S_IFDIR | 0755, "", 0);
    autovalue struct value *files =
        layout_generate_files(supervisor->indexes, supervisor->count, true);
    LIST_EACH (file, files) {
        const struct value *text = map_get(file, "text");
        add_entry(&archive, map_get_text(file, "path") + 1,
                  S_IFREG | (unsigned)map_get_int(file, "mode", 0), text->string.text,
                  text->string.length);
    }
    size_t length = 0;
    const void *agent = agent_image_get(&length);
    add_entry(&archive, "agent", S_IFREG | 0755, agent, length);
    add_init(&archive, supervisor);
    add_entry(&archive, "TRAILER!!!", 0, "", 0);
    return file_write(path, archive.data, archive.length, err);
}
