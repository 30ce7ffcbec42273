/* Finds a scenario's files and passes each to its parser. */
#include "read.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"

#include <string.h>
#include <sys/stat.h>

/* A dangling link counts, so that reading it fails instead of the file appearing absent. */
static char *find_with_extension(const char *directory, const char *stem, const char *extension)
{
    struct stat status;
    autofree char *name = xasprintf("%s%s", stem, extension);
    autofree char *path = path_join(directory, name);
    return lstat(path, &status) == 0 ? STEAL(path) : nullptr;
}

char *scenario_file_find(const char *directory, const char *stem)
{
    char *path = find_with_extension(directory, stem, ".yaml");
    return path ? path : find_with_extension(directory, stem, ".yml");
}

/* A file in `directory` that was probably meant to be STEM.yaml, or NULL. */
static char *find_misnamed(const char *directory, const char *stem)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list(directory, &ignored);
    LIST_EACH (name, names) {
        autofree char *lower = text_to_lower(value_get_text(name));
        char *dot = strchrnul(lower, '.');
        if (!text_is_one_of(dot,
                            (const char *[]){".yaml", ".yml", ".yaml.txt", ".yml.txt", nullptr}))
            continue;
        *dot = '\0';
        if (text_equal(lower, stem) ||
            field_find_typo(nullptr, lower, (const char *[]){stem, nullptr}))
            return path_join(directory, value_get_text(name));
    }
    return nullptr;
}

/* NULL when the file is missing or cannot be read. */
[[nodiscard]] static struct value *read_file(struct scenario *scenario, const char *directory,
                                             const char *stem, struct diagnostics *diagnostics)
{
    autofree char *path = scenario_file_find(directory, stem);
    autofree char *unread =
        path ? find_with_extension(directory, stem, ".yml") : find_misnamed(directory, stem);
    if (unread && !text_equal(unread, path)) {
        diagnose(diagnostics, SEVERITY_ERROR, (struct source_location){.file = text_intern(unread)},
                 "this file is not read");
        diagnose_hint(diagnostics,
                      path ? "%s.yaml is: remove one of the two" : "rename it to %s.yaml", stem);
    }
    if (!path)
        return nullptr;
    autofree char *absolute = path_join(scenario->directory, path_get_basename(path));
    list_add(scenario->files, value_string(absolute));
    return yaml_file_read_lenient(path, diagnostics);
}

/* Converts keys to their spelling, so that a configuration may be called 10 or off. */
static struct value *convert_keys_to_text(const struct value *map)
{
    struct value *copy = value_map();
    copy->location = map->location;
    MAP_EACH (each, map) {
        struct value *key =
            value_string(scalar_get_text(each->key) ? scalar_get_text(each->key) : "");
        key->location = each->key->location;
        map_put(copy, key, value_ref(each->value));
    }
    return copy;
}

static struct value *read_configurations(const struct value *file, struct diagnostics *diagnostics)
{
    if (file->type != VALUE_NULL)
        field_expect(file, VALUE_MAP, "the file", diagnostics);
    struct value *configurations = convert_keys_to_text(file);
    MAP_EACH (each, configurations) {
        autovalue struct value *input_value = each->value;
        autofree char *description =
            xasprintf("the configuration '%.60s'", value_get_text(each->key));
        if (input_value->type != VALUE_NULL &&
            !field_expect(input_value, VALUE_MAP, description, diagnostics))
            diagnose_hint(diagnostics,
                          "put variables under a configuration's name: 'small: {size: 1}'");
        each->value = convert_keys_to_text(input_value);
    }
    return configurations;
}

[[nodiscard]] static char *check_directory(const char *directory, struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    autofree char *layers = scenario_file_find(directory, "layers_services");
    autofree char *absolute = layers ? path_resolve(directory, &err) : nullptr;
    if (absolute)
        return STEAL(absolute);
    autofree char *misnamed = find_misnamed(directory, "layers_services");
    autofree char *inner = path_join(directory, "scenario");
    autofree char *parent = path_get_parent(directory);
    if (path_is_directory(directory) && !layers) {
        error_set(&err, "'%s' contains no layers_services.yaml", directory);
        if (misnamed)
            error_hint(&err, "rename '%s'", misnamed);
        else if (path_is_directory(inner))
            error_hint(&err, "did you mean '%s'?", inner);
        else
            error_hint(&err, "give a scenario's directory; 'e2c init' writes a new one");
    } else if (path_exists(directory) && !layers) {
        error_set(&err, "'%s' is a file, but a scenario is a directory", directory);
        error_hint(&err, "did you mean '%s'?", parent);
    } else if (!layers) {
        error_set(&err, "the scenario directory '%s' does not exist", directory);
    }
    diagnose_error(diagnostics, &err);
    return nullptr;
}

struct scenario *scenario_load(const char *directory, const struct scenario_options *options,
                               struct diagnostics *diagnostics)
{
    char *absolute = check_directory(directory, diagnostics);
    if (!absolute)
        return nullptr;
    struct scenario *scenario = xcalloc(1, sizeof *scenario);
    *scenario = (struct scenario){.directory = absolute,
                                  .files = value_list(),
                                  .layers = value_list(),
                                  .sections = value_map(),
                                  .variables = value_map(),
                                  .new_keys = value_list(),
                                  .documents = value_map()};
    static const char *const stems[] = {"layers_services", "network", "workflow", "workflow_env"};
    for (size_t i = 0; i < ARRAY_LEN(stems); i++)
        map_set(scenario->documents, stems[i],
                read_file(scenario, directory, stems[i], diagnostics));
    settings_apply(scenario, options, diagnostics);

    const struct value *layers = map_get(scenario->documents, "layers_services");
    if (layers)
        layers_read(scenario, layers, options->provider, diagnostics);
    else
        scenario->services_are_partial = true;

    const struct value *network = map_get(scenario->documents, "network");
    if (network)
        network_read(scenario, network, diagnostics);
    if (options->ignore_network_defaults)
        scenario->network_defaults = (struct shape){0};

    scenario->workflow = value_ref(map_get(scenario->documents, "workflow"));
    const struct value *configurations = map_get(scenario->documents, "workflow_env");
    if (configurations)
        scenario->workflow_env = read_configurations(configurations, diagnostics);
    return scenario;
}

static void rule_clear(struct network_rule *rule)
{
    value_unref(rule->src);
    value_unref(rule->dst);
}

void scenario_destroy(struct scenario *scenario)
{
    if (!scenario)
        return;
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        free(scenario->testbeds[i].name);
        value_unref(scenario->testbeds[i].settings);
        value_unref(scenario->testbeds[i].specific_settings);
    }
    for (size_t i = 0; i < scenario->service_count; i++) {
        free(scenario->services[i].name);
        free(scenario->services[i].layer);
        value_unref(scenario->services[i].servers);
        value_unref(scenario->services[i].roles);
        value_unref(scenario->services[i].metadata);
    }
    for (size_t i = 0; i < scenario->rule_count; i++)
        rule_clear(&scenario->rules[i]);
    for (size_t i = 0; i < scenario->event_count; i++)
        rule_clear(&scenario->events[i].rule);
    free(scenario->directory);
    free(scenario->testbeds);
    free(scenario->services);
    free(scenario->rules);
    free(scenario->events);
    value_unref(scenario->files);
    value_unref(scenario->layers);
    value_unref(scenario->sections);
    value_unref(scenario->allowed_checks);
    value_unref(scenario->workflow);
    value_unref(scenario->workflow_env);
    value_unref(scenario->variables);
    value_unref(scenario->new_keys);
    value_unref(scenario->documents);
    free(scenario);
}
