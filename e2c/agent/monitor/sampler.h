/* Takes this node's samples. */
#pragma once

#include "../operation.h"

#include <sys/types.h>

struct sampler;

/* `agent` is the daemon's pid. */
NEVER_NULL struct sampler *sampler_create(const struct sampler_settings *settings, pid_t agent);
void sampler_destroy(struct sampler *sampler);
DEFINE_SCOPED(sampler, sampler_destroy)

typedef int record_sink(const struct sample_record *record, void *context, struct error *err);

/* Passes `sink` a record at once and then one per period. When `stop_fd` becomes readable, passes a
 * final record and returns. */
[[nodiscard]] int sampler_run(struct sampler *sampler, int stop_fd, record_sink *sink,
                              void *context, struct error *err);
