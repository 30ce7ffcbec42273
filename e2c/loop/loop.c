/* The scheduler. The main stack counts as a fiber, and runs the others while it waits. */
#include "e2c/loop/loop.h"

#include "coroutine.h"
#include "e2c/loop/worker_pool.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

constexpr double TIME_SLICE_S = 0.005;

/* Above this many fibers, memory is worth a system call and a page fault for each wait. */
constexpr size_t MAX_UNTRIMMED_FIBER_COUNT = 4096;

struct fiber {
    struct coroutine *coroutine; /* NULL for the program's, and once ended */
    struct fiber *parent;        /* whose parallel() started it */
    struct fiber *joiner;
    void *local;
    double deadline;
    bool is_shielded;
    bool ignores_interrupts;
    bool is_cancelled;
    bool has_private_stack;

    bool is_waiting;
    double wake_at;
    int ready_events;
    TAILQ_ENTRY(fiber) in_queue; /* `waiting` or `ready` */
    TAILQ_ENTRY(fiber) in_yielded;
    struct fiber *next_on_condition;
    struct fiber **link_on_condition; /* the pointer to it in that list, or NULL */
};

TAILQ_HEAD(fiber_queue, fiber);

static struct fiber program = {.deadline = NO_DEADLINE};
static struct fiber *current = &program;
static struct fiber_queue ready = TAILQ_HEAD_INITIALIZER(ready);
static struct fiber_queue waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct fiber_queue yielded = TAILQ_HEAD_INITIALIZER(yielded); /* these are waiting too */
static const struct fiber *last_resumed;                             /* from `yielded` */
static double yielded_at;
static double polled_at;
static size_t fiber_count;
static pid_t owner_pid;
static double next_wake = NO_DEADLINE; /* no wake_at is earlier */
static int epoll_fd = -1;
static int signal_fd = -1;
static volatile sig_atomic_t interrupt;

static void open_loop(void)
{
    if (epoll_fd >= 0)
        return;
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, signal_fd, &(struct epoll_event){EPOLLIN}) < 0) {
        perror("e2c: cannot create the event loop");
        exit(STATUS_TESTBED);
    }
}

static void wake_fiber(struct fiber *fiber)
{
    if (!fiber->is_waiting)
        return;
    fiber->is_waiting = false;
    TAILQ_REMOVE(&waiting, fiber, in_queue);
    if (fiber != &program)
        TAILQ_INSERT_TAIL(&ready, fiber, in_queue);
}

static bool must_stop(const struct fiber *fiber)
{
    if (fiber->is_shielded)
        return false;
    if (interrupt && !fiber->ignores_interrupts)
        return true;
    while (fiber && !fiber->is_cancelled)
        fiber = fiber->parent;
    return fiber != nullptr;
}

/* Wakes the fibers whose deadline has passed or that must stop. */
static void wake_due_fibers(void)
{
    double now = clock_now();
    next_wake = NO_DEADLINE;
    for (struct fiber *fiber = TAILQ_FIRST(&waiting), *next = nullptr; fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, in_queue);
        if (fiber->wake_at <= now || must_stop(fiber))
            wake_fiber(fiber);
        else
            next_wake = fmin(next_wake, fiber->wake_at);
    }
}

static void poll_once(void)
{
    bool has_work = !TAILQ_EMPTY(&ready) || !program.is_waiting || !TAILQ_EMPTY(&yielded);
    double seconds = has_work ? 0 : fmin(fmax(next_wake - clock_now(), 0), 3600);
    struct epoll_event events[256];
    int count = epoll_wait(epoll_fd, events, ARRAY_LEN(events), (int)ceil(seconds * 1000));
    for (int i = 0; i < count; i++) {
        struct fiber *fiber = events[i].data.ptr;
        if (fiber) {
            fiber->ready_events = (int)events[i].events;
            wake_fiber(fiber);
        } else {
            eventfd_read(signal_fd, &(eventfd_t){0});
            next_wake = 0;
        }
    }
    polled_at = clock_now();
    if (next_wake <= polled_at)
        wake_due_fibers();
    bool is_idle = TAILQ_EMPTY(&ready) && program.is_waiting;
    if (!TAILQ_EMPTY(&yielded) && (is_idle || polled_at > yielded_at + TIME_SLICE_S)) {
        last_resumed = TAILQ_FIRST(&yielded);
        wake_fiber(TAILQ_FIRST(&yielded));
    }
}

/* Runs only the fibers that are ready now, so that busy ones cannot starve polling. */
static void run_ready(void)
{
    const struct fiber *last = TAILQ_LAST(&ready, fiber_queue);
    for (bool more = last != nullptr; more;) {
        struct fiber *fiber = TAILQ_FIRST(&ready);
        more = fiber != last;
        TAILQ_REMOVE(&ready, fiber, in_queue);
        current = fiber;
        if (!coroutine_resume(fiber->coroutine)) {
            fiber->coroutine = nullptr;
            if (fiber->joiner)
                wake_fiber(fiber->joiner);
        } else if (fiber_count > MAX_UNTRIMMED_FIBER_COUNT) {
            coroutine_trim_stack(fiber->coroutine, fiber->has_private_stack);
        }
        current = &program;
    }
}

