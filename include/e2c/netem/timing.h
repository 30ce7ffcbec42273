/* Clocks and scheduling for the relay, the probes and the timeline. */
#pragma once

#include <poll.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_S UINT64_C(1000000000)
#define NS_PER_MS UINT64_C(1000000)

uint64_t clock_get_ns(clockid_t clock);

/* poll() with a timeout in nanoseconds. */
int poll_ns(struct pollfd *fds, nfds_t count, uint64_t timeout);

/* Requests a receive buffer of `bytes`, beyond the system limit if permitted. Returns the actual
 * size. */
int socket_grow_receive_buffer(int fd, int bytes);

/* Minimizes the wake-up latency of this process, as far as it is permitted. Starts a session. */
void raise_scheduling_priority(void);
