/* Loads the plugins of one scenario and runs their hooks. */
#include "plugin.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/scenario/fields.h"

#include <string.h>

enum { MAX_SOURCE_BYTES = 4 << 20 };

const char plugin_porting_hint[] =
    "e2c's plugins are Lua: the porting guide is \"Porting a Python plugin\" in docs/plugins.md";

/* The plugin and parameters of one service. */
struct service_binding {
    size_t plugin;
    struct value *params; /* NULL if the service cannot run */
};

struct plugins {
    const struct scenario *scenario;
    struct plugin *items;
    size_t count;
    struct service_binding *bindings; /* for each service */
    bool have_run;
};

static bool has_member(const struct plugin *plugin, const char *member)
{
    return map_get(sandbox_get_members(plugin->sandbox), member) != nullptr;
}

static bool check_members(const struct plugin *plugin, struct diagnostics *diagnostics)
{
    static const char *const known[] = {"params",        "vars",     "assign", "deploy",
                                        "before_launch", "finalize", nullptr};
    const struct value *members = sandbox_get_members(plugin->sandbox);
    size_t before = diagnostics->count;
    MAP_EACH (each, members) {
        const char *name = value_get_text(each->key);
        const char *expected =
            text_equal(name, "params") || text_equal(name, "vars") ? "table" : "function";
        const char *suggestion = field_find_typo(members, name, known);
        if (suggestion) {
            diagnose(diagnostics, SEVERITY_ERROR, plugin_get_location(plugin, name),
                     "a plugin has no member '%s'", name);
            diagnose_hint(diagnostics, "did you mean '%s'?", suggestion);
        } else if (text_is_one_of(name, known) &&
                   !text_equal(value_get_text(each->value), expected)) {
            diagnose(diagnostics, SEVERITY_ERROR, plugin_get_location(plugin, name),
                     "'%s' must be a %s, but is a %s", name, expected, value_get_text(each->value));
        }
    }
    return diagnostics->count == before;
}

static bool start_sandbox(struct plugin *plugin, struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    sandbox_destroy(plugin->sandbox);
    plugin->sandbox = sandbox_create(plugin->file, &plugin->source, service_methods, &err);
    if (!plugin->sandbox)
        diagnose_error(diagnostics, &err);
    return plugin->sandbox != nullptr;
}

/* Reads `vars`: a list of names, or a table from each name to its help text. */
[[nodiscard]] static struct value *read_vars(const struct plugin *plugin, struct error *err)
{
    autovalue struct value *input_value = sandbox_get(plugin->sandbox, "vars", err);
    autovalue struct value *vars = value_map();
    LIST_EACH (name, input_value) {
        if (value_get_text(name))
            map_set(vars, value_get_text(name), value_string(""));
    }
    MAP_EACH (each, input_value) {
        if (value_get_text(each->key) && value_get_text(each->value))
            map_set(vars, value_get_text(each->key), value_ref(each->value));
    }
    if (input_value && value_get_count(vars) < value_get_count(input_value))
        error_at(err, plugin_get_location(plugin, "vars"),
                 "'vars' must list names once each, or map each name to a line of help");
    return err->message ? nullptr : STEAL(vars);
}

static void load_plugin(struct plugin *plugin, struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    if (!plugin->is_builtin && file_read(plugin->file, MAX_SOURCE_BYTES, &plugin->source, &err) < 0)
        diagnose_error(diagnostics, &err);
    else if (start_sandbox(plugin, diagnostics) && check_members(plugin, diagnostics))
        plugin->vars = read_vars(plugin, &err);
    if (plugin->vars)
        plugin->params = sandbox_get(plugin->sandbox, "params", &err);
    if (err.message)
        diagnose_error(diagnostics, &err);
    if (!plugin->params || !params_check_declarations(plugin, diagnostics))
        sandbox_destroy(STEAL(plugin->sandbox));
}

static void plugin_clear(struct plugin *plugin)
{
    free(plugin->name);
    buffer_clear(&plugin->source);
    sandbox_destroy(plugin->sandbox);
    value_unref(plugin->params);
    value_unref(plugin->vars);
}

void plugin_file_check(const char *path, struct diagnostics *diagnostics)
{
    struct plugin plugin = {.file = text_intern(path)};
    load_plugin(&plugin, diagnostics);
    plugin_clear(&plugin);
}

