/* An open result directory, which updates run.json from the events. */
#include "journal.h"
#include "result.h"
#include "table.h"
#include "violations.h"

#include "e2c/base/clock.h"
#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/secret.h"
#include "e2c/base/text.h"
#include "e2c/base/yaml.h"
#include "e2c/outputs/reserved.h"
#include "e2c/record/document.h"

#include <string.h>

struct record {
    char *directory;
    struct value *run;     /* the content of run.json */
    struct value *command; /* this command's entry, borrowed from `run` */
    struct journal *journal;
    struct value *values; /* the task_values events, for results.csv */
    double opened;
    struct error write_failure; /* the first write error */
    bool is_failure_reported;
    bool has_new_violation; /* this command reported a disallowed violation */
};

static struct value *get_last_item(const struct value *list)
{
    return value_get_count(list) > 0 ? list_get(list, value_get_count(list) - 1) : nullptr;
}

static void store_write_failure(struct record *record, const struct error *err)
{
    if (record->write_failure.message)
        return;
    error_copy(&record->write_failure, err);
    error_set_kind(&record->write_failure, ERROR_STORAGE);
}

static void save_run(struct record *record)
{
    autoerror struct error err = {0};
    if (result_write(record->directory, record->run, &err) < 0)
        store_write_failure(record, &err);
}

static void apply_event(struct record *record, const char *kind, const struct value *event)
{
    struct value *steps = map_get(record->run, "steps");
    if (text_equal(kind, "step_started")) {
        list_add(steps,
                 MAP({"step", value_ref(map_get(event, "step"))},
                     {"app_conf", value_ref(map_get(event, "app_conf"))},
                     {"status", value_string("running")}, {"started", document_get_timestamp()}));
        save_run(record);
    } else if (text_equal(kind, "step_ended") && get_last_item(steps)) {
        map_set(get_last_item(steps), "status", value_ref(map_get(event, "status")));
        map_set(get_last_item(steps), "seconds", value_ref(map_get(event, "seconds")));
    } else if (text_equal(kind, "violation")) {
        record->has_new_violation |= !map_get_bool(event, "allowed", false);
        if (violations_add(record->run, event))
            save_run(record);
    } else if (text_equal(kind, "task_values")) {
        table_add(record->values, event);
    } else if (text_equal(kind, "task_started")) {
        map_set(record->run, "last_task", value_ref(map_get(event, "task")));
    } else if (text_equal(kind, "link_checked") && map_get_text(event, "verdict")) {
        struct value *step = get_last_item(steps);
        if (step && !map_get(step, "links"))
            map_set(step, "links", value_map());
        struct value *links = map_get(step, "links");
        const char *verdict = map_get_text(event, "verdict");
        if (links)
            map_set(links, verdict, value_int(map_get_int(links, verdict, 0) + 1));
    }
}

static void record_event(const char *kind, const struct value *event, void *context)
{
    struct record *record = context;
    if (text_equal(kind, "task_output"))
        return;
    autoerror struct error err = {0};
    if (journal_add(record->journal, kind, event, &err) < 0)
        store_write_failure(record, &err);
    apply_event(record, kind, event);
}

static void record_destroy(struct record *record)
{
    event_unsubscribe(record_event, record);
    journal_close(record->journal);
    error_clear(&record->write_failure);
    value_unref(record->run);
    value_unref(record->values);
    free(record->directory);
    free(record);
}

/* Takes ownership of `run`. */
[[nodiscard]] static struct record *begin_command(const char *directory, struct value *run,
                                                  const struct value *command_line,
                                                  struct error *err)
{
    struct record *record = xmalloc(sizeof *record);
    *record = (struct record){
        .directory = xstrdup(directory),
        .run = run,
        .values = value_map(),
        .command =
            MAP({"argv", secret_mask_words(command_line)}, {"started", document_get_timestamp()}),
        .opened = clock_now(),
    };
    list_add(map_get(run, "commands"), record->command);
    map_set(run, "status", value_string("running"));
    map_remove(run, "ended");
    map_ensure_list(run, "violations");
    if (table_load(record->values, directory, err) < 0 || result_write(directory, run, err) < 0 ||
        !(record->journal = journal_open(directory, err))) {
        result_mark_failed(directory);
        record_destroy(record);
        return nullptr;
    }
    event_subscribe(record_event, record);
    event_emit("run_started",
               MAP({"format", value_int(RECORD_FORMAT)}, {"folder", value_string(directory)},
                   {"argv", value_ref(map_get(record->command, "argv"))}));
    return record;
}

