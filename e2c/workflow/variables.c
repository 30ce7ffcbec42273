/* Resolves variable names, in Ansible's order of precedence. */
#include "lookups/lookups.h"
#include "pipeline.h"
#include "run.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"
#include "e2c/workflow/lookup_log.h"

#include <string.h>

static const char *const per_host_names[] = {"inventory_hostname", "inventory_hostname_short",
                                             "group_names", "ansible_host", nullptr};

static const struct value_class unknown_class = {.name = "unknown"};

struct value *make_unknown_value(void)
{
    return value_object(&unknown_class, nullptr);
}

static int set_run_time_only_error(const char *name, struct error *err)
{
    error_set(err, "'%s' is known only once the workflow runs", name);
    err->kind = ERROR_TEMPLATE_MISUSE; /* so that a lookup's errors='ignore' does not hide it */
    return -1;
}

bool is_magic_variable(const struct play *play, const char *name)
{
    return text_is_one_of(name, per_host_names) || text_equal(name, "hostvars") ||
           text_equal(name, "vars") || map_get(play->magic, name) || map_get(play->globals, name);
}

static struct value *get_group_names(struct play *play, const struct host *host)
{
    if (!play->group_names) {
        play->group_names = value_map();
        for (size_t i = 0; i < play->host_count; i++)
            map_set(play->group_names, play->hosts[i].node->name, value_list());
        MAP_EACH (group, play->plan->groups) {
            LIST_EACH (name, text_equal(value_get_text(group->key), "all") ? nullptr : group->value)
                list_add(map_get(play->group_names, value_get_text(name)), value_ref(group->key));
        }
        MAP_EACH (entry, play->group_names)
            list_sort_texts(entry->value);
    }
    return value_ref(map_get(play->group_names, host->node->name));
}

static struct value *hostvars_create(struct play *play, int nesting);
static struct value *vars_create(const struct variable_scope *view);

static struct value *get_magic_variable(const struct variable_scope *view, const char *name)
{
    const struct host *host = view->host;
    if (strcmp(name, "inventory_hostname") == 0)
        return value_ref(host->name);
    if (strcmp(name, "inventory_hostname_short") == 0)
        return value_bytes(host->node->name, strcspn(host->node->name, "."));
    if (strcmp(name, "group_names") == 0)
        return get_group_names(view->play, host);
    if (strcmp(name, "hostvars") == 0)
        return hostvars_create(view->play, view->nesting);
    /* A template traverses all of a plain map, and there is a group for each node. */
    if (strcmp(name, "groups") == 0)
        return make_lazy_map(value_ref(map_get(view->play->magic, name)));
    if (strcmp(name, "vars") == 0)
        return vars_create(view);

    /* A node that still collects after its failure must not loop over an emptied list. */
    bool is_host_list =
        text_is_one_of(name, (const char *const[]){"play_hosts", "ansible_play_hosts",
                                                   "ansible_play_batch", nullptr});
    if (is_host_list && view->frame && host->failed && !view->play->is_dry_run)
        name = "ansible_play_hosts_all";
    return value_ref(map_get(view->play->magic, name));
}

static const struct value *get_loop_variable(const struct variable_scope *view, const char *name)
{
    const struct value *value = map_get(view->locals, name);
    for (const struct task_frame *frame = view->frame; frame && !value; frame = frame->outer) {
        if (frame->loop_variables && view->host)
            value = map_get(frame->loop_variables[view->host->index], name);
        if (!value)
            value = map_get(frame->parameters, name);
    }
    return value;
}

static const struct value *get_declared_variable(const struct variable_scope *view,
                                                 const char *name)
{
    for (const struct task_frame *frame = view->frame; frame; frame = frame->outer) {
        bool is_entry = !frame->outer;
        const struct value *value =
            is_entry && view->host ? map_get(view->host->from_files, name) : nullptr;
        if (!value)
            value = map_get(map_get(frame->keywords, "vars"), name);
        if (value)
            return value;
    }
    return nullptr;
}

