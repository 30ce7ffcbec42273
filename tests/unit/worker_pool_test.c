/* Long work in one fiber must not keep the others from running. */
#include "e2c/base/files.h"
#include "e2c/loop/loop.h"
#include "e2c/loop/worker_pool.h"
#include "e2c/outputs/saved_files.h"
#include "e2c/template/template.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Counts its turns until it is cancelled. */
static void count_turns(void *turn_count)
{
    autoerror struct error err = {0};
    while (loop_sleep(0, &err) == 0)
        ++*(int *)turn_count;
}

static void stop_fiber(struct fiber *fiber)
{
    fiber_cancel(fiber);
    fiber_join(fiber);
}

static int create_zero_file(off_t size)
{
    int fd = memfd_create("zeros", MFD_CLOEXEC);
    cr_assert_eq(ftruncate(fd, size), 0);
    return fd;
}

Test(worker_pool, other_fibers_run_while_a_file_is_hashed)
{
    autoerror struct error err = {0};
    autoclose int fd = create_zero_file(64 << 20);
    autofree char *path = xasprintf("/proc/self/fd/%d", fd);
    int turn_count = 0;
    struct fiber *counter = fiber_start(count_turns, &turn_count);
    autofree char *sum = digest_hash_file("sha1", path, &err);
    cr_assert_gt(turn_count, 0);
    stop_fiber(counter);
    cr_assert_str_eq(sum, "44fac4bedde4df04b9572ac665d3ac2c5cd00c7d");
}

Test(worker_pool, a_copy_is_complete_and_a_failure_keeps_its_errno)
{
    autoclose int input_fd = create_zero_file(3 << 20);
    autoclose int output_fd = create_zero_file(0);
    struct fiber *counter = fiber_start(count_turns, &(int){0});
    cr_assert_eq(blocking_copy_data(output_fd, input_fd), 0);
    cr_assert_eq(lseek(output_fd, 0, SEEK_END), 3 << 20);
    cr_assert_eq(blocking_sync("/proc/self/absent"), -1);
    cr_assert_eq(errno, ENOENT);
    stop_fiber(counter);
}

/* Node 0 saves the content that the file has, and node 1 meanwhile a shorter one. */
[[nodiscard]] static int save_file(size_t index, void *directory, struct error *err)
{
    autofree char *path = path_join(directory, "data");
    autofree char *new_path = xasprintf("%s.%zu", path, index);
    const struct file_origin origin = {directory, directory, .node = index ? "node1" : "node0"};
    /* Node 1 deletes first, which does not wait for node 0's comparison. */
    cr_assert_eq(saved_file_preserve(&origin, path, path, index ? nullptr : new_path, err), 0);
    cr_assert_eq(rename(new_path, path), 0);
    return saved_file_register(&origin, path, err);
}

static void write_zero_file(const char *directory, const char *name, off_t size)
{
    autofree char *path = path_join(directory, name);
    autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    cr_assert_eq(ftruncate(fd, size), 0);
}

Test(worker_pool, a_file_saved_during_a_comparison_is_preserved)
{
    autoerror struct error err = {0};
    char directory[] = "/tmp/e2c-test-XXXXXX";
    cr_assert_not_null(mkdtemp(directory));
    write_zero_file(directory, "data", 1 << 20);
    write_zero_file(directory, "data.0", 1 << 20);
    write_zero_file(directory, "data.1", 1);
    cr_assert_eq(parallel(2, save_file, directory, &err), 0);
    autofree char *copy = path_join(directory, "replaced/node1/1/data");
    cr_expect(path_exists(copy));
    cr_assert_eq(tree_remove(directory, &err), 0);
}

struct calls {
    atomic_size_t started_count;
    atomic_size_t finished_count;
    atomic_bool may_finish;
};

static void block_until_released(void *context)
{
    struct calls *calls = context;
    calls->started_count++;
    while (!calls->may_finish)
        usleep(100);
    calls->finished_count++;
}

[[nodiscard]] static int make_call(size_t, void *calls, struct error *)
{
    blocking_call(block_until_released, calls);
    return 0;
}

static void make_ten_calls(void *calls)
{
    autoerror struct error err = {0};
    cr_assert_eq(parallel(10, make_call, calls, &err), 0);
}

Test(worker_pool, threads_are_bounded_and_cancelled_callers_await_their_calls, .timeout = 60)
{
    autoerror struct error err = {0};
    struct calls calls = {0};
    struct fiber *caller = fiber_start(make_ten_calls, &calls);
    while (calls.started_count < WORKER_POOL_MAX_THREADS)
        cr_assert_eq(loop_sleep(0.001, &err), 0);
    fiber_cancel(caller);
    cr_assert_eq(loop_sleep(0.01, &err), 0);
    cr_assert_eq(calls.started_count, WORKER_POOL_MAX_THREADS);
    calls.may_finish = true;
    fiber_join(caller);
    cr_assert_eq(calls.finished_count, 10);
}

[[nodiscard]] static struct value *render_long_template(struct error *err)
{
    template_set_hooks((struct template_hooks){.yield = loop_yield});
    return template_evaluate("range(100000) | map('string') | map('hash', 'sha1') | list | length",
                             (struct source_location){0}, &(struct template_scope){0}, err);
}

Test(worker_pool, other_fibers_run_during_a_long_render)
{
    autoerror struct error err = {0};
    int turn_count = 0;
    struct fiber *counter = fiber_start(count_turns, &turn_count);
    autovalue struct value *length = render_long_template(&err);
    cr_assert_gt(turn_count, 1);
    stop_fiber(counter);
    cr_assert_eq(value_as_int(length, 0), 100000);
}

static void raise_interrupt(void *)
{
    loop_interrupt(SIGINT);
}

Test(worker_pool, an_interrupt_ends_a_long_render)
{
    autoerror struct error err = {0};
    struct fiber *fiber = fiber_start(raise_interrupt, nullptr);
    cr_assert_null(render_long_template(&err));
    cr_assert_eq(err.status, STATUS_INTERRUPTED);
    fiber_join(fiber);
}
