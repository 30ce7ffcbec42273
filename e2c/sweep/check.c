/* The checks of a sweep that are possible before reserving. */
#include "pool.h"
#include "sweep.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/scenario/settings.h"

#include <inttypes.h>

struct point_check {
    struct sweep *sweep;
    struct value *warnings; /* the warnings so far, as keys */
    struct value *layouts;  /* by the signature of its services, the settings of a point */
    struct value
        *largest_layout; /* borrowed: the settings of the point that the pool is based on */
    size_t largest_score;
};

[[nodiscard]] static char *find_file(const struct sweep_options *options, const char *directory,
                                     struct error *err)
{
    autofree char *path =
        options->file ? xstrdup(options->file) : scenario_file_find(directory, "e2c-sweep");
    if (path)
        return path_resolve(path, err);
    error_set(err, "%s has no e2c-sweep.yaml", directory);
    error_hint(err, "write one, as in 'grid: {size: [1, 2, 3]}' and 'repeats: 3'");
    return nullptr;
}

static struct value *compute_signature(const struct scenario *scenario, const char *stem)
{
    autovalue struct value *document = LIST(value_ref(map_get(scenario->documents, stem)));
    autobuffer struct buffer text = {0};
    value_print_repr(&text, document);
    autofree char *sum = compute_sha256(text.data, text.length);
    return value_string(sum);
}

static bool has_value_from(const struct value *value, const char *file)
{
    LIST_EACH (item, value) {
        if (has_value_from(item, file))
            return true;
    }
    MAP_EACH (entry, value) {
        if (has_value_from(entry->value, file))
            return true;
    }
    return value->location.file == file;
}

/* Two paths may name the same key. */
[[nodiscard]] static int check_none_overridden(const struct scenario *scenario,
                                               const struct value *settings, struct error *err)
{
    MAP_EACH (entry, settings) {
        const char *name = value_get_text(entry->key), *file = setting_get_location(name).file;
        if (entry->value->type != VALUE_NULL && !text_ends_with(name, "?") &&
            !has_value_from(scenario->documents, file) &&
            !has_value_from(scenario->variables, file))
            return error_set(err, "'%s' has no effect, as a parameter sets the same key", name);
    }
    return 0;
}

static void collect_warnings(struct point_check *point_check, const struct diagnostics *diagnostics)
{
    for (size_t i = 0; i < diagnostics->count; i++) {
        const struct diagnostic *item = &diagnostics->items[i];
        autofree char *key = xasprintf("%d:%s", item->location.line, item->message);
        if (map_get(point_check->warnings, key))
            continue;
        map_set(point_check->warnings, key, value_null());
        diagnose(&point_check->sweep->warnings, item->severity, item->location, "%s",
                 item->message);
        diagnose_set_kind(&point_check->sweep->warnings, item->kind);
        if (item->hint)
            diagnose_hint(&point_check->sweep->warnings, "%s", item->hint);
    }
}

static void record_point(struct point_check *point_check, const struct experiment *experiment,
                         const struct value *settings)
{
    const struct scenario *scenario = experiment->scenario;
    struct value *signature = MAP({"services", compute_signature(scenario, "layers_services")},
                                  {"network", compute_signature(scenario, "network")},
                                  {"workflow", compute_signature(scenario, "workflow")});
    list_add(point_check->sweep->signatures, signature);
    autovalue struct value *files = experiment_list_input_files(experiment);
    LIST_EACH (file, files)
        map_put(point_check->sweep->files.plan_files, value_ref(file), value_null());

    /* Providers request root if the scenario shapes links, so such a point has priority. */
    size_t score = scenario->node_count + (plan_has_shaping(experiment->plan) ? SIZE_MAX / 2 : 0);
    bool is_widest = score > point_check->largest_score;
    if (is_widest || !map_get(point_check->layouts, map_get_text(signature, "services")))
        map_set(point_check->layouts, map_get_text(signature, "services"), value_ref(settings));
    if (is_widest) {
        point_check->largest_layout = (struct value *)settings;
        point_check->largest_score = score;
    }
}

