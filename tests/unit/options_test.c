#include "e2c/options/options.h"

#include "e2c/base/collections.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <criterion/criterion.h>
#include <string.h>

static struct value *parse_json(const char *text)
{
    autoerror struct error err = {0};
    struct value *value = value_from_json(text, strlen(text), &err);
    cr_assert_not_null(value, "%s", err.message);
    return value;
}

/* Takes ownership of `actual`. In `expected_text`, ' stands for ". */
static void expect_json(struct value *actual, const char *expected_text)
{
    autovalue struct value *owned = actual;
    autofree char *text = xstrdup(expected_text);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    autovalue struct value *expected = parse_json(text);
    autobuffer struct buffer printed = {0};
    value_print_json(&printed, owned, (struct json_style){0});
    cr_expect(value_equal(owned, expected), "%s", printed.data);
}

/* `words` alternates flag names and values; "" is the value of a switch. */
[[nodiscard]] static int parse_flags(struct run_options *options, const char *const *words,
                                     struct value *storage, struct error *err)
{
    autovalue struct value *flags = value_map();
    for (; *words; words += 2) {
        autofree char *list_key = xasprintf("%s[]", words[0]);
        map_set(flags, words[0], *words[1] ? value_string(words[1]) : value_bool(true));
        list_add(map_ensure_list(flags, list_key), value_string(words[1]));
    }
    return options_parse(options, flags, storage, err);
}

static struct run_options make_options(const char *const *words, struct value *storage)
{
    struct run_options options = {};
    autoerror struct error err = {0};
    cr_assert_eq(parse_flags(&options, words, storage, &err), 0, "%s", err.message);
    return options;
}

#define MAKE_OPTIONS(storage, ...) make_options((const char *[]){__VA_ARGS__, nullptr}, storage)

static struct run_options make_example(struct value *storage)
{
    return MAKE_OPTIONS(storage, "on", "vm", "set", "a=1", "app_conf", "x, y", "repeat", "2",
                        "duration", "1.5s", "validate", "none", "strict", "", "allow", "job_failed",
                        "ignore-network-defaults", "", "keep", "");
}

Test(options, each_store_has_its_released_keys)
{
    autovalue struct value *storage = value_list();
    struct run_options options = make_example(storage);
    expect_json(options_save(&options, STORE_PROVENANCE),
                "{'on': 'vm', 'set': ['a=1'], 'app_confs': ['x', 'y'], 'repeat': 2,"
                " 'duration_s': 1.5, 'validate': 'none', 'strict': true, 'wait': false,"
                " 'allow': ['job_failed'], 'ignore_network_defaults': true}");
    expect_json(options_save(&options, STORE_SWEEP),
                "{'on': 'vm', 'settings': ['a=1'], 'app_confs': ['x', 'y'], 'stubs': [],"
                " 'duration_s': 1.5, 'validation': 2, 'strict': true, 'wait': false,"
                " 'allow': ['job_failed'], 'no_defaults': true}");
    expect_json(options_save(&options, STORE_STATE),
                "{'on': 'vm', 'settings': ['a=1'], 'strict': true, 'allow': ['job_failed'],"
                " 'ignore_network_defaults': true}");
    expect_json(options_save(&options, STORE_CHECKPOINT),
                "{'on': 'vm', 'settings': ['a=1'], 'app_confs': ['x', 'y'], 'repeat': 2,"
                " 'duration_s': 1.5, 'validation': 2, 'strict': true, 'wait': false,"
                " 'no_defaults': true, 'keep': true, 'destroy': false, 'destroy_on_fail': false,"
                " 'fresh': false, 'force': false}");
}

Test(options, each_store_loads_what_it_saved)
{
    autovalue struct value *storage = value_list();
    struct run_options options = make_example(storage);
    for (enum option_store store = 0; store < STORE_COUNT; store++) {
        autovalue struct value *saved = options_save(&options, store);
        struct run_options loaded = {};
        autoerror struct error err = {0};
        cr_assert_eq(options_load(&loaded, store, saved, storage, &err), 0, "%s", err.message);
        autovalue struct value *saved_again = options_save(&loaded, store);
        cr_expect(value_equal(saved, saved_again), "store %d", store);
    }
}

