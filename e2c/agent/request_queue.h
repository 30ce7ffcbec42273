/* The ordered requests of one session, which run one at a time. */
#pragma once

#include "e2c/protocol/operations.h"
#include "session.h"

/* Appends the REQUEST `frame`. Takes ownership of the contents of `envelope`, its decoded form. */
void request_queue_add(struct agent_session *session, const struct frame *frame,
                       struct request_envelope *envelope);

/* Starts the next request if the previous one has replied. While no controller is attached it
 * starts nothing, so a loop does not outlive a killed controller. */
void request_queue_dispatch(struct agent_session *session);

/* These drop requests that have not started, with no reply. */
void request_queue_remove(struct agent_session *session, uint32_t id);
void request_queue_drop_all(struct agent_session *session);

/* Fails the queued requests of every session that have `tag`, or all if it is NULL, and returns
 * their count. The connection of a dead controller may still seem open, so its loop would go on. */
size_t request_queue_stop(const char *tag);

void request_queue_destroy(struct agent_session *session);
