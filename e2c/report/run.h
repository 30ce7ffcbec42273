/* The report's model of a run, read from run.json and events.jsonl, and the sections that display
 * it. */
#pragma once

#include "svg.h"

/* In order of increasing severity. */
enum outcome_status {
    OUTCOME_SKIPPED,
    OUTCOME_OK,
    OUTCOME_TOLERATED, /* ignored or rescued */
    OUTCOME_UNFINISHED,
    OUTCOME_FAILED,
    OUTCOME_STATUSES,
};

/* One task on one node. Tasks and nodes are indexes into the run's arrays. */
struct outcome {
    size_t task, node;
    double start, end;
    enum outcome_status status;
    double job_end; /* end time of the async job that it started, or 0 if unknown */
};

struct run_task {
    int64_t number;
    struct label name;
    char *location;
    char *step;
    double start;
    struct value *pending_nodes; /* set of the nodes without a result so far, or NULL */
    struct value *calls;         /* in the format of task_call_add_to_groups() */
    size_t omitted_call_count;
    size_t first_outcome, outcome_count;
};

/* The nodes on which one task failed for the same reason. */
struct failure {
    size_t task;
    struct value *event; /* the first node's task_result */
    struct value *nodes;
};

struct run_node {
    const char *name; /* borrowed */
    size_t service;
};

/* The nodes of one service of one layer. */
struct run_service {
    struct label layer, name;
    struct value *nodes; /* their names */
    struct value *roles; /* maps each sub-service to its node count */
};

struct run_model {
    struct value *document; /* run.json */
    double start, end;
    struct value *node_indexes; /* by name */
    struct run_node *nodes;
    size_t node_count;
    struct run_service *services;
    size_t service_count;
    struct run_task *tasks;
    size_t task_count;
    struct outcome *outcomes; /* sorted by task */
    size_t outcome_count;
    struct failure *failures;
    size_t failure_count;
    size_t failures_left_out;
    struct value *messages;     /* the events of warnings and errors */
    struct value *link_changes; /* link_changed events */
    struct value *step_ends;    /* times of the step_ended events */
};

/* Fails only if run.json is unreadable. */
[[nodiscard]] struct run_model *run_model_read(struct page *page, struct error *err);
void run_model_destroy(struct run_model *run);
DEFINE_SCOPED(run_model, run_model_destroy)

const struct run_node *run_find_node(const struct run_model *run, const char *name); /* or NULL */
struct label format_step_label(const struct value *step); /* includes its configuration */

/* The outcomes of one task on several nodes. Times exclude the nodes that skipped it. */
struct outcome_summary {
    size_t counts[OUTCOME_STATUSES];
    size_t executed_count;
    double start, median_end, end, first_failure;
    double job_end; /* the latest, or 0 */
    double median_length, longest;
    size_t slowest_node;
};

struct outcome_summary summarize_outcomes(const struct outcome *outcomes, size_t count);
struct label
format_outcome_summary(const struct outcome_summary *summary); /* "2 failed; 498 succeeded" */

/* `validation` is network-validate.yaml, or NULL. */
void draw_topology(struct buffer *out, const struct run_model *run, const struct value *validation);
void draw_timeline(struct buffer *out, const struct run_model *run,
                   const struct time_axis *time_axis);

void add_failures_section(struct page *page, const struct run_model *run);
void add_commands_section(struct page *page, const struct run_model *run);
void add_deployment_section(struct page *page, const struct run_model *run);
void add_tasks_section(struct page *page, const struct run_model *run,
                       const struct time_axis *time_axis);
