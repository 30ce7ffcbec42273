/* A scenario in a temporary directory, on the fake provider. Use it as
 * TestSuite(NAME, .init = fixture_set_up, .fini = fixture_tear_down). Every pointer that these
 * functions return is borrowed until the teardown. */
#pragma once

#include "fake_cluster.h"
#include "fake_provider.h"

#include "e2c/engine/run.h"

#include <criterion/criterion.h>

/* The working directory is then the temporary one, which has scenario/ and artifacts/. */
void fixture_set_up(void);
void fixture_tear_down(void);

void fixture_write_file(const char *path, const char *text);
NEVER_NULL const char *fixture_read_file(const char *path);
NEVER_NULL const struct value *fixture_read_json(const char *path);

/* Takes ownership of `value`, and returns it. */
struct value *fixture_adopt(struct value *value);

/* Writes one service, whose nodes have the ids cloud.app.1.N, and workflow.yaml. */
void fixture_write_scenario(int node_count, const char *workflow);

/* The options of a command without flags. */
struct run_options fixture_get_options(void);

/* Returns the exit status of a command such as run_deploy(). */
int fixture_run(int (*command)(const struct run_options *options, struct error *err),
                struct run_options options);

/* The latest run.json. */
NEVER_NULL const struct value *fixture_read_run(void);

/* The `key` of each map in `list`, joined by spaces. */
NEVER_NULL const char *fixture_join_members(const struct value *list, const char *key);

/* The warnings and errors so far, for the message of a failed assertion. */
NEVER_NULL const char *fixture_get_log(void);

#define assert_status(actual, expected)                                                            \
    do {                                                                                           \
        int status_ = (actual);                                                                    \
        cr_assert_eq(status_, (expected), "exit status %d\n%s", status_, fixture_get_log());       \
    } while (false)

#define assert_text(actual, expected)                                                              \
    do {                                                                                           \
        const char *text_ = (actual) ?: "(null)";                                                  \
        cr_assert_str_eq(text_, (expected), "got '%s', expected '%s'\n%s", text_, (expected),      \
                         fixture_get_log());                                                       \
    } while (false)

#define assert_commands(node_name, expected)                                                       \
    assert_text(fake_cluster_get_commands(node_name), expected)
