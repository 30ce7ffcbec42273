/* Ansible's common facts, without their "ansible_" prefix. */
#include "facts.h"

#include "../accounts.h"
#include "../identity.h"
#include "../operation.h"
#include "e2c/base/environment.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <sched.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

struct value *read_file_lines(const char *path)
{
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    if (file_read(path, 8 << 20, &text, &ignored) < 0)
        return value_list();
    return text_split(buffer_get_text(&text), '\n');
}

char *read_first_line(const char *path)
{
    autovalue struct value *lines = read_file_lines(path);
    return xstrdup(value_get_text(list_get(lines, 0)));
}

/* Splits "key SEPARATOR value", stripping blanks and quotes. Returns false if `line` has another
 * form. */
static bool split_setting(const char *line, char separator, char **key, char **value)
{
    const char *cursor = strchr(line, separator);
    if (!cursor)
        return false;
    autofree char *left = xstrndup(line, (size_t)(cursor - line));
    autofree char *right = text_trim(cursor + 1);
    size_t length = strlen(right);
    bool is_quoted = length >= 2 && strchr("\"'", right[0]) && right[length - 1] == right[0];
    *key = text_trim(left);
    *value = is_quoted ? xstrndup(right + 1, length - 2) : STEAL(right);
    return true;
}

struct value *read_key_value_file(const char *path, char separator)
{
    struct value *settings = value_map();
    autovalue struct value *lines = read_file_lines(path);
    LIST_EACH (line, lines) {
        autofree char *key = nullptr;
        autofree char *value = nullptr;
        if (split_setting(value_get_text(line), separator, &key, &value))
            map_set(settings, key, value_string(value));
    }
    return settings;
}

static void add_all(struct value *facts, struct value *additions)
{
    map_update(facts, additions);
    value_unref(additions);
}

/* A static program has no resolver, so the FQDN comes from /etc/hosts. */
static char *find_fqdn(const char *name)
{
    autofree char *prefix = xasprintf("%s.", name);
    autovalue struct value *lines = strchr(name, '.') ? nullptr : read_file_lines("/etc/hosts");
    LIST_EACH (line, lines) {
        const char *cursor = value_get_text(line);
        for (; *(cursor += strspn(cursor, " \t")) && *cursor != '#';
             cursor += strcspn(cursor, " \t")) {
            if (text_starts_with(cursor, prefix))
                return xstrndup(cursor, strcspn(cursor, " \t"));
        }
    }
    return xstrdup(name);
}

static struct value *get_system_facts(void)
{
    struct utsname system = {0};
    struct sysinfo state = {0};
    uname(&system);
    sysinfo(&state);
    autofree char *fqdn = find_fqdn(system.nodename);
    autofree char *init = read_first_line("/proc/1/comm");
    const char *dot = strchr(fqdn, '.');
    return MAP(
        {"hostname", value_bytes(system.nodename, strcspn(system.nodename, "."))},
        {"nodename", value_string(system.nodename)}, {"fqdn", value_string(fqdn)},
        {"domain", value_string(dot ? dot + 1 : "")}, {"system", value_string(system.sysname)},
        {"kernel", value_string(system.release)}, {"kernel_version", value_string(system.version)},
        {"machine", value_string(system.machine)}, {"architecture", value_string(system.machine)},
        {"userspace_bits", value_printf("%zu", 8 * sizeof(void *))},
        {"service_mgr", value_string(text_equal(init, "systemd") ? "systemd" : "service")},
        {"uptime_seconds", value_int(state.uptime)});
}

static const struct linux_distribution {
    const char *id;
    const char *name;
    const char *family;
    const char *package_manager;
} distributions[] = {
    {"debian", "Debian", "Debian", "apt"},       {"ubuntu", "Ubuntu", "Debian", "apt"},
    {"raspbian", "Debian", "Debian", "apt"},     {"rhel", "RedHat", "RedHat", "dnf"},
    {"centos", "CentOS", "RedHat", "dnf"},       {"rocky", "Rocky", "RedHat", "dnf"},
    {"almalinux", "AlmaLinux", "RedHat", "dnf"}, {"fedora", "Fedora", "RedHat", "dnf"},
    {"amzn", "Amazon", "RedHat", "dnf"},         {"sles", "SLES", "Suse", "zypper"},
    {"suse", "SUSE", "Suse", "zypper"},          {"arch", "Archlinux", "Archlinux", "pacman"},
    {"alpine", "Alpine", "Alpine", "apk"},
};

