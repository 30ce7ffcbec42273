/* What a run records about a node and its machine. */
#include "operation.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/netem/offloads.h"
#include "facts/facts.h"
#include "files/files.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { ID_DIGITS = 16, MAX_STATUS_BYTES = 256 << 20 };

static const char dpkg_status[] = "/var/lib/dpkg/status";

static struct value *read_line_value(const char *path)
{
    autofree char *line = read_first_line(path);
    return line && *line ? value_string(line) : nullptr;
}

static char *compute_machine_stamp(void)
{
    static const char *const marker_files[] = {dpkg_status,
                                               "/etc/os-release",
                                               "/var/lib/rpm/Packages",
                                               "/var/lib/rpm/rpmdb.sqlite",
                                               "/var/lib/rpm/rpmdb.sqlite-wal",
                                               "/var/lib/rpm/Packages.db"};
    autofree char *boot_id =
        read_first_line("/proc/sys/kernel/random/boot_id") ?: text_random_hex(32);
    struct buffer stamp = {0};
    buffer_add_text(&stamp, boot_id);
    for (size_t i = 0; i < ARRAY_LEN(marker_files); i++) {
        struct stat status;
        if (stat(marker_files[i], &status) == 0)
            buffer_printf(&stamp, " %jd@%jd.%ld", (intmax_t)status.st_size,
                          (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    }
    return buffer_steal(&stamp);
}

static struct value *describe_device(const char *device)
{
    autofree char *mtu = xasprintf("/sys/class/net/%s/mtu", device);
    autofree char *speed = xasprintf("/sys/class/net/%s/speed", device);
    autofree char *link = xasprintf("/sys/class/net/%s/device/driver", device);
    autofree char *driver = realpath(link, nullptr);
    return MAP({"name", value_string(device)}, {"mtu", read_line_value(mtu)},
               {"speed_mbit", read_line_value(speed)},
               {"driver", value_string(driver ? path_get_basename(driver) : nullptr)});
}

int serve_describe_node(struct request *, const struct describe_node_request *args,
                        struct node_description *reply, struct error *)
{
    struct utsname system = {0};
    uname(&system);
    const char *device = args->device;
    struct value *kernel = MAP(
        {"release", value_string(system.release)}, {"version", value_string(system.version)},
        {"tcp_congestion_control", read_line_value("/proc/sys/net/ipv4/tcp_congestion_control")});
    struct value *hardware = MAP({"usable_cpus", value_int(count_cores())},
                                 {"usable_memory_bytes", value_int(get_usable_memory())},
                                 {"network_device", device ? describe_device(device) : nullptr});
    reply->machine_stamp = MESSAGE_OWN(reply, compute_machine_stamp());
    reply->kernel = MESSAGE_OWN(reply, kernel);
    reply->hardware = MESSAGE_OWN(reply, hardware);
    reply->offloads = device ? MESSAGE_OWN(reply, device_get_all_offloads(device)) : nullptr;
    return 0;
}

static struct value *describe_hardware(void)
{
    struct utsname system = {0};
    struct sysinfo state = {0};
    uname(&system);
    sysinfo(&state);
    autovalue struct value *cpu = read_key_value_file("/proc/cpuinfo", ':');
    autovalue struct value *counts = get_processor_facts();
    return MAP(
        {"architecture", value_string(system.machine)},
        {"cpu", value_ref(map_get(cpu, "model name") ?: map_get(cpu, "CPU part"))},
        {"cpus", value_ref(map_get(counts, "processor_vcpus"))},
        {"sockets", value_ref(map_get(counts, "processor_count"))},
        {"threads_per_core", value_ref(map_get(counts, "processor_threads_per_core"))},
        {"governor", read_line_value("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")},
        {"memory_bytes", value_int((int64_t)(state.totalram * state.mem_unit))},
        {"vendor", read_line_value("/sys/class/dmi/id/sys_vendor")},
        {"product", read_line_value("/sys/class/dmi/id/product_name")});
}

static struct value *describe_distribution(void)
{
    autovalue struct value *facts = get_distribution_facts();
    return MAP({"name", value_ref(map_get(facts, "distribution"))},
               {"version", value_ref(map_get(facts, "distribution_version"))},
               {"description", value_ref(map_get(map_get(facts, "lsb"), "description"))});
}

static char *get_field(const char *paragraph, const char *heading)
{
    const char *cursor = strstr(paragraph, heading);
    cursor = cursor ? cursor + strlen(heading) : "";
    return xstrndup(cursor, strcspn(cursor, "\n"));
}

/* A name occurs twice for a second architecture, and under rpm for a second kernel. */
static void add_package(struct value *packages, const char *name, const char *architecture,
                        const char *version)
{
    autofree char *key =
        map_get(packages, name) ? xasprintf("%s:%s", name, architecture) : xstrdup(name);
    const char *existing = map_get_text(packages, key);
    map_set(packages, key, value_printf("%s%s%s", existing ?: "", existing ? " " : "", version));
}

/* Reads the database directly, since dpkg-query takes ten times as long. */
static struct value *list_dpkg(void)
{
    autobuffer struct buffer status = {0};
    autoerror struct error ignored = {0};
    buffer_add_char(&status, '\n');
    if (file_read(dpkg_status, MAX_STATUS_BYTES, &status, &ignored) < 0 || status.length == 1)
        return nullptr;
    struct value *packages = value_map();
    for (char *paragraph = status.data, *end = nullptr; paragraph;
         paragraph = end ? end + 1 : nullptr) {
        end = strstr(paragraph, "\n\n");
        if (end)
            *end = '\0';
        autofree char *state = get_field(paragraph, "\nStatus: ");
        autofree char *name = get_field(paragraph, "\nPackage: ");
        autofree char *architecture = get_field(paragraph, "\nArchitecture: ");
        autofree char *version = get_field(paragraph, "\nVersion: ");
        if (text_ends_with(state, " installed"))
            add_package(packages, name, architecture, version);
    }
    return packages;
}

static struct value *list_rpm(void)
{
    autovalue struct value *argv = value_strings((const char *const[]){
        "/bin/sh", "-c",
        "rpm -qa --nodigest --nosignature --qf '%{NAME} %{ARCH} %{EVR}\\n' | LC_ALL=C sort",
        nullptr});
    scoped_utility struct utility rpm = {argv};
    autoerror struct error ignored = {0};
    if (utility_run(&rpm, &ignored) != 0 || rpm.out.length == 0)
        return nullptr;
    struct value *packages = value_map();
    autovalue struct value *lines = text_split(rpm.out.data, '\n');
    LIST_EACH (line, lines) {
        autovalue struct value *words = text_split(value_get_text(line), ' ');
        if (value_get_count(words) == 3)
            add_package(packages, value_get_text(list_get(words, 0)),
                        value_get_text(list_get(words, 1)), value_get_text(list_get(words, 2)));
    }
    return packages;
}

int serve_describe_machine(struct request *, const struct describe_machine_request *args,
                           struct machine_description *reply, struct error *err)
{
    reply->hardware = MESSAGE_OWN(reply, describe_hardware());
    reply->distribution = MESSAGE_OWN(reply, describe_distribution());
    autovalue struct value *packages = list_dpkg() ?: list_rpm();
    if (!packages)
        return 0;
    scoped(digest) struct digest *digest = digest_create("sha256", err);
    MAP_EACH (entry, packages) {
        digest_add(digest, entry->key->string.text, entry->key->string.length + 1);
        digest_add(digest, entry->value->string.text, entry->value->string.length + 1);
    }
    char *id = MESSAGE_OWN(reply, digest_finish_hex(digest));
    id[ID_DIGITS] = '\0';
    reply->packages_id = id;
    if (!list_has_text(args->known_packages_ids, id))
        reply->packages = MESSAGE_OWN(reply, value_ref(packages));
    return 0;
}
