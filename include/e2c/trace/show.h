/* Human-readable views of a trace. */
#pragma once

#include "e2c/base/value.h"
#include "e2c/trace/reader.h"

enum { ALL_RANKS = -1 };

/* Appends the loop structure of `rank`, or for ALL_RANKS, of each group of ranks that share one. */
[[nodiscard]] int trace_add_structure(struct buffer *out, const struct trace *trace, int rank,
                                      struct error *err);

struct kind_totals {
    uint64_t calls;
    double bytes;   /* passed to MPI for sending or writing, or requested for reading */
    double seconds; /* inside the calls */
};

struct traffic {
    double bytes;
    uint64_t messages;
};

struct trace_totals {
    struct kind_totals kinds[TRACE_KIND_LIMIT];
    struct kind_totals all;
    /* Point-to-point messages: a `side` by `side` matrix with a row per `block` sending ranks. */
    struct traffic *matrix;
    int side, block;
    uint64_t unattributed_count; /* messages whose receiver has no known rank in MPI_COMM_WORLD */
};

/* Sums every call of `rank`, or of ALL_RANKS. */
[[nodiscard]] struct trace_totals *trace_totals_create(const struct trace *trace, int rank,
                                                       struct error *err);
void trace_totals_destroy(struct trace_totals *totals);
DEFINE_SCOPED(trace_totals, trace_totals_destroy)

/* Returns a list of messages about what the trace lacks; usually empty. */
NEVER_NULL struct value *trace_list_caveats(const struct trace_info *info);

NEVER_NULL char *trace_format_headline(const struct trace_info *info);
NEVER_NULL char *trace_format_mpi_time(const struct trace_info *info);

#define TRACE_BYTES_NOTE                                                                           \
    "Bytes are what each rank passed to a send, a collective or a file; receives add none."

/* Returns a list of rows of strings; the first row is the headings. */
NEVER_NULL struct value *trace_totals_create_table(const struct trace_totals *totals);

/* Appends a self-contained HTML page. */
void trace_add_html(struct buffer *out, const struct trace_info *info,
                    const struct trace_totals *totals);

/* The prefix of the output of trace_add_html(). */
#define TRACE_PAGE_OPENING                                                                         \
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><title>MPI trace of "