const struct value *scope_get_stored_variable(const struct variable_scope *view, const char *name)
{
    const struct host *host = view->host;
    const struct value *value = get_loop_variable(view, name);
    if (!value && host)
        value = map_get(host->set, name);
    if (!value && host)
        value = map_get(host->included, name);
    if (!value)
        value = get_declared_variable(view, name);
    if (!value && host)
        value = map_get(host->facts, name);
    if (!value && host)
        value = map_get(host->plan_variables, name);
    return value ? value : map_get(view->play->plan_variables, name);
}

struct value *scope_list_variables(const struct variable_scope *view)
{
    const struct host *host = view->host;
    const struct value *maps[] = {view->play->plan_variables,
                                  host->plan_variables,
                                  host->facts,
                                  host->included,
                                  host->set,
                                  view->locals,
                                  view->play->globals};
    struct value *names = value_map();
    for (const char *const *name = per_host_names; *name; name++)
        map_set(names, *name, value_null());
    for (size_t i = 0; i < ARRAY_LEN(maps); i++)
        map_update(names, maps[i]);
    for (const struct task_frame *frame = view->frame; frame; frame = frame->outer) {
        map_update(names, map_get(frame->keywords, "vars"));
        map_update(names, frame->parameters);
        map_update(names, frame->loop_variables ? frame->loop_variables[host->index] : nullptr);
    }
    map_update(names, view->frame ? host->from_files : nullptr);
    map_update(names, view->frame ? view->play->magic : nullptr);
    return names;
}

static struct value *strip_fact_prefixes(const struct host *host)
{
    struct value *facts = value_map();
    MAP_EACH (entry, host->facts) {
        const char *name = value_get_text(entry->key);
        if (name)
            map_set(facts, text_starts_with(name, "ansible_") ? name + strlen("ansible_") : name,
                    value_ref(entry->value));
    }
    return facts;
}

[[nodiscard]] static int find_fact(const struct variable_scope *view, const char *name,
                                   struct value **out, struct error *err)
{
    struct host *host = view->host;
    if (strcmp(name, "ansible_host") == 0) {
        *out = value_string(host->node->address);
        return *out != nullptr;
    }
    if (view->play->is_dry_run)
        return is_fact_name(name) ? set_run_time_only_error(name, err) : 0;
    if (!text_starts_with(name, "ansible_"))
        return 0;
    if (host->facts_state != FACTS_KNOWN && pipeline_await_turn(err) < 0)
        return -1;
    /* A template that reads another node's facts usually reads those of all nodes. */
    if (!view->frame)
        facts_gather_all(view->play);
    if (facts_gather(host, err) < 0)
        return -1;
    *out = strcmp(name, "ansible_facts") == 0 ? strip_fact_prefixes(host)
                                              : value_ref(map_get(host->facts, name));
    return *out != nullptr;
}

[[nodiscard]] static int find_variable(void *context, const char *name, struct value **out,
                                       struct error *err)
{
    const struct variable_scope *view = context;
    if (pipeline_await_variable(name, err) < 0)
        return -1;
    autovalue struct value *value = value_ref(map_get(view->play->globals, name));
    if (value && view->play->run.globals_read)
        map_set(view->play->run.globals_read, name, value_null());
    if (!value && view->host)
        value = get_magic_variable(view, name);
    if (!value)
        value = value_ref(scope_get_stored_variable(view, name));
    if (value_is(value, VALUE_OBJECT) && value->object.class == &unknown_class)
        return set_run_time_only_error(name, err);
    if (value) {
        *out = STEAL(value);
        return 1;
    }
    if (!view->host || view->play->has_unknown_names)
        return set_run_time_only_error(name, err);
    return find_fact(view, name, out, err);
}

