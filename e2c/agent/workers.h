/* The daemon's worker processes. A worker is busy with a request, idle, or detached: it has
 * replied, and stays for a job or for the processes that its request left running. */
#pragma once

#include "e2c/protocol/operations.h"
#include "session.h"
#include "watch.h"

/* Passes the REQUEST frame `request` to a worker. */
[[nodiscard]] int workers_start(struct agent_session *session, const struct frame *request,
                                const struct request_options *options, struct error *err);

/* Passes a DATA, ITEM or END frame to its request's worker, if that still runs. */
void workers_send_input(const struct agent_session *session, const struct frame *frame);

/* Whether the request `id` of `session` has started and its reply has not been forwarded. */
bool workers_are_serving(const struct agent_session *session, uint32_t id);

/* Returns the bytes of input that the workers of `session` have not read yet. */
size_t workers_get_backlog(const struct agent_session *session);

/* These return once the processes have exited. */
void workers_cancel(const struct agent_session *session, uint32_t id);
void workers_cancel_all(const struct agent_session *session);
void workers_terminate_all(void);

/* Returns true if any worker is busy or detached. */
bool workers_have_work(void);

/* Forwards the workers' output, as far as their sessions accept it. */
void workers_forward_output(void);

/* Adds the workers to `list`. Returns true if some output is blocked, and must be retried later. */
bool workers_watch(struct watch_list *list);

/* Reaps every exited child of the daemon, whether or not it is a worker. */
void workers_reap(void);
