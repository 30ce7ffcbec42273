/* From a scenario's files to a checked plan, first on placeholders and then on real nodes. */
#include "e2c/engine/experiment.h"
#include "settings_check.h"

#include "testbeds.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/plugin/plugins.h"

struct lease_request experiment_build_lease_request(const struct experiment *experiment,
                                                    const struct testbed *testbed)
{
    const struct scenario *scenario = experiment->scenario;
    size_t *indexes = xcalloc(scenario->node_count + 1, sizeof *indexes);
    const struct service **services = xcalloc(scenario->node_count + 1, sizeof *services);
    size_t count = 0;
    for (size_t i = 0; i < scenario->service_count; i++) {
        const struct service *service = &scenario->services[i];
        for (size_t k = 0; service->testbed == testbed && k < service->quantity; k++) {
            indexes[count] = service->first_node + k;
            services[count++] = service;
        }
    }
    return (struct lease_request){.scenario = scenario,
                                  .testbed = testbed,
                                  .count = count,
                                  .indexes = indexes,
                                  .services = services,
                                  .artifacts_directory = experiment->artifacts_directory};
}

/* Its address is from 198.18.0.0/15, which is reserved for benchmarks and not routed. */
static struct node *make_placeholder(const struct lease_request *request,
                                     const struct provider *provider, size_t position)
{
    size_t index = request->indexes[position];
    const struct service *service = request->services[position];
    autofree char *name = nullptr;
    if (provider && provider->node_name)
        name = provider->node_name(request, position);
    else if (!provider)
        name = xstrdup(value_get_text(list_get(service->servers, index - service->first_node)));
    autofree char *numbered = xasprintf("node%zu", index);
    struct node *node = node_create(name ? name : numbered);
    size_t host = index + 1;
    node->address = xasprintf("198.%zu.%zu.%zu", 18 + (host >> 16), host >> 8 & 0xff, host & 0xff);
    node->is_placeholder = true;
    node->name_is_pending = !name && !(provider && provider->is_disposable);
    return node;
}

static void check_testbed(const struct lease_request *request, const struct provider *provider,
                          struct diagnostics *diagnostics)
{
    if (provider) {
        provider->check(request, diagnostics);
        return;
    }
    diagnose(diagnostics, SEVERITY_WARNING, request->testbed->location,
             "e2c does not implement the testbed '%s': the scenario can be planned, but not "
             "deployed there",
             request->testbed->name);
    diagnose_hint(diagnostics, "--on local rehearses it on this machine");
}

static bool check_names_differ(const struct experiment *experiment, struct diagnostics *diagnostics)
{
    const struct scenario *scenario = experiment->scenario;
    autovalue struct value *seen = value_map();
    for (size_t i = 0; i < scenario->service_count; i++) {
        const struct service *service = &scenario->services[i];
        for (size_t k = 0; k < service->quantity; k++) {
            const char *name = experiment->placeholders[service->first_node + k]->name;
            if (map_get(seen, name)) {
                diagnose(diagnostics, SEVERITY_ERROR, service->location,
                         "the node '%s' is asked for a second time here", name);
                diagnose_hint(diagnostics,
                              "a node belongs to one service, whose plugin may give it "
                              "several roles");
                return false;
            }
            map_set(seen, name, value_null());
        }
    }
    return true;
}

static void request_nodes(struct experiment *experiment, struct diagnostics *diagnostics)
{
    const struct scenario *scenario = experiment->scenario;
    experiment->requests = xcalloc(scenario->testbed_count + 1, sizeof *experiment->requests);
    experiment->placeholders = xcalloc(scenario->node_count + 1, sizeof *experiment->placeholders);
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        struct lease_request *request = &experiment->requests[i];
        const struct provider *provider = provider_find(scenario->testbeds[i].name);
        *request = experiment_build_lease_request(experiment, &scenario->testbeds[i]);
        check_testbed(request, provider, diagnostics);
        limits_check(request, plugin_reads_key, diagnostics);
        for (size_t k = 0; k < request->count; k++)
            experiment->placeholders[request->indexes[k]] = make_placeholder(request, provider, k);
    }
}

static void check_selector(const struct plan *plan, const struct value *owner, const char *key,
                           struct diagnostics *diagnostics)
{
    const struct value *selector = map_get(owner, key);
    if (value_get_text(selector) && !value_is_truthy(map_get(owner, "optional")))
        plan_check_selector(plan, value_get_text(selector), selector->location, diagnostics);
}

/* The workflow rejects a selector that matches nothing; this warns of one that matches only in
 * part. */
