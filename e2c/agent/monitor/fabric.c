/* InfiniBand and Omni-Path ports, and Lustre. */
#include "source.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <string.h>

/* The value at which a 32-bit counter of an old adapter saturates, until it is reset. */
constexpr double SATURATED = 4294967295.0;

static const struct {
    enum metric metric;
    const char *file;
    double scale; /* data is counted in words of 4 bytes */
    const char *total;
} port_counters[] = {
    {METRIC_IB_RECEIVED, "port_rcv_data", 4, "infiniband_received_bytes"},
    {METRIC_IB_SENT, "port_xmit_data", 4, "infiniband_sent_bytes"},
    {METRIC_IB_PACKETS_RECEIVED, "port_rcv_packets", 1},
    {METRIC_IB_PACKETS_SENT, "port_xmit_packets", 1},
};

static void find_ports(struct sample *sample, struct value *ports)
{
    autovalue struct value *directories = sample_glob(sample, "/sys/class/infiniband/*/ports/*");
    LIST_EACH (item, directories) {
        const char *directory = value_get_text(item);
        const char *device = directory + strlen("/sys/class/infiniband/");
        struct value *name = value_printf("%.*s:%s", (int)strcspn(device, "/"), device,
                                          path_get_basename(directory));
        list_add(ports, MAP({"folder", value_ref(item)}, {"name", name}));
    }
}

static const char *read_ports(struct sample *sample, const struct value *ports)
{
    bool has_any = false;
    LIST_EACH (port, ports) {
        for (size_t i = 0; i < ARRAY_LEN(port_counters); i++) {
            double reading = sample_read_number(
                sample, "%s/counters/%s", map_get_text(port, "folder"), port_counters[i].file);
            if (isnan(reading) || reading == SATURATED)
                continue;
            double amount =
                sample_put_rate(sample, port_counters[i].metric, map_get_text(port, "name"),
                                reading * port_counters[i].scale);
            if (port_counters[i].total)
                sample_add_total(sample, port_counters[i].total, amount);
            has_any = true;
        }
    }
    if (has_any)
        return nullptr;
    return value_get_count(ports) ? "no port has counters that count" : "no InfiniBand device";
}

const struct source infiniband_source = {find_ports, read_ports};

/* A mount's directory is named FILESYSTEM-ADDRESS. Lustre 2.12 moved the files to debugfs. */
static void find_mounts(struct sample *sample, struct value *mounts)
{
    static const char *const patterns[] = {"/proc/fs/lustre/llite/*/stats",
                                           "/sys/kernel/debug/lustre/llite/*/stats"};
    autovalue struct value *used_names = value_list();
    for (size_t i = 0; i < ARRAY_LEN(patterns) && value_get_count(mounts) == 0; i++) {
        autovalue struct value *paths = sample_glob(sample, patterns[i]);
        LIST_EACH (path, paths) {
            autofree char *directory = path_get_parent(value_get_text(path));
            const char *full_name = path_get_basename(directory);
            const char *dash = strrchr(full_name, '-') ?: strchr(full_name, '\0');
            autofree char *name = xstrndup(full_name, (size_t)(dash - full_name));
            list_add(mounts, MAP({"path", value_ref(path)},
                                 {"name", value_string(list_has_text(used_names, name) ? full_name
                                                                                       : name)}));
            list_add(used_names, value_string(name));
        }
    }
}

struct lustre_counts {
    double read;
    double written;
    double operations;
};

/* Lines are "NAME COUNT samples [UNIT] MIN MAX SUM", and one that would count 0 is left out. */
static struct lustre_counts count_lustre(char *text)
{
    /* These duplicate read_bytes and write_bytes. */
    static const char *const duplicates[] = {"read", "write", "osc_read", "osc_write", nullptr};
    struct lustre_counts counts = {0};
    for (char *line = nullptr; (line = strsep(&text, "\n"));) {
        const char *name = strsep(&line, " \t");
        const char *unit_end = line && strstr(line, " samples ") ? strchr(line, ']') : nullptr;
        if (!unit_end || text_is_one_of(name, duplicates))
            continue;
        double count = NAN;
        double sizes[3];
        numbers_read(line, &count, 1);
        numbers_read(unit_end + 1, sizes, ARRAY_LEN(sizes));
        counts.operations += count;
        if (text_equal(name, "read_bytes"))
            counts.read = sizes[2];
        if (text_equal(name, "write_bytes"))
            counts.written = sizes[2];
    }
    return counts;
}

[[nodiscard]] static bool read_mount(struct sample *sample, const struct value *mount)
{
    char *text = sample_read(sample, "%s", map_get_text(mount, "path"));
    if (!text)
        return false;
    const char *name = map_get_text(mount, "name");
    struct lustre_counts counts = count_lustre(text);
    sample_add_total(sample, "lustre_read_bytes",
                     sample_put_rate(sample, METRIC_LUSTRE_READ, name, counts.read));
    sample_add_total(sample, "lustre_written_bytes",
                     sample_put_rate(sample, METRIC_LUSTRE_WRITTEN, name, counts.written));
    sample_put_rate(sample, METRIC_LUSTRE_OPERATIONS, name, counts.operations);
    return true;
}

[[nodiscard]] static bool read_lnet(struct sample *sample)
{
    enum { SENT_BYTES = 7, RECEIVED_BYTES, FIELDS };
    const char *text = sample_read(sample, "/proc/sys/lnet/stats")
                           ?: sample_read(sample, "/sys/kernel/debug/lnet/stats");
    double field[FIELDS];
    numbers_read(text ?: "", field, FIELDS);
    sample_put_rate(sample, METRIC_LNET_RECEIVED, "", field[RECEIVED_BYTES]);
    sample_put_rate(sample, METRIC_LNET_SENT, "", field[SENT_BYTES]);
    return text != nullptr;
}

static const char *read_lustre(struct sample *sample, const struct value *mounts)
{
    bool has_any = read_lnet(sample);
    LIST_EACH (mount, mounts)
        has_any |= read_mount(sample, mount);
    if (has_any)
        return nullptr;
    autofree char *client = xasprintf("%s/sys/fs/lustre/llite", sample->root);
    return path_exists(client) ? "only root may read Lustre's counters here" : "no Lustre";
}

const struct source lustre_source = {find_mounts, read_lustre};