[[nodiscard]] static int check_point(struct point_check *point_check, int64_t point,
                                     struct error *err)
{
    const struct design *design = point_check->sweep->design;
    struct run_options options = point_check->sweep->options;
    autovalue struct value *settings =
        design_get_point_settings(design, point, options.experiment.scenario.settings);
    options.experiment.scenario.settings = settings;
    /* For the check of --duration against the walltime. */
    options.repeat = (int)((int64_t)value_get_count(design->points) * design->repeats) - 1;
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(experiment) struct experiment *experiment =
        load_and_validate_experiment(&options, &diagnostics, err);
    if (!experiment || check_none_overridden(experiment->scenario, settings, err) < 0) {
        autofree char *values = point_describe(list_get(design->points, (size_t)point - 1));
        return error_wrap(err, "point %" PRId64 " (%s)", point, values);
    }
    collect_warnings(point_check, &diagnostics);
    record_point(point_check, experiment, settings);
    return 0;
}

[[nodiscard]] static int check_against_options(const struct sweep *sweep, struct error *err)
{
    const struct experiment_options *options = &sweep->options.experiment;
    MAP_EACH (entry, sweep->design->targets) {
        LIST_EACH (target, entry->value) {
            if (map_find(options->scenario.settings, target) ||
                map_find(options->scenario.settings, entry->key))
                return error_set(err, "--set cannot fix '%s', which the sweep varies",
                                 value_get_text(entry->key));
        }
    }
    const char *configuration = map_get_text(sweep->design->objective, "configuration");
    if (configuration && !list_has_text(options->app_confs, configuration))
        return error_set(err, "the objective's configuration '%s' is not among --app_conf",
                         configuration);
    return 0;
}

[[nodiscard]] static int check_points(struct sweep *sweep, struct error *err)
{
    autovalue struct value *warnings = value_map();
    autovalue struct value *layouts = value_map();
    struct point_check point_check = {.sweep = sweep, .warnings = warnings, .layouts = layouts};
    for (size_t i = 0; i < value_get_count(sweep->design->points); i++) {
        if (check_point(&point_check, (int64_t)i + 1, err) < 0)
            return -1;
    }
    autovalue struct value *ordered = LIST(value_ref(point_check.largest_layout));
    MAP_EACH (entry, layouts)
        list_add(ordered, value_ref(entry->value));
    autodiagnostics struct diagnostics diagnostics = {0};
    sweep->pool = pool_create(&sweep->options.experiment, ordered, &diagnostics);
    return sweep->pool ? 0 : reject_scenario(&diagnostics, err);
}

[[nodiscard]] static int load_sweep(struct sweep *sweep, const struct sweep_options *options,
                                    struct error *err)
{
    struct experiment_options *experiment = &sweep->options.experiment;
    struct input_files *files = &sweep->files;
    if (!(files->scenario_directory = state_find_directory(experiment->scenario_directory, err)) ||
        !(files->sweep_file = find_file(options, files->scenario_directory, err)))
        return -1;
    if (!(files->artifacts_directory = path_resolve(experiment->artifacts_directory, err)))
        return error_wrap(err, "cannot open the artifacts directory");
    experiment->artifacts_directory = files->artifacts_directory;
    sweep->options.repeat = 0;
    sweep->options.pause = nullptr;
    autodiagnostics struct diagnostics diagnostics = {0};
    sweep->design =
        design_read(files->sweep_file, options->has_seed ? &options->seed : nullptr, &diagnostics);
    if (!sweep->design)
        return reject_scenario(&diagnostics, err);
    return check_against_options(sweep, err) < 0 ? -1 : check_points(sweep, err);
}

struct sweep *sweep_load(const struct sweep_options *options, struct error *err)
{
    scoped(sweep) struct sweep *sweep = xmalloc(sizeof *sweep);
    *sweep = (struct sweep){.options = options->run,
                            .files = {.plan_files = value_map(), .cache = value_map()},
                            .signatures = value_list()};
    if (load_sweep(sweep, options, err) == 0)
        return STEAL(sweep);
    error_status(err, STATUS_USAGE);
    return nullptr;
}

void sweep_destroy(struct sweep *sweep)
{
    if (!sweep)
        return;
    design_destroy(sweep->design);
    sweep_state_destroy(sweep->state);
    experiment_destroy(sweep->pool);
    diagnostics_clear(&sweep->warnings);
    struct value *owned_values[] = {sweep->files.plan_files, sweep->files.cache, sweep->signatures,
                                    sweep->fingerprints, sweep->initial_fingerprints};
    for (size_t i = 0; i < ARRAY_LEN(owned_values); i++)
        value_unref(owned_values[i]);
    free((char *)sweep->files.scenario_directory);
    free((char *)sweep->files.artifacts_directory);
    free((char *)sweep->files.sweep_file);
    free(sweep->directory);
    free(sweep);
}
