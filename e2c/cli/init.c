#include "arguments.h"
#include "from_cl.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/scenario/scenario.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char layers_services[] =
    "# The nodes. Each gets an id: cloud.default.1.1, edge.default.1.1 and edge.default.1.2.\n"
    "environment:\n"
    "  local: {}  # namespaces on this machine; or vm: {}, or hosts: {machines: [...]}\n"
    "layers:\n"
    "- name: cloud\n"
    "  services:\n"
    "  - name: Default  # the plugin that gives the nodes their roles\n"
    "    quantity: 1\n"
    "- name: edge\n"
    "  services:\n"
    "  - name: Default\n"
    "    quantity: 2\n"
    "monitoring:\n"
    "  period: 0.2  # seconds between samples of each node's CPU, memory and network\n"
    "tolerance: 10%  # how close a reproduction must come for `e2c diff` to agree\n";

static const char network[] = "# The links between them. A delay is one way.\n"
                              "networks:\n"
                              "- src: edge\n"
                              "  dst: cloud\n"
                              "  delay: 10ms\n"
                              "  rate: 100mbit\n"
                              "  symmetric: true\n";

static const char workflow[] =
    "# What they do, as Ansible tasks. working_dir is the artifacts directory in prepare and "
    "launch,\n"
    "# and the result directory in finalize.\n"
    "- hosts: edge.*\n"
    "  depends_on:\n"
    "  - service_selector: cloud.*\n"
    "    prefix: server\n"
    "  prepare:\n"
    "  - copy:\n"
    "      src: \"{{ working_dir }}/hello.sh\"\n"
    "      dest: /tmp/hello.sh\n"
    "  launch:\n"
    "  - name: Greet the server\n"
    "    shell: bash /tmp/hello.sh {{ env_greeting | default('Hello') | quote }} {{ server.url }}\n"
    "    register: greeting\n"
    "  - name: Show what it printed\n"
    "    debug:\n"
    "      msg: \"{{ greeting.stdout }}\"\n"
    "  finalize:\n"
    "  - fetch:\n"
    "      src: /tmp/hello.txt\n"
    "      dest: \"{{ working_dir }}/{{ inventory_hostname }}.txt\"\n"
    "      flat: true\n";

static const char workflow_env[] =
    "# Configurations for --app_conf english,french. Each key is a variable: env_greeting.\n"
    "english:\n"
    "  greeting: Hello\n"
    "french:\n"
    "  greeting: Bonjour\n";

/* Bash itself times the link, since a minimal system has neither ping nor Python. */
static const char hello[] =
    "#!/bin/bash\n"
    "echo \"$1 from $(uname -n) to $2\" | tee /tmp/hello.txt\n"
    "\n"
    "# Knocking at a closed port takes one round trip. The times are in microseconds.\n"
    "LC_ALL=C\n"
    "fastest=\n"
    "for _ in 1 2 3 4 5; do\n"
    "    start=${EPOCHREALTIME/./}\n"
    "    true 2>/tmp/knock.txt <\"/dev/tcp/$2/1\"\n"
    "    took=$((${EPOCHREALTIME/./} - start))\n"
    "    grep -q refused /tmp/knock.txt || { echo \"$2 did not answer\" >&2; exit 1; }\n"
    "    fastest=$((fastest && fastest < took ? fastest : took))\n"
    "done\n"
    "\n"
    "# A line of this form becomes a row of results.csv, and appears in report.html.\n"
    "echo \"E2C_RESULT round_trip_ms=$((fastest / 1000))\"\n";

[[nodiscard]] static int create_new_file(const char *path, const char *text, struct error *err)
{
    autofree char *directory = path_get_parent(path);
    if (directory_create(directory, 0777, err) < 0)
        return -1;
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 || write_all(fd, text, strlen(text)) < 0)
        return error_errno(err, "cannot write %s", path);
    return 0;
}

/* An existing file keeps its extension, .yml or .yaml, so that the conflict is detected. */
static void add_yaml(struct value *files, const char *directory, const char *stem, const char *text)
{
    autofree char *existing = scenario_file_find(directory, stem);
    autofree char *path = xasprintf("%s/%s.yaml", directory, stem);
    map_set(files, existing ? existing : path, value_string(text));
}

