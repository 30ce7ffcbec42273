/* Reads a trace. Memory use is proportional to the file size, not to the number of calls. */
#pragma once

#include "e2c/base/error.h"
#include "e2c/trace/calls.h"

struct trace;

/* Calls that the program made but the trace does not record. */
struct trace_omission {
    char *name;     /* "MPI_Put", "MPI_Recv (failed)" */
    uint64_t count; /* over all ranks */
};

struct trace_info {
    int ranks;
    char *program; /* `program`, `library` and omission names are printable ASCII */
    char *library;
    /* Threads called MPI concurrently, so a rank's calls are in order of return. */
    bool is_threaded;
    double seconds;          /* from MPI_Init to MPI_Finalize, on the slowest rank */
    double mpi_fraction;     /* fraction of all ranks' time inside MPI calls, 0 to 1 */
    double min_mpi_fraction; /* the minimum and maximum of that fraction over the ranks */
    double max_mpi_fraction;
    struct trace_omission *omissions;
    size_t omission_count;
    size_t file_bytes;
};

/* The times of one transition between two call sites, in seconds. */
struct trace_time {
    double compute; /* the mean time since the previous call returned, on this rank */
    uint64_t count; /* this and the following members are over all ranks */
    double mean, min, max, deviation; /* of the time since the previous call */
    double inside;                    /* the mean time in the call */
};

/* Both validate the version, length, checksum and structure, and fail with STATUS_USAGE for an
 * invalid file. */
[[nodiscard]] struct trace *trace_open(const char *path, struct error *err);
[[nodiscard]] struct trace *trace_parse(const void *bytes, size_t length, struct error *err);
void trace_destroy(struct trace *trace);
DEFINE_SCOPED(trace, trace_destroy)

const struct trace_info *trace_get_info(const struct trace *trace);

/* Iterates over one rank's calls. The trace must outlive the cursor. */
struct trace_cursor;

[[nodiscard]] struct trace_cursor *trace_cursor_create(const struct trace *trace, int rank,
                                                       struct error *err);
void trace_cursor_destroy(struct trace_cursor *cursor);
DEFINE_SCOPED(trace_cursor, trace_cursor_destroy)

/* Returns 1 and sets `*call`, which is valid until the next call; 0 at the end; or -1 if the file
 * is inconsistent. Values range from TRACE_UNKNOWN to INT_MAX, except `key` (any int), `offset` and
 * the sizes. A list has at most TRACE_MAX_LIST_LENGTH items. The caller must check that handles are
 * live, that peers exist and that lists fit their communicator. */
[[nodiscard]] int trace_cursor_next(struct trace_cursor *cursor, const struct trace_call **call,
                                    struct error *err);
enum { TRACE_MAX_LIST_LENGTH = 1 << 22 };

/* Returns the times of the call just returned. Borrowed. */
const struct trace_time *trace_cursor_get_time(const struct trace_cursor *cursor);
