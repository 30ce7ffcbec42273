/* The `environment` section. E2Clab's old dialect selects one testbed with `name` and has its keys
 * at this level. The new dialect gives each testbed a map, which overrides this level. */
#include "read.h"

#include "e2c/base/text.h"
#include "e2c/base/units.h"

static const char *const testbed_names[] = {
#define PROVIDER(name) #name,
#define UNSUPPORTED(name) #name,
#include "e2c/scenario/testbeds.def"
    nullptr};

static const char *const common_keys[] = {
    "name",           "job_name",        "walltime", "cluster", "job_type",
    "env_name",       "reservation",     "key_name", "queue",   "monitor",
    "firewall_rules", "finalize_margin", nullptr};

bool environment_is_known_key(const char *key)
{
    return text_is_one_of(key, common_keys) || text_is_one_of(key, testbed_names);
}

/* Returns the canonical name of the testbed `name`, ignoring case, or NULL. */
static const char *find_testbed_name(const char *name)
{
    autofree char *lower = text_to_lower(name ? name : "");
    return text_is_one_of(lower, testbed_names) ? text_intern(lower) : nullptr;
}

static void reject_testbed(const char *name, struct source_location location,
                           struct diagnostics *diagnostics)
{
    diagnose(diagnostics, SEVERITY_ERROR, location, "unknown testbed '%.60s'", name);
    if (!diagnose_misspelling(diagnostics, name, testbed_names)) {
        autovalue struct value *names = value_strings(testbed_names);
        autofree char *choices = text_join(names, ", ");
        diagnose_hint(diagnostics, "the testbeds are %s", choices);
    }
}

[[nodiscard]] static int read_walltime(const struct value *settings, uint64_t *seconds,
                                       struct error *err)
{
    const struct value *walltime = field_get(settings, "walltime");
    if (!walltime)
        return 0;
    autofree char *printed = value_to_text(walltime);
    if (parse_walltime(scalar_get_text(walltime) ? scalar_get_text(walltime) : printed, seconds,
                       err) == 0)
        return 0;
    error_wrap(err, "walltime");
    return error_locate(err, walltime->location);
}

/* Leaves `seconds` unchanged if the key is missing. */
[[nodiscard]] static int read_margin(const struct value *settings, double *seconds,
                                     struct error *err)
{
    const struct value *margin = field_get(settings, "finalize_margin");
    if (!margin)
        return 0;
    autofree char *text =
        scalar_get_text(margin) ? xstrdup(scalar_get_text(margin)) : value_to_text(margin);
    uint64_t total_seconds = 0;
    if (!text_is_one_of(text, (const char *[]){"0", "0s", nullptr}) &&
        parse_walltime(text, &total_seconds, err) < 0) {
        error_wrap(err, "finalize_margin");
        error_hint(err, "write it as in 90s, 5min or 0:05:00; 0 turns it off");
        return error_locate(err, margin->location);
    }
    *seconds = (double)total_seconds;
    return 0;
}

/* E2Clab tolerates unknown keys here, so only likely typos are reported. */
static void check_settings(const struct value *settings, struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    uint64_t seconds = 0;
    if (read_walltime(settings, &seconds, &err) < 0)
        diagnose_error(diagnostics, &err);
    if (read_margin(settings, &(double){0}, &err) < 0)
        diagnose_error(diagnostics, &err);
    MAP_EACH (each, settings) {
        const char *suggestion = field_find_typo(settings, value_get_text(each->key), common_keys);
        if (!suggestion)
            continue;
        diagnose(
            diagnostics, text_equal(suggestion, "walltime") ? SEVERITY_ERROR : SEVERITY_WARNING,
            each->key->location, "unknown key '%s' in the environment", value_get_text(each->key));
        diagnose_set_kind(diagnostics, ERROR_UNKNOWN_KEY);
        diagnose_hint(diagnostics, "did you mean '%s'?", suggestion);
    }
}

static void declare_testbed(struct environment *environment, const char *name,
                            const struct value *map, struct source_location location)
{
    struct value *specific_settings = map ? value_copy(map) : value_map();
    specific_settings->location = location;
    map_set(environment->testbeds, name, specific_settings);
}

static void declare_by_key(struct environment *environment, const char *name,
                           const struct pair *pair, struct diagnostics *diagnostics)
{
    autofree char *description = xasprintf("'%s'", name);
    bool has_map = pair->value->type != VALUE_NULL &&
                   field_expect(pair->value, VALUE_MAP, description, diagnostics);
    if (pair->value->type == VALUE_LIST && text_equal(name, "hosts"))
        diagnose_hint(diagnostics, "write 'hosts: {machines: [...]}'");
    declare_testbed(environment, name, has_map ? pair->value : nullptr, pair->key->location);
    check_settings(pair->value, diagnostics);
}

static void declare_by_name(struct environment *environment, const struct value *name,
                            struct diagnostics *diagnostics)
{
    const char *testbed_name = find_testbed_name(scalar_get_text(name));
    if (testbed_name && !map_get(environment->testbeds, testbed_name))
        declare_testbed(environment, testbed_name, nullptr, name->location);
    else if (!testbed_name && value_get_count(environment->testbeds) == 0)
        reject_testbed(scalar_get_text(name) ? scalar_get_text(name) : "", name->location,
                       diagnostics);
}

