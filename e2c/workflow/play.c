/* A play's life cycle, hosts and frames. */
#include "play.h"
#include "pipeline.h"

#include "e2c/base/text.h"

#include <string.h>

void host_set_add(struct host_set *set, struct host *host)
{
    *APPEND(set->items, set->count) = host;
}

void host_set_clear(struct host_set *set)
{
    free(set->items);
    *set = (struct host_set){0};
}

struct value *host_set_list_names(const struct host_set *set)
{
    struct value *names = value_list();
    for (size_t i = 0; i < set->count; i++)
        list_add(names, value_ref(set->items[i]->name));
    return names;
}

static struct value *string_or_unknown(const char *text)
{
    return text ? value_string(text) : make_unknown_value();
}

static struct value *make_globals(const struct workflow *workflow, const struct phase_run *run)
{
    const char *artifacts = workflow->artifacts_directory;
    const char *working = run->phase == PHASE_FINALIZE ? run->result_directory : artifacts;
    struct value *globals = MAP({"scenario_dir", value_string(workflow->scenario->directory)},
                                {"artifacts_dir", string_or_unknown(artifacts)},
                                {"working_dir", string_or_unknown(working)},
                                {"current_repeat", value_int(run->repeat + 1)});
    const char *app_conf = run->phase == PHASE_PREPARE ? nullptr : run->app_conf;
    map_set(globals, "app_conf", value_string(app_conf));
    MAP_EACH (entry, app_conf ? map_get(workflow->scenario->workflow_env, app_conf) : nullptr) {
        autofree char *key = value_to_text(entry->key);
        map_put(globals, value_printf("env_%s", key), value_ref(entry->value));
    }
    map_update(globals, workflow->scenario->variables);
    return globals;
}

static void await_earlier_items(void)
{
    autoerror struct error ignored = {0}; /* the item is cancelled, and will send no request */
    (void)pipeline_begin_impure_call(&ignored);
}

struct play *play_create(const struct workflow *workflow, const struct entry *entry,
                         const struct phase_run *run)
{
    template_set_hooks(
        (struct template_hooks){.yield = loop_yield, .before_impure_call = await_earlier_items});
    struct play *play = xcalloc(1, sizeof *play);
    *play = (struct play){
        .workflow = workflow,
        .entry = entry,
        .run = *run,
        .is_dry_run = !run->result_directory,
        .host_indexes = value_map(),
        .globals = make_globals(workflow, run),
        .magic = value_map(),
        .plan_variables = value_map(),
        .files = value_map(),
        .done_jobs = value_map(),
        .secret_jobs = value_map(),
        .visits = value_map(),
    };
    return play;
}

void play_destroy(struct play *play)
{
    if (!play)
        return;
    for (size_t i = 0; i < play->host_count; i++) {
        struct host *host = &play->hosts[i];
        struct value *owned_values[] = {host->name,       host->plan_variables, host->facts,
                                        host->from_files, host->included,       host->set,
                                        host->notified};
        for (size_t j = 0; j < ARRAY_LEN(owned_values); j++)
            value_unref(owned_values[j]);
    }
    struct value *owned_values[] = {
        play->host_indexes, play->globals, play->magic,     play->plan_variables,
        play->group_names,  play->files,   play->done_jobs, play->secret_jobs,
        play->visits,       play->ids};
    for (size_t j = 0; j < ARRAY_LEN(owned_values); j++)
        value_unref(owned_values[j]);
    host_set_clear(&play->members);
    host_set_clear(&play->batch);
    free(play->hosts);
    free(play);
}

static void add_hosts(struct play *play)
{
    const struct plan *plan = play->plan;
    play->host_count = plan->node_count + 1;
    play->hosts = xcalloc(play->host_count, sizeof *play->hosts);
    for (size_t i = 0; i < play->host_count; i++) {
        struct node *node = i < plan->node_count ? plan->nodes[i] : cluster_get_controller_node();
        play->hosts[i] = (struct host){
            .node = node,
            .index = i,
            .name = value_string(node->name),
            .plan_variables = value_map(),
            .facts = value_map(),
            .from_files = value_map(),
            .included = value_map(),
            .set = value_map(),
            .notified = value_map(),
        };
        if (!map_get(play->host_indexes, node->name))
            map_set(play->host_indexes, node->name, value_int((int64_t)i));
    }
    for (size_t i = plan->role_count; i-- > 0;)
        map_set(play->hosts[plan->roles[i].node].plan_variables, "_self",
                value_ref(plan->roles[i].self));
}

