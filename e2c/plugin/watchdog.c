#include "watchdog.h"

#include "e2c/base/memory.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

enum { RETRY_US = 200000 };

/* Hooks run one at a time, so one watchdog serves them all. */
static struct {
    sigjmp_buf jump_buffer;
    void (*request_stop)(void *context);
    void *context;
    volatile sig_atomic_t holds;
    volatile sig_atomic_t is_stop_requested;
} watchdog;

static void handle_timeout(int)
{
    if (gettid() != getpid()) /* delivered to a library's thread; another signal follows */
        return;
    if (watchdog.is_stop_requested && watchdog.holds == 0)
        siglongjmp(watchdog.jump_buffer, 1);
    watchdog.is_stop_requested = true;
    watchdog.request_stop(watchdog.context);
}

void watchdog_pause(void)
{
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, nullptr);
}

void watchdog_restart(void)
{
    watchdog.is_stop_requested = false;
    struct itimerval timer = {.it_value.tv_sec = WATCHDOG_LIMIT_S, .it_interval.tv_usec = RETRY_US};
    setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

void watchdog_hold(void)
{
    watchdog.holds++;
}

void watchdog_release(void)
{
    watchdog.holds--;
}

bool watchdog_run(void (*body)(void *context), void (*request_stop)(void *context), void *context)
{
    watchdog.request_stop = request_stop;
    watchdog.context = context;
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = handle_timeout, .sa_flags = SA_RESTART},
              nullptr);
    if (sigsetjmp(watchdog.jump_buffer, true) != 0) {
        watchdog.holds++; /* prevents a second jump */
        watchdog_pause();
        watchdog.holds = 0;
        return false;
    }
    watchdog_restart();
    body(context);
    watchdog_pause();
    return true;
}
