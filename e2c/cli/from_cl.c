#include "from_cl.h"

#include "assignments.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char workflow_start[] = "- hosts: cluster.remus.*\n"
                                     "  vars:\n"
                                     "    exefile: ";

static const char workflow_rest[] =
    "\n"
    "    program: \"{{ exefile | basename }}\"\n"
    "    gdb: gdb -batch -return-child-result -ex run -ex 'thread apply all backtrace' --args\n"
    "  prepare:\n"
    "  - name: Install dependencies\n"
    "    apt:\n"
    "      name: [librdmacm-dev, ibverbs-utils, libnuma-dev, gdb]\n"
    "      update_cache: true\n"
    "      cache_valid_time: 86400\n"
    "    become: true\n"
    "  - name: Build\n"
    "    command: make\n"
    "    args:\n"
    "      chdir: \"{{ artifacts_dir }}\"\n"
    "    delegate_to: localhost\n"
    "    run_once: true\n"
    "  - name: Upload\n"
    "    copy:\n"
    "      src: \"{{ artifacts_dir }}/{{ exefile }}\"\n"
    "      dest: \"~/{{ program }}\"\n"
    "      mode: \"0755\"\n"
    "  launch:\n"
    "  # stdbuf keeps the last lines of a process that is killed.\n"
    "  - name: Run\n"
    "    shell: >-\n"
    "      exec stdbuf -oL {{ gdb if env_gdb | default(false) else '' }} ~/{{ program }}\n"
    "      {{ _self.remus_args }} {{ env_args | default('') }}\n"
    "    abort_on_failure: true\n";

static const char workflow_env[] = "# Configurations for --app_conf. `args` is added to the "
                                   "command line, where the last repeat of\n"
                                   "# a flag wins.\n"
                                   "debug:\n"
                                   "  gdb: true\n";

/* Names and paths are used in SSH addresses and templates, so they must not contain special
 * characters. */
[[nodiscard]] static int check_plain(const struct value *value, struct source_location location,
                                     const char *name, struct error *err)
{
    const char *text = value_get_text(value);
    if (!text || !*text)
        return error_at(err, location, "'%s' must be one word", name);
    for (const char *cursor = text; *cursor; cursor++) {
        if (!isalnum((unsigned char)*cursor) && !strchr(cursor == text ? "_./" : "_./+-", *cursor))
            return error_at(err, location,
                            "'%s' may have only letters, digits and _ . / + -, unlike '%s'", name,
                            text);
    }
    return 0;
}

[[nodiscard]] static const struct value *get_required_variable(const struct value *variables,
                                                               const char *name, const char *file,
                                                               struct error *err)
{
    const struct value *value = map_get(variables, name);
    if (!value) {
        error_at(err, (struct source_location){text_intern(file)}, "'%s' is not set", name);
        error_hint(err, "CONFIG sets domain, user and machines; EXPERIMENT sets exefile and "
                        "experiment_args");
    }
    return value;
}

[[nodiscard]] static const char *get_plain_text(const struct value *variables, const char *name,
                                                const char *file, struct error *err)
{
    const struct value *value = get_required_variable(variables, name, file, err);
    return value && check_plain(value, value->location, name, err) == 0 ? value_get_text(value)
                                                                        : nullptr;
}

[[nodiscard]] static struct value *read_hosts(const struct value *variables, const char *file,
                                              struct error *err)
{
    const char *domain = get_plain_text(variables, "domain", file, err);
    const char *user = domain ? get_plain_text(variables, "user", file, err) : nullptr;
    const struct value *machines =
        user ? get_required_variable(variables, "machines", file, err) : nullptr;
    if (!machines)
        return nullptr;
    autovalue struct value *machine_list =
        value_get_text(machines) ? LIST(value_ref(machines)) : value_ref(machines);
    autovalue struct value *names = value_list();
    LIST_EACH (machine, machine_list) {
        if (check_plain(machine, machines->location, "machines", err) < 0)
            return nullptr;
        list_add(names, value_printf("%s.%s", value_get_text(machine), domain));
    }
    return MAP({"user", value_string(user)}, {"machines", STEAL(names)});
}

static struct value *parse_typed_value(const char *word)
{
    size_t digits = strspn(word, "0123456789");
    bool is_number = digits > 0 && digits < 19 && !word[digits] && (*word != '0' || digits == 1);
    return is_number ? value_int(strtoll(word, nullptr, 10)) : value_string(word);
}

