/* Writes a trace: each rank compresses its calls incrementally into a log, and one rank merges the
 * finished logs. This interface is independent of MPI and is not thread-safe. */
#pragma once

#include "e2c/base/error.h"
#include "e2c/trace/calls.h"

struct rank_log;

NEVER_NULL struct rank_log *rank_log_create(void);
void rank_log_destroy(struct rank_log *log);
DEFINE_SCOPED(rank_log, rank_log_destroy)

/* `site` identifies the call site. `compute` is the time since the previous call returned and
 * `inside` the time in this call, both in nanoseconds. */
void rank_log_add(struct rank_log *log, const void *site, const struct trace_call *call,
                  uint64_t compute, uint64_t inside);

/* The matches of MPI_Irecv, MPI_Start and MPI_Startall are known only later, so rank_log_add()
 * omits those fields. Follow it with rank_log_expect() for each request, with the posted `peer` and
 * `tag` (TRACE_NONE for a send). Resolve each match at most once, in any order. */
struct match;
NEVER_NULL struct match *rank_log_expect(struct rank_log *log, int64_t peer, int64_t tag);
void match_resolve(struct match *match, int64_t source, int64_t tag);
void match_abandon(struct match *match); /* resolves `match` from its posted values */

void rank_log_omit(struct rank_log *log, const char *name, uint64_t count);

struct rank_totals {
    uint64_t elapsed; /* in nanoseconds */
    bool is_threaded;
    char *(*name_site)(const void *site); /* must return the same name on every rank */
};

/* Appends the finished log to `out`. Call it only once. */
void rank_log_finish(struct rank_log *log, const struct rank_totals *totals, struct buffer *out);

struct trace_merger;

NEVER_NULL struct trace_merger *trace_merger_create(void);
void trace_merger_destroy(struct trace_merger *merger);
DEFINE_SCOPED(trace_merger, trace_merger_destroy)

/* Adds the next rank's finished `log`, starting with rank 0. */
[[nodiscard]] int trace_merger_add(struct trace_merger *merger, const void *log, size_t length,
                                   struct error *err);

/* Appends the trace file to `out`. Call it only once. */
[[nodiscard]] int trace_merger_finish(struct trace_merger *merger, const char *program,
                                      const char *library, struct buffer *out, struct error *err);
