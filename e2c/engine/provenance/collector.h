/* Collects a command's inputs and nodes for provenance.json. Git and the nodes are queried in the
 * background. Every function accepts a NULL `collector`, for one that failed to start. */
#pragma once

#include "e2c/engine/run.h"
#include "e2c/record/record.h"

struct provenance_collector;

/* Copies the inputs. `experiment` is borrowed until provenance_collector_end(). */
[[nodiscard]] struct provenance_collector *
provenance_collector_begin(struct record *record, const struct experiment *experiment,
                           const struct run_options *options, struct error *err);

/* Records the nodes' current descriptions, for a run that may be killed or lose them. Only the
 * first call has an effect. */
void provenance_collector_record_nodes_early(struct provenance_collector *collector);

/* Starts querying the nodes, if not yet started. Best called after the measurements, when the nodes
 * also have all that the run installed. */
void provenance_collector_query_nodes(struct provenance_collector *collector);

/* Likewise, and waits for the replies. Call before any agent connection is closed. */
void provenance_collector_wait_for_nodes(struct provenance_collector *collector);

/* Completes the record, and frees `collector`. */
[[nodiscard]] int provenance_collector_end(struct provenance_collector *collector,
                                           struct error *err);