static const struct linux_distribution *find_distribution(const char *ids)
{
    autovalue struct value *words = text_split(ids ? ids : "", ' ');
    for (size_t i = 0; i < ARRAY_LEN(distributions); i++) {
        if (list_has_text(words, distributions[i].id))
            return &distributions[i];
    }
    return nullptr;
}

struct value *get_distribution_facts(void)
{
    autovalue struct value *release = read_key_value_file("/etc/os-release", '=');
    const struct linux_distribution *exact_match = find_distribution(map_get_text(release, "ID"));
    const struct linux_distribution *family_match =
        exact_match ?: find_distribution(map_get_text(release, "ID_LIKE"));
    const char *name = exact_match ? exact_match->name : map_get_text(release, "NAME") ?: "NA";
    const char *codename = map_get_text(release, "VERSION_CODENAME") ?: "NA";

    /* Only this file has Debian's point release. */
    autofree char *point_release =
        text_equal(name, "Debian") ? read_first_line("/etc/debian_version") : nullptr;
    const char *version_id = map_get_text(release, "VERSION_ID") ?: "NA";
    const char *version =
        point_release && isdigit((unsigned char)*point_release) ? point_release : version_id;
    autovalue struct value *major = value_bytes(version, strcspn(version, "."));
    const char *manager = family_match ? family_match->package_manager : "unknown";
    if (text_equal(manager, "dnf") && !path_exists("/usr/bin/dnf"))
        manager = "yum";
    struct value *lsb =
        MAP({"id", value_string(name)}, {"codename", value_string(codename)},
            {"description", value_ref(map_get(release, "PRETTY_NAME"))},
            {"release", value_string(version_id)}, {"major_release", value_ref(major)});
    return MAP({"distribution", value_string(name)},
               {"distribution_version", value_string(version)},
               {"distribution_major_version", value_ref(major)},
               {"distribution_release", value_string(codename)},
               {"os_family", value_string(family_match ? family_match->family : name)},
               {"pkg_mgr", value_string(manager)}, {"lsb", lsb});
}

struct value *get_processor_facts(void)
{
    struct value *described = value_list();
    autovalue struct value *sockets = value_map();
    int64_t threads = 0;
    int64_t cores = 1;
    int64_t siblings = 1;
    autovalue struct value *lines = read_file_lines("/proc/cpuinfo");
    LIST_EACH (line, lines) {
        autofree char *key = nullptr;
        autofree char *value = nullptr;
        if (!split_setting(value_get_text(line), ':', &key, &value))
            continue;
        threads += text_equal(key, "processor");
        if (text_is_one_of(key,
                           (const char *const[]){"processor", "vendor_id", "model name", nullptr}))
            list_add(described, value_string(value));
        else if (text_equal(key, "physical id"))
            map_set(sockets, value, value_null());
        else if (text_equal(key, "cpu cores"))
            cores = strtol(value, nullptr, 10) ?: 1;
        else if (text_equal(key, "siblings"))
            siblings = strtol(value, nullptr, 10);
    }
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return MAP({"processor", described},
               {"processor_count", value_int((int64_t)value_get_count(sockets) ?: threads)},
               {"processor_cores", value_int(cores)},
               {"processor_threads_per_core", value_int(siblings / cores ?: 1)},
               {"processor_vcpus", value_int(threads)},
               {"processor_nproc", value_int(is_known ? CPU_COUNT(&allowed) : threads)});
}

static int64_t get_megabytes(const struct value *memory, const char *key)
{
    return strtoll(map_get_text(memory, key) ?: "0", nullptr, 10) / 1024;
}

static struct value *describe_usage(int64_t total, int64_t unused)
{
    return MAP({"total", value_int(total)}, {"used", value_int(total - unused)},
               {"free", value_int(unused)});
}

static struct value *get_memory_facts(void)
{
    autovalue struct value *memory = read_key_value_file("/proc/meminfo", ':');
    int64_t total = get_megabytes(memory, "MemTotal");
    int64_t unused = get_megabytes(memory, "MemFree");
    int64_t caches = get_megabytes(memory, "Cached") + get_megabytes(memory, "Buffers");
    int64_t swap = get_megabytes(memory, "SwapTotal");
    int64_t unused_swap = get_megabytes(memory, "SwapFree");
    return MAP({"memtotal_mb", value_int(total)}, {"memfree_mb", value_int(unused)},
               {"swaptotal_mb", value_int(swap)}, {"swapfree_mb", value_int(unused_swap)},
               {"memory_mb", MAP({"real", describe_usage(total, unused)},
                                 {"nocache", describe_usage(total, unused + caches)},
                                 {"swap", describe_usage(swap, unused_swap)})});
}

