/* The in-memory form of an open trace, for the code that traverses or prints it. */
#pragma once

#include "format.h"
#include "sequence.h"

#include "e2c/trace/reader.h"

/* One column across all ranks. */
struct stored_column {
    const struct sequence **variants;
    size_t variant_count;
    const struct sequence *choices, *bases;
    int64_t first_base;
};

struct stored_step {
    enum trace_kind kind;
    bool is_idle;
    char *site;
    struct stored_column *columns;
    size_t column_count;
};

struct stored_edge {
    size_t to; /* a step index */
    struct trace_time time;
    double by_class[TIME_CLASSES];
};

struct trace {
    struct trace_info info;
    struct buffer structure;
    struct sequence *sequences;
    size_t sequence_count;
    struct stored_column order;        /* its symbols are the rank's local step numbers */
    struct stored_column step_numbers; /* maps local step numbers to indexes of `steps` */
    struct stored_step *steps;
    size_t step_count;
    struct pool edge_keys;
    struct stored_edge *edges;
    size_t edge_count;
    const uint8_t *classes; /* four bits for each rank */
};

struct rank_column {
    const struct sequence *sequence;
    int64_t base;
};

/* Both fail only if the file is inconsistent. */
[[nodiscard]] int get_rank_column(const struct stored_column *stored, int rank,
                                  struct rank_column *column, struct error *err);
[[nodiscard]] size_t *get_rank_steps(const struct trace *trace, int rank, size_t *count,
                                     struct error *err);

int trace_fail_corrupt(struct error *err, const char *description);
