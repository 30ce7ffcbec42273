/* Requests: their numbers, and the calls that start, complete and free them. */
#include "recorder.h"

static int report_status(void *saved, MPI_Status *status)
{
    *status = *(MPI_Status *)saved;
    return MPI_SUCCESS;
}

static int free_status(void *saved)
{
    free(saved);
    return MPI_SUCCESS;
}

static int ignore_cancel(void *, int)
{
    return MPI_SUCCESS;
}

/* MPI returns one shared handle for requests that complete immediately, such as small sends, so a
 * wait could not distinguish them. The program gets a distinct generalized request with the same
 * status instead. */
static void make_distinct(MPI_Request *request)
{
    int is_complete = 0;
    PMPI_Request_get_status(*request, &is_complete, MPI_STATUS_IGNORE);
    if (!is_complete)
        return; /* not shared: the handle's previous request was freed by an unrecorded call */
    MPI_Status *saved = xcalloc(1, sizeof(*saved));
    PMPI_Wait(request, saved);
    PMPI_Grequest_start(report_status, free_status, ignore_cancel, saved, request);
    PMPI_Grequest_complete(*request);
}

struct handle *set_request(MPI_Request *request, bool is_persistent)
{
    if (!is_persistent && handles_find(&recorder.requests, KEY(*request)) >= 0)
        make_distinct(request);
    int64_t number = handles_add(&recorder.requests, KEY(*request));
    set_field(TRACE_REQUEST, number);
    recorder.requests.all[number].is_persistent = is_persistent;
    return &recorder.requests.all[number];
}

enum { INLINE_COUNT = 32 };

/* The requests of one call. They are looked up before the call, since MPI clears their handles. */
struct batch {
    struct call_entry entry;
    int count;
    const MPI_Request *requests;
    int64_t *numbers;
    MPI_Status *statuses;
    int64_t inline_numbers[INLINE_COUNT];
    MPI_Status inline_statuses[INLINE_COUNT];
    void *allocated[2];
};

static bool batch_enter(struct batch *batch, enum trace_kind kind, const void *caller, int count,
                        const MPI_Request *requests)
{
    if (!call_enter(&batch->entry, kind, caller))
        return false;
    batch->count = count = requests && count > 0 ? count : 0;
    batch->requests = requests;
    batch->allocated[0] = count > INLINE_COUNT ? xmalloc((size_t)count * sizeof(int64_t)) : nullptr;
    batch->allocated[1] = nullptr;
    batch->numbers = batch->allocated[0] ?: batch->inline_numbers;
    recorder_lock();
    for (int i = 0; i < count; i++) {
        bool is_null = requests[i] == MPI_REQUEST_NULL;
        batch->numbers[i] =
            is_null ? TRACE_NONE : handles_find(&recorder.requests, KEY(requests[i]));
    }
    recorder_unlock();
    return true;
}

/* Wildcard receives need their statuses even if the program ignores them. */
static MPI_Status *ensure_status(struct batch *batch, MPI_Status *requested)
{
    return batch->statuses = requested == MPI_STATUS_IGNORE ? batch->inline_statuses : requested;
}

static MPI_Status *ensure_statuses(struct batch *batch, MPI_Status *requested)
{
    if (requested != MPI_STATUSES_IGNORE)
        return batch->statuses = requested;
    if (batch->count > INLINE_COUNT)
        batch->allocated[1] = xmalloc((size_t)batch->count * sizeof(MPI_Status));
    return batch->statuses = batch->allocated[1] ?: batch->inline_statuses;
}

static struct handle *get_handle(const struct batch *batch, int position)
{
    if (position < 0 || position >= batch->count || batch->numbers[position] < 0)
        return nullptr;
    return &recorder.requests.all[batch->numbers[position]];
}

static void resolve_match(struct handle *handle, const MPI_Status *status)
{
    if (!handle || !handle->match)
        return;
    int was_cancelled = 0;
    if (handle->is_cancelled)
        PMPI_Test_cancelled(status, &was_cancelled);
    struct envelope envelope = {TRACE_NONE, TRACE_NONE};
    if (!was_cancelled)
        envelope = get_matched_envelope(handle->peer, handle->tag, status);
    match_resolve(STEAL(handle->match), envelope.source, envelope.tag);
}

static void complete_request(const struct batch *batch, int position, const MPI_Status *status)
{
    struct handle *handle = get_handle(batch, position);
    resolve_match(handle, status);
    if (handle && !handle->is_persistent)
        handles_release(&recorder.requests, batch->numbers[position]);
}

static void complete_all(const struct batch *batch, bool is_done)
{
    set_field(TRACE_FLAG, is_done);
    for (int i = 0; is_done && i < batch->count; i++)
        complete_request(batch, i, &batch->statuses[i]);
}

static void complete_some(const struct batch *batch, bool flag, int count, const int *positions)
{
    count = count == MPI_UNDEFINED ? 0 : count;
    set_field(TRACE_FLAG, flag);
    set_ints(TRACE_DONE, positions, count);
    for (int i = 0; i < count; i++)
        complete_request(batch, positions[i], &batch->statuses[i]);
}

static void complete_any(const struct batch *batch, bool flag, const int *position)
{
    complete_some(batch, flag, flag && *position != MPI_UNDEFINED, position);
}