/* Remote file systems are omitted, since statvfs() on an unresponsive one would hang. */
static struct value *list_mounts(void)
{
    struct value *mounts = value_list();
    autovalue struct value *lines = read_file_lines("/proc/mounts");
    LIST_EACH (line, lines) {
        autovalue struct value *words = text_split(value_get_text(line), ' ');
        struct statvfs fs_status;
        if (value_get_count(words) < 4 || !text_starts_with(value_get_text(line), "/dev/") ||
            statvfs(value_get_text(list_get(words, 1)), &fs_status) < 0)
            continue;
        list_add(
            mounts,
            MAP({"mount", value_ref(list_get(words, 1))}, {"device", value_ref(list_get(words, 0))},
                {"fstype", value_ref(list_get(words, 2))},
                {"options", value_ref(list_get(words, 3))},
                {"size_total", value_int((int64_t)(fs_status.f_frsize * fs_status.f_blocks))},
                {"size_available", value_int((int64_t)(fs_status.f_frsize * fs_status.f_bavail))}));
    }
    return mounts;
}

static struct value *get_date_time_facts(void)
{
    struct timespec now;
    struct tm local_time;
    struct tm utc_time;
    clock_gettime(CLOCK_REALTIME, &now);
    localtime_r(&now.tv_sec, &local_time);
    gmtime_r(&now.tv_sec, &utc_time);
    char text[256];
    size_t length =
        strftime(text, sizeof text, "%Y|%m|%A|%w|%W|%d|%H|%M|%S|%s|%s|%F|%T|%Y%m%dT%H%M%S|%Z|%z|",
                 &local_time);
    strftime(text + length, sizeof text - length, "%FT%T", &utc_time);
    static const char *const names[] = {"year",       "month",
                                        "weekday",    "weekday_number",
                                        "weeknumber", "day",
                                        "hour",       "minute",
                                        "second",     "epoch",
                                        "epoch_int",  "date",
                                        "time",       "iso8601_basic_short",
                                        "tz",         "tz_offset"};
    autovalue struct value *parts = text_split(text, '|');
    struct value *facts = value_map();
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        map_set(facts, names[i], value_ref(list_get(parts, i)));
    long micro = now.tv_nsec / 1000;
    map_set(facts, "iso8601", value_printf("%sZ", text + length));
    map_set(facts, "iso8601_micro", value_printf("%s.%06ldZ", text + length, micro));
    map_set(facts, "iso8601_basic",
            value_printf("%s%06ld", map_get_text(facts, "iso8601_basic_short"), micro));
    return facts;
}

static struct value *get_user_facts(const struct account *account)
{
    autoaccount struct account agent_account = {0};
    autoerror struct error ignored = {0};
    autofree char *id = xasprintf("%u", geteuid());
    if (!account)
        (void)account_find(id, &agent_account, &ignored);
    const struct account *user = account ?: &agent_account;
    autovalue struct value *changes = identity_get_variables(account);
    autovalue struct value *settings = environment_with(changes);
    struct value *environment = value_map();
    LIST_EACH (item, settings) {
        const char *text = value_get_text(item);
        size_t length = strcspn(text, "=");
        if (text[length])
            map_put(environment, value_bytes(text, length), value_string(text + length + 1));
    }
    return MAP({"user_id", value_string(user->name)}, {"user_uid", value_int(user->uid)},
               {"user_gid", value_int(user->gid)}, {"user_dir", value_string(user->home)},
               {"user_shell", value_string(user->shell)}, {"real_user_id", value_int(user->uid)},
               {"effective_user_id", value_int(user->uid)}, {"env", environment});
}

int serve_facts(struct request *request, const struct facts_request *args,
                struct facts_reply *reply, struct error *err)
{
    const struct account *account = nullptr;
    if (identity_resolve(request_get_options(request)->user, &account, err) < 0)
        return -1;
    struct value *facts = value_map();
    add_network_facts(facts, args->address);
    add_all(facts, get_system_facts());
    add_all(facts, get_distribution_facts());
    add_all(facts, get_processor_facts());
    add_all(facts, get_memory_facts());
    add_all(facts, get_user_facts(account));
    add_all(facts, MAP({"mounts", list_mounts()}, {"date_time", get_date_time_facts()}));
    reply->facts = MESSAGE_OWN(reply, facts);
    return 0;
}
