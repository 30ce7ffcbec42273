#include "fixture.h"

#include "e2c/base/collections.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/record/record.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr size_t MAX_FILE_SIZE = 1 << 20;

static char root_directory[] = "/tmp/e2c-unit-XXXXXX";
static struct value *adopted_values;
static struct buffer log_text;

static void store_diagnostic(const char *, const struct value *event, void *)
{
    if (text_is_one_of(map_get_text(event, "level") ?: "",
                       (const char *[]){"warning", "error", nullptr}))
        buffer_printf(&log_text, "%s\n", map_get_text(event, "text"));
    if (map_get_text(event, "msg"))
        buffer_printf(&log_text, "%s\n", map_get_text(event, "msg"));
}

void fixture_set_up(void)
{
    cr_assert(mkdtemp(root_directory) && chdir(root_directory) == 0);
    cr_assert(mkdir("scenario", 0700) == 0 && mkdir("artifacts", 0700) == 0);
    /* Keeps the user's state and plugins out of the test. */
    setenv("HOME", root_directory, true);
    setenv("XDG_STATE_HOME", root_directory, true);
    setenv("XDG_DATA_HOME", root_directory, true);
    setenv("XDG_CACHE_HOME", root_directory, true);
    fake_testbed.socket_directory = root_directory;
    adopted_values = value_list();
    event_subscribe(store_diagnostic, nullptr);
}

void fixture_tear_down(void)
{
    autoerror struct error err = {0};
    event_unsubscribe(store_diagnostic, nullptr);
    fake_cluster_destroy();
    value_unref(STEAL(adopted_values));
    buffer_clear(&log_text);
    cr_expect_eq(tree_remove(root_directory, &err), 0, "%s", err.message);
}

struct value *fixture_adopt(struct value *value)
{
    list_add(adopted_values, value);
    return value;
}

void fixture_write_file(const char *path, const char *text)
{
    autoerror struct error err = {0};
    cr_assert_eq(file_write(path, text, strlen(text), &err), 0, "%s", err.message);
}

const char *fixture_read_file(const char *path)
{
    autoerror struct error err = {0};
    autobuffer struct buffer text = {0};
    cr_assert_eq(file_read(path, MAX_FILE_SIZE, &text, &err), 0, "%s", err.message);
    return text_intern(buffer_get_text(&text));
}

const struct value *fixture_read_json(const char *path)
{
    autoerror struct error err = {0};
    struct value *content = json_file_read(path, &err);
    cr_assert(content, "%s", err.message);
    return fixture_adopt(content);
}

void fixture_write_scenario(int node_count, const char *workflow)
{
    autofree char *layers = xasprintf("environment: {" FAKE_TESTBED_NAME ": {}}\n"
                                      "layers:\n"
                                      "- {name: cloud, services: [{name: App, quantity: %d}]}\n",
                                      node_count);
    fixture_write_file("scenario/layers_services.yaml", layers);
    fixture_write_file("scenario/workflow.yaml", workflow);
}

struct run_options fixture_get_options(void)
{
    return (struct run_options){
        .experiment = {.scenario_directory = "scenario", .artifacts_directory = "artifacts"},
        .command_line = fixture_adopt(LIST(value_string("e2c")))};
}

int fixture_run(int (*command)(const struct run_options *options, struct error *err),
                struct run_options options)
{
    autoerror struct error err = {0};
    int status = command(&options, &err);
    loop_interrupt(0); /* the next command would be a new process */
    if (status >= 0)
        return status;
    event_error(&err);
    return (int)err.status;
}

const struct value *fixture_read_run(void)
{
    autoerror struct error err = {0};
    autofree char *directory = result_find_latest_run("scenario", &err);
    cr_assert(directory, "%s", err.message);
    autofree char *path = path_join(directory, "run.json");
    return fixture_read_json(path);
}

const char *fixture_join_members(const struct value *list, const char *key)
{
    autovalue struct value *members = value_list();
    LIST_EACH (item, list)
        list_add(members, value_ref(map_get(item, key)));
    autofree char *text = text_join(members, " ");
    return text_intern(text);
}

const char *fixture_get_log(void)
{
    return buffer_get_text(&log_text);
}