Test(options, invalid_flags_are_usage_errors)
{
    static const char *const cases[][3] = {
        {"repeat", "-1"},        {"repeat", "2s"},    {"repeat", "4294967297"},
        {"duration", "nan"},     {"duration", "1m"},  {"validate", "fast"},
        {"allow", "everything"}, {"app_conf", "a,a"}, {"app_conf", "../b"},
        {"app_conf", ","},       {"set", "a"}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        autovalue struct value *storage = value_list();
        autoerror struct error err = {0};
        cr_expect_eq(parse_flags(&(struct run_options){}, cases[i], storage, &err), -1, "%zu", i);
        cr_expect_eq(err.status, STATUS_USAGE, "%zu", i);
    }
}

Test(options, an_archive_is_validated_and_cannot_select_the_testbed)
{
    static const char *const invalid[] = {"{\"app_confs\": [\"../x\"]}",
                                          "{\"stubs\": [1]}",
                                          "{\"repeat\": -1}",
                                          "{\"duration_s\": \"long\"}",
                                          "{\"validate\": 9}",
                                          "{\"allow\": [\"all\"]}",
                                          "{\"set\": 3}",
                                          "{\"strict\": \"no\"}"};
    autovalue struct value *storage = value_list();
    autoerror struct error err = {0};
    struct run_options options = {};
    for (size_t i = 0; i < ARRAY_LEN(invalid); i++) {
        autovalue struct value *saved = parse_json(invalid[i]);
        cr_expect_eq(options_load(&options, STORE_ARCHIVE, saved, storage, &err), -1, "%zu", i);
    }
    autovalue struct value *saved = parse_json("{\"on\": \"g5k\", \"keep\": true, \"wait\": true}");
    cr_assert_eq(options_load(&options, STORE_ARCHIVE, saved, storage, &err), 0);
    cr_expect(options.wait && !options.keep && !options.experiment.scenario.provider);
}

Test(options, a_step_command_adds_to_the_inherited_options)
{
    autovalue struct value *storage = value_list();
    struct run_options previous = make_example(storage);
    struct run_options options = MAKE_OPTIONS(storage, "set", "b=2", "allow", "link_mismatch");
    options_inherit(&options, &previous, OPTION_INHERITED, storage);
    expect_json(options_save(&options, STORE_STATE),
                "{'on': 'vm', 'settings': ['a?=1', 'b=2'], 'strict': true,"
                " 'allow': ['job_failed', 'link_mismatch'], 'ignore_network_defaults': true}");
    cr_expect(options.repeat == 0 && !options.keep);
}

Test(options, a_resumed_sweep_may_change_only_the_allowed_checks)
{
    autovalue struct value *storage = value_list();
    autovalue struct value *saved = value_map(); /* as if no option had existed then */
    struct run_options options = MAKE_OPTIONS(storage, "allow", "job_failed");
    autovalue struct value *allowing = options_save(&options, STORE_SWEEP);
    cr_expect_null(options_reconcile_sweep(saved, allowing));
    expect_json(value_ref(saved), "{'allow': ['job_failed']}");
    options.wait = true;
    autovalue struct value *waiting = options_save(&options, STORE_SWEEP);
    cr_expect_str_eq(options_reconcile_sweep(saved, waiting)->flag.name, "wait");
}

Test(options, flags_repeat_a_recorded_run)
{
    autovalue struct value *storage = value_list();
    struct run_options options = make_example(storage);
    autovalue struct value *saved = options_save(&options, STORE_PROVENANCE);
    expect_json(options_format_flags(saved),
                "[['--on', 'vm'], ['--set', 'a=1'], ['--app_conf', 'x,y'], ['--duration', '1.5'],"
                " ['--validate', 'none'], ['--strict'], ['--allow', 'job_failed'],"
                " ['--ignore-network-defaults']]");
}