static void check_entries(const struct plan *plan, struct diagnostics *diagnostics)
{
    LIST_EACH (entry, plan->scenario->workflow) {
        const struct value *depends_on = map_get(entry, "depends_on");
        check_selector(plan, entry, "hosts", diagnostics);
        check_selector(plan, depends_on, "service_selector", diagnostics);
        LIST_EACH (item, depends_on)
            check_selector(plan, item, "service_selector", diagnostics);
    }
}

static void finish_and_check(const struct experiment *experiment, struct plan *plan,
                             struct diagnostics *diagnostics)
{
    plan_finish(plan, diagnostics);
    workflow_check(experiment->workflow, plan, experiment->app_confs, diagnostics);
    check_entries(plan, diagnostics);
    testbeds_check(plan, diagnostics);
}

void filter_diagnostics_from(struct diagnostics *list, size_t first,
                             bool (*keep)(const struct diagnostic *diagnostic, const void *context),
                             const void *context)
{
    size_t retained_count = first;
    for (size_t i = first; i < list->count; i++) {
        if (keep(&list->items[i], context)) {
            list->items[retained_count++] = list->items[i];
        } else {
            free(list->items[i].message);
            free(list->items[i].hint);
        }
    }
    list->count = retained_count;
}

static bool is_error(const struct diagnostic *diagnostic, const void *)
{
    return diagnostic->severity == SEVERITY_ERROR;
}

/* Returns NULL if ids are missing. The rest is still checked, but its warnings may be consequences
 * of that, and are dropped. */
[[nodiscard]] static struct plan *make_plan(const struct experiment *experiment,
                                            struct node *const *nodes,
                                            const char *artifacts_directory,
                                            struct diagnostics *diagnostics)
{
    scoped(plan) struct plan *plan = plan_create(experiment->scenario, nodes);
    bool has_all_ids = plugins_assign(experiment->plugins, plan, artifacts_directory, diagnostics);
    if (experiment->scenario->services_are_partial)
        return nullptr;
    size_t initial_count = diagnostics->count;
    finish_and_check(experiment, plan, diagnostics);
    if (has_all_ids)
        return STEAL(plan);
    filter_diagnostics_from(diagnostics, initial_count, is_error, nullptr);
    return nullptr;
}

[[nodiscard]] static char *check_artifacts(const char *directory, struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    char *absolute = path_is_directory(directory) ? path_resolve(directory, &err) : nullptr;
    if (absolute)
        return absolute;
    if (!err.message)
        error_set(&err,
                  path_exists(directory) ? "the artifacts '%s' are a file, not a directory"
                                         : "the artifacts directory '%s' does not exist",
                  directory);
    diagnose_error(diagnostics, &err);
    return nullptr;
}

static bool reads_configuration(const struct workflow *workflow)
{
    autovalue struct value *variables = workflow_list_referenced_variables(workflow, false);
    MAP_EACH (diagnostic, variables) {
        if (text_starts_with(value_get_text(diagnostic->key), "env_"))
            return true;
    }
    return false;
}

static void check_configurations(const struct experiment *experiment,
                                 struct diagnostics *diagnostics)
{
    const struct value *defined = experiment->scenario->workflow_env;
    autofree const char **configuration_names =
        xcalloc(value_get_count(defined) + 1, sizeof *configuration_names);
    for (size_t i = 0; i < value_get_count(defined); i++)
        configuration_names[i] = value_get_text(defined->map.pairs[i].key);
    LIST_EACH (name, experiment->app_confs) {
        if (!defined && reads_configuration(experiment->workflow)) {
            diagnose(diagnostics, SEVERITY_ERROR, (struct source_location){0},
                     "--app_conf needs a workflow_env.yaml, as the workflow reads env_ variables");
        } else if (!defined) {
            diagnose(diagnostics, SEVERITY_WARNING, (struct source_location){0},
                     "there is no workflow_env.yaml, so --app_conf gives no env_ variables");
        } else if (!map_get(defined, value_get_text(name))) {
            diagnose(diagnostics, SEVERITY_ERROR, defined->location,
                     "there is no configuration '%s'", value_get_text(name));
            if (!diagnose_misspelling(diagnostics, value_get_text(name), configuration_names))
                diagnose_hint(diagnostics, "for one without variables, add '%s: {}'",
                              value_get_text(name));
        }
    }
}

static scenario_filter *filter_scenario;

void experiment_set_scenario_filter(scenario_filter *filter)
{
    filter_scenario = filter;
}