[[nodiscard]] static int write_files(const struct value *files, struct error *err)
{
    MAP_EACH (entry, files) {
        struct stat status;
        if (lstat(value_get_text(entry->key), &status) == 0) {
            usage_error(err, "'%s' exists already, so nothing was written",
                        value_get_text(entry->key));
            return error_hint(err, "name another directory: e2c init DIR");
        }
    }
    MAP_EACH (entry, files) {
        if (create_new_file(value_get_text(entry->key), value_get_text(entry->value), err) < 0)
            return -1;
        printf("wrote %s\n", value_get_text(entry->key));
    }
    return 0;
}

static char *get_subdirectory(const struct invocation *invocation, const char *flag,
                              const char *default_name)
{
    size_t position = map_get_bool(invocation->flags, "from-cl", false) ? 2 : 0;
    const char *base = value_get_text(list_get(invocation->operands, position));
    const char *flag_value = map_get_text(invocation->flags, flag);
    const char *name = flag_value && *flag_value ? flag_value : default_name;
    return base ? path_join(base, name) : xasprintf("%s", name);
}

[[nodiscard]] static int convert_cl(const struct value *operands, const char *scenario,
                                    struct error *err)
{
    if (value_get_count(operands) < 2)
        return usage_error(err, "--from-cl needs cl.sh's two files: CONFIG EXPERIMENT");
    autovalue struct value *texts = from_cl_convert(value_get_text(list_get(operands, 0)),
                                                    value_get_text(list_get(operands, 1)), err);
    if (!texts)
        return error_status(err, STATUS_USAGE);
    autovalue struct value *files = value_map();
    MAP_EACH (entry, texts)
        add_yaml(files, scenario, value_get_text(entry->key), value_get_text(entry->value));
    if (write_files(files, err) < 0)
        return -1;
    autofree char *word = shell_quote(scenario);
    printf("\nTo check it: e2c plan %s\n"
           "To run it:   e2c deploy %s REPOSITORY, the directory where cl.sh ran make\n",
           word, word);
    return STATUS_OK;
}

[[nodiscard]] static int handle_init(const struct invocation *invocation, struct error *err)
{
    autofree char *scenario = get_subdirectory(invocation, "scenario-dirname", "scenario");
    if (map_get_bool(invocation->flags, "from-cl", false))
        return convert_cl(invocation->operands, scenario, err);
    if (value_get_count(invocation->operands) > 1)
        return usage_error(err, "init takes one directory, unless --from-cl is given");
    autofree char *artifacts = get_subdirectory(invocation, "artifacts-dirname", "artifacts");
    autofree char *script = path_join(artifacts, "hello.sh");
    bool with_env = map_get_bool(invocation->flags, "workflow-env", false);
    autovalue struct value *files = value_map();
    add_yaml(files, scenario, "layers_services", layers_services);
    add_yaml(files, scenario, "network", network);
    add_yaml(files, scenario, "workflow", workflow);
    if (with_env)
        add_yaml(files, scenario, "workflow_env", workflow_env);
    map_set(files, script, value_string(hello));
    if (write_files(files, err) < 0)
        return -1;
    autofree char *scenario_word = shell_quote(scenario);
    autofree char *artifacts_word = shell_quote(artifacts);
    printf(
        "\nTo check it: e2c plan %s %s\n"
        "To run it:   e2c deploy %s %s%s\n\n"
        "deploy prints a result directory. Open report.html there; results.csv has the values.\n",
        scenario_word, artifacts_word, scenario_word, artifacts_word,
        with_env ? " --app_conf english,french" : "");
    return STATUS_OK;
}

const struct command init_command = {
    .name = "init",
    .operands = "[CONFIG EXPERIMENT] [DIR]",
    .summary = "write a small scenario that runs, to start from",
    .example = "e2c init my-experiment",
    .flags =
        (const struct flag[]){
            {"scenario-dirname", 0, "NAME", "the scenario's directory in DIR (default: scenario)"},
            {"artifacts-dirname", 0, "NAME",
             "the artifacts' directory in DIR (default: artifacts)"},
            {"workflow-env", 0, nullptr, "also write workflow_env.yaml"},
            {"from-cl", 0, nullptr, "convert CONFIG and EXPERIMENT, the files of Remus's cl.sh"},
            {nullptr}},
    .run = handle_init,
};
