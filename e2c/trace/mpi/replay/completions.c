/* Starting, waiting for, testing, cancelling and freeing requests. A test that succeeded when it
 * was recorded waits here, and one that failed only lets MPI make progress. */
#include "pin.h"

static struct replay_request *get_listed_request(size_t position)
{
    return get_request(ITEMS(REQUESTS)->items[position]);
}

static int issue_on_requests(int count, MPI_Request *handles, int *indices)
{
    /* MPICH's value is the address 1, which gcc takes for an array of no length. */
    MPI_Status *volatile ignored = MPI_STATUSES_IGNORE;
    int flag = 0;
    int number = 0;
    switch (replay.call->kind) {
    case CALL_START:
        return ISSUE(Start, handles);
    case CALL_STARTALL:
        return ISSUE(Startall, count, handles);
    case CALL_WAIT:
        return ISSUE(Wait, handles, MPI_STATUS_IGNORE);
    case CALL_WAITALL:
        return ISSUE(Waitall, count, handles, ignored);
    case CALL_WAITANY:
        return ISSUE(Waitany, count, handles, &number, MPI_STATUS_IGNORE);
    case CALL_WAITSOME:
        return ISSUE(Waitsome, count, handles, &number, indices, ignored);
    case CALL_TEST:
        return ISSUE(Test, handles, &flag, MPI_STATUS_IGNORE);
    case CALL_TESTALL:
        return ISSUE(Testall, count, handles, &flag, ignored);
    case CALL_TESTANY:
        return ISSUE(Testany, count, handles, &number, &flag, MPI_STATUS_IGNORE);
    case CALL_TESTSOME:
        return ISSUE(Testsome, count, handles, &number, indices, ignored);
    case CALL_REQUEST_GET_STATUS:
        return ISSUE(Request_get_status, handles[0], &flag, MPI_STATUS_IGNORE);
    case CALL_REQUEST_FREE:
        return ISSUE(Request_free, handles);
    default:
        return ISSUE(Cancel, handles);
    }
}

int issue_completion(void)
{
    static MPI_Request *handles;
    static int *indices;
    static size_t capacity;
    if (replay.call->kind < CALL_START || replay.call->kind > CALL_CANCEL)
        return CALL_NOT_HANDLED;
    size_t count = ITEMS(REQUESTS)->length;
    if (count >= capacity) {
        capacity = 2 * count + 1;
        handles = xrealloc(handles, capacity * sizeof(MPI_Request));
        indices = xrealloc(indices, capacity * sizeof *indices);
    }
    for (size_t i = 0; i < count; i++)
        handles[i] = get_listed_request(i) ? get_listed_request(i)->handle : MPI_REQUEST_NULL;
    int code = issue_on_requests((int)count, handles, indices);
    for (size_t i = 0; i < count; i++) {
        if (get_listed_request(i))
            get_listed_request(i)->handle = handles[i];
    }
    return code;
}

/* Pinning */

/* Returns the request that MPI is processing for `position` in the call's list. */
static MPI_Request *get_active_handle(MPI_Request *handles, size_t position)
{
    struct replay_request *request = get_listed_request(position);
    return request && request->substitute != MPI_REQUEST_NULL ? &request->substitute
                                                              : &handles[position];
}

/* A persistent receive's source and tag are fixed, so another receive is posted to change them. */
static int start_request(MPI_Request *handles, size_t position)
{
    struct replay_request *request = get_listed_request(position);
    if (!request)
        return MPI_SUCCESS;
    request->was_cancelled = false;
    if (!request->is_persistent_receive)
        return REAL(Start)(&handles[position]);
    struct receive pinned = request->receive;
    int64_t source = ITEMS(SOURCES)->items[position];
    request->is_unmatched = source == TRACE_NONE;
    pin_envelope(source, ITEMS(MATCHED_TAGS)->items[position], &pinned.source, &pinned.tag);
    if (pinned.source == request->receive.source && pinned.tag == request->receive.tag)
        return REAL(Start)(&handles[position]);
    struct message_data data = get_receive_data(pinned.count, pinned.size);
    return REAL(Irecv)(DATA(data), pinned.source, pinned.tag, pinned.comm, &request->substitute);
}

static int finish_request(MPI_Request *handles, size_t position, MPI_Status *status)
{
    const struct replay_request *request = get_listed_request(position);
    if (request && send_can_detach(request->bytes))
        return send_finish(&handles[position], request->bytes, status);
    return REAL(Wait)(get_active_handle(handles, position), status);
}

static MPI_Status *get_status(MPI_Status *statuses, size_t position)
{
    return statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[position];
}

static int finish_all(int count, MPI_Request *handles, MPI_Status *statuses)
{
    bool is_plain = true;
    for (int i = 0; i < count; i++)
        is_plain &= get_active_handle(handles, i) == &handles[i] &&
                    !(get_listed_request(i) && send_can_detach(get_listed_request(i)->bytes));
    if (is_plain)
        return REAL(Waitall)(count, handles, statuses);
    int code = MPI_SUCCESS;
    for (int i = 0; i < count && code == MPI_SUCCESS; i++)
        code = finish_request(handles, i, get_status(statuses, i));
    return code;
}

static int finish_any(MPI_Request *handles, int *index, MPI_Status *status)
{
    *index = ITEMS(DONE)->length > 0 ? (int)ITEMS(DONE)->items[0] : MPI_UNDEFINED;
    return *index == MPI_UNDEFINED ? MPI_SUCCESS : finish_request(handles, *index, status);
}