/* Returns the file's first comment, up to its first blank line or annotation. */
static struct value *read_first_comment(const char *source)
{
    struct buffer text = {0};
    while (text_starts_with(source, "--") && source[2] != '-' && source[2] != '[') {
        source += source[2] == ' ' ? 3 : 2;
        size_t length = strcspn(source, "\n");
        buffer_printf(&text, "%s%.*s", text.length ? "\n" : "", (int)length, source);
        source += length + (source[length] != '\0');
    }
    return value_from_buffer(&text);
}

static struct value *describe_loaded(const struct plugin *plugin, const struct value *listed)
{
    static const char *const hooks[] = {"assign", "deploy", "before_launch", "finalize"};
    const char *source = buffer_get_text(&plugin->source);
    struct value *present = value_list();
    for (size_t i = 0; i < ARRAY_LEN(hooks); i++)
        list_add(present, has_member(plugin, hooks[i]) ? value_string(hooks[i]) : nullptr);
    return MAP(
        {"name", value_ref(map_get(listed, "name"))},
        {"origin", value_ref(map_get(listed, "origin"))},
        {"file", value_ref(map_get(listed, "file"))}, {"summary", read_first_comment(source)},
        {"params", value_get_count(plugin->params) ? value_ref(plugin->params) : value_map()},
        {"vars", value_ref(plugin->vars)}, {"hooks", present}, {"source", value_string(source)});
}

struct value *plugin_describe(const char *scenario_directory, const char *name,
                              struct diagnostics *diagnostics)
{
    autovalue struct value *all = plugins_list(scenario_directory);
    autofree const char **known = xcalloc(value_get_count(all) + 1, sizeof *known);
    const struct value *listed = nullptr;
    for (size_t i = value_get_count(all); i-- > 0;) {
        known[i] = map_get_text(list_get(all, i), "name");
        listed = text_equal(known[i], name) ? list_get(all, i) : listed;
    }
    if (!listed) {
        diagnose(diagnostics, SEVERITY_ERROR, (struct source_location){0},
                 "there is no plugin '%s'", name);
        if (!diagnose_misspelling(diagnostics, name, known))
            diagnose_hint(diagnostics, "`e2c services list` shows the available plugins");
        return nullptr;
    }
    const char *file = map_get_text(listed, "file");
    struct plugin plugin = {.file = text_intern(file ?: name), .is_builtin = !file};
    buffer_add_text(&plugin.source, file ? "" : builtin_get_source(name));
    load_plugin(&plugin, diagnostics);
    struct value *described = plugin.sandbox ? describe_loaded(&plugin, listed) : nullptr;
    plugin_clear(&plugin);
    return described;
}

bool plugin_reads_key(const char *scenario_directory, const char *name, const char *key)
{
    autodiagnostics struct diagnostics ignored = {0};
    autovalue struct value *plugin =
        name ? plugin_describe(scenario_directory, name, &ignored) : nullptr;
    /* Built-in plugins, which have no file, declare every key. */
    const char *source = map_get_text(plugin, "file") ? map_get_text(plugin, "source") : "";
    return map_get(map_get(plugin, "params"), key) ||
           (strstr(source, "metadata") && strstr(source, key));
}

static void warn_unknown_plugin(const struct scenario *scenario, const struct value *name,
                                struct diagnostics *diagnostics)
{
    autovalue struct value *listed = plugins_list(scenario->directory);
    autofree const char **known = xcalloc(value_get_count(listed) + 1, sizeof *known);
    for (size_t i = 0; i < value_get_count(listed); i++)
        known[i] = map_get_text(list_get(listed, i), "name");
    diagnose(diagnostics, SEVERITY_WARNING, name->location,
             "there is no plugin '%s', so this service behaves as Default", scalar_get_text(name));
    diagnose_misspelling(diagnostics, scalar_get_text(name), known);
}

static struct plugin find_and_load(const struct scenario *scenario, const struct service *service,
                                   struct diagnostics *diagnostics)
{
    const struct value *name = map_get(service->metadata, "name");
    struct plugin plugin = {.name = xstrdup(service->name)};
    autofree char *lua = plugin_find_file(scenario->directory, service->name, ".lua");
    autofree char *python =
        lua ? nullptr : plugin_find_file(scenario->directory, service->name, ".py");
    const char *builtin = builtin_get_source(service->name) ? service->name : "Default";
    if (python && builtin != service->name) {
        diagnose(diagnostics, SEVERITY_ERROR, name->location,
                 "'%s' is a Python plugin, and there is no %s.lua", python, service->name);
        diagnose_hint(diagnostics, "%s", plugin_porting_hint);
        return plugin;
    }
    if (python) {
        diagnose(diagnostics, SEVERITY_WARNING, name->location,
                 "the built-in %s is used in place of '%s'", service->name, python);
        diagnose_hint(diagnostics, "%s", plugin_porting_hint);
    } else if (!lua && builtin != service->name) {
        warn_unknown_plugin(scenario, name, diagnostics);
    }
    autofree char *label = xasprintf("built-in %s.lua", builtin);
    plugin.is_builtin = !lua;
    plugin.file = text_intern(lua ? lua : label);
    buffer_add_text(&plugin.source, lua ? "" : builtin_get_source(builtin));
    load_plugin(&plugin, diagnostics);
    return plugin;
}

