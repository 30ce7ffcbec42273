/* Limits the CPU time of Lua code, including inside a library call, where no Lua hook runs. A
 * signal first asks Lua to stop at its next instruction. If no instruction follows, a later signal
 * leaves the call with siglongjmp(). */
#pragma once

enum { WATCHDOG_LIMIT_S = 4 };

/* Runs `body(context)`. At the limit, calls `request_stop` from a signal handler. Returns false if
 * `body` was aborted; its data may then only be freed. */
bool watchdog_run(void (*body)(void *context), void (*request_stop)(void *context), void *context);

/* Bracket code that must not be aborted, such as malloc(). Calls may nest. */
void watchdog_hold(void);
void watchdog_release(void);

/* Bracket a wait during which other fibers run. watchdog_restart() resets the timer. */
void watchdog_pause(void);
void watchdog_restart(void);
