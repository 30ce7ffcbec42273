/* Terminal prompts. A prompt blocks the event loop, so that it is shown once for all nodes and no
 * output overwrites it. */
#pragma once

#include "route.h"

/* Shows `question` and returns the line typed, or NULL if there is no terminal, BatchMode is set,
 * or the user pressed Ctrl-C. */
char *prompt_read_answer(const struct route *route, bool is_secret, const char *question);

/* Returns the number of prompts so far. A wait that timed out during a prompt should be retried. */
unsigned prompt_get_count(void);