struct plugins *plugins_load(const struct scenario *scenario, struct diagnostics *diagnostics)
{
    struct plugins *plugins = xcalloc(1, sizeof *plugins);
    plugins->scenario = scenario;
    plugins->bindings = xcalloc(scenario->service_count + 1, sizeof *plugins->bindings);
    autovalue struct value *numbers = value_map();
    for (size_t i = 0; i < scenario->service_count; i++) {
        const struct service *service = &scenario->services[i];
        if (!map_get(numbers, service->name)) {
            map_set(numbers, service->name, value_int((int64_t)plugins->count));
            *APPEND(plugins->items, plugins->count) = find_and_load(scenario, service, diagnostics);
        }
        struct service_binding *binding = &plugins->bindings[i];
        binding->plugin = (size_t)map_get_int(numbers, service->name, 0);
        if (plugins->items[binding->plugin].sandbox)
            binding->params = params_read(&plugins->items[binding->plugin], service, diagnostics);
    }
    return plugins;
}

void plugins_destroy(struct plugins *plugins)
{
    if (!plugins)
        return;
    for (size_t i = 0; i < plugins->count; i++)
        plugin_clear(&plugins->items[i]);
    for (size_t i = 0; i < plugins->scenario->service_count; i++)
        value_unref(plugins->bindings[i].params);
    free(plugins->items);
    free(plugins->bindings);
    free(plugins);
}

[[nodiscard]] static int run_member(struct plugins *plugins, size_t number,
                                    struct service_call *call, struct error *err)
{
    const struct service_binding *binding = &plugins->bindings[number];
    const struct plugin *plugin = &plugins->items[binding->plugin];
    if (!plugin->sandbox) /* its assign failed on the real nodes, which was reported */
        return 0;
    if (!has_member(plugin, call->hook))
        return call->diagnostics ? service_register_all(call, err) : 0;
    autovalue struct value *fields =
        service_create_fields(call->plan, call->service, binding->params);
    if (sandbox_call(plugin->sandbox, call->hook, number, fields, call, err) == 0)
        return 0;
    /* The user cannot open a built-in plugin, so its line numbers are not useful. */
    if (plugin->is_builtin && err->location.file == plugin->file)
        err->location = call->service->location;
    autofree char *id = plan_format_service_id(call->service);
    return error_wrap(err, "%s of %s", call->hook, id);
}

/* Adds placeholders for the fields that set_vars will add, so that the workflow can be checked. */
static void add_placeholder_vars(const struct plugin *plugin, const struct service_call *call)
{
    if (value_get_count(plugin->vars) == 0)
        return;
    autovalue struct value *fields = value_map();
    MAP_EACH (each, plugin->vars)
        map_put(fields, value_ref(each->key), value_printf("<%s>", value_get_text(each->key)));
    for (size_t i = 0; i < call->service->quantity; i++) {
        size_t node = call->service->first_node + i;
        if (call->plan->nodes[node]->is_placeholder)
            service_add_fields(call->plan, node, fields, true);
    }
}

static bool assign_service(struct plugins *plugins, size_t number, struct service_call call)
{
    const struct service_binding *binding = &plugins->bindings[number];
    struct plugin *plugin = &plugins->items[binding->plugin];
    autoerror struct error err = {0};
    if (!binding->params || !plugin->sandbox || call.service->has_invalid_quantity)
        return false;
    int result = run_member(plugins, number, &call, &err);
    if (call.has_param_error) /* a later failure is probably a consequence */
        return false;
    if (result == 0) {
        add_placeholder_vars(plugin, &call);
        return true;
    }
    error_locate(&err, call.service->location);
    diagnose_error(call.diagnostics, &err);
    /* Disable the plugin after one failure: each of 1,000 services could otherwise run to the
     * limit. */
    sandbox_destroy(STEAL(plugin->sandbox));
    return false;
}

