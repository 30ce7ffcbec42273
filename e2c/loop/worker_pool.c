/* A thread lives for one call. An idle thread would escape a Landlock ruleset that is applied
 * later, since that restricts only the calling thread and those it creates afterwards. */
#include "e2c/loop/worker_pool.h"

#include "e2c/loop/loop.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

struct blocking_job {
    blocking_function *function;
    void *context;
    int completion_fd;
    int errno_value;
};

static struct semaphore threads = {.available = WORKER_POOL_MAX_THREADS};

static void *run_job(void *context)
{
    struct blocking_job *job = context;
    job->function(job->context);
    job->errno_value = errno;
    eventfd_write(job->completion_fd, 1);
    return nullptr;
}

/* Signals are blocked in it, so that their handlers run on the loop's thread. */
[[nodiscard]] static bool start_thread(pthread_t *thread, struct blocking_job *job)
{
    sigset_t all_signals;
    sigfillset(&all_signals);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    bool is_started = pthread_attr_setsigmask_np(&attributes, &all_signals) == 0 &&
                      pthread_create(thread, &attributes, run_job, job) == 0;
    pthread_attr_destroy(&attributes);
    return is_started;
}

static void wait_for_thread(pthread_t thread, int completion_fd)
{
    autoerror struct error ignored = {0}; /* pthread_join() then blocks the loop */
    bool was_shielded = loop_set_shielded(true);
    double outer_deadline = loop_set_deadline(NO_DEADLINE);
    (void)loop_wait_fd(completion_fd, POLLIN, NO_DEADLINE, &ignored);
    loop_set_deadline(outer_deadline);
    loop_set_shielded(was_shielded);
    pthread_join(thread, nullptr);
}

void worker_pool_run(blocking_function *function, void *context)
{
    if (!loop_has_fibers()) {
        function(context);
        return;
    }
    semaphore_acquire(&threads);
    struct blocking_job job = {function, context, eventfd(0, EFD_CLOEXEC)};
    pthread_t thread;
    if (job.completion_fd >= 0 && start_thread(&thread, &job))
        wait_for_thread(thread, job.completion_fd);
    else
        run_job(&job);
    close_fd(&job.completion_fd);
    semaphore_release(&threads);
    errno = job.errno_value;
}