static void suspend_fiber(double deadline)
{
    open_loop();
    current->is_waiting = true;
    current->wake_at = deadline;
    current->ready_events = 0;
    next_wake = fmin(next_wake, deadline);
    TAILQ_INSERT_TAIL(&waiting, current, in_queue);
    if (current != &program) {
        coroutine_yield(current->coroutine);
        return;
    }
    while (program.is_waiting) {
        run_ready();
        poll_once();
    }
}

[[nodiscard]] static int fail_if_stopped(struct error *err)
{
    if (!must_stop(current))
        return 0;
    error_set(err, "interrupted");
    return error_status(err, STATUS_INTERRUPTED);
}

static int fail_timed_out(struct error *err)
{
    error_set(err, "timed out");
    err->code = ETIMEDOUT;
    return -1;
}

static void join_condition(struct condition *condition)
{
    current->next_on_condition = condition->waiting;
    if (condition->waiting)
        condition->waiting->link_on_condition = &current->next_on_condition;
    condition->waiting = current;
    current->link_on_condition = &condition->waiting;
}

/* Returns true if `fiber` was still waiting on a condition. */
static bool leave_condition(struct fiber *fiber)
{
    if (!fiber->link_on_condition)
        return false;
    *fiber->link_on_condition = fiber->next_on_condition;
    if (fiber->next_on_condition)
        fiber->next_on_condition->link_on_condition = fiber->link_on_condition;
    fiber->link_on_condition = nullptr;
    return true;
}

void condition_wake(struct condition *condition)
{
    while (condition->waiting) {
        struct fiber *fiber = condition->waiting;
        leave_condition(fiber);
        wake_fiber(fiber);
    }
}

/* `condition` may be NULL and `fd` negative. The poll and epoll bits are the same on Linux. */
int condition_wait_or_fd(struct condition *condition, int fd, int events, double deadline,
                         struct error *err)
{
    if (fail_if_stopped(err) < 0)
        return -1;
    if (current->deadline <= clock_now())
        return fail_timed_out(err);
    open_loop();
    struct epoll_event watch = {.events = (uint32_t)events | EPOLLONESHOT, .data.ptr = current};
    if (fd >= 0 && epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &watch) < 0)
        return errno == EPERM ? events /* a plain file */ : error_errno(err, "cannot wait");
    if (condition)
        join_condition(condition);

    deadline = fmin(deadline, current->deadline);
    int ready_events = 0;
    do {
        suspend_fiber(deadline);
        ready_events = current->ready_events;
    } while (!ready_events && (!condition || current->link_on_condition) && !must_stop(current) &&
             clock_now() < deadline);

    bool was_woken = condition && !leave_condition(current);
    if (fd >= 0)
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, nullptr);
    if (fail_if_stopped(err) < 0)
        return -1;
    if (ready_events)
        return ready_events & (EPOLLHUP | EPOLLERR) ? events : ready_events & events;
    return was_woken ? 0 : fail_timed_out(err);
}

int condition_wait(struct condition *condition, double deadline, struct error *err)
{
    return condition_wait_or_fd(condition, -1, 0, deadline, err);
}

int loop_wait_fd(int fd, int events, double deadline, struct error *err)
{
    return condition_wait_or_fd(nullptr, fd, events, deadline, err);
}

int condition_wait_until(struct condition *condition, double deadline, struct error *err)
{
    autoerror struct error failure = {0};
    if (condition_wait(condition, deadline, &failure) == 0)
        return 0;
    return failure.code == ETIMEDOUT && deadline < current->deadline ? 0
                                                                     : error_copy(err, &failure);
}

int loop_sleep(double seconds, struct error *err)
{
    return condition_wait_until(nullptr, clock_now() + seconds, err);
}

int loop_yield(struct error *err)
{
    if (fiber_count == 0 || clock_now() < polled_at + TIME_SLICE_S)
        return 0;
    if (current == last_resumed)
        TAILQ_INSERT_HEAD(&yielded, current, in_yielded);
    else
        TAILQ_INSERT_TAIL(&yielded, current, in_yielded);
    if (current == TAILQ_FIRST(&yielded))
        yielded_at = clock_now();
    if (!must_stop(current))
        suspend_fiber(current->deadline);
    TAILQ_REMOVE(&yielded, current, in_yielded);
    if (fail_if_stopped(err) < 0)
        return -1;
    return current->deadline <= clock_now() ? fail_timed_out(err) : 0;
}

void semaphore_acquire(struct semaphore *semaphore)
{
    bool was_shielded = loop_set_shielded(true);
    while (semaphore->available == 0) {
        join_condition(&semaphore->released);
        suspend_fiber(NO_DEADLINE);
        leave_condition(current);
    }
    loop_set_shielded(was_shielded);
    semaphore->available--;
}

