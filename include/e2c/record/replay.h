/* Replays a result directory as events, with task_output read from the tasks' files. The run may
 * still be in progress. */
#pragma once

#include "e2c/base/event.h"

struct replay;

[[nodiscard]] struct replay *replay_open(const char *directory, event_listener *listener,
                                         void *context, struct error *err);
void replay_close(struct replay *replay);
DEFINE_SCOPED(replay, replay_close)

/* Passes the listener every event written since the last call. */
[[nodiscard]] int replay_advance(struct replay *replay, struct error *err);