/* A misspelt testbed must not cause the scenario to run on another one. */
static void check_unknown_maps(const struct environment *environment,
                               struct diagnostics *diagnostics)
{
    MAP_EACH (each, environment->common) {
        const char *key = value_get_text(each->key);
        if (!key || text_is_one_of(key, common_keys) || text_starts_with(key, "x-"))
            continue;
        bool is_close = text_find_closest(key, testbed_names) != nullptr;
        if (each->value->type == VALUE_MAP ? is_close || !value_get_count(environment->testbeds)
                                           : is_close && each->value->type == VALUE_NULL)
            reject_testbed(key, each->key->location, diagnostics);
    }
}

static void read_section(struct environment *environment, const struct value *section,
                         struct diagnostics *diagnostics)
{
    MAP_EACH (each, section) {
        const char *name = find_testbed_name(value_get_text(each->key));
        if (name)
            declare_by_key(environment, name, each, diagnostics);
        else
            map_put(environment->common, value_ref(each->key), value_ref(each->value));
    }
    if (field_get(section, "name"))
        declare_by_name(environment, field_get(section, "name"), diagnostics);
    map_remove(environment->common, "name");
    check_settings(environment->common, diagnostics);
    check_unknown_maps(environment, diagnostics);
}

void environment_read(struct environment *environment, const struct value *section,
                      const char *override, struct diagnostics *diagnostics)
{
    *environment =
        (struct environment){.common = value_map(),
                             .testbeds = value_map(),
                             .override = find_testbed_name(override),
                             .location = section ? section->location : (struct source_location){0}};
    if (override && !environment->override) {
        reject_testbed(override, (struct source_location){0}, diagnostics);
        environment->override = "local";
    }
    if (section && scalar_get_text(section))
        declare_by_name(environment, section, diagnostics);
    else if (section && field_expect(section, VALUE_MAP, "'environment'", diagnostics))
        read_section(environment, section, diagnostics);
    if (value_get_count(environment->testbeds) > 0)
        return;
    declare_testbed(environment, "local", nullptr, environment->location);
    if (!override && field_get(section, "cluster")) {
        diagnose(diagnostics, SEVERITY_ERROR, field_get(section, "cluster")->location,
                 "'cluster' is given, but no testbed");
        diagnose_hint(diagnostics,
                      "for Grid'5000, put 'cluster' under 'g5k:'; `--on local` rehearses it");
    }
}

void environment_clear(struct environment *environment)
{
    value_unref(environment->common);
    value_unref(environment->testbeds);
}

static const struct testbed *use_testbed(const struct environment *environment,
                                         struct scenario *scenario, const char *name)
{
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        if (text_equal(scenario->testbeds[i].name, name))
            return &scenario->testbeds[i];
    }
    if (!scenario->testbeds) /* allocated once, since services point into it */
        scenario->testbeds = xcalloc(ARRAY_LEN(testbed_names), sizeof *scenario->testbeds);
    const struct value *specific_settings = map_get(environment->testbeds, name);
    struct testbed *testbed = &scenario->testbeds[scenario->testbed_count++];
    *testbed = (struct testbed){
        .name = xstrdup(name),
        .settings = value_copy(environment->common),
        .specific_settings = specific_settings ? value_copy(specific_settings) : value_map(),
        .location = specific_settings ? specific_settings->location : environment->location};
    map_update(testbed->settings, specific_settings);
    testbed->settings->location = testbed->specific_settings->location = testbed->location;
    autoerror struct error reported_already = {0};
    (void)read_walltime(testbed->settings, &testbed->walltime_s, &reported_already);
    testbed->finalize_margin_s = -1;
    (void)read_margin(testbed->settings, &testbed->finalize_margin_s, &reported_already);
    /* Only the engine uses this key, so providers neither check it nor request new nodes when it
     * changes. */
    map_remove(testbed->settings, "finalize_margin");
    map_remove(testbed->specific_settings, "finalize_margin");
    return testbed;
}

void environment_assign_service(const struct environment *environment, struct scenario *scenario,
                                struct service *service, struct diagnostics *diagnostics)
{
    const struct value *requested = field_get(service->metadata, "environment");
    const char *name = find_testbed_name(scalar_get_text(requested));
    if (requested && !scalar_get_text(requested)) {
        field_reject(requested, "a service's 'environment'", "the name of a testbed", diagnostics);
        diagnose_hint(diagnostics, "settings for its plugin go under 'env'");
    } else if (requested && !name) {
        reject_testbed(scalar_get_text(requested), requested->location, diagnostics);
    } else if (requested && !environment->override && !map_get(environment->testbeds, name)) {
        diagnose(diagnostics, SEVERITY_ERROR, requested->location,
                 "the testbed '%s' is not declared", name);
        diagnose_hint(diagnostics, "add '%s:' under 'environment' at the top of the file", name);
    }
    if (!name)
        name = text_intern(value_get_text(map_begin(environment->testbeds)->key));
    service->written_testbed = name;
    service->testbed =
        use_testbed(environment, scenario, environment->override ? environment->override : name);
}