void semaphore_release(struct semaphore *semaphore)
{
    semaphore->available++;
    condition_wake(&semaphore->released);
}

bool loop_has_fibers(void)
{
    return fiber_count > 0 && getpid() == owner_pid;
}

struct fiber *fiber_start(void (*body)(void *context), void *context)
{
    if (fiber_count++ == 0) {
        owner_pid = getpid();
        blocking_set_executor(worker_pool_run);
    }
    struct fiber *fiber = xmalloc(sizeof *fiber);
    *fiber = (struct fiber){.coroutine = coroutine_create(body, context), .deadline = NO_DEADLINE};
    TAILQ_INSERT_TAIL(&ready, fiber, in_queue);
    return fiber;
}

void fiber_join(struct fiber *fiber)
{
    fiber->joiner = current;
    bool was_shielded = current->is_shielded;
    while (fiber->coroutine) {
        /* Shielded only to prevent spurious wake-ups by wake_due_fibers(). */
        current->is_shielded = true;
        suspend_fiber(NO_DEADLINE);
    }
    current->is_shielded = was_shielded;
    fiber_count--;
    free(fiber);
}

void fiber_cancel(struct fiber *fiber)
{
    fiber->is_cancelled = true;
    next_wake = 0;
}

struct branch {
    int (*body)(size_t index, void *context, struct error *err);
    void *context;
    size_t index;
    struct fiber *fiber;
    bool has_failed;
    struct error err;
};

static void run_branch(void *context)
{
    struct branch *branch = context;
    branch->has_failed = branch->body(branch->index, branch->context, &branch->err) < 0;
}

struct fiber *fiber_get_current(void)
{
    return current;
}

void fiber_set_local(void *pointer)
{
    current->local = pointer;
}

void *fiber_get_local(void)
{
    return current->local;
}

static void start_branch(struct branch *branch)
{
    struct fiber *fiber = branch->fiber = fiber_start(run_branch, branch);
    fiber->parent = current;
    fiber->deadline = current->deadline;
    fiber->is_shielded = current->is_shielded;
    fiber->ignores_interrupts = current->ignores_interrupts;
}

[[nodiscard]] static int run_branches(size_t count, size_t max_fiber_count,
                                      int (*body)(size_t index, void *context, struct error *err),
                                      void *context, struct error *err)
{
    autofree struct branch *branches = xcalloc(count, sizeof *branches);
    size_t failures = 0;
    for (size_t i = 0, next = 0; i < count; i++) {
        for (; next < count && next - i < max_fiber_count; next++) {
            branches[next] = (struct branch){.body = body, .context = context, .index = next};
            start_branch(&branches[next]);
        }
        fiber_join(branches[i].fiber);
        if (branches[i].has_failed && failures++ == 0)
            error_copy(err, &branches[i].err);
        error_clear(&branches[i].err);
    }
    if (failures > 1 && err->status != STATUS_INTERRUPTED) {
        autofree char *first = err->message;
        err->message = xasprintf("%s (and %zu more failed)", first, failures - 1);
    }
    return failures > 0 ? -1 : 0;
}

int parallel(size_t count, int (*body)(size_t index, void *context, struct error *err),
             void *context, struct error *err)
{
    return run_branches(count, count, body, context, err);
}

int parallel_bounded(size_t count, int (*body)(size_t index, void *context, struct error *err),
                     void *context, struct error *err)
{
    constexpr size_t MAX_FIBER_COUNT = 1024;
    return run_branches(count, MAX_FIBER_COUNT, body, context, err);
}

double loop_set_deadline(double deadline)
{
    double previous = current->deadline;
    current->deadline = deadline;
    return previous;
}

bool loop_set_shielded(bool shielded)
{
    bool previous = current->is_shielded;
    current->is_shielded = shielded;
    return previous;
}

void loop_ignore_interrupts(void)
{
    current->ignores_interrupts = true;
}

void loop_set_private_stack(bool is_private)
{
    current->has_private_stack = is_private;
}

static void on_signal(int number)
{
    /* timeout(1) signals a process and then its group: that is one interrupt, not two. */
    static volatile double first_at;
    int saved = errno;
    if (interrupt > 0 && clock_now() - first_at > 0.25)
        _exit(STATUS_INTERRUPTED + number);
    if (interrupt <= 0) {
        first_at = clock_now();
        loop_interrupt(number);
    }
    errno = saved;
}

void loop_catch_signals(void)
{
    open_loop();
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    struct sigaction hangup;
    if (sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* under nohup */
        sigaction(SIGHUP, &action, nullptr);
}

void loop_interrupt(int signal_number)
{
    open_loop();
    interrupt = signal_number;
    eventfd_write(signal_fd, 1);
}

bool loop_clear_walltime_interrupt(void)
{
    __sync_bool_compare_and_swap(&interrupt, INTERRUPT_WALLTIME, 0);
    return interrupt == 0;
}

int loop_get_interrupt(void)
{
    return interrupt;
}
