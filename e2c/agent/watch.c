#include "watch.h"

#include <math.h>

void watch_add(struct watch_list *list, int fd, short events, watch_handler *handler, void *context)
{
    if (fd < 0)
        return;
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->fds = xrealloc(list->fds, list->capacity * sizeof *list->fds);
        list->watchers = xrealloc(list->watchers, list->capacity * sizeof *list->watchers);
    }
    list->fds[list->count] = (struct pollfd){.fd = fd, .events = events};
    list->watchers[list->count++] = (struct watcher){handler, context};
}

void watch_run(struct watch_list *list, double seconds)
{
    int ready = poll(list->fds, list->count, (int)ceil(fmax(seconds, 0) * 1000));
    for (size_t i = 0; ready > 0 && i < list->count; i++) {
        if (list->fds[i].revents && list->watchers[i].handler)
            list->watchers[i].handler(list->watchers[i].context);
    }
    list->count = 0;
}
