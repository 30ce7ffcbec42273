/* e2c-replay: an MPI program that reissues a trace's calls. Only those calls use the MPI_ names.
 * Its own work uses the PMPI_ names, so that a profiling tool, including e2c's recorder, sees the
 * same calls as for the traced program. */
#pragma once

#include "e2c/trace/reader.h"

#include <mpi.h>

struct receive {
    int source, tag;
    MPI_Comm comm;
    int count;
    int64_t size;
};

struct replay_request {
    MPI_Request handle;
    void *arrays;       /* the arrays that a non-blocking collective reads until it completes */
    int64_t bytes;      /* of a standard MPI_Isend, otherwise 0 */
    bool is_unmatched;  /* a receive that matched no message in the recording */
    bool was_cancelled; /* in the trace */
    bool is_persistent_receive;
    struct receive receive; /* its arguments */
    MPI_Request substitute; /* posted instead, when a start must match its recorded message */
};

struct replay_file {
    MPI_File handle;
    int fd; /* on the same scratch file, to extend it before reads */
    int ranks;
    void *buffer;               /* of the last transfer, for the end of a split collective */
    int64_t displacement, unit; /* of its view */
};

/* One rank's state. The tables are indexed by the trace's numbers. */
struct replay {
    int rank;
    const struct trace_call *call; /* the current call */
    const struct trace_time *time;
    MPI_Comm *comms;
    struct replay_request *requests;
    MPI_Message *messages;
    struct replay_file *files;
    size_t comm_count, request_count, message_count, file_count;
    bool shares_scratch;   /* all ranks see one scratch directory */
    bool may_detach_sends; /* see sends.c */
    uint64_t detached_send_count;
    bool skips_poll; /* the call is a failed poll that need not call MPI; see pace.c */
};

/* Global, since the PMPI_ functions of the pinned calls take no context. */
extern struct replay replay;

#define FIELD(name) (replay.call->value[TRACE_##name])
#define ITEMS(name) (&replay.call->list[TRACE_##name])

/* main.c */

/* For an error during the replay, when the ranks cannot coordinate: prints the current call and
 * aborts the job. */
PRINTF_LIKE(1) [[noreturn]] void replay_abort(const char *format, ...);

/* validation.c */

struct trace_validation {
    uint64_t calls;
    uint64_t sends, receives; /* of point-to-point messages */
    bool opens_files;
    bool has_races; /* wildcards or polling, whose outcome depends on timing */
};

/* Reads the calls of `rank` in advance, and fails if they cannot be replayed. */
[[nodiscard]] int validate_rank(const struct trace *trace, int rank,
                                struct trace_validation *validation, struct error *err);

/* arguments.c: converts the current call's fields to MPI arguments */

void arguments_start(void);
/* Between calls: frees the cached datatypes if `all` or if there are many. */
void arguments_release(bool all);

int decode_rank(int64_t value);
int decode_tag(int64_t value);
MPI_Comm decode_comm(int64_t number);
MPI_Datatype decode_type(int64_t size);
MPI_Op decode_operation(int64_t size);

/* Return a buffer for `count` elements of `size` bytes, which is never unmapped. All calls share
 * one send buffer and one receive buffer. */
void *get_send_buffer(int64_t count, int64_t size);
void *get_receive_buffer(int64_t count, int64_t size);

struct message_data {
    void *buffer;
    int count;
    MPI_Datatype type;
};

struct message_data get_send_data(int64_t count, int64_t size);
struct message_data get_receive_data(int64_t count, int64_t size);
#define DATA(data) (data).buffer, (data).count, (data).type

int *decode_ints(const struct trace_list *list);
struct replay_request *get_request(int64_t number); /* NULL for a null or unknown request */
struct replay_request *create_request(void);        /* the call's `request`, cleared */

/* The slot for a new handle. validate_rank() has checked that numbers are consecutive. */
#define SLOT(table, count, number)                                                                 \
    ((size_t)(number) < (count) ? &(table)[number] : APPEND(table, count))

/* Each issues the current call and returns its MPI code, or CALL_NOT_HANDLED if the call belongs to
 * another family. */

enum { CALL_NOT_HANDLED = -1 };

int issue_message(void);      /* messages.c */
int issue_completion(void);   /* completions.c */
int issue_collective(void);   /* collectives.c */
int issue_communicator(void); /* communicators.c */
int issue_file(void);         /* files.c */

/* messages.c */

/* Sets a receive's `*source` and `*tag` to the recorded match, or to values that match nothing. */
void pin_envelope(int64_t matched_source, int64_t matched_tag, int *source, int *tag);

/* sends.c */

bool send_can_detach(int64_t bytes);

/* Like MPI_Wait, for a send for which send_can_detach() is true. */
int send_finish(MPI_Request *request, int64_t bytes, MPI_Status *status);

/* scratch.c */

/* Creates the directory `name`, which is the same on all ranks, in `parent`. It is also removed if
 * a signal terminates the rank. */
[[nodiscard]] int scratch_create(const char *parent, const char *name, struct error *err);
const char *scratch_get_path(int owner, int number); /* borrowed */
bool scratch_is_shared(void);                        /* collective: all ranks must call it */
void scratch_remove(void);

/* pace.c */

void pace_start(double compute); /* `compute` scales the time between calls */

/* Bracket each call. pace_before_call() waits for the recorded gap, minus any accumulated
 * overrun. */
void pace_before_call(void);
void pace_after_call(void);

/* Adds the time since `start`, which the replayer spent on its own work inside a call, to the
 * overrun. */
void pace_add_overrun(double start);