/* After MPI_Request_free, or a call that partially failed. */
static void release_freed(const struct batch *batch)
{
    for (int i = 0; i < batch->count; i++) {
        struct handle *handle = get_handle(batch, i);
        if (!handle || batch->requests[i] != MPI_REQUEST_NULL)
            continue;
        if (handle->match)
            match_abandon(STEAL(handle->match));
        handles_release(&recorder.requests, batch->numbers[i]);
    }
}

static void expect_matches(const struct batch *batch)
{
    for (int i = 0; i < batch->count; i++) {
        struct handle *handle = get_handle(batch, i);
        if (!handle || handle->peer == TRACE_NONE) {
            match_abandon(rank_log_expect(recorder.log, TRACE_NONE, TRACE_NONE));
            continue;
        }
        if (handle->match)
            match_abandon(handle->match);
        handle->match = rank_log_expect(recorder.log, handle->peer, handle->tag);
        handle->is_cancelled = false;
    }
}

static void record_cancel(const struct batch *batch)
{
    struct handle *handle = get_handle(batch, 0);
    if (handle)
        handle->is_cancelled = true;
}

static void record_status(const struct batch *batch, bool is_done)
{
    set_field(TRACE_FLAG, is_done);
    if (is_done)
        resolve_match(get_handle(batch, 0), batch->statuses);
}

static void batch_leave(struct batch *batch, bool succeeded)
{
    if (succeeded) {
        recorder.call.list[TRACE_REQUESTS] =
            (struct trace_list){batch->numbers, (size_t)batch->count};
        call_record(&batch->entry);
        if (batch->entry.kind == CALL_START || batch->entry.kind == CALL_STARTALL)
            expect_matches(batch);
        call_leave();
    } else {
        recorder_lock();
        release_freed(batch);
        recorder_unlock();
    }
    free(batch->allocated[0]);
    free(batch->allocated[1]);
}

/* clang-format off */
#define WRAP_BATCH(ID, Name, parameters, arguments, count, requests, before, after) \
    int MPI_##Name parameters \
    { \
        struct batch batch; \
        if (!batch_enter(&batch, CALL_##ID, CALLER, count, requests)) \
            return PMPI_##Name arguments; \
        before; \
        int result = PMPI_##Name arguments; \
        bool succeeded = call_returned(&batch.entry, result); \
        if (succeeded) { \
            after; \
        } \
        batch_leave(&batch, succeeded); \
        return result; \
    }

#define ONE_STATUS status = ensure_status(&batch, status)
#define ALL_STATUSES statuses = ensure_statuses(&batch, statuses)

WRAP_BATCH(START, Start, (MPI_Request *request), (request), 1, request, , )
WRAP_BATCH(STARTALL, Startall, (int count, MPI_Request requests[]), (count, requests),
           count, requests, , )
WRAP_BATCH(CANCEL, Cancel, (MPI_Request *request), (request), 1, request, , record_cancel(&batch))
WRAP_BATCH(REQUEST_FREE, Request_free, (MPI_Request *request), (request),
           1, request, , release_freed(&batch))
WRAP_BATCH(REQUEST_GET_STATUS, Request_get_status,
           (MPI_Request request, int *flag, MPI_Status *status), (request, flag, status),
           1, &request, ONE_STATUS, record_status(&batch, *flag))

WRAP_BATCH(WAIT, Wait, (MPI_Request *request, MPI_Status *status), (request, status),
           1, request, ONE_STATUS, complete_all(&batch, true))
WRAP_BATCH(TEST, Test, (MPI_Request *request, int *flag, MPI_Status *status),
           (request, flag, status), 1, request, ONE_STATUS, complete_all(&batch, *flag))

WRAP_BATCH(WAITALL, Waitall, (int count, MPI_Request requests[], MPI_Status statuses[]),
           (count, requests, statuses), count, requests, ALL_STATUSES, complete_all(&batch, true))
WRAP_BATCH(TESTALL, Testall, (int count, MPI_Request requests[], int *flag, MPI_Status statuses[]),
           (count, requests, flag, statuses),
           count, requests, ALL_STATUSES, complete_all(&batch, *flag))

WRAP_BATCH(WAITANY, Waitany, (int count, MPI_Request requests[], int *position, MPI_Status *status),
           (count, requests, position, status),
           count, requests, ONE_STATUS, complete_any(&batch, true, position))
WRAP_BATCH(TESTANY, Testany,
           (int count, MPI_Request requests[], int *position, int *flag, MPI_Status *status),
           (count, requests, position, flag, status),
           count, requests, ONE_STATUS, complete_any(&batch, *flag, position))

WRAP_BATCH(WAITSOME, Waitsome,
           (int count, MPI_Request requests[], int *done, int positions[], MPI_Status statuses[]),
           (count, requests, done, positions, statuses),
           count, requests, ALL_STATUSES, complete_some(&batch, true, *done, positions))
WRAP_BATCH(TESTSOME, Testsome,
           (int count, MPI_Request requests[], int *done, int positions[], MPI_Status statuses[]),
           (count, requests, done, positions, statuses),
           count, requests, ALL_STATUSES, complete_some(&batch, *done != 0, *done, positions))
