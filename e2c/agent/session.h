/* One controller's session with the agent, which survives reconnections. */
#pragma once

#include "e2c/protocol/stream.h"

#include <sys/queue.h>

struct agent_session {
    char *id;
    struct stream stream;
    struct peer *peer; /* NULL while the controller is disconnected */
    double last_received_at;
    bool is_closed;
    int spool; /* frames that overflowed while disconnected, or -1 */
    off_t spool_start;
    off_t spool_end;
    struct request_queue *request_queue; /* NULL until an ordered request arrives */
    LIST_ENTRY(agent_session) in_list;
};

LIST_HEAD(session_list, agent_session);
extern struct session_list sessions;

struct agent_session *session_find(const char *id);
NEVER_NULL struct agent_session *session_create(const char *id);
void session_destroy(struct agent_session *session);

/* Queues a worker's `frame`. Returns false if there is no capacity yet. */
bool session_try_send(struct agent_session *session, const struct frame *frame);

/* Sends the encoded `reply` to the request `id`, or `err` if `reply` is NULL. */
void session_send_reply(struct agent_session *session, uint32_t id, const struct buffer *reply,
                        const struct error *err);

/* Moves spooled frames into the stream as capacity becomes available. */
[[nodiscard]] int session_refill(struct agent_session *session, struct error *err);
