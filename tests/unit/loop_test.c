#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/loop/process.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <signal.h>

struct barrier {
    size_t arrived;
    struct condition changed;
};

enum { BRANCH_COUNT = 500 };

[[nodiscard]] static int wait_at_barrier(size_t index, void *context, struct error *err)
{
    struct barrier *barrier = context;
    barrier->arrived++;
    condition_wake(&barrier->changed);
    while (barrier->arrived < BRANCH_COUNT) {
        if (condition_wait(&barrier->changed, NO_DEADLINE, err) < 0)
            return -1;
    }
    return index % 200 == 7 ? error_set(err, "branch %zu", index) : 0;
}

Test(loop, branches_run_at_once_and_report_the_first_failure)
{
    autoerror struct error err = {0};
    cr_assert_eq(parallel(BRANCH_COUNT, wait_at_barrier, &(struct barrier){0}, &err), -1);
    cr_assert_str_eq(err.message, "branch 7 (and 2 more failed)");
}

[[nodiscard]] static int sleep_long(size_t, void *, struct error *err)
{
    return loop_sleep(3600, err);
}

static void sleep_in_branches(void *err)
{
    (void)parallel(3, sleep_long, nullptr, err);
}

Test(loop, a_deadline_and_a_cancel_reach_the_branches)
{
    autoerror struct error err = {0};
    double outer = loop_set_deadline(clock_now() + 0.01);
    sleep_in_branches(&err);
    loop_set_deadline(outer);
    cr_assert_eq(err.code, ETIMEDOUT);

    struct fiber *fiber = fiber_start(sleep_in_branches, &err);
    cr_assert_eq(loop_sleep(0.01, &err), 0);
    fiber_cancel(fiber);
    fiber_join(fiber);
    cr_assert_eq(err.status, STATUS_INTERRUPTED);
}

Test(loop, a_signal_stops_every_wait_that_is_not_shielded)
{
    autoerror struct error err = {0};
    loop_catch_signals();
    const char *const argv[] = {"sh", "-c", "kill -TERM $PPID; sleep 3600", nullptr};
    cr_assert_eq(process_run(&(struct process_request){.argv = argv}, &err), -1);
    cr_assert_eq(err.status, STATUS_INTERRUPTED);
    cr_assert_eq(loop_get_interrupt(), SIGTERM);
    loop_set_shielded(true);
    cr_assert_eq(loop_sleep(0.001, &err), 0);
}

Test(loop, a_process_gives_its_output_and_status)
{
    autoerror struct error err = {0};
    autobuffer struct buffer out = {0};
    autobuffer struct buffer errors = {0};
    autovalue struct value *variables = MAP({"WORD", value_string("a b")});
    const char *const argv[] = {"sh", "-c", "echo $WORD $PWD; seq 100000 >&2; exit 3", nullptr};
    struct process_request request = {argv, "/usr", variables, &out, &errors};
    cr_assert_eq(process_run(&request, &err), 3);
    cr_assert_str_eq(out.data, "a b /usr\n");
    cr_assert(text_ends_with(errors.data, "\n99999\n100000\n"));
}

enum { TRIMMED_BRANCH_COUNT = 4200 }; /* more than MAX_UNTRIMMED_FIBER_COUNT */

/* Odd branches have private stacks. Each even one is incremented by the next while it waits. */
[[nodiscard]] static int verify_stack_after_waits(size_t index, void *context, struct error *err)
{
    volatile size_t **shared_word = context;
    volatile size_t words[700];
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        words[i] = index + i;
    if (index % 2)
        ++**shared_word;
    else
        *shared_word = &words[0];
    loop_set_private_stack(index % 2);
    for (int wait_index = 0; wait_index < 2; wait_index++) {
        if (loop_sleep(0, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (words[i] != index + i + (i == 0 && index % 2 == 0))
            return error_set(err, "branch %zu has %zu in word %zu", index, words[i], i);
    }
    return 0;
}

Test(loop, trimming_preserves_the_stacks_of_many_fibers)
{
    autoerror struct error err = {0};
    volatile size_t *shared_word = nullptr;
    int status = parallel(TRIMMED_BRANCH_COUNT, verify_stack_after_waits, &shared_word, &err);
    cr_assert_eq(status, 0, "%s", err.message);
}
