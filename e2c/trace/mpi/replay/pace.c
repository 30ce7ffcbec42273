/* Reproduces the time between calls. A long gap sleeps, and busy-waits only at its end. Any overrun
 * is subtracted from later gaps, so the total is correct even if gaps are shorter than the
 * replayer's own work.
 *
 * The time inside a series of failed polls was spent waiting, and replaying it would hide a faster
 * network or CPU. Only their gaps are replayed, and few of the polls call MPI. */
#include "../../format.h"
#include "replay.h"

#include "e2c/base/clock.h"

#include <sched.h>
#include <sys/prctl.h>
#include <time.h>

constexpr double WAKE_LATENCY_S = 100e-6; /* the usual upper bound of a sleep's wake-up latency */
constexpr double MIN_YIELD_S = 5e-6;      /* a shorter wait is not worth a system call */
constexpr double MAX_SLEEP_S = 0.5;

constexpr double POLL_PERIOD_S = 10e-6;
enum { MAX_POLLS_SKIPPED = 1000 };

static double factor;
static double resumed;
static double overrun;

void pace_start(double compute)
{
    prctl(PR_SET_TIMERSLACK, 1UL);
    factor = compute;
    overrun = 0;
    resumed = clock_now();
}

static void wait_seconds(double seconds)
{
    double deadline = resumed + seconds - overrun;
    double left = deadline - clock_now();
    while (left > 0) {
        if (left > 2 * WAKE_LATENCY_S) {
            long nanoseconds = (long)(fmin(left - WAKE_LATENCY_S, MAX_SLEEP_S) * 1e9);
            nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, nullptr);
        } else if (left > MIN_YIELD_S) {
            sched_yield();
        }
        left = deadline - clock_now();
    }
    overrun = -left;
}

void pace_before_call(void)
{
    static double gaps;
    static int skipped;
    static bool was_idle;
    bool is_idle = call_is_idle(replay.call);
    gaps += factor * replay.time->compute;
    replay.skips_poll = is_idle && was_idle && gaps < POLL_PERIOD_S && skipped < MAX_POLLS_SKIPPED;
    was_idle = is_idle;
    skipped = replay.skips_poll ? skipped + 1 : 0;
    if (replay.skips_poll || factor == 0)
        return;
    wait_seconds(gaps);
    gaps = 0;
}

void pace_after_call(void)
{
    if (!replay.skips_poll && factor > 0)
        resumed = clock_now();
}

void pace_add_overrun(double start)
{
    overrun += clock_now() - start;
}