struct record *record_create(const char *scenario_directory, const struct value *command_line,
                             struct error *err)
{
    autofree char *directory = result_create_directory(scenario_directory, "", err);
    return directory ? record_create_in(directory, scenario_directory, command_line, err) : nullptr;
}

struct record *record_create_in(const char *directory, const char *scenario_directory,
                                const struct value *command_line, struct error *err)
{
    struct value *run =
        MAP({"format", value_int(RECORD_FORMAT)}, {"status", value_string("running")},
            {"finalized", value_bool(false)}, {"stubbed", value_bool(false)},
            {"e2c_version", value_string(E2C_VERSION)}, {"started", document_get_timestamp()},
            {"scenario", value_string(scenario_directory)}, {"commands", value_list()},
            {"steps", value_list()});
    struct record *record = begin_command(directory, run, command_line, err);
    if (!record) {
        autoerror struct error ignored = {0};
        (void)tree_remove(directory, &ignored);
    }
    return record;
}

/* After SIGKILL, run.json may lack the last tasks, but their directory names contain their
 * numbers. */
static void find_last_task(struct value *run, const char *directory, int depth)
{
    autoerror struct error ignored = {0};
    autofree char *tasks = path_join(directory, "tasks");
    autovalue struct value *names = directory_list(tasks, &ignored);
    LIST_EACH (name, names) {
        int64_t number = strtoll(value_get_text(name), nullptr, 10);
        if (number > map_get_int(run, "last_task", 0) && number < INT32_MAX)
            map_set(run, "last_task", value_int(number));
    }
    LIST_EACH (step, depth == 0 ? map_get(run, "steps") : nullptr) {
        if (!map_get_text(step, "app_conf"))
            continue;
        autofree char *configuration = path_join(directory, map_get_text(step, "app_conf"));
        find_last_task(run, configuration, 1);
    }
}

struct record *record_reopen(const char *directory, const struct value *command_line,
                             report_updater *discard_report, struct error *err)
{
    struct value *run = result_read(directory, err);
    if (!run)
        return nullptr;
    find_last_task(run, directory, 0);
    discard_report(directory);
    return begin_command(directory, run, command_line, err);
}

const char *record_get_directory(const struct record *record)
{
    return record->directory;
}

char *record_ensure_configuration_directory(const struct record *record, const char *app_conf,
                                            struct error *err)
{
    autofree char *directory =
        app_conf ? path_join(record->directory, app_conf) : xstrdup(record->directory);
    return directory_create(directory, 0777, err) < 0 ? nullptr : STEAL(directory);
}

void record_set(struct record *record, const char *key, struct value *value)
{
    map_set(record->run, key, value);
}

void record_set_inputs(struct record *record, struct value *inputs)
{
    map_set(record->command, "inputs", inputs);
}

static struct value *describe_nodes(const struct plan *plan)
{
    struct value *nodes = value_list();
    for (size_t i = 0; i < plan->node_count; i++) {
        const struct node *node = plan->nodes[i];
        list_add(nodes, MAP({"name", value_string(node->name)},
                            {"address", value_string(node->address)}, {"ids", value_list()}));
    }
    const struct scenario *scenario = plan->scenario;
    for (size_t i = 0; i < scenario->service_count; i++) {
        const struct service *service = &scenario->services[i];
        autovalue struct value *testbed = value_string(service->testbed->name);
        for (size_t n = 0; n < service->quantity; n++)
            map_set(list_get(nodes, service->first_node + n), "testbed", value_ref(testbed));
    }
    for (size_t i = 0; i < plan->role_count; i++) {
        const struct role *role = &plan->roles[i];
        list_add(map_get(list_get(nodes, role->node), "ids"), value_string(role->id));
    }
    return nodes;
}

int record_plan(struct record *record, const struct plan *plan, struct error *err)
{
    map_set(record->run, "nodes", describe_nodes(plan));
    autovalue struct value *addresses = plan_list_addresses_by_layer(plan);
    autobuffer struct buffer text = {0};
    value_print_yaml(&text, addresses, (struct yaml_style){0});
    autofree char *path = path_join(record->directory, "layers_services-validate.yaml");
    return file_write(path, buffer_get_text(&text), text.length, err);
}

