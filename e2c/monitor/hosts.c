/* Determines the nodes that `e2c monitor` covers, and their endpoints. */
#include "sample_stream.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/protocol/endpoint.h"
#include "e2c/provider/slurm.h"
#include "e2c/transport/ssh.h"

#include <ctype.h>
#include <string.h>
#include <sys/utsname.h>

enum { MAX_HOSTS = 100000, MAX_NODE_FILE_BYTES = 64 << 20 };

static const struct scheduler {
    const char *name;
    const char *job;  /* the variables that hold the job's id, */
    const char *list; /* its nodes, */
    const char *file; /* or a file whose lines start with them */
} schedulers[] = {
    {"slurm", "SLURM_JOB_ID", .list = "SLURM_JOB_NODELIST"},
    {"oar", "OAR_JOB_ID", .file = "OAR_NODEFILE"},
    {"oar", "OAR_JOB_ID", .file = "OAR_NODE_FILE"},
    {"pbs", "PBS_JOBID", .file = "PBS_NODEFILE"},
    {"lsf", "LSB_JOBID", .file = "LSB_DJOB_HOSTFILE"},
    {"sge", "JOB_ID", .file = "PE_HOSTFILE"},
};

/* The first "[1-4,7]" in a name. The brackets of an IPv6 address hold colons. */
static const char *find_ranges(const char *name)
{
    for (const char *cursor = name; (cursor = strchr(cursor, '[')); cursor++) {
        if (cursor[1 + strspn(cursor + 1, "0123456789,-")] == ']')
            return cursor;
    }
    return nullptr;
}

[[nodiscard]] static int expand_range(const char *name, const char *ranges, const char **cursor,
                                      struct value *out, struct error *err)
{
    char *end = nullptr;
    bool is_number = isdigit((unsigned char)**cursor);
    long first = strtol(*cursor, &end, 10);
    int width = (int)(end - *cursor);
    long last = *end == '-' && isdigit((unsigned char)end[1]) ? strtol(end + 1, &end, 10) : first;
    if (!is_number || last < first || width > 15 || (*end != ',' && *end != ']'))
        return error_set(err, "'%.60s' has a range that is not like [1-4,7]", name);
    if (last - first >= MAX_HOSTS - (long)value_get_count(out))
        return error_set(err, "'%.60s' names more than %d hosts", name, MAX_HOSTS);
    for (long number = first; number <= last; number++)
        list_add(out, value_printf("%.*s%0*ld%s", (int)(ranges - name), name, width, number,
                                   strchr(ranges, ']') + 1));
    *cursor = end;
    return 0;
}

/* A name may have several sets of ranges, as in rack[1-2]-node[01-08]. */
[[nodiscard]] static int add_expanded(const char *pattern, struct value *names, struct error *err)
{
    autovalue struct value *pending = LIST(value_string(pattern));
    for (size_t i = 0; i < value_get_count(pending); i++) {
        const char *name = value_get_text(list_get(pending, i));
        const char *ranges = find_ranges(name);
        if (!ranges)
            map_set(names, name, value_bool(true));
        for (const char *cursor = ranges; cursor && *cursor != ']';) {
            cursor++;
            if (expand_range(name, ranges, &cursor, pending, err) < 0)
                return -1;
        }
    }
    return 0;
}

/* Adds the hosts in `list`, separated by commas or white space, as keys of `names`. */
[[nodiscard]] static int read_list(const char *list, struct value *names, struct error *err)
{
    bool is_in_brackets = false;
    for (const char *start = list, *at = list; *start; at++) {
        is_in_brackets = *at == '[' || (is_in_brackets && *at != ']');
        if (*at && (is_in_brackets || (*at != ',' && !strchr(" \t\n\v\f\r", *at))))
            continue;
        autofree char *pattern = xstrndup(start, (size_t)(at - start));
        if (is_in_brackets)
            return error_set(err, "'%.60s' lacks a closing bracket", pattern);
        if (*pattern && add_expanded(pattern, names, err) < 0)
            return -1;
        start = *at ? at + 1 : at;
    }
    return 0;
}

[[nodiscard]] static int read_node_file(const char *path, struct value *names, struct error *err)
{
    autobuffer struct buffer text = {0};
    if (file_read(path, MAX_NODE_FILE_BYTES, &text, err) < 0)
        return -1;
    autovalue struct value *lines = text_split(buffer_get_text(&text), '\n');
    LIST_EACH (line, lines) {
        autofree char *name = text_trim(value_get_text(line));
        name[strcspn(name, " \t")] = '\0';
        if (*name)
            map_set(names, name, value_bool(true));
    }
    return 0;
}

static const char *get_nonempty_variable(const char *name)
{
    const char *value = name ? getenv(name) : nullptr;
    return value && *value ? value : nullptr;
}