/* Parses as Remus does: a value never begins with a dash, and the last occurrence wins. */
[[nodiscard]] static int read_flags(const struct value *line, struct value *flags,
                                    struct error *err)
{
    if (!value_get_text(line))
        return error_set(err, "it must be one string");
    const char *special = strpbrk(value_get_text(line), "$`;&|<>()*?[{~#!");
    if (special)
        return error_set(err, "the nodes' shell would interpret its '%c'", *special);
    autovalue struct value *words = shell_split(value_get_text(line), err);
    for (size_t i = 0; i < value_get_count(words); i++) {
        const char *word = value_get_text(list_get(words, i)),
                   *next = value_get_text(list_get(words, i + 1));
        if (!text_starts_with(word, "--") || !isalnum((unsigned char)word[2]) || strchr(word, '='))
            return error_set(err, "'%s' is neither a --flag nor the value after one", word);
        bool has_value = next && *next != '-';
        map_set(flags, word + 2, has_value ? parse_typed_value(next) : value_bool(true));
        i += has_value;
    }
    return words ? 0 : -1;
}

enum { FIRST_MN, LAST_MN, FIRST_CN, LAST_CN, ID_COUNT };

[[nodiscard]] static int extract_ids(struct value *flags, int64_t machines, int64_t *ids,
                                     struct error *err)
{
    static const char *const names[] = {"first-mn-id", "last-mn-id", "first-cn-id", "last-cn-id"};
    if (map_get(flags, "node-id"))
        return error_set(err, "--node-id would give every node the same id");
    for (size_t i = 0; i < ID_COUNT; i++) {
        if (!value_is(map_get(flags, names[i]), VALUE_INT))
            return error_set(err, "Remus requires --%s, with a number", names[i]);
        ids[i] = map_get_int(flags, names[i], 0);
        if (ids[i] >= machines)
            return error_set(err, "--%s is %" PRId64 ", but there are %" PRId64 " machines, from 0",
                             names[i], ids[i], machines);
        map_remove(flags, names[i]);
    }
    if (ids[FIRST_MN] != 0)
        return error_set(err, "--first-mn-id must be 0: Remus counts memory nodes from there");
    if (ids[FIRST_CN] > ids[LAST_CN])
        return error_set(err, "--first-cn-id is above --last-cn-id");
    if (ids[LAST_CN] < ids[LAST_MN])
        return error_set(err, "e2c makes the last nodes compute, so --last-cn-id cannot be below "
                              "--last-mn-id");
    return 0;
}

[[nodiscard]] static struct value *read_service(const struct value *line, size_t machines,
                                                struct error *err)
{
    autovalue struct value *flags = value_map();
    int64_t ids[ID_COUNT] = {0};
    if (read_flags(line, flags, err) < 0 || extract_ids(flags, (int64_t)machines, ids, err) < 0) {
        error_wrap(err, "experiment_args");
        error_locate(err, line->location);
        return nullptr;
    }
    int64_t quantity = ids[LAST_CN] + 1;
    if (quantity < (int64_t)machines)
        event_note("only the first %" PRId64 " machines have a role, so the others are not used",
                   quantity);
    return MAP({"name", value_string("Remus")}, {"quantity", value_int(quantity)},
               {"memory_nodes", value_int(ids[LAST_MN] + 1)},
               {"compute_nodes", value_int(quantity - ids[FIRST_CN])}, {"args", STEAL(flags)});
}

struct value *from_cl_convert(const char *config, const char *experiment, struct error *err)
{
    autovalue struct value *variables = value_map();
    if (assignments_read(config, variables, err) < 0 ||
        assignments_read(experiment, variables, err) < 0)
        return nullptr;
    autovalue struct value *hosts = read_hosts(variables, config, err);
    const char *program = hosts ? get_plain_text(variables, "exefile", experiment, err) : nullptr;
    const struct value *line =
        program ? get_required_variable(variables, "experiment_args", experiment, err) : nullptr;
    struct value *service =
        line ? read_service(line, value_get_count(map_get(hosts, "machines")), err) : nullptr;
    if (!service)
        return nullptr;
    autovalue struct value *layers =
        MAP({"environment", MAP({"hosts", STEAL(hosts)})},
            {"layers", LIST(MAP({"name", value_string("cluster")}, {"services", LIST(service)}))});
    autobuffer struct buffer text = {0};
    value_print_yaml(&text, layers, (struct yaml_style){0});
    return MAP({"layers_services", value_from_buffer(&text)},
               {"workflow", value_printf("%s\"%s\"%s", workflow_start, program, workflow_rest)},
               {"workflow_env", value_string(workflow_env)});
}