static void add_magic_variables(struct play *play)
{
    struct value *groups = value_map();
    struct value *all_names = value_list();
    for (size_t i = 0; i < play->plan->node_count; i++)
        list_add(all_names, value_ref(play->hosts[i].name));
    map_set(groups, "all", all_names);
    map_set(groups, "ungrouped", value_list());
    map_update(groups, play->plan->groups);

    const struct value *name = map_get(play->entry->keywords, "name");
    autovalue struct value *magic = MAP(
        {"groups", groups}, {"playbook_dir", value_string(play->workflow->scenario->directory)},
        {"ansible_play_name", value_ref(name ? name : play->entry->selector)},
        {"ansible_play_hosts_all", host_set_list_names(&play->members)},
        {"ansible_check_mode", value_bool(false)}, {"ansible_diff_mode", value_bool(false)},
        {"ansible_verbosity", value_int(0)}, {"ansible_managed", value_string("Ansible managed")});
    map_update(play->magic, magic);
}

static void select_members(struct play *play, struct diagnostics *diagnostics)
{
    const struct value *selector = play->entry->selector;
    autoerror struct error err = {0};
    autoset struct index_set nodes = {0};
    if (text_equal(value_get_text(selector), "localhost")) {
        host_set_add(&play->members, play_find_host(play, "localhost"));
        return;
    }
    if (plan_select_nodes(play->plan, value_get_text(selector), &nodes, &err) == 0 &&
        nodes.count == 0 && !play->entry->optional)
        plan_report_no_match(play->plan, value_get_text(selector), selector->location, &err);
    if (err.message) {
        error_locate(&err, selector->location);
        diagnose_error(diagnostics, &err);
        return;
    }
    autovalue struct value *self_records =
        plan_create_self_records(play->plan, value_get_text(selector), &nodes);
    for (size_t i = 0; i < nodes.count; i++) {
        struct host *host = &play->hosts[nodes.items[i]];
        map_set(host->plan_variables, "_self", value_ref(list_get(self_records, i)));
        host_set_add(&play->members, host);
    }
}

void play_select_hosts(struct play *play, const struct plan *plan, struct diagnostics *diagnostics)
{
    play->plan = plan;
    add_hosts(play);
    if (play->entry->selector)
        select_members(play, diagnostics);
    play_add_dependencies(play, diagnostics);
    for (size_t i = 0; i < play->members.count; i++)
        host_set_add(&play->batch, play->members.items[i]);
    add_magic_variables(play);
    play_update_host_variables(play);
}

static struct value *list_active_names(const struct host_set *set)
{
    struct value *names = value_list();
    for (size_t i = 0; i < set->count; i++) {
        const struct host *host = set->items[i];
        if (!host->unreachable && !host->ended && (!host->failed || host->cleanups > 0))
            list_add(names, value_ref(host->name));
    }
    return names;
}

void play_update_host_variables(struct play *play)
{
    struct value *batch = list_active_names(&play->batch);
    map_set(play->magic, "play_hosts", batch);
    map_set(play->magic, "ansible_play_batch", value_ref(batch));
    map_set(play->magic, "ansible_play_hosts", list_active_names(&play->members));
}

struct host *play_find_host(const struct play *play, const char *name)
{
    int64_t index = map_get_int(play->host_indexes, name, -1);
    return index < 0 ? nullptr : &play->hosts[index];
}

struct host *play_get_localhost(const struct play *play)
{
    return &play->hosts[play->host_count - 1];
}

struct task_frame play_make_frame(const struct play *play)
{
    return (struct task_frame){.keywords = play->entry->keywords,
                               .location = play->entry->location};
}

void play_mark_incomplete(const struct play *play, const struct task *task)
{
    if (play->run.has_incomplete_work && !module_has_trait(task->module, MODULE_ON_CONTROLLER))
        *play->run.has_incomplete_work = true;
}

struct task_frame make_task_frame(const struct task *task, const struct task_frame *outer)
{
    return (struct task_frame){
        .outer = outer, .keywords = task->keywords, .location = task->location};
}

struct task_frame make_body_frame(const struct task *task, const struct task_frame *task_frame)
{
    if (task->kind != TASK_INCLUDE)
        return *task_frame;
    return (struct task_frame){.outer = task_frame->outer,
                               .keywords = map_get(task->keywords, "apply"),
                               .location = task->location,
                               .parameters = map_get(task->keywords, "vars")};
}

const struct value *frame_get_keyword(const struct task_frame *frame, const char *name)
{
    for (; frame; frame = frame->outer) {
        const struct value *value = map_get(frame->keywords, name);
        if (value)
            return value;
    }
    return nullptr;
}

bool frame_is_disabled(const struct task_frame *frame)
{
    bool is_never = false;
    for (; frame; frame = frame->outer) {
        const struct value *tags = map_get(frame->keywords, "tags");
        if (list_has_text(tags, "always"))
            return false;
        is_never |= list_has_text(tags, "never");
    }
    return is_never;
}