static const struct scheduler *find_scheduler(void)
{
    for (const struct scheduler *candidate = schedulers;
         candidate < schedulers + ARRAY_LEN(schedulers); candidate++) {
        if (get_nonempty_variable(candidate->job) &&
            (get_nonempty_variable(candidate->list) || get_nonempty_variable(candidate->file)))
            return candidate;
    }
    return nullptr;
}

[[nodiscard]] static int read_job_nodes(const struct scheduler *scheduler, struct value *names,
                                        struct error *err)
{
    /* Under `srun e2c monitor`, every task has a monitor of its own. */
    if (strtol(get_nonempty_variable("SLURM_STEP_NUM_TASKS") ?: "1", nullptr, 10) > 1)
        return 0;
    int result = scheduler->list
                     ? read_list(get_nonempty_variable(scheduler->list), names, err)
                     : read_node_file(get_nonempty_variable(scheduler->file), names, err);
    return result < 0 ? error_wrap(err, "%s", scheduler->list ?: scheduler->file) : 0;
}

/* One of the two may leave out the domain. */
static bool is_same_host(const char *a, const char *b)
{
    size_t length = strcspn(a, ".");
    bool has_domains = a[length] && strchr(b, '.');
    return has_domains ? text_equal(a, b) : length == strcspn(b, ".") && !strncmp(a, b, length);
}

static struct endpoint *create_ssh_endpoint(const char *host)
{
    autofree char *id = text_random_hex(12);
    autofree char *agent_name = xasprintf("monitor-%s", id);
    return endpoint_copy(
        &(struct endpoint){.kind = ENDPOINT_SSH, .ssh = {.host = host, .agent_name = agent_name}});
}

/* `scheduler` is NULL for a host that the user named. */
static struct endpoint *create_endpoint(const char *scheduler, const char *job, const char *host)
{
    static const char *const shell[] = {"/bin/sh", "-s", nullptr};
    autovalue struct value *argv = nullptr;
    if (text_equal(scheduler, "slurm"))
        argv = slurm_build_node_command(job, host, "e2c-monitor", shell);
    else if (text_equal(scheduler, "oar"))
        argv = value_strings(
            (const char *[]){"oarsh", "-oBatchMode=yes", host, "exec /bin/sh -s", nullptr});
    else
        return create_ssh_endpoint(host);
    autovalue struct value *no_messages = value_list();
    return endpoint_copy(&(struct endpoint){.kind = ENDPOINT_SHELL, .child = {argv, no_messages}});
}

/* Takes ownership of `endpoint`, which replaces that of an earlier node with the same name. */
static void add_node(struct monitor_hosts *hosts, const char *name, struct endpoint *endpoint)
{
    size_t index = 0;
    while (index < hosts->node_count && !text_equal(hosts->nodes[index]->name, name))
        index++;
    if (index == hosts->node_count)
        *APPEND(hosts->nodes, hosts->node_count) = node_create(name);
    endpoint_destroy(hosts->nodes[index]->endpoint);
    hosts->nodes[index]->endpoint = endpoint;
}

[[nodiscard]] static int add_host(struct monitor_hosts *hosts, const char *scheduler,
                                  const char *host, struct error *err)
{
    autoaddress struct ssh_address address = {0};
    if (ssh_address_parse(host, &address, err) < 0)
        return -1;
    if (!address.port &&
        (is_same_host(address.host, hosts->nodes[0]->name) || text_equal(host, "localhost")))
        return 0;
    autofree char *name =
        address.port ? xasprintf("%s:%d", address.host, address.port) : xstrdup(address.host);
    add_node(hosts, name, create_endpoint(scheduler, hosts->job, host));
    return 0;
}

int monitor_hosts_find(struct monitor_hosts *hosts, const char *list, struct error *err)
{
    const struct scheduler *scheduler = find_scheduler();
    struct utsname system = {0};
    uname(&system);
    *hosts = (struct monitor_hosts){0};
    add_node(hosts, get_nonempty_variable("SLURMD_NODENAME") ?: system.nodename,
             endpoint_copy(&(struct endpoint){.kind = ENDPOINT_EMBEDDED}));
    if (scheduler) {
        hosts->scheduler = scheduler->name;
        hosts->job = get_nonempty_variable(scheduler->job);
        hosts->job_variable = xasprintf("%s=%s", scheduler->job, hosts->job);
    }
    autovalue struct value *names = value_map();
    if (list ? read_list(list, names, err) < 0
             : scheduler && read_job_nodes(scheduler, names, err) < 0)
        return -1;
    if (list && value_get_count(names) == 0)
        return error_set(err, "no host is named");
    MAP_EACH (candidate, names) {
        if (add_host(hosts, list ? nullptr : hosts->scheduler, value_get_text(candidate->key),
                     err) < 0)
            return -1;
    }
    return 0;
}

void monitor_hosts_clear(struct monitor_hosts *hosts)
{
    free(hosts->job_variable);
    for (size_t i = 0; i < hosts->node_count; i++)
        node_destroy(hosts->nodes[i]);
    free(hosts->nodes);
    *hosts = (struct monitor_hosts){0};
}