const struct value *record_get_steps(const struct record *record)
{
    return map_get(record->run, "steps");
}

void record_restart_phase(struct record *record, const char *phase, const char *app_conf,
                          int64_t first_task)
{
    if (value_get_count(map_get(record->run, "commands")) == 1)
        return;
    table_restart_phase(record->run, phase, app_conf, first_task);
    save_run(record);
}

const struct value *record_get_violations(const struct record *record)
{
    return map_get(record->run, "violations");
}

void record_update_allowed(struct record *record)
{
    violations_update_allowed(record->run);
}

void record_restart_step(struct record *record, const char *step, const char *app_conf)
{
    violations_restart_step(record->run, step, app_conf);
}

bool record_blocks_launch(const struct record *record)
{
    return record->has_new_violation || violations_block_launch(record->run);
}

int64_t record_get_next_task(const struct record *record)
{
    return map_get_int(record->run, "last_task", 0) + 1;
}

int record_check(struct record *record, struct error *err)
{
    if (!record->write_failure.message || record->is_failure_reported)
        return 0;
    record->is_failure_reported = true;
    error_copy(err, &record->write_failure);
    return error_hint(err, "the result directory is incomplete; free disk space and run again");
}

/* A failed step invalidates the run until a later command repeats that step. */
static const struct value *find_failed_step(const struct value *steps)
{
    autovalue struct value *latest = value_map();
    LIST_EACH (step, steps) {
        autofree char *key = xasprintf("%s/%s", map_get_text(step, "step") ?: "",
                                       map_get_text(step, "app_conf") ?: "");
        map_set(latest, key, value_ref(step));
    }
    MAP_EACH (each, latest) {
        if (!text_equal(map_get_text(each->value, "status"), "ok"))
            return each->value;
    }
    return nullptr;
}

static const char *get_status_name(const struct error *failure)
{
    if (!failure)
        return "ok";
    return failure->status == STATUS_INTERRUPTED ? "interrupted" : "failed";
}

static void set_outcome(struct record *record, const struct error *failure, int exit_status)
{
    const struct value *failed_step = find_failed_step(record_get_steps(record));
    const char *status = get_status_name(failure);
    autovalue struct value *message = value_string(failure ? failure->message : nullptr);
    autofree char *violated = violations_join_checks(record_get_violations(record), false);
    if (failure) {
        map_set(record->run, "error", secret_mask_value(message));
        map_set(record->run, "error_kind", value_string(error_get_kind_name(failure)));
    } else if (violated) {
        status = "failed";
    } else if (failed_step) {
        status =
            text_equal(map_get_text(failed_step, "status"), "failed") ? "failed" : "interrupted";
    } else {
        map_remove(record->run, "error");
        map_remove(record->run, "error_kind");
    }
    map_set(record->run, "status", value_string(status));
    map_set(record->run, "ended", document_get_timestamp());
    map_set(record->command, "ended", document_get_timestamp());
    map_set(record->command, "exit_status", value_int(exit_status));
}

static struct value *describe_end(const struct record *record, const struct error *failure)
{
    return MAP({"status", value_string(get_status_name(failure))},
               {"error_kind", value_string(failure ? error_get_kind_name(failure) : nullptr)},
               {"seconds", value_float(round((clock_now() - record->opened) * 1e3) / 1e3)},
               {"folder", value_string(record->directory)},
               {"stubbed", value_ref(map_get(record->run, "stubbed"))},
               {"violations", value_ref(record_get_violations(record))});
}

int record_close(struct record *record, const struct error *failure, int exit_status,
                 report_updater *write_report, struct error *err)
{
    autoerror struct error unwritten = {0};
    if (table_write(record->values, record->directory, record->run, &unwritten) < 0)
        store_write_failure(record, &unwritten);
    set_outcome(record, failure, exit_status);
    save_run(record);
    if (record->write_failure.message && !failure) {
        failure = &record->write_failure;
        set_outcome(record, failure, STATUS_FAILED);
        save_run(record);
    }
    if (record->write_failure.message)
        result_mark_failed(record->directory);
    int result = record_check(record, err);
    write_report(record->directory);
    event_emit("run_ended", describe_end(record, failure));
    record_destroy(record);
    return result;
}