struct experiment *experiment_load(const struct experiment_options *options,
                                   struct diagnostics *diagnostics)
{
    scoped(experiment) struct experiment *experiment = xcalloc(1, sizeof *experiment);
    experiment->app_confs = value_ref(options->app_confs);
    if (options->artifacts_directory)
        experiment->artifacts_directory =
            check_artifacts(options->artifacts_directory, diagnostics);
    experiment->scenario =
        scenario_load(options->scenario_directory, &options->scenario, diagnostics);
    if (!experiment->scenario)
        return nullptr;
    if (filter_scenario)
        filter_scenario(experiment->scenario, diagnostics);
    request_nodes(experiment, diagnostics);
    experiment->plugins = plugins_load(experiment->scenario, diagnostics);
    experiment->workflow =
        workflow_load(experiment->scenario, experiment->artifacts_directory, diagnostics);
    check_configurations(experiment, diagnostics);
    const char *plugin_artifacts = options->is_deployed ? nullptr : experiment->artifacts_directory;
    if (check_names_differ(experiment, diagnostics))
        experiment->plan =
            make_plan(experiment, experiment->placeholders, plugin_artifacts, diagnostics);
    settings_check(experiment, options->scenario.settings, diagnostics);
    if (!experiment->plan || diagnostics_count(diagnostics, SEVERITY_ERROR) > 0)
        return nullptr;
    for (size_t i = 0; i < diagnostics->count; i++)
        diagnose(&experiment->warnings, diagnostics->items[i].severity,
                 diagnostics->items[i].location, "%s", diagnostics->items[i].message);
    return STEAL(experiment);
}

void experiment_destroy(struct experiment *experiment)
{
    if (!experiment)
        return;
    plan_destroy(experiment->plan);
    if (experiment->workflow)
        workflow_destroy(experiment->workflow);
    plugins_destroy(experiment->plugins);
    for (size_t i = 0; experiment->placeholders && i < experiment->scenario->node_count; i++)
        node_destroy(experiment->placeholders[i]);
    for (size_t i = 0; experiment->requests && i < experiment->scenario->testbed_count; i++) {
        free((void *)experiment->requests[i].indexes);
        free(experiment->requests[i].services);
    }
    free(experiment->placeholders);
    free(experiment->requests);
    free(experiment->artifacts_directory);
    value_unref(experiment->app_confs);
    diagnostics_clear(&experiment->warnings);
    scenario_destroy(experiment->scenario);
    free(experiment);
}

/* An id of `plan` that `other` lacks, or NULL. */
static const struct role *find_unshared(const struct plan *plan, const struct plan *other)
{
    for (size_t i = 0; i < plan->role_count; i++) {
        if (!map_get(other->groups, plan->roles[i].id))
            return &plan->roles[i];
    }
    return nullptr;
}

[[nodiscard]] static int compare_ids(const struct plan *planned, const struct plan *bound,
                                     struct error *err)
{
    const struct role *lost = find_unshared(planned, bound);
    const struct role *role = lost ? lost : find_unshared(bound, planned);
    if (!role)
        return 0;
    error_at(err, role->service->location, "the plugin '%s' gave the id '%s' only %s",
             role->service->name, role->id, lost ? "when planning" : "on the real nodes");
    return error_hint(err, "the ids that assign gives must not depend on names or addresses");
}

static bool contains_diagnostic(const struct diagnostics *list, const struct diagnostic *diagnostic)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].location.line == diagnostic->location.line &&
            text_equal(list->items[i].message, diagnostic->message))
            return true;
    }
    return false;
}

/* Emits the diagnostics that planning did not, and leaves the last error in `err`. */
[[nodiscard]] static int report_binding(const struct diagnostics *diagnostics,
                                        const struct diagnostics *planning_diagnostics,
                                        struct error *err)
{
    const struct diagnostic *last_error = nullptr;
    for (size_t i = 0; i < diagnostics->count; i++)
        last_error =
            diagnostics->items[i].severity == SEVERITY_ERROR ? &diagnostics->items[i] : last_error;
    for (size_t i = 0; i < diagnostics->count; i++) {
        const struct diagnostic *diagnostic = &diagnostics->items[i];
        if ((diagnostic->severity == SEVERITY_ERROR && diagnostic != last_error) ||
            (diagnostic->severity == SEVERITY_WARNING &&
             !contains_diagnostic(planning_diagnostics, diagnostic)))
            diagnostic_emit(diagnostic);
    }
    if (!last_error)
        return 0;
    return diagnostic_to_error(last_error, err);
}

int experiment_bind(struct experiment *experiment, struct node *const *nodes, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(plan) struct plan *plan = make_plan(experiment, nodes, nullptr, &diagnostics);
    if (plan && compare_ids(experiment->plan, plan, err) < 0)
        return -1;
    if (report_binding(&diagnostics, &experiment->warnings, err) < 0)
        return -1;
    plan_destroy(experiment->plan);
    experiment->plan = STEAL(plan);
    return 0;
}

struct value *experiment_list_input_files(const struct experiment *experiment)
{
    struct value *files = value_copy(experiment->scenario->files);
    autovalue struct value *plugin_files = plugins_list_files(experiment->plugins);
    LIST_EACH (file, plugin_files)
        list_add(files, value_ref(file));
    return files;
}
