/* The descriptors and handlers of one iteration of the daemon's poll loop. */
#pragma once

#include "e2c/base/memory.h"

#include <poll.h>

/* A handler may only read and write; it must not free anything that another handler could
 * receive. */
typedef void watch_handler(void *context);

struct watch_list {
    struct pollfd *fds;
    struct watcher {
        watch_handler *handler;
        void *context;
    } *watchers;
    size_t count;
    size_t capacity;
};

/* `handler` may be NULL if waking the loop is enough. */
void watch_add(struct watch_list *list, int fd, short events, watch_handler *handler,
               void *context);

/* Waits at most `seconds`, calls the handlers of the ready descriptors, and clears `list`. */
void watch_run(struct watch_list *list, double seconds);
