/* Definitions shared by the writer and the reader; docs/trace-format.md has the layout.
 *
 * A step is one kind of call from one call site. A rank consists of the order of its steps and, for
 * each step, a column of values for each field. */
#pragma once

#include "bytes.h"

#include "e2c/base/error.h"
#include "e2c/trace/calls.h"

#define TRACE_MAGIC "E2CTRACE"

enum {
    TRACE_VERSION = 1,
    MAX_RANKS = 1 << 22,
    TIME_CLASSES = 16, /* groups of ranks with similar compute times */
    AS_POSTED = -6,    /* in `source` and `matched_tag`: the value that the receive posted */
};

/* An unsuccessful poll is a separate step. Its repeats appear once in the order, with their count
 * in a final column, so that a wait of varying length does not break the enclosing loops. */
bool call_is_idle(const struct trace_call *call);

/* A scalar field has one column; a list has two, for its lengths and its items. */
size_t step_count_columns(enum trace_kind kind, bool is_idle);

/* Returns the value posted for `field`, which is TRACE_SOURCE or TRACE_MATCHED_TAG. */
int64_t call_get_posted(const struct trace_call *call, enum trace_field field);

/* Nanoseconds in 16 bits, with a precision of 1 in 2,000. */
void put_duration(struct buffer *out, double nanoseconds);
double get_duration(struct input *in);

/* The file format: a header, `structure` compressed at the zstd `level`, `times` uncompressed, and
 * a checksum. */
[[nodiscard]] int container_write(const struct buffer *structure, const struct buffer *times,
                                  int level, struct buffer *out, struct error *err);
[[nodiscard]] int container_open(struct input file, struct buffer *structure, struct input *times,
                                 struct error *err);
