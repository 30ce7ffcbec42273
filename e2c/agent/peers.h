/* The daemon's connections to controllers. */
#pragma once

#include "session.h"
#include "watch.h"

/* Each takes ownership of its descriptors. The first message on a socket may pass the two
 * descriptors of `e2c-agent attach`, which then carry the connection. A serial port is never
 * closed. */
void peers_add_socket(int fd);
void peers_add_streams(int in, int out);
void peers_add_port(int fd);

bool peers_exist(void);

/* Called for each frame of `session` that belongs to a request. */
typedef void frame_handler(struct agent_session *session, const struct frame *frame);

/* Processes the received frames with `handle`, and removes the closed connections. */
void peers_receive(frame_handler *handle);

/* Writes as much as the connections accept without blocking. Returns true if output remains. */
[[nodiscard]] bool peers_send(void);

/* Adds the connections to `list`. Returns true if a serial port has no controller, and so must be
 * polled again soon. */
bool peers_watch(struct watch_list *list);
