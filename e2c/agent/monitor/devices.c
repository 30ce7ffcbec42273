/* Network devices and disks. One that has never been used has no rows. */
#include "source.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <net/if.h>
#include <string.h>

/* The numbers of a line of /proc/net/dev: these for receiving, then the same for sending. */
enum { BYTES, PACKETS, ERRORS, DROPS, SENT = 8, NETWORK_FIELDS = SENT + DROPS + 1 };

/* Those of /proc/diskstats, after the name. Sectors have 512 bytes on any disk. */
enum { READS, SECTORS_READ = 2, WRITES = 4, SECTORS_WRITTEN = 6, BUSY_MS = 9, DISK_FIELDS };

static void add_directory_names(const struct sample *sample, const char *pattern,
                                struct value *names)
{
    autovalue struct value *paths = sample_glob(sample, pattern);
    LIST_EACH (path, paths) {
        autofree char *directory = path_get_parent(value_get_text(path));
        list_add(names, value_string(path_get_basename(directory)));
    }
}

static void find_adapters(struct sample *sample, struct value *names)
{
    add_directory_names(sample, "/sys/class/net/*/device", names);
}

static bool is_up(struct sample *sample, const char *device)
{
    const char *flags = sample_read(sample, "/sys/class/net/%s/flags", device);
    return flags && strtoul(flags, nullptr, 16) & IFF_UP;
}

static void add_traffic_totals(struct sample *sample, const char *device,
                               const struct value *adapters, double received, double sent)
{
    if (text_equal(device, "lo")) {
        sample_add_total(sample, "loopback_bytes", sent);
        return;
    }
    /* A bond, a bridge or a VLAN counts an adapter's traffic again. */
    if (value_get_count(adapters) > 0 && !list_has_text(adapters, device))
        return;
    sample_add_total(sample, "network_received_bytes", received);
    sample_add_total(sample, "network_sent_bytes", sent);
}

static void drop_rows_from(struct sample *sample, size_t first)
{
    while (value_get_count(sample->rows) > first)
        list_remove(sample->rows, value_get_count(sample->rows) - 1);
}

static void put_device(struct sample *sample, const char *device, const double *field,
                       const struct value *adapters)
{
    size_t first_row = value_get_count(sample->rows);
    double received = sample_put_rate(sample, METRIC_NETWORK_RECEIVED, device, field[BYTES]);
    double sent = sample_put_rate(sample, METRIC_NETWORK_SENT, device, field[SENT + BYTES]);
    sample_put_rate(sample, METRIC_NETWORK_PACKETS_RECEIVED, device, field[PACKETS]);
    sample_put_rate(sample, METRIC_NETWORK_PACKETS_SENT, device, field[SENT + PACKETS]);
    sample_put_rate(sample, METRIC_NETWORK_ERRORS, device, field[ERRORS] + field[SENT + ERRORS]);
    sample_put_rate(sample, METRIC_NETWORK_DROPS, device, field[DROPS] + field[SENT + DROPS]);
    if (field[BYTES] + field[SENT + BYTES] > 0 || is_up(sample, device))
        add_traffic_totals(sample, device, adapters, received, sent);
    else
        drop_rows_from(sample, first_row);
}

/* True for the veth pair of the user-space emulator: see netem/taps.c. */
static bool is_emulator_device(const char *device)
{
    return text_starts_with(device, "e2c");
}

static const char *read_network(struct sample *sample, const struct value *adapters)
{
    autofree char *text = xstrdup(sample_read(sample, "/proc/net/dev"));
    char *rest = text;
    for (char *line = nullptr; (line = strsep(&rest, "\n"));) {
        char *colon = strrchr(line, ':');
        if (!colon)
            continue;
        *colon = '\0';
        double field[NETWORK_FIELDS];
        numbers_read(colon + 1, field, NETWORK_FIELDS);
        const char *device = line + strspn(line, " ");
        if (!is_emulator_device(device))
            put_device(sample, device, field, adapters);
    }
    return text ? nullptr : "/proc/net/dev cannot be read";
}

const struct source network_source = {find_adapters, read_network, read_network};

static void find_disks(struct sample *sample, struct value *names)
{
    add_directory_names(sample, "/sys/block/*/stat", names);
}

/* I/O to these also goes to a real disk, or to none. */
static bool is_virtual(const char *disk)
{
    static const char *const kinds[] = {"dm-", "md", "loop", "ram", "zram", "bcache", "drbd"};
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (text_starts_with(disk, kinds[i]))
            return true;
    }
    return false;
}

static void put_transfers(struct sample *sample, const char *disk, double read, double written)
{
    read = sample_put_rate(sample, METRIC_DISK_READ, disk, read);
    written = sample_put_rate(sample, METRIC_DISK_WRITTEN, disk, written);
    if (!is_virtual(disk)) {
        sample_add_total(sample, "disk_read_bytes", read);
        sample_add_total(sample, "disk_written_bytes", written);
    }
}

static void put_disk(struct sample *sample, const char *disk, const double *field)
{
    size_t first_row = value_get_count(sample->rows);
    put_transfers(sample, disk, 512 * field[SECTORS_READ], 512 * field[SECTORS_WRITTEN]);
    sample_put_rate(sample, METRIC_DISK_OPERATIONS, disk, field[READS] + field[WRITES]);
    struct counter_delta busy =
        sample_update_counter(sample, METRIC_DISK_BUSY, disk, field[BUSY_MS], 0);
    double percent = busy.amount / 10 / busy.seconds;
    if (busy.seconds >= MIN_TIMED_INTERVAL_SECONDS)
        sample_put(sample, METRIC_DISK_BUSY, disk, percent > 100 ? 100 : percent);
    if (field[READS] + field[WRITES] == 0)
        drop_rows_from(sample, first_row);
}

static const char *read_disks(struct sample *sample, const struct value *disks)
{
    bool has_any = false;
    char *rest = sample_read(sample, "/proc/diskstats");
    for (char *line = nullptr; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " 0123456789");
        char *disk = strsep(&line, " ");
        for (char *slash = disk; (slash = strchr(slash, '/'));)
            *slash = '!'; /* as /sys writes it */
        if (!line || !list_has_text(disks, disk))
            continue;
        double field[DISK_FIELDS];
        numbers_read(line, field, DISK_FIELDS);
        put_disk(sample, disk, field);
        has_any |= field[READS] + field[WRITES] > 0;
    }
    return has_any ? nullptr : "no disk is in use";
}

static const char *read_node_disk(struct sample *sample, const struct value *)
{
    const struct usage *usage = sample->node;
    if (!usage->has_io)
        return "the kernel does not count each process's reads and writes";
    put_transfers(sample, "all", usage->counters[COUNTER_READ_BYTES],
                  usage->counters[COUNTER_WRITTEN_BYTES]);
    return nullptr;
}

const struct source disk_source = {find_disks, read_disks, read_node_disk};