static int finish_some(MPI_Request *handles, int *done, int *indices, MPI_Status *statuses)
{
    int code = MPI_SUCCESS;
    *done = ITEMS(DONE)->length > 0 ? (int)ITEMS(DONE)->length : MPI_UNDEFINED;
    for (size_t i = 0; i < ITEMS(DONE)->length && code == MPI_SUCCESS; i++) {
        indices[i] = (int)ITEMS(DONE)->items[i];
        code = finish_request(handles, indices[i], get_status(statuses, i));
    }
    return code;
}

static int test_and_discard(int count, MPI_Request *handles)
{
    if (replay.skips_poll)
        return MPI_SUCCESS;
    int is_done = 1;
    int code = MPI_SUCCESS;
    for (int i = 0; i < count && is_done && code == MPI_SUCCESS; i++)
        code =
            REAL(Request_get_status)(*get_active_handle(handles, i), &is_done, MPI_STATUS_IGNORE);
    return code;
}

int PMPI_Start(MPI_Request *handle)
{
    return IS_ISSUED(Start) ? start_request(handle, 0) : REAL(Start)(handle);
}

int PMPI_Startall(int count, MPI_Request handles[])
{
    if (!IS_ISSUED(Startall))
        return REAL(Startall)(count, handles);
    int code = MPI_SUCCESS;
    for (int i = 0; i < count && code == MPI_SUCCESS; i++)
        code = start_request(handles, i);
    return code;
}

int PMPI_Wait(MPI_Request *handle, MPI_Status *status)
{
    return IS_ISSUED(Wait) ? finish_request(handle, 0, status) : REAL(Wait)(handle, status);
}

int PMPI_Waitall(int count, MPI_Request handles[], MPI_Status *statuses)
{
    return IS_ISSUED(Waitall) ? finish_all(count, handles, statuses)
                              : REAL(Waitall)(count, handles, statuses);
}

int PMPI_Waitany(int count, MPI_Request handles[], int *index, MPI_Status *status)
{
    return IS_ISSUED(Waitany) ? finish_any(handles, index, status)
                              : REAL(Waitany)(count, handles, index, status);
}

int PMPI_Waitsome(int count, MPI_Request handles[], int *done, int indices[], MPI_Status *statuses)
{
    return IS_ISSUED(Waitsome) ? finish_some(handles, done, indices, statuses)
                               : REAL(Waitsome)(count, handles, done, indices, statuses);
}

int PMPI_Test(MPI_Request *handle, int *flag, MPI_Status *status)
{
    if (!IS_ISSUED(Test))
        return REAL(Test)(handle, flag, status);
    *flag = FIELD(FLAG) != 0;
    return *flag ? finish_request(handle, 0, status) : test_and_discard(1, handle);
}

int PMPI_Testall(int count, MPI_Request handles[], int *flag, MPI_Status *statuses)
{
    if (!IS_ISSUED(Testall))
        return REAL(Testall)(count, handles, flag, statuses);
    *flag = FIELD(FLAG) != 0;
    return *flag ? finish_all(count, handles, statuses) : test_and_discard(count, handles);
}

int PMPI_Testany(int count, MPI_Request handles[], int *index, int *flag, MPI_Status *status)
{
    if (!IS_ISSUED(Testany))
        return REAL(Testany)(count, handles, index, flag, status);
    *index = MPI_UNDEFINED;
    *flag = FIELD(FLAG) != 0;
    return *flag ? finish_any(handles, index, status) : test_and_discard(count, handles);
}

int PMPI_Testsome(int count, MPI_Request handles[], int *done, int indices[], MPI_Status *statuses)
{
    if (!IS_ISSUED(Testsome))
        return REAL(Testsome)(count, handles, done, indices, statuses);
    *done = 0;
    return FIELD(FLAG) ? finish_some(handles, done, indices, statuses)
                       : test_and_discard(count, handles);
}

int PMPI_Request_get_status(MPI_Request handle, int *flag, MPI_Status *status)
{
    if (!IS_ISSUED(Request_get_status))
        return REAL(Request_get_status)(handle, flag, status);
    if (replay.skips_poll) {
        *flag = 0;
        return MPI_SUCCESS;
    }
    /* Waiting for a send that MPI no longer buffers could block forever; its MPI_Wait follows
     * later. */
    bool waits =
        FIELD(FLAG) && !(get_listed_request(0) && send_can_detach(get_listed_request(0)->bytes));
    int code = MPI_SUCCESS;
    do
        code = REAL(Request_get_status)(*get_active_handle(&handle, 0), flag, status);
    while (code == MPI_SUCCESS && waits && !*flag);
    *flag = FIELD(FLAG) != 0;
    return code;
}

/* A cancellation that was too late in the recording must not succeed now. */
int PMPI_Cancel(MPI_Request *handle)
{
    if (!IS_ISSUED(Cancel))
        return REAL(Cancel)(handle);
    if (!get_listed_request(0))
        return MPI_SUCCESS;
    get_listed_request(0)->was_cancelled = true;
    return get_listed_request(0)->is_unmatched ? REAL(Cancel)(get_active_handle(handle, 0))
                                               : MPI_SUCCESS;
}

int PMPI_Request_free(MPI_Request *handle)
{
    if (!IS_ISSUED(Request_free))
        return REAL(Request_free)(handle);
    struct replay_request *request = get_listed_request(0);
    if (!request)
        return MPI_SUCCESS;
    /* The program never checked whether the cancellation succeeded, so the request must not match a
     * later message. */
    int is_done = 1;
    if (request->was_cancelled && !request->is_unmatched)
        REAL(Request_get_status)(*get_active_handle(handle, 0), &is_done, MPI_STATUS_IGNORE);
    if (!is_done)
        REAL(Cancel)(get_active_handle(handle, 0));
    if (request->substitute != MPI_REQUEST_NULL)
        REAL(Request_free)(&request->substitute);
    return REAL(Request_free)(handle);
}
