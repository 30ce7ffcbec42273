#include "../../e2c/record/violations.h"

#include <criterion/criterion.h>

static void start_step(struct value *run, const char *step)
{
    violations_restart_step(run, step, nullptr);
    list_add(map_get(run, "steps"),
             MAP({"step", value_string(step)}, {"status", value_string("running")}));
}

static void add_violation(struct value *run, const char *check)
{
    autovalue struct value *event =
        MAP({"check", value_string(check)}, {"text", value_string("it")},
            {"allowed", value_bool(false)});
    cr_assert(violations_add(run, event));
}

static size_t count_violations(const struct value *run)
{
    return value_get_count(map_get(run, "violations"));
}

Test(violations, shaping_again_does_not_validate_a_launch_on_the_wrong_links)
{
    autovalue struct value *run = MAP({"steps", value_list()});
    start_step(run, "network");
    add_violation(run, "link_mismatch");
    start_step(run, "launch");
    cr_assert(violations_block_launch(run));
    start_step(run, "network");
    cr_assert_eq(count_violations(run), 1);
    cr_assert_not(violations_block_launch(run));
    start_step(run, "launch");
    cr_assert_eq(count_violations(run), 0);
}

Test(violations, finalizing_again_removes_only_what_finalize_caused)
{
    autovalue struct value *run = MAP({"steps", value_list()});
    start_step(run, "finalize");
    add_violation(run, "results_incomplete");
    add_violation(run, "job_failed");
    start_step(run, "finalize");
    cr_assert_eq(count_violations(run), 1);
    cr_assert_str_eq(map_get_text(list_get(map_get(run, "violations"), 0), "check"), "job_failed");
}