bool plugins_assign(struct plugins *plugins, struct plan *plan, const char *artifacts_directory,
                    struct diagnostics *diagnostics)
{
    for (size_t i = 0; plugins->have_run && i < plugins->count; i++)
        start_sandbox(&plugins->items[i], diagnostics);
    plugins->have_run = true;
    bool is_complete = true;
    for (size_t i = 0; i < plugins->scenario->service_count; i++) {
        struct service_call call = {plan, &plugins->scenario->services[i], diagnostics,
                                    .artifacts_directory = artifacts_directory, .hook = "assign"};
        if (assign_service(plugins, i, call))
            continue;
        autoerror struct error has_ids_already = {0};
        (void)service_register_all(&call, &has_ids_already);
        plan_mark_unresolved(plan, call.service);
        is_complete = false;
    }
    return is_complete;
}

static struct service_call create_service_call(const struct plugin_stage *stage, size_t number,
                                               const char *hook)
{
    return (struct service_call){.plan = stage->plan,
                                 .service = &stage->plan->scenario->services[number],
                                 .send_batch = stage->send_batch,
                                 .check_rdma = stage->check_rdma,
                                 .artifacts_directory = stage->artifacts_directory,
                                 .result_directory = stage->result_directory,
                                 .vars = stage->vars,
                                 .hook = hook};
}

[[nodiscard]] static int run_hook(struct plugins *plugins, const struct plugin_stage *stage,
                                  const char *hook, struct error *err)
{
    for (size_t i = 0; i < plugins->scenario->service_count; i++) {
        struct service_call call = create_service_call(stage, i, hook);
        if (run_member(plugins, i, &call, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int collect_spawned(const struct plugins *plugins, size_t number,
                                         const struct service_call *call, struct error *err)
{
    const struct plugin *plugin = &plugins->items[plugins->bindings[number].plugin];
    if (!plugin->sandbox || !(has_member(plugin, "deploy") || has_member(plugin, "finalize") ||
                              has_member(plugin, "before_launch")))
        return 0;
    if (service_collect_spawned(call, err) == 0)
        return 0;
    autofree char *id = plan_format_service_id(call->service);
    return error_wrap(err, "cannot save the output of the processes of %s", id);
}

int plugins_deploy(struct plugins *plugins, const struct plugin_stage *stage, struct error *err)
{
    if (run_hook(plugins, stage, "deploy", err) == 0)
        return 0;
    /* finalize will not run, and a server's output may explain the failure. */
    for (size_t i = 0; i < plugins->scenario->service_count; i++) {
        autoerror struct error secondary_error = {0};
        struct service_call call = create_service_call(stage, i, "deploy");
        (void)collect_spawned(plugins, i, &call, &secondary_error);
    }
    return -1;
}

int plugins_before_launch(struct plugins *plugins, const struct plugin_stage *stage,
                          struct error *err)
{
    return run_hook(plugins, stage, "before_launch", err);
}

int plugins_finalize(struct plugins *plugins, const struct plugin_stage *stage, struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < plugins->scenario->service_count; i++) {
        autoerror struct error failure = {0};
        autoerror struct error secondary_error = {0};
        struct service_call call = create_service_call(stage, i, "finalize");
        (void)run_member(plugins, i, &call, &failure);
        (void)collect_spawned(plugins, i, &call, failure.message ? &secondary_error : &failure);
        if (!failure.message)
            continue;
        if (result < 0)
            event_error(err);
        result = error_copy(err, &failure);
        if (err->status == STATUS_INTERRUPTED)
            break;
    }
    return result;
}

bool plugins_have_member(const struct plugins *plugins, const char *member)
{
    for (size_t i = 0; i < plugins->count; i++) {
        if (plugins->items[i].sandbox && has_member(&plugins->items[i], member))
            return true;
    }
    return false;
}

void plugins_restore_vars(struct plan *plan, const struct value *vars)
{
    MAP_EACH (each, vars) {
        size_t node = 0;
        if (value_get_text(each->key) && plan_find_node(plan, value_get_text(each->key), &node))
            service_add_fields(plan, node, each->value, false);
    }
}

struct value *plugins_list_files(const struct plugins *plugins)
{
    struct value *files = value_list();
    for (size_t i = 0; i < plugins->count; i++) {
        if (!plugins->items[i].is_builtin)
            list_add(files, value_string(plugins->items[i].file));
    }
    return files;
}