[[nodiscard]] static struct value *run_lookup(void *context, const char *name,
                                              const struct value *terms,
                                              const struct value *options, struct error *err)
{
    const struct variable_scope *view = context;
    if (view->play->is_dry_run && !lookup_is_pure(name)) {
        set_run_time_only_error(name, err);
        return nullptr;
    }
    if (text_equal(name, HOSTS_LOOKUP) && value_get_text(terms)) {
        autoset struct index_set nodes = {0};
        if (plan_select_nodes(view->play->plan, value_get_text(terms), &nodes, err) < 0)
            return nullptr;
        return plan_list_node_names(view->play->plan, &nodes);
    }
    if (!lookup_is_pure(name) && pipeline_begin_impure_call(err) < 0)
        return nullptr;
    /* Commands run in the first directory, which an included file must not change. */
    bool is_command = text_ends_with(name, "pipe") || text_ends_with(name, "lines");
    autovalue struct value *directories = scope_list_search_directories(
        is_command ? &(struct variable_scope){.play = view->play} : view);
    const struct workflow *workflow = view->play->workflow;
    lookup_log_set_input_directories(workflow->scenario->directory, workflow->artifacts_directory);
    struct value *results = lookup_run(name, terms, options, &view->scope, directories, err);
    if (results && view->frame && value_is_truthy(frame_get_keyword(view->frame, "no_log")))
        lookup_log_hide(name, terms, results);
    return results;
}

void scope_init(struct variable_scope *view, struct play *play, struct host *host,
                const struct task_frame *frame)
{
    *view = (struct variable_scope){
        .scope = {.variable = find_variable, .lookup = run_lookup, .context = view},
        .play = play,
        .host = host,
        .frame = frame,
    };
}

/* hostvars[NAME]. Its templates are rendered in that node's scope. */

[[nodiscard]] static int get_host_variable(void *data, const char *key, struct value **out,
                                           struct error *err)
{
    enum { MAX_NESTING = 32 };
    const struct variable_scope *view = data;
    autovalue struct value *value = nullptr;
    int found = strcmp(key, "hostvars") == 0 ? 0 : find_variable(data, key, &value, err);
    if (found <= 0)
        return found;
    if (!map_get(view->host->included, key) || !has_template(value)) {
        *out = STEAL(value);
        return 1;
    }
    if (view->nesting == MAX_NESTING)
        return error_set(err, "'%s' refers to itself through hostvars", key);

    struct variable_scope inner;
    scope_init(&inner, view->play, view->host, nullptr);
    inner.nesting = view->nesting + 1;
    *out = template_expand(value, &inner.scope, err);
    return *out ? 1 : -1;
}

static struct value *list_host_variable_names(void *data)
{
    const struct variable_scope *view = data;
    autoerror struct error ignored = {0};
    if (!view->play->is_dry_run) {
        facts_gather_all(view->play);
        (void)facts_gather(view->host, &ignored);
    }
    autovalue struct value *all_names = scope_list_variables(view);
    struct value *names = value_list();
    MAP_EACH (entry, all_names) {
        if (value_get_text(entry->key))
            list_add(names, value_ref(entry->key));
    }
    return names;
}

static const struct value_class host_variables_class = {"variables", free, get_host_variable,
                                                        list_host_variable_names};

[[nodiscard]] static int get_host(void *data, const char *key, struct value **out, struct error *)
{
    const struct variable_scope *hostvars_scope = data;
    struct host *host = play_find_host(hostvars_scope->play, key);
    if (!host)
        return 0;
    struct variable_scope *view = xmalloc(sizeof *view);
    scope_init(view, hostvars_scope->play, host, nullptr);
    view->nesting = hostvars_scope->nesting;
    *out = value_object(&host_variables_class, view);
    return 1;
}

static struct value *list_host_names(void *data)
{
    const struct variable_scope *hostvars_scope = data;
    return value_copy(map_get(map_get(hostvars_scope->play->magic, "groups"), "all"));
}

static struct value *hostvars_create(struct play *play, int nesting)
{
    static const struct value_class class = {"hostvars", free, get_host, list_host_names};
    struct variable_scope *hostvars_scope = xmalloc(sizeof *hostvars_scope);
    *hostvars_scope = (struct variable_scope){.play = play, .nesting = nesting};
    return value_object(&class, hostvars_scope);
}

/* vars[NAME]. It does not outlive the template that names it, so it can borrow the scope. */
static struct value *vars_create(const struct variable_scope *view)
{
    static const struct value_class class = {"vars", nullptr, find_variable,
                                             list_host_variable_names};
    return value_object(&class, (void *)view);
}
