/* Summarizes the shaped links in a few lines, independent of the number of nodes. */
#pragma once

#include "e2c/plan/plan.h"

/* Returns a list of {src, dst, asked}: one pair of nodes for each shape between each two
 * services. */
NEVER_NULL struct value *network_summarize_links(const struct plan *plan);
